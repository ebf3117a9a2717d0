"""Costly values, kept with the thing that they were worked out from, and gone when it is."""

import threading
from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any

import numpy as np


class Memo:
    def __init__(self) -> None:
        self._values: dict[Hashable, Any] = {}
        self._locks: dict[Hashable, threading.RLock] = {}

    def get[T](self, key: Hashable, work_out: Callable[[], T]) -> T:
        """A thread waits only for another that is working out the same value."""
        with self._locks.setdefault(key, threading.RLock()):
            if key not in self._values:
                self._values[key] = work_out()
            return self._values[key]

    def __reduce__(self) -> tuple[type, tuple]:
        """A copy starts empty."""
        return Memo, ()


class Params(dict[str, np.ndarray]):
    """A trained model's arrays by name. Its memo is for what predicting builds from them, such as a search index."""

    @cached_property
    def memo(self) -> Memo:
        return Memo()
