"""A table whose header has been found and whose columns are yet to be interpreted."""

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np
import pandas as pd

from jclf.data.names import match_name, suggestion
from jclf.data.wording import Note, listing
from jclf.errors import InputError


@dataclass(frozen=True)
class Table:
    frame: pd.DataFrame
    """Columns have distinct names. The index holds what to call each row in messages."""
    source: str
    row_word: str = "row"
    named: bool = True
    decimal: str | None = None
    """The decimal mark, if the user gave one."""
    separator: str | None = None
    notes: tuple[Note, ...] = ()
    blank_rows: tuple[int, ...] = ()
    """Rows of empty cells between the others, which are not in `frame`."""
    weights: str | None = None
    """The column of row weights, if the file's format has them."""
    ids: tuple[str, ...] = ()
    """The columns that the file's format declares to be no features."""

    @classmethod
    def from_frame(cls, frame: pd.DataFrame, source: str, decimal: str | None = None) -> Table:
        renamed = frame.set_axis(distinct_names(frame.columns), axis="columns")
        named = not isinstance(frame.columns, pd.RangeIndex)
        return cls(renamed, source, named=named, decimal=decimal)

    @cached_property
    def names(self) -> list[str]:
        return self.frame.columns.tolist()

    def take(self, rows: np.ndarray) -> Table:
        return replace(self, frame=self.frame.iloc[rows])

    def where(self, name: str, row: int | np.integer) -> str:
        """The place of a cell, to open a message."""
        return f"{self.source}, {self.row_word} {self.frame.index[row]}, column {name!r}"

    def find(self, wanted: Any) -> str:
        """The column that a user means by a name or by a position counted from 1."""
        if (name := match_name(str(wanted), self.names)) is not None:
            return name
        positions = {str(i): name for i, name in enumerate(self.names, 1)}
        positions["last"] = positions["-1"] = self.names[-1]
        if str(wanted) in positions:
            return positions[str(wanted)]
        advice = suggestion(str(wanted), self.names)
        if not self.named:
            advice += " The table seems to have no header; if it has, pass --header (header=True in Python)."
        raise InputError(
            f"{self.source} has no column {str(wanted)!r}.{advice} Its columns are {listing(self.names, 30)}."
        )


def distinct_names(header: Iterable[Any]) -> list[str]:
    """Name the unnamed columns by position, and number the repeats."""
    names: dict[str, None] = {}
    for position, cell in enumerate(header, 1):
        name = unicodedata.normalize("NFC", " ".join(str(cell).split())) or f"column{position}"
        if name in names:
            name = next(numbered for n in count(2) if (numbered := f"{name} ({n})") not in names)
        names[name] = None
    return list(names)
