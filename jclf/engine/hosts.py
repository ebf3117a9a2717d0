"""Several hosts running the same sweep under `jax.distributed`. With one host, all of this does nothing."""

import io
from collections.abc import Sequence

import jax
import numpy as np

from jclf.data.archive import npz_bytes
from jclf.engine import records
from jclf.engine.records import Run
from jclf.errors import InputError, LostHostError

LOST = "Lost contact with another host. Finished runs are saved: start the same command again to resume."


def is_writer() -> bool:
    return jax.process_index() == 0


def pooled(runs: Sequence[Run]) -> list[Run]:
    """The runs of all hosts. Every host must call this at the same point."""
    if jax.process_count() == 1:
        return list(runs)
    if len(counts := {len(jax.local_devices(host)) for host in range(jax.process_count())}) > 1:
        raise InputError(
            f"The hosts have from {min(counts)} to {max(counts)} devices, and must have as many each. Start a process "
            "for each device, or hide the spare ones with CUDA_VISIBLE_DEVICES."
        )
    own = np.frombuffer(npz_bytes(records.to_arrays(runs)), np.uint8)
    sizes = _gather(np.uint32(len(own)))
    room = 1 << int(sizes.max()).bit_length()  # few distinct shapes, so few compilations
    parts = _gather(np.pad(own, (0, room - len(own))))
    files = (dict(np.load(io.BytesIO(part[:size].tobytes()))) for part, size in zip(parts, sizes, strict=True))
    return [run for arrays in files for run in records.from_arrays(arrays)]


def agreed(count: int) -> int:
    """The smallest of the hosts' counts, so that unlike machines still divide the work alike."""
    return count if jax.process_count() == 1 else int(_gather(np.uint32(count)).min())


def part() -> None:
    """Disconnect, once nothing more is to be pooled. Every host must call this at the same point.

    Otherwise the hosts that finish first wait at exit for the one that writes, and after 300 s they abort it.
    """
    if jax.process_count() > 1:
        jax.distributed.shutdown()


def _gather(values: np.ndarray | np.generic) -> np.ndarray:
    from jax.experimental.multihost_utils import process_allgather

    try:
        return process_allgather(values)
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        raise LostHostError(LOST) from error
