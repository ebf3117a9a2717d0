"""Class labels, categories and groups: from what users write to integer codes."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Int

from jclf.data import limits
from jclf.data.names import spelling_key, unquoted
from jclf.data.tables.cells import Cells, as_text, matches, read_cells
from jclf.data.tables.numbers import parse_numbers
from jclf.data.tables.table import Table
from jclf.data.wording import Note, listing
from jclf.errors import InputError

BLANK_LABEL = -1
UNKNOWN_LABEL = -2
_FEW_CLASSES = 20


def as_vector(values: Any, what: str, rows: int, source: str) -> np.ndarray:
    """One value for each row, from any array-like."""
    vector = np.asarray(values)
    if vector.dtype.kind == "U" and isinstance(values, list | tuple):
        vector = np.asarray(values, dtype=object)  # Or else NumPy turns a NaN into the word "nan".
    if vector.ndim == 2 and vector.shape[1] == 1:
        vector = vector[:, 0]
    if vector.ndim != 1:
        raise InputError(f"{source}: {what} must have one value for each row, but has shape {vector.shape}.")
    if len(vector) != rows:
        raise InputError(f"{source}: x has {rows:,} rows, but {what} has {len(vector):,}.")
    return vector


def code_values(values: np.ndarray, what: str, source: str) -> tuple[np.ndarray, Int[np.ndarray, " rows"]]:
    """The sorted distinct values, in their own type, and each row's index among them."""
    blank = pd.isna(values) | (np.isinf(values) if values.dtype.kind == "f" else False)
    if blank.any():
        raise InputError(
            f"{source}: {what} is missing, NaN or infinite in {blank.sum():,} of its rows, first at index "
            f"{blank.argmax()}. Fill those rows in or remove them."
        )
    if values.dtype.kind in "biuf":
        distinct, codes = np.unique(values, return_inverse=True)
        return distinct, codes.astype(np.int32)
    codes, found = pd.factorize(values)
    typed = np.array(list(found))
    if typed.dtype.kind not in "biuf":
        typed = np.array([as_text(value) for value in found])
    distinct, order = np.unique(typed, return_inverse=True)
    return distinct, order[codes].astype(np.int32)


def code_labels(labels: Any, rows: int, source: str) -> tuple[np.ndarray, Int[np.ndarray, " rows"]]:
    """The classes of labels that were given as an array, and each row's index among them."""
    coded = code_values(as_vector(labels, "y", rows, source), "y", source)
    classes, y = in_declared_order(*coded, declared_order(labels))
    if classes.dtype.kind != "U" and looks_continuous(classes, y):
        raise InputError(
            f"{source}: y looks continuous, with {len(classes):,} different values in {rows:,} rows. "
            "Bin it into classes or, if these are classes, pass them as strings."
        )
    check_labels(classes, y, source)
    return classes, y


def check_labels(classes: np.ndarray, y: Int[np.ndarray, " rows"], source: str, remarks: Sequence[str] = ()) -> None:
    if len(classes) == 1:
        raise InputError(
            f"{source}: all {len(y):,} rows belong to one class, {classes[0].item()!r}. "
            + " ".join(["A classifier needs at least two classes: check the target.", *remarks])
        )
    limits.check_classes(len(classes), source)


def looks_continuous(classes: np.ndarray, y: Int[np.ndarray, " rows"]) -> bool:
    """Whether these labels are measurements or ids. Classes are few, or else they repeat."""
    many, seldom_repeat = len(classes) > _FEW_CLASSES, len(classes) > len(y) / 2
    if classes.dtype.kind == "f" and (classes % 1 != 0).any():
        return many or (seldom_repeat and len(classes) > 2)
    return many and seldom_repeat


def looks_like_counts(classes: np.ndarray, y: Int[np.ndarray, " rows"]) -> bool:
    """Whether these are whole measurements, like ages: many, unevenly filled, and not numbered 1, 2, 3..."""
    if classes.dtype.kind not in "iu" or len(classes) <= _FEW_CLASSES:
        return False
    sizes = np.bincount(y)
    return bool(classes.max() > len(classes) and sizes.max() > 5 * sizes.min())


def merge_spellings(cells: Cells) -> tuple[list[str], str | None]:
    """For each text, the commonest spelling that folds to the same key; and a remark if any changed."""
    texts: list[str] = cells.texts.to_pylist()
    spellings = defaultdict(list)
    for text, count in zip(texts, cells.counts, strict=True):
        spellings[spelling_key(text)].append((-count, text))
    merged = [min(spellings[spelling_key(text)])[1] for text in texts]
    changed = sorted((old, new) for old, new in zip(texts, merged, strict=True) if old != new)
    if not changed:
        return merged, None
    return merged, (
        f"near-identical spellings count as one ({changed[0][0]!r} is read as {changed[0][1]!r}); "
        "name the column in --categorical to keep them apart"
    )


def literal_words(cells: Cells) -> tuple[str, ...]:
    """In a column that is to be read exactly as spelt, NA is a value like EU; but beside 1, 2 and 3 it is a blank."""
    return cells.blank_words if parse_numbers(cells.texts).words.any() else ()


def declared_order(values: Any) -> list[Any]:
    """The categories of a pandas categorical, in its order. Nothing for other values."""
    dtype = getattr(values, "dtype", None)
    return dtype.categories.tolist() if isinstance(dtype, pd.CategoricalDtype) else []


