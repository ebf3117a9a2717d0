"""Read a column as numbers, by the same rules for training rows and for new ones.

Training decides each column's `Reading`, and the model keeps it. Where a cell still has two readings, it is refused.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from jclf.data.schema import Reading
from jclf.data.tables import times
from jclf.data.tables.cells import Cells, read_all_cells, read_cells
from jclf.data.tables.numbers import Numbers, parse_all_numbers, parse_numbers
from jclf.data.tables.table import Table
from jclf.errors import InputError

Values = Float[np.ndarray, " rows"]
_NOUNS = {"number": "a number", "date": "a date", "time": "a time such as 13:45", "clock": "a time such as 1345"}


@dataclass
class SourceColumn:
    """A column of a table, parsed once and only as far as needed."""

    table: Table
    name: str

    @cached_property
    def source(self) -> pd.Series:
        return self.table.frame[self.name]

    @property
    def typed(self) -> bool:
        """Whether the source itself holds numbers here, so that there is no spelling to interpret."""
        return self.source.dtype.kind in "iuf"

    @cached_property
    def cells(self) -> Cells:
        return read_cells(self.source)

    @cached_property
    def numbers(self) -> Numbers:
        return parse_numbers(self.cells.texts)

    @property
    def proven_marks(self) -> frozenset[str]:
        return frozenset() if self.typed else self.numbers.proven

    def first(self, flagged: Bool[np.ndarray, " texts"]) -> str:
        """The place and the text of the first flagged cell, to open a message."""
        row = self.cells.per_row(flagged, False).argmax()
        return f"{self.table.where(self.name, row)}: {self.cells.texts[self.cells.codes[row]].as_py()[:60]!r}"


def source_columns(table: Table, names: Iterable[str]) -> list[SourceColumn]:
    """These columns, with their texts parsed in batches. One at a time, a wide table would take minutes."""
    columns = [SourceColumn(table, name) for name in names]
    spelt, step = [column for column in columns if not column.typed], max(1, 50_000 // max(1, len(table.frame)))
    for batch in (spelt[start : start + step] for start in range(0, len(spelt), step)):
        cells = read_all_cells([column.source for column in batch])
        for column, own, numbers in zip(batch, cells, parse_all_numbers([c.texts for c in cells]), strict=True):
            column.cells, column.numbers = own, numbers
    return columns


def read_values(column: SourceColumn, reading: Reading, marks_nearby: Collection[str] = ()) -> tuple[Values, Reading]:
    """A column's values with NaN for blanks, and `reading` with whatever the cells have settled.

    `marks_nearby` are the decimal marks that the other columns in use prove.
    """
    source = column.source
    if reading.kind == "number" and source.dtype.kind in "biuf":
        values, reading = source.to_numpy(dtype=np.float64, na_value=np.nan), replace(reading, percent=False)
    else:
        if reading.kind == "number":
            reading = replace(reading, percent=column.numbers.percent)
            reading = replace(reading, decimal=_decimal_mark(column, reading, marks_nearby))
            by_text = column.numbers.under(reading.decimal)
        elif reading.kind == "date":
            reading = replace(reading, day_first=_day_first(column, reading))
            by_text = times.parse_dates(column.cells.texts, bool(reading.day_first))
        else:
            by_text = times.parse_times(column.cells.texts, bare=reading.kind == "clock")
        unread = np.isnan(by_text) & (column.numbers.words | column.numbers.known)
        if unread.any() and not reading.words_are_blanks:
            raise InputError(
                f"{column.first(unread)} is not {_NOUNS[reading.kind]}, as the cells of this column must be. "
                "Correct the cell or leave it blank."
            )
        values = column.cells.per_row(by_text, np.nan)
    if (infinite := np.isinf(values)).any():
        place = column.table.where(column.name, infinite.argmax())
        raise InputError(f"{place}: the value is infinite. Correct it or leave it blank.")
    return values, reading


def read_new_values(columns: list[SourceColumn], readings: list[Reading], separator: str | None) -> list[Values]:
    """The numeric columns of new rows, read as they were in training unless they prove another decimal mark.

    `separator` is that of the training file.
    """
    pairs = list(zip(columns, readings, strict=True))
    proofs = [(column.proven_marks, saved.decimal) for column, saved in pairs if saved.kind == "number"]
    proven = {mark for marks, _ in proofs for mark in marks}
    changed = {mark for marks, trained_with in proofs for mark in marks - {trained_with}}
    result = []
    for column, saved in pairs:
        marks = changed if saved.decimal else proven
        # A file that has changed to commas between its cells has most likely changed to points too, if they fit.
        now_commas = not proven and saved.kind == "number" and column.table.separator == "," != separator
        if now_commas and saved.decimal == "," and not _implausible(column.numbers, ".", saved).any():
            marks = {"."}
        values, found = read_values(column, saved, marks)
        if saved.kind == "number" and found.percent != saved.percent:
            _check_percent(column, values, saved)
        result.append(values)
    return result


def _decimal_mark(column: SourceColumn, reading: Reading, marks_nearby: Collection[str]) -> str | None:
    """The user's mark, or else the one that this column proves, or the others do, or training did."""
    if column.table.decimal:
        return column.table.decimal
    numbers = column.numbers
    marks = set(numbers.proven or marks_nearby or reading.decimal or "")
    doubtful = numbers.either_way
    if doubtful.any():
        # Points go without saying, except beside semicolons: the sign of a locale where 1.234 is over a thousand.
        if not marks and column.table.separator != ";" and not numbers.has_comma[doubtful].any():
            marks = {"."}
        if len(marks) == 1:
            doubtful = _implausible(numbers, min(marks), reading)
    if doubtful.any():
        raise InputError(
            f"{column.first(doubtful)} could have a decimal mark or a thousands mark. "
            "Give the decimal mark: --decimal , or --decimal . (decimal= in Python)."
        )
    return marks.pop() if len(marks) == 1 else None


