"""The one pool of threads. XLA and NumPy let go of Python's lock while they compute, so threads use every core."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

import jax

from jclf.training.devices import cores

_serial = ContextVar("serial", default=False)
_stops: ContextVar[tuple[threading.Event, ...]] = ContextVar("stops", default=())


@contextmanager
def serial() -> Iterator[None]:
    """Inside this block jclf does one run at a time, in the caller's thread, where a debugger can follow it."""
    token = _serial.set(True)
    try:
        yield
    finally:
        _serial.reset(token)


def is_serial() -> bool:
    """JAX's debugging switches hold for one thread only, so they imply it."""
    debugging = jax.config.jax_disable_jit or jax.config.jax_debug_nans
    return bool(_serial.get() or debugging or os.environ.get("JCLF_SERIAL") == "1")


def stop_if_cancelled() -> None:
    """Long work calls this now and then, so that an error or Ctrl-C elsewhere need not wait for it."""
    if any(stop.is_set() for stop in _stops.get()):
        raise CancelledError


def in_parallel[Item, Result](
    work: Callable[[Item], Result], items: Sequence[Item], at_once: int | None = None
) -> list[Result]:
    """`work` on each item, by default on as many at once as there are cores.

    The caller takes items too, and the pool helps as it has threads to spare. So calls can nest without a deadlock.
    """
    results: dict[int, Result] = {}
    errors: list[BaseException] = []
    waiting, stop = iter(list(enumerate(items))), threading.Event()
    stops, is_x64 = (*_stops.get(), stop), jax.config.jax_enable_x64

    def take_items() -> None:
        token = _stops.set(stops)
        try:
            for index, item in waiting:
                stop_if_cancelled()
                results[index] = work(item)
        except BaseException as error:
            errors.append(error)
            stop.set()
        finally:
            _stops.reset(token)

    def help_out() -> None:
        with jax.enable_x64(is_x64):
            take_items()

    helpers = [_pool().submit(help_out) for _ in range(0 if is_serial() else min(at_once or cores(), len(items)) - 1)]
    try:
        take_items()
        wait([helper for helper in helpers if not helper.cancel()])
    finally:
        stop.set()
        wait([helper for helper in helpers if not helper.cancel()])  # after Ctrl-C, until they have stopped
    if errors:
        raise errors[0]
    return [results[index] for index in range(len(items))]


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(cores() + jax.local_device_count(), "jclf")