def in_declared_order(
    distinct: np.ndarray, codes: Int[np.ndarray, " rows"], declared: Sequence[Any]
) -> tuple[np.ndarray, Int[np.ndarray, " rows"]]:
    """Distinct values and their codes, rearranged to follow `declared`."""
    if not len(declared):
        return distinct, codes
    order = np.argsort(match_labels(declared, distinct), kind="stable")
    return distinct[order], np.argsort(order).astype(np.int32)[codes]


def read_labels(
    table: Table, name: str, *, exact: bool = False, literal: Collection[str] = ()
) -> tuple[np.ndarray, list[Note]]:
    """A column's labels as objects in their natural type, with None for blanks, and notes on them."""
    cells = read_cells(table.frame[name], literal)
    spellings, remark = (cells.texts.to_pylist(), None) if exact else merge_spellings(cells)
    labels: list[Any] = spellings
    blank_words = list(cells.blank_words)
    if {spelling_key(text) for text in spellings} <= {"true", "false"}:
        labels, remark = [spelling_key(text) == "true" for text in spellings], None
    elif not literal and (numbers := _as_numbers(cells, table)):
        labels = numbers
        blank_words += [text for text, label in zip(spellings, labels, strict=True) if label is None]
    notes = [Note("spelling", f"In {name!r}, {remark}.")] if remark else []
    if blank_words:
        way_out = " If that is a class, name the column in --categorical." if labels is spellings else ""
        notes.append(Note("labels", f"In {name!r}, took {listing(blank_words)} as blank.{way_out}"))
    return cells.per_row(np.array(labels, dtype=object), None), notes


def _as_numbers(cells: Cells, table: Table) -> list[Any] | None:
    """Labels as numbers, unless that would be a guess, or would lose digits or merge labels."""
    numbers = parse_numbers(cells.texts)
    marks = {table.decimal} if table.decimal else numbers.proven
    assumed = not marks and table.separator != ";" and not matches(cells.texts, ",").any()
    values, known = numbers.under(min(marks, default=".")), numbers.known
    if not known.any() or numbers.words.any() or np.isinf(values).any():
        return None
    if matches(cells.texts, r"^0\d|^\d{16,}$").any() or (numbers.either_way.any() and len(marks) != 1 and not assumed):
        return None
    whole = (values[known] % 1 == 0).all()
    # 1 and 1.0 are one label, but 1.1 and 1.10 are two, and so are $5 and €5.
    merges = len(np.unique(values[known])) < known.sum()
    if merges and not (whole and matches(cells.texts, r"^[-+]?[\d., ]+$")[known].all()):
        return None
    return [None if np.isnan(value) else int(value) if whole else float(value) for value in values]


def read_groups(table: Table, name: str) -> np.ndarray:
    labels, _ = read_labels(table, name)
    if (blank := pd.isna(labels)).any():
        raise InputError(f"{table.where(name, blank.argmax())}: the group is blank. Give every row a group.")
    return labels


def match_labels(classes: Sequence[Any] | np.ndarray, labels: Any) -> Int[np.ndarray, " rows"]:
    """Each label's index among `classes`: -1 for a blank, and -2 for a label that is none of them.

    An exact match comes first. Failing that, case and spacing are ignored, and "1" matches 1 and 1.0.
    """
    exact = {as_text(label): code for code, label in enumerate(classes)}
    loose: dict[str | float, int] = {}
    for text, code in exact.items():
        key = _loose_key(text)
        loose[key] = UNKNOWN_LABEL if key in loose else code

    def find(text: str) -> int:
        fallback = UNKNOWN_LABEL if text.strip() else BLANK_LABEL
        return exact[text] if text in exact else loose.get(_loose_key(text), fallback)

    codes, distinct = pd.factorize(np.asarray(labels, dtype=object))
    return np.array([*(find(as_text(label)) for label in distinct), BLANK_LABEL], dtype=np.int32)[codes]


def code_of(classes: np.ndarray, label: Any) -> int:
    """The index of the class that a user has named."""
    if (code := int(match_labels(classes, [label])[0])) < 0:
        raise InputError(f"There is no class {label!r}. The classes are {listing(classes.tolist())}.")
    return code


def unite_classes(classes: np.ndarray, labels: np.ndarray, source: str) -> np.ndarray:
    """`classes`, widened by those of a test set's labels that are not among them."""
    unknown = match_labels(classes, labels) == UNKNOWN_LABEL
    if not unknown.any():
        return classes
    extra, _ = code_values(labels[unknown], "y", source)
    if unknown.all() or (classes.dtype.kind != "U" and extra.dtype.kind == "U"):
        raise InputError(
            f"{source} has the labels {listing(extra.tolist())}, but the training classes are "
            f"{listing(classes.tolist())}. Label both sets in the same way."
        )
    if classes.dtype.kind == "U":
        extra = np.array([as_text(label) for label in extra])
    was_sorted = np.array_equal(classes, np.sort(classes))
    united = np.union1d(classes, extra) if was_sorted else np.concatenate([classes, extra])
    limits.check_classes(len(united), source)
    return united


def _loose_key(text: str) -> str | float:
    text = unquoted(text)
    try:
        number = float(text.replace(",", "."))
    except ValueError:
        return {"true": 1.0, "false": 0.0}.get(spelling_key(text), spelling_key(text))
    return number if abs(number) < 1e15 else spelling_key(text)
