"""What the columns of a data set mean: all that is needed to read new rows the same way."""

from dataclasses import asdict, dataclass, field
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

UNSEEN = -1
"""The code, in a categorical column of new rows, of a value that is not among the column's levels."""
PRETRAINED_WIDTH = 768
"""How many pretrained features an image has."""


@dataclass(frozen=True)
class Reading:
    """How the cells of a numeric column were read in training, and so how new ones are."""

    kind: str = "number"
    """Or "date", in days since 1970; or "time", in hours; or "clock", a time that is written like 0830."""
    decimal: str | None = None
    """The decimal mark, if training showed one. It settles values like 1,234."""
    percent: bool = False
    day_first: bool | None = None
    words_are_blanks: bool = False
    had_blanks: bool = False
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class Column:
    """One feature: numeric if `levels` is None, otherwise categorical with these levels, sorted or as declared."""

    name: str
    levels: tuple[str, ...] | None = None
    reading: Reading = field(default=Reading(), compare=False, repr=False)
    word: str | None = field(default=None, repr=False)
    """If the source column is free text, it has a feature for each word: 1 where the text has that word, and else 0."""

    @property
    def is_number(self) -> bool:
        return self.levels is None and self.word is None

    def text_of(self, number: float) -> str:
        """As a user would write it: a date, hours and minutes, or the number."""
        if self.reading.kind == "date":
            return str(np.datetime64(round(number * 1440), "m")).replace("T", " ").removesuffix(" 00:00")
        if self.reading.kind != "number":
            return "{}:{:02}".format(*divmod(round(number * 60), 60))
        return f"{number:.{12 if abs(number) >= 1e6 else 6}g}"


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
    text_labels: tuple[str, ...] = ()
    """The classes, if they are text. New labels are then read as text too, even the likes of NA and 1.10."""
    separator: str | None = None
    """What separated the cells, if the source was a text file."""
    byte_valued: bool = False
    """Whether `x` is on the scale of bytes, 0 to 255, as image files are."""
    from_larger_files: bool = False
    """Whether the images were shrunk from files. Pretrained features are then taken from those."""

    @property
    def width(self) -> int:
        """The number of columns of `x`."""
        return prod(self.image_shape) if self.image_shape else len(self.columns)

    @property
    def numeric(self) -> list[int]:
        """The positions of the columns that hold numbers."""
        return [index for index, column in enumerate(self.columns) if column.is_number]

    @cached_property
    def places(self) -> dict[str, list[int]]:
        """For each source column that is used, its positions in `x`. Only free text has more than one."""
        places: dict[str, list[int]] = {}
        for index, column in enumerate(self.columns):
            places.setdefault(column.name, []).append(index)
        return places

    @cached_property
    def ranges(self) -> np.ndarray:
        """The lowest and the highest training value of each column, or NaN."""
        return np.array([[c.reading.low for c in self.columns], [c.reading.high for c in self.columns]], float)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Schema:
        return cls(
            columns=tuple(
                Column(
                    column["name"],
                    None if column["levels"] is None else tuple(column["levels"]),
                    Reading(**column["reading"]),
                    column["word"],
                )
                for column in saved["columns"]
            ),
            image_shape=None if saved["image_shape"] is None else tuple(saved["image_shape"]),
            target=saved["target"],
            source_columns=tuple(saved["source_columns"]),
            named=saved["named"],
            text_labels=tuple(saved["text_labels"]),
            separator=saved["separator"],
            byte_valued=saved["byte_valued"],
            from_larger_files=saved["from_larger_files"],
        )
