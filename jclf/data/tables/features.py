"""Decide what each column of a table is: a number, a category, or an id or free text to leave out."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from jaxtyping import Float, Int

from jclf.data.dependence.guess import Guess
from jclf.data.dependence.serials import FEW, settle_serial, suspect_serial
from jclf.data.encoding import MANY_LEVELS
from jclf.data.names import named_as_id, named_as_numbering, named_as_subject
from jclf.data.schema import Column, Reading
from jclf.data.tables import times
from jclf.data.tables.cells import Cells, matches, read_cells
from jclf.data.tables.columns import SourceColumn, read_values, source_columns
from jclf.data.tables.ids import as_ids, index_ids
from jclf.data.tables.labels import declared_order, in_declared_order, literal_words, merge_spellings
from jclf.data.tables.numbers import Numbers
from jclf.data.tables.table import Table
from jclf.data.tables.words import common_words, is_free_text, texts_of, word_features
from jclf.data.wording import Note, counted, listing
from jclf.errors import InputError

MAX_LEVELS = 1_000
_MARKED_NUMBER = r"^([<>≤≥~]=? ?)?[-+−]?\d[\d.,]*(\D{0,10}[23]?)$"
_FOR_NUMBERS = "For numbers, name it in --numeric."
_UNITS = {"date": "days since 1970", "time": "hours", "clock": "hours"}


@dataclass(frozen=True)
class Overrides:
    """The columns about which the user has the last word."""

    drop: Sequence[str] = ()
    keep: Sequence[str] = ()
    categorical: Sequence[str] = ()
    numeric: Sequence[str] = ()

    def resolve(self, table: Table) -> Overrides:
        """The same choices, in the table's own spelling."""
        found = {
            option: [table.find(name) for name in ([names] if isinstance(names, str) else names)]
            for option, names in vars(self).items()
        }
        clashes = [("categorical", "numeric"), *(("drop", other) for other in found if other != "drop")]
        for one, other in clashes:
            if both := sorted(set(found[one]) & set(found[other])):
                raise InputError(f"{table.source}: {listing(both)} cannot be in both --{one} and --{other}.")
        return Overrides(**found)


@dataclass
class Features:
    columns: list[Column] = field(default_factory=list)
    values: list[Float[np.ndarray, " rows"]] = field(default_factory=list)
    left_out: dict[str, pd.Categorical] = field(default_factory=dict)
    timelines: dict[str, Float[np.ndarray, " rows"]] = field(default_factory=dict)
    texts: dict[str, np.ndarray] = field(default_factory=dict)
    guesses: list[Guess] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)

    def add(self, column: Column, values: np.ndarray) -> None:
        self.columns.append(column)
        self.values.append(values)


def read_features(table: Table, names: Sequence[str], overrides: Overrides, y: Int[np.ndarray, " rows"]) -> Features:
    """Interpret these columns. Only those that are read as numbers have a say in the decimal mark."""
    columns = source_columns(table, names)
    kinds = [_kind(column, overrides) for column in columns]
    marks = {
        mark for column, kind in zip(columns, kinds, strict=True) if kind == "number" for mark in column.proven_marks
    }
    features, serials = Features(), []
    insisted_on = {*overrides.keep, *overrides.categorical, *overrides.numeric}
    for column, kind in zip(columns, kinds, strict=True):
        name, insisted = column.name, column.name in insisted_on
        if kind == "date":
            features.timelines[name] = _days(column)
        if kind == "text" or (kind == "date" and not insisted):
            reason = _why_not_categories(column, kind)
            is_kept = name in overrides.keep and name not in overrides.categorical and not declared_order(column.source)
            if is_kept and reason and is_free_text(column.cells) and (words := common_words(texts_of(column.cells))):
                _add_words(features, column, words)
            elif insisted or not reason:
                _add_categories(features, column, exact=name in overrides.categorical)
            elif column.numbers.padded and not column.numbers.words.any():
                values = column.cells.per_row(column.numbers.with_point, np.nan)
                padded = "its numbers start with zeros, and seldom repeat", named_as_numbering(name)
                serials.append((column, values, suspect_serial(name, values, y, len(names)) or padded, "numeric"))
            else:
                features.left_out[name] = _as_dates(features.timelines[name]) if kind == "date" else as_ids(column)
                _note_left_out(features, name, reason)
            continue

        values, reading = read_values(column, Reading(kind, words_are_blanks=name in overrides.numeric), marks)
        may_be_serial = not insisted and len(names) > 1 and kind == "number"
        if not insisted and np.isnan(values).all():
            features.notes.append(Note("empty_column", f"Left out {name!r}: it is empty."))
        elif may_be_serial and (suspicion := suspect_serial(name, values, y, len(names))):
            serials.append((column, values, suspicion, "keep"))
        else:
            _add_numbers(features, column, values, reading)

    for column, values, (evidence, plain), flag in serials:  # Last, as each is weighed against the other columns.
        features.guesses.append(settle_serial(column.name, evidence, plain, values, features.values, y, flag))
        features.left_out[column.name] = ids = as_ids(column)
        if len(ids.categories) > 0.9 * len(ids):  # An id that repeats names subjects, and says nothing of their order.
            features.timelines[column.name] = values
        _note_left_out(features, column.name, evidence, flag)
    _note_order_and_subjects(features, table, overrides)
    return features


