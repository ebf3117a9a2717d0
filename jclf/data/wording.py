"""Pieces of sentences for messages and notes."""

from collections.abc import Iterable
from typing import Any

import numpy as np


def listing(items: Iterable[Any], most: int = 8) -> str:
    shown = [repr(item) for item in items]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most:,} more" if len(shown) > most else "")


def counted(number: int | np.integer, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
