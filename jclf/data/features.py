"""Decide what each column of a table is: a number, a category, or an id or free text to leave out."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from jaxtyping import Float

from jclf.data.cells import Cells, Numbers, matches, read_cells
from jclf.data.labels import merge_spellings
from jclf.data.schema import Column
from jclf.data.table import Table, counted, listing, plain
from jclf.errors import InputError

MAX_LEVELS = 1_000
_FEW = 10
_ID_NAME = re.compile(
    r"(id|uuid)( .*)?|.* (id|uuid)|identifier|identificador|subject|sujeto|patient|paciente|participante?"
)
# These also name measurements (an index, nitric oxide), so they are ids only if no value repeats.
_SERIAL_NAME = re.compile(
    r"|unnamed 0|index|indice|row|rowid|rownames|fila|obs|case|caso|sample|muestra|folio|registro|serial"
    r"|no|nro|code|codigo|(row|sample|case|serial|record|code) (no|number)"
)
_COUNTER_NAME = re.compile(r"n|.*id|(.* )?(no|nr|num|number|numero|row|fila)( .*)?")
_DATE = r"^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{2,4})([ T].*)?$"
_MARKED_NUMBER = r"^([<>≤≥~]=? ?)?[-+−]?\d[\d.,]*(\D{0,10}[23]?)$"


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
    left_out: dict[str, np.ndarray] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def add(self, column: Column, values: np.ndarray) -> None:
        self.columns.append(column)
        self.values.append(values)

    def leave_out(self, name: str, values: np.ndarray, reason: str) -> None:
        # A blank gets a code to itself: two rows without an id are not the same subject.
        codes = pd.factorize(values)[0]
        codes[codes < 0] = codes.max() + 1 + np.arange((codes < 0).sum())
        self.left_out[name] = codes.astype(np.int32)
        self.notes.append(f"Left out {name!r}: {reason}. To use it, pass --keep (keep= in Python).")


def read_features(table: Table, names: Sequence[str], overrides: Overrides, source_rows: int) -> Features:
    """Interpret these columns. `source_rows` counts the unlabelled rows too, as a row number would."""
    features = Features()
    for name in names:
        insisted = name in (*overrides.keep, *overrides.categorical, *overrides.numeric)
        as_categories = name in overrides.categorical or (
            isinstance(table.frame[name].dtype, pd.CategoricalDtype) and name not in overrides.numeric
        )
        if table.holds_numbers(name) and not as_categories:
            values = table.numbers(name)
        else:
            cells = read_cells(table.frame[name])
            numbers = table.parse(cells)
            if name in overrides.numeric:
                if strays := cells.counts[numbers.words].sum():
                    features.notes.append(f"In {name!r}, read {counted(strays, 'word')} as blank.")
            elif as_categories or numbers.words.any():
                if not insisted and (reason := _why_not_categories(name, cells, numbers)):
                    features.leave_out(name, np.where(cells.codes < 0, np.nan, cells.codes), reason)
                    continue
                if not as_categories:
                    features.notes += _vet_mixture(table, name, cells, numbers)
                _add_categories(features, name, cells, exact=name in overrides.categorical)
                continue
            values = table.values(name, cells, numbers)

        if not insisted and np.isnan(values).all():
            features.notes.append(f"Left out {name!r}: it is empty.")
        elif not insisted and len(names) > 1 and (reason := _why_an_id(table, name, values, source_rows)):
            features.leave_out(name, values, reason)
        else:
            features.add(Column(name), values)
            if not insisted and _counts_rows(values, source_rows):
                features.notes.append(f"{name!r} rises with the rows. If it only numbers them, pass --drop.")
    return features


def _add_categories(features: Features, name: str, cells: Cells, *, exact: bool) -> None:
    spellings, remark = (cells.texts.to_pylist(), None) if exact else merge_spellings(cells)
    if remark:
        features.notes.append(f"In {name!r}, {remark}.")
    codes, levels = pd.factorize(np.array(spellings, dtype=object), sort=True)
    features.add(Column(name, tuple(levels)), cells.per_row(codes, np.nan))


def _words_of(name: str) -> str:
    """'PassengerId' as 'passenger id', so that 'acid' is never taken for an id."""
    return re.sub(r"[\W_]+", " ", plain(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).strip()


def _why_an_id(table: Table, name: str, values: np.ndarray, source_rows: int) -> str | None:
    """Distinct whole numbers alone prove nothing: areas and incomes are like that too."""
    known = values[~np.isnan(values)]
    if (known % 1 != 0).any():
        return None
    words = _words_of(name)
    serial_name = _SERIAL_NAME.fullmatch(words) or (table.named and name == "column1")
    if _ID_NAME.fullmatch(words) or serial_name:
        distinct = len(np.unique(known))
        if distinct == len(known) or (distinct > _FEW and not serial_name):
            return "its name and its values are those of an id"
    # Further along the table and under an ordinary name, a count is more likely a dose or a day.
    placed_or_named_as_one = name == table.names[0] or _COUNTER_NAME.fullmatch(words)
    return "it numbers the rows" if placed_or_named_as_one and _counts_rows(known, source_rows) else None


def _counts_rows(values: np.ndarray, source_rows: int) -> bool:
    in_range = len(values) >= 2 * _FEW and values[0] >= 0 and values[-1] <= source_rows
    return bool(in_range and (values % 1 == 0).all() and (np.diff(values) > 0).all())


def _why_not_categories(name: str, cells: Cells, numbers: Numbers) -> str | None:
    distinct, filled = len(cells.texts), cells.counts.sum()
    if _ID_NAME.fullmatch(_words_of(name)) and (distinct > _FEW or distinct == filled):
        return "its name and its values are those of an id"
    if not numbers.words.any() or _has_strays(cells, numbers):
        return None
    if distinct > _FEW and matches(cells.texts, _DATE).mean() > 0.9:
        return "it holds dates"
    if distinct > MAX_LEVELS or (distinct > _FEW and distinct > filled / 2) or distinct == filled > 5:
        return f"with {distinct:,} different values in {filled:,} cells, it looks like an id or free text"
    return None


def _has_strays(cells: Cells, numbers: Numbers) -> bool:
    """Whether this is a numeric column with stray words, as opposed to categories like 2, 4 and 'more'."""
    numeric = ~np.isnan(numbers.values)
    number_cells, word_cells = cells.counts[numeric].sum(), cells.counts[numbers.words].sum()
    words_are_rare = word_cells <= number_cells / 9 or word_cells == 1 < number_cells
    numbers_are_measured = numeric.sum() > _FEW or (numbers.values[numeric] % 1 != 0).sum() > 2
    if words_are_rare or (numbers_are_measured and numbers.words.sum() <= 5):
        return True
    return len(cells.texts) > 2 * _FEW and _are_marked_numbers(cells)


def _are_marked_numbers(cells: Cells) -> bool:
    """Whether nearly all the texts are numbers, with a few kinds of unit or mark: 50 kg, 48,12* or <0,4."""
    marked = matches(cells.texts, _MARKED_NUMBER)
    marks = pc.replace_substring_regex(cells.texts.filter(marked), _MARKED_NUMBER, r"\1\2").unique()
    return bool(marked.mean() > 0.9 and len(marks) <= 5)


def _vet_mixture(table: Table, name: str, cells: Cells, numbers: Numbers) -> list[str]:
    """Numbers never become categories silently: refuse stray words, and remark on any other mixture."""
    if _has_strays(cells, numbers):
        raise InputError(
            f"{table.first(name, cells, numbers.words)} is not a number. The column has "
            f"{counted(cells.counts[numbers.words].sum(), 'such cell')} among {cells.counts.sum():,}. "
            "Correct the file (a unit belongs in the header), or name the column in --numeric to read such cells as "
            "blanks, in --categorical to read it all as categories, or in --drop (numeric=, categorical= and drop= "
            "in Python)."
        )
    if np.isnan(numbers.values).all() and not _are_marked_numbers(cells):
        return []
    examples = listing(sorted(cells.texts.to_pylist()), 5)
    return [f"Read {name!r} as categories, since it mixes numbers and words: {examples}."]