def _note_left_out(features: Features, name: str, reason: str, flag: str = "keep") -> None:
    features.notes.append(
        Note("left_out", f"Left out {name!r}: {reason}. To use it, pass --{flag} ({flag}= in Python).")
    )


def _as_dates(days: Float[np.ndarray, " rows"]) -> pd.Categorical:
    return pd.Categorical((days * 86_400).astype("datetime64[s]"))


def _kind(column: SourceColumn, overrides: Overrides) -> str:
    """One of the kinds of `Reading`, or "text" for categories and for what is left out."""
    as_numbers = column.name in overrides.numeric
    if column.name in overrides.categorical or (declared_order(column.source) and not as_numbers):
        return "text"
    if column.typed:
        return "number"
    texts, words = column.cells.texts, column.numbers.words
    if not words.any():
        if as_numbers or not column.numbers.padded:
            return "number"
        return "clock" if times.are_clock_readings(texts) and not _is_numbering(column) else "text"
    filled = words | column.numbers.known
    if times.are_dates(texts)[filled].mean() > 0.9:
        return "date"
    if times.are_times(texts)[filled].mean() > 0.9:
        return "time"
    return "number" if as_numbers else "text"


def _is_numbering(column: SourceColumn) -> bool:
    """0001 to 0059 would fit a clock too."""
    values = column.numbers.with_point
    return named_as_id(column.name) or np.nanmax(values) - np.nanmin(values) < len(values)


def _days(column: SourceColumn) -> Float[np.ndarray, " rows"]:
    """Dates for putting rows in order, where a doubt about the month is no reason to refuse the table."""
    texts = column.cells.texts
    return column.cells.per_row(times.parse_dates(texts, times.proven_day_first(texts) is not False), np.nan)


def _note_order_and_subjects(features: Features, table: Table, overrides: Overrides) -> None:
    """Dropped dates and a DataFrame's index are no features, but they still show which rows belong together."""
    for column in source_columns(table, overrides.drop):
        if _kind(column, overrides) == "date":
            features.timelines[column.name] = _days(column)
        elif named_as_id(column.name):
            features.left_out[column.name] = as_ids(column)
    features.left_out |= index_ids(table)
    for level in map(table.frame.index.get_level_values, range(table.frame.index.nlevels)):
        if level.dtype.kind == "M" or (level.name is not None and level.dtype.kind in "iuf"):
            features.timelines[str(level.name or "index")] = pd.Series(level).rank().to_numpy(np.float64)


def _add_numbers(features: Features, column: SourceColumn, values: np.ndarray, reading: Reading) -> None:
    blank = np.isnan(values)
    if not blank.all():
        low, high = float(np.fmin.reduce(values)), float(np.fmax.reduce(values))
        reading = replace(reading, low=low, high=high, had_blanks=bool(blank.any()))
    features.add(Column(column.name, reading=reading), values)
    if reading.kind in _UNITS:
        features.notes.append(Note("reading", f"Read {column.name!r} as a number of {_UNITS[reading.kind]}."))
    if not column.typed and len(spelt := column.cells.codes[blank & (column.cells.codes >= 0)]):
        words = listing(column.cells.texts.take(np.unique(spelt)).to_pylist(), 5)
        features.notes.append(
            Note("blanks", f"In {column.name!r}, read {counted(len(spelt), 'word')} as blank: {words}.")
        )


