"""What the columns of a data set mean: all that is needed to read new rows the same way."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from math import prod
from typing import Any

UNSEEN = -1
"""The code, in a categorical column of new rows, of a value that is not among the column's levels."""


@dataclass(frozen=True)
class Column:
    """One feature: numeric if `levels` is None, otherwise categorical with these sorted levels."""

    name: str
    levels: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Schema:
    """The layout of `Dataset.x`, and where in its source each column came from."""

    columns: tuple[Column, ...] = ()
    """The features, in order. Empty for images."""
    image_shape: tuple[int, ...] | None = None
    target: str | None = None
    source_columns: tuple[str, ...] = ()
    """Every column of the source table, used or not: the positions to go by where names are lacking."""
    named: bool = False
    """Whether the source named its columns itself."""
    decimal: str | None = None
    """The source's decimal mark, where it showed one. It settles values like 1,234 in later files."""
    byte_valued: bool = False
    """Whether `x` is on the scale of bytes, 0 to 255, as image files are."""

    @property
    def width(self) -> int:
        """The number of columns of `x`."""
        return prod(self.image_shape) if self.image_shape else len(self.columns)

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {
            "columns": [
                {"name": column.name, "levels": None if column.levels is None else list(column.levels)}
                for column in self.columns
            ],
            "image_shape": None if self.image_shape is None else list(self.image_shape),
            "source_columns": list(self.source_columns),
        }

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Schema:
        return cls(
            columns=tuple(
                Column(column["name"], None if column["levels"] is None else tuple(column["levels"]))
                for column in saved["columns"]
            ),
            image_shape=None if saved["image_shape"] is None else tuple(saved["image_shape"]),
            target=saved["target"],
            source_columns=tuple(saved["source_columns"]),
            named=saved["named"],
            decimal=saved["decimal"],
            byte_valued=saved["byte_valued"],
        )
