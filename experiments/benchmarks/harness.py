"""Time contenders in turn, each in a process of its own, so that first calls and peak memory are its own."""

import multiprocessing
import os
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_info

Call = Callable[[], Any]
Contender = Callable[[], Call]
"""Does the imports and loads the data, and returns the call to time."""

FLOAT32 = "jclf in float32"
"""A contender that shows what the default precision gains. It is no peer."""
LONG_CALL = 15
"""A peer that takes more seconds than this at first gets only one later call."""


class Timed(NamedTuple):
    """What a call returns when it keeps its own time, such as a time per iteration."""

    seconds: float
    answer: Any


class Work(NamedTuple):
    title: str
    contenders: dict[str, Contender]
    """jclf comes first."""
    agreement: Callable[[Any, Any], tuple[bool, str]]
    """Given jclf's answer and a peer's: whether they agree, and the evidence."""
    target: float
    """How many times faster than the fastest peer jclf should be."""
    first_call_target: float | None = None
    flops: float | None = None


class Measured(NamedTuple):
    first: float
    later: float
    peak_mb: float
    answer: Any
    blas: str
    """The kernels of the BLAS libraries in its process."""


_calls: list[Call] = []


def _prepare(contender: Contender) -> str | None:
    # joblib's tracker removes the scratch folders that a forked process leaves, and need not say so.
    os.environ["PYTHONWARNINGS"] = "ignore:resource_tracker"
    try:
        _calls.append(contender())
    except (ImportError, FileNotFoundError) as error:
        return str(error)
    return None


def _call() -> tuple[float, float, Any, str]:
    began = time.perf_counter()
    answer = _calls[0]()
    seconds, answer = answer if isinstance(answer, Timed) else (time.perf_counter() - began, answer)
    kernels = {
        pool.get("architecture") or pool["internal_api"] for pool in threadpool_info() if pool["user_api"] == "blas"
    }
    peak = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return seconds, peak / (1e6 if sys.platform == "darwin" else 1e3), answer, ", ".join(sorted(kernels))


def _finish() -> None:
    for child in multiprocessing.active_children():  # joblib's idle workers would hold the process for minutes
        child.terminate()


def measure(contenders: dict[str, Contender], repeats: int) -> dict[str, Measured | None]:
    """The first call, and the median of `repeats` later ones. An absent contender gives None."""
    # A machine may hold OpenBLAS to an old kernel, which would slow the peers and not JAX. Children choose their own.
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)
    calls: dict[str, list] = {name: [] for name in contenders}
    with ExitStack() as stack:
        pools = {}
        for name, contender in contenders.items():
            # A spawned process would inherit this one's peak memory as its own.
            pool = stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")))
            if absence := pool.submit(_prepare, contender).result():
                print(f"  {name} is absent: {absence}", file=sys.stderr)
            else:
                pools[name] = pool
                stack.callback(pool.submit, _finish)
        for turn in range(1 + repeats):
            for name, pool in pools.items():
                if turn <= 1 or name.startswith("jclf") or calls[name][0][0] < LONG_CALL:
                    time.sleep(0.25)  # After a call, BLAS threads spin for a while, and would slow the next contender.
                    calls[name].append(pool.submit(_call).result())
    return {name: _summarise(made) if made else None for name, made in calls.items()}


def _summarise(calls: list) -> Measured:
    seconds = [call[0] for call in calls]
    return Measured(seconds[0], float(np.median(seconds[1:] or seconds)), *calls[-1][1:])
