"""Notes, and pieces of sentences for them and for messages."""

from collections import Counter
from collections.abc import Collection, Iterable
from typing import Any, Self

import numpy as np


class Note(str):
    """A sentence for the user. Code goes by its `kind`, such as "blanks" or "left_out", and never by its words."""

    kind: str

    def __new__(cls, kind: str, text: str) -> Self:
        note = super().__new__(cls, text)
        note.kind = kind
        return note

    def __getnewargs__(self) -> tuple[str, str]:  # type: ignore[override]
        return self.kind, str(self)


def listing(items: Iterable[Any], most: int = 8) -> str:
    shown = [repr(item) for item in items]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most:,} more" if len(shown) > most else "")


def counted(number: int | np.integer, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some_rows(names: np.ndarray, word: str = "row") -> str:
    """ "row 4", or "rows 4, 9, 12 and 30 more"."""
    more = f" and {len(names) - 3:,} more" if len(names) > 3 else ""
    return f"{word}{'s' * (len(names) > 1)} {', '.join(map(str, names[:3]))}{more}"


def set_apart(names: Iterable[str], taken: Collection[str]) -> list[str]:
    """The user's names, with a number on any that jclf needs for something else."""
    return numbered([*taken, *names])[len(taken) :]


def numbered(names: Iterable[str]) -> list[str]:
    """The names, made distinct: a, a #2, a #3."""
    seen: Counter[str] = Counter()
    distinct = []
    for name in names:
        seen[name] += 1
        distinct.append(name if seen[name] == 1 else f"{name} #{seen[name]}")
    return distinct
