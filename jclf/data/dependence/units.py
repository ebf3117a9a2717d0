"""The one place that decides which rows stay together.

A unit is a set of rows that no split may cut: a group, a subject, the copies of a row, or a block of a sequence.
Folds, validation sets, early stopping and the bootstrap all deal in units.
"""

from dataclasses import dataclass, field, replace
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from jclf.data.dataset import Dataset
from jclf.data.dependence.copies import (
    Codes,
    by_first_appearance,
    first_rows,
    identical_rows,
    linked,
    near_copies,
    repeats_are_natural,
)
from jclf.data.dependence.order import Order, find_order
from jclf.data.dependence.synthetic import made_up_rows
from jclf.data.tables.ids import named_as_subject

BLOCKS = 10
FEWEST_UNITS = 5


@dataclass(frozen=True)
class Units:
    codes: Codes
    """Equal for the rows of one unit."""
    rows: Int[np.ndarray, " used"]
    """The rows to split: all but those of weight 0 and those that were made up."""
    made_up: Int[np.ndarray, " made"] = field(default_factory=lambda: np.empty(0, np.intp))
    copies: Codes | None = None
    """Equal for copies and near-copies, if there are any."""
    subjects: str | None = None
    """The id column that stands in for groups, if one does."""
    order: Order | None = None
    places: Float[np.ndarray, " rows"] | None = None
    """For ordered rows, how far along its sequence each row's block lies, from 0 to 1."""


_found: WeakKeyDictionary[Dataset, dict[int, Units]] = WeakKeyDictionary()


def units_of(data: Dataset, blocks: int = BLOCKS) -> Units:
    """`blocks` is how many to cut a sequence into. The answer is remembered for as long as `data` lives."""
    known = _found.setdefault(data, {})
    if blocks not in known:
        known[blocks] = _find_units(data, blocks) if blocks == BLOCKS or units_of(data).order else units_of(data)
    return known[blocks]


def _find_units(data: Dataset, blocks: int) -> Units:
    counted = data.counted_rows
    if len(counted) < len(data):
        return _spread(units_of(data.subset(counted), blocks), counted, len(data))
    identical = identical_rows(data.x)
    distinct = first_rows(identical)
    originals = data if len(distinct) == len(data) else data.subset(distinct)
    if not data.independent_rows and (made := made_up_rows(originals.x, originals.y)[identical]).any():
        real = np.flatnonzero(~made)
        return replace(_spread(units_of(data.subset(real), blocks), real, len(data)), made_up=np.flatnonzero(made))

    every_row = np.arange(len(data))
    subjects = None if data.groups is not None or data.independent_rows else _subject_column(data)
    groups = data.whole_groups if subjects is None else data.left_out[subjects]
    natural = originals is data or repeats_are_natural(data.x, data.y, identical)
    copies = None if natural else identical

    if groups is None and not data.independent_rows:
        order = find_order(data.schema, originals.x, originals.y, originals.timelines)
        if order is not None:
            # A repeated row goes with its first occurrence. Near-copies are neighbours here, so blocks hold them.
            codes, places = order.blocks(blocks)
            return Units(codes[identical], every_row, copies=copies, order=order, places=places[identical])
    if not data.independent_rows:
        near = near_copies(data.schema, originals.x, originals.y)
        if near is not None and _can_be_folded(near[identical], data.y):
            copies = near[identical]
    codes = every_row if groups is None and copies is None else by_first_appearance(_joined(groups, copies))
    return Units(codes, every_row, copies=copies, subjects=subjects)


def _spread(units: Units, rows: Int[np.ndarray, " some"], count: int) -> Units:
    """The units of some rows, numbered for all `count` of them. Each of the other rows stands alone."""

    def among_all(values: np.ndarray) -> np.ndarray:
        spread = (count + np.arange(count)).astype(values.dtype)
        spread[rows] = values
        return spread

    return replace(
        units,
        codes=among_all(units.codes),
        rows=rows[units.rows],
        made_up=rows[units.made_up],
        copies=None if units.copies is None else among_all(units.copies),
        places=None if units.places is None else among_all(units.places),
    )


def _subject_column(data: Dataset) -> str | None:
    """A column that was left out as an id, is named like a subject's, and repeats. Of several, the coarsest."""
    counts = {
        name: len(np.unique(codes))
        for name, codes in data.left_out.items()
        if named_as_subject(name) and np.bincount(codes).max() <= len(data) / 3 and _can_be_folded(codes, data.y)
    }
    return min((name for name in counts if counts[name] < 0.95 * len(data)), key=counts.__getitem__, default=None)


def _can_be_folded(codes: Codes, y: Codes) -> bool:
    """Whether the classes keep enough units each. If not, what looked like copies are just tight classes."""
    units, rows = pd.Series(codes).groupby(y).nunique().to_numpy(), np.unique(y, return_counts=True)[1]
    return bool(rows[units < np.minimum(FEWEST_UNITS, rows)].sum() <= len(y) / 10)


def _joined(groups: Codes | None, copies: Codes | None) -> Codes:
    """Groups, joined wherever they share a copied row."""
    if groups is None or copies is None:
        return next(codes for codes in (groups, copies) if codes is not None)
    joined = linked(groups.max() + 1, groups, groups[first_rows(copies)[copies]])[groups]
    # One stock row (all blanks, say) can chain every group to every other, and then nothing could be held out.
    too_large = np.bincount(joined).max() > max(len(groups) / 2, float(np.bincount(groups).max()))
    return groups if too_large else joined


def unseen_test_rows(data: Dataset) -> Bool[np.ndarray, " test_rows"]:
    """False for the test rows that are copies or near-copies of training rows, or come from a subject in training."""
    assert data.test is not None
    train, test = data.subset(data.counted_rows), data.test
    x, y = np.concatenate([train.x, test.x]), np.concatenate([train.y, test.y])
    identical = identical_rows(x)
    copies = np.arange(len(x)) if repeats_are_natural(x, y, identical) else identical
    # In a sequence every row is close to the next, and what follows the training rows is a fair test all the same.
    if not data.independent_rows and units_of(data).order is None:
        distinct = first_rows(identical)
        near = near_copies(data.schema, x[distinct], y[distinct])
        if near is not None and _can_be_folded(near[identical], y):
            copies = near[identical]
    unseen = ~np.isin(copies[len(train) :], copies[: len(train)])
    if train.groups is not None and test.groups is not None:
        unseen &= ~np.isin(test.groups, train.groups) | (test.groups == data.recognised_group)
    return unseen
