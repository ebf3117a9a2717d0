"""Process-wide matters: exit codes, JAX's compilation cache, and joining other hosts."""

import os
import re
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

from jclf.errors import InputError, LostHostError

CACHE_BYTES = 500_000_000
WEEK = 7 * 24 * 3600
SLURM = ("SLURM_JOB_ID", "SLURM_STEP_NODELIST", "SLURM_NTASKS", "SLURM_PROCID", "SLURM_LOCALID")


def note(message: object) -> None:
    print(message, file=sys.stderr)


def emit(content: bytes) -> None:
    """Write all of `content` to standard output, or fail. An unbuffered stream may take a part and say nothing."""
    rest = memoryview(content)
    try:
        while rest:
            rest = rest[sys.stdout.buffer.write(rest) or 0 :]
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        note(f"Error: the output is incomplete: {error.strerror}.")
        os._exit(1)  # a normal exit would try the same write again, and change the exit code


@contextmanager
def clean_exits(resumes: bool = True) -> Iterator[None]:
    """Exit 2 for bad input, 1 for trouble with the machine and 130 for Ctrl-C, with no traceback."""
    try:
        yield
    except InputError as error:
        note(f"Error: {error}")
        sys.exit(2)
    except BrokenPipeError:
        raise  # the reader, such as `head`, has had enough; the CLI library ends quietly
    except OSError as error:
        note(f"Error: {error}." + " Finished runs are kept: once that is fixed, the same command resumes." * resumes)
        sys.exit(1)
    except LostHostError as error:
        note(f"Error: {error}")
        os._exit(1)  # a normal exit would wait for the missing host
    except KeyboardInterrupt:
        note("Interrupted." + " Finished runs are kept, and the same command resumes." * resumes)
        sys.exit(130)


def use_weights_in(folder: Path | None) -> None:
    from jclf.pretrained.weights import FOLDER_VARIABLE

    if folder is not None:
        os.environ[FOLDER_VARIABLE] = str(folder)


def start_jax(hosts: str | None) -> None:
    import jax

    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        # JAX runs whatever the cache holds, so only its owner may write there. It is a nicety, not a need.
        with suppress(OSError):
            folder = platformdirs.user_cache_path("jclf") / "compiled"
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            folder.chmod(0o700)
            jax.config.update("jax_compilation_cache_dir", str(folder))
            jax.config.update("jax_compilation_cache_max_size", CACHE_BYTES)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)

    if hosts:  # JAX would take SIGTERM as notice to save a checkpoint, and go on. Runs are saved as they finish.
        jax.config.update("jax_enable_preemption_service", False)
        # On CPUs, a host that has waited half an hour for a slower one would give up. A lost one is noticed anyway.
        os.environ["XLA_FLAGS"] = f"--xla_cpu_collective_timeout_seconds={WEEK} {os.environ.get('XLA_FLAGS', '')}"
    if hosts == "slurm":
        if unset := [name for name in SLURM if name not in os.environ]:
            raise InputError(
                f"--hosts slurm works only under srun, and {unset[0]} is not set. Use: srun jclf sweep ..."
            )
        # With --gpus-per-task=1 each task sees its one card as number 0, and JAX would ask for the task's number.
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", "")
        own_card = [0] if visible and "," not in visible else None
        jax.distributed.initialize(cluster_detection_method="slurm", local_device_ids=own_card)
    elif hosts:
        job = re.fullmatch(r"(.+:\d+),(\d+),(\d+)", hosts)
        if not job or int(job[3]) >= int(job[2]):
            raise InputError(f"--hosts takes 'slurm', or ADDRESS:PORT,HOSTS,THIS_HOST counting from 0, not {hosts!r}.")
        # Left to itself, JAX would listen on every interface and ask cloud services where it is running.
        listen_on = _listening_address(job[1]) if int(job[3]) == 0 else job[1]
        jax.distributed.initialize(
            job[1], int(job[2]), int(job[3]), coordinator_bind_address=listen_on, cluster_detection_method="deactivate"
        )


def _listening_address(address: str) -> str:
    """Debian maps a host's own name to 127.0.1.1, where no other host could reach it."""
    name, _, port = address.rpartition(":")
    with suppress(OSError):
        if name != "127.0.1.1" and socket.gethostbyname(name) == "127.0.1.1":
            note(f"Here {name} means 127.0.1.1, so jclf listens on every interface. To pick one, give its address.")
            return f"[::]:{port}"
    return address