def _implausible(numbers: Numbers, mark: str, reading: Reading) -> Bool[np.ndarray, " texts"]:
    """The cells that would fit their column far better under the other mark, as 3,750 would beside 950."""
    either_way = numbers.either_way
    chosen, other = np.abs(numbers.under(mark)), np.abs(numbers.under("." if mark == "," else ","))
    as_fraction = either_way & (chosen < other)
    if numbers.proven and np.array_equal(as_fraction, either_way):
        return np.zeros_like(either_way)
    sure = chosen[numbers.known & ~either_way & (chosen > 0)]
    if reading.low is not None and reading.high is not None:
        sure = np.append(sure, np.abs([reading.low, reading.high, np.clip(0, reading.low, reading.high)]))
    elif not numbers.proven and as_fraction.sum() >= 3 and ((sure >= 100) & (sure < 1000)).any():
        return as_fraction  # Whole hundreds among cells that all have three decimals: that is how thousands look.
    if not sure.any():
        return np.zeros_like(either_way)

    def times_outside(values: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.maximum(values / sure.max(), sure.min() / values)

    misfits = either_way & (times_outside(chosen) > 10) & (times_outside(other) < times_outside(chosen))
    # In a column that proves its own mark, the only doubt is a slip: thousands among values that have none.
    return misfits & ~as_fraction & (sure.max() < 1000) if numbers.proven else misfits


def _day_first(column: SourceColumn, reading: Reading) -> bool | None:
    proven = times.proven_day_first(column.cells.texts)
    day_first = reading.day_first if proven is None else proven
    if day_first is None and (doubtful := times.day_or_month_first(column.cells.texts)).any():
        raise InputError(f"{column.first(doubtful)} could have the day or the month first. Write dates as 2020-01-31.")
    return day_first


def _check_percent(column: SourceColumn, values: Values, saved: Reading) -> None:
    """Only one side has percent signs. That is fine if the sizes show the other to hold fractions: 0.15 for 15%."""
    sizes = np.abs(values[~np.isnan(values)])
    if saved.low is None or saved.high is None or not sizes.any():
        return
    largest = max(abs(saved.low), abs(saved.high))
    if largest / 30 < sizes.max() <= 3 * largest and not (saved.percent and (sizes % 1 == 0).all()):
        return
    place = column.table.where(column.name, np.nanargmax(np.abs(values)))
    here, there = ("no", "had") if saved.percent else ("a", "had no")
    raise InputError(
        f"{place} has {here} percent sign, but in training this column {there} percent signs, and 15% is read as "
        "0.15. Write the column as it was in training."
    )