def _add_words(features: Features, column: SourceColumn, words: list[str]) -> None:
    features.texts[column.name] = texts = texts_of(column.cells)
    for word, values in zip(words, word_features(texts, words).T, strict=True):
        features.add(Column(column.name, word=word), values)
    features.notes.append(
        Note("words", f"Read {column.name!r} as free text, with a feature for each of {counted(len(words), 'word')}.")
    )


def _add_categories(features: Features, column: SourceColumn, *, exact: bool) -> None:
    name, source, cells = column.name, column.source, column.cells
    declared = declared_order(source)
    if (exact or declared) and (literal := literal_words(cells)):
        cells = read_cells(source, literal)
    if not exact and not declared:
        features.notes += _vet_mixture(column)
    spellings, remark = (cells.texts.to_pylist(), None) if exact else merge_spellings(cells)
    if remark:
        features.notes.append(Note("spelling", f"In {name!r}, {remark}."))
    codes, levels = pd.factorize(np.array(spellings, dtype=object), sort=True)
    levels, codes = in_declared_order(levels, codes, declared)
    features.add(Column(name, tuple(levels)), cells.per_row(codes, np.nan))
    if len(levels) > MANY_LEVELS:
        features.notes.append(Note("pooled", f"{name!r} has {len(levels):,} categories, so the rare ones are pooled."))


def _why_not_categories(column: SourceColumn, kind: str) -> str | None:
    cells, numbers = column.cells, column.numbers
    distinct, filled = len(cells.texts), cells.counts.sum()
    if named_as_id(column.name) and (distinct > FEW or distinct == filled):
        return "its name and its values are those of an id"
    if _has_strays(cells, numbers) if numbers.words.any() else not numbers.padded:
        return None
    if distinct > FEW and kind == "date":
        return "it holds dates"
    # Towns and products have a long tail behind some common values. Ids and sentences have hardly any common ones.
    has_common_values = cells.counts[cells.counts >= 10].sum() > filled / 4 and np.sum(cells.counts >= 10) > FEW
    are_many = distinct > MAX_LEVELS or (distinct > FEW and distinct > filled / 2) or distinct == filled > 5
    if are_many and (named_as_subject(column.name) or not has_common_values):
        return f"with {distinct:,} different values in {filled:,} cells, it looks like an id or free text"
    return None


def _has_strays(cells: Cells, numbers: Numbers) -> bool:
    """Whether this is a numeric column with stray words, as opposed to categories like 2, 4 and 'more'."""
    numeric = numbers.known
    number_cells, word_cells = cells.counts[numeric].sum(), cells.counts[numbers.words].sum()
    words_are_rare = word_cells <= number_cells / 9 or word_cells == 1 < number_cells
    numbers_are_measured = numeric.sum() > FEW or (numbers.with_point[numeric] % 1 != 0).sum() > 2
    if words_are_rare or (numbers_are_measured and numbers.words.sum() <= 5):
        return True
    return len(cells.texts) > 2 * FEW and _are_marked_numbers(cells)


def _are_marked_numbers(cells: Cells) -> bool:
    """Whether nearly all the texts are numbers, with a few kinds of unit or mark: 50 kg, 48,12* or <0,4."""
    marked = matches(cells.texts, _MARKED_NUMBER)
    marks = pc.replace_substring_regex(cells.texts.filter(marked), _MARKED_NUMBER, r"\1\2").unique()
    return bool(marked.mean() > 0.9 and len(marks) <= 5)


def _vet_mixture(column: SourceColumn) -> list[Note]:
    """Numbers never become categories silently: refuse stray words, and remark on any other mixture."""
    name, cells, numbers = column.name, column.cells, column.numbers
    if not numbers.words.any():
        return [Note("as_categories", f"Read {name!r} as categories, since it has leading zeros. {_FOR_NUMBERS}")]
    if _has_strays(cells, numbers):
        raise InputError(
            f"{column.first(numbers.words)} is not a number. The column has "
            f"{counted(cells.counts[numbers.words].sum(), 'such cell')} among {cells.counts.sum():,}. "
            "Correct the file (a unit belongs in the header), or name the column in --numeric to read such cells as "
            "blanks, in --categorical to read it all as categories, or in --drop (numeric=, categorical= and drop= "
            "in Python)."
        )
    if not numbers.known.any() and not _are_marked_numbers(cells):
        return []
    examples = listing(sorted(cells.texts.to_pylist()), 5)
    return [
        Note(
            "as_categories",
            f"Read {name!r} as categories, since it mixes numbers and words: {examples}. {_FOR_NUMBERS}",
        )
    ]
