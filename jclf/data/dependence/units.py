"""The one place that decides which rows stay together.

A unit is a set of rows that no split may cut: a group, a subject, the copies of a row, or a block of a sequence.
Folds, validation sets, early stopping and the bootstrap all deal in units.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jclf.data.dependence.copies import Copies, find_copies, find_near_copies
from jclf.data.dependence.guess import Codes, Guess, Rows
from jclf.data.dependence.made_up import find_made_up
from jclf.data.dependence.photographs import find_altered_copies
from jclf.data.dependence.sequences import BLOCKS, Order, find_sequence, lie_among
from jclf.data.dependence.sets import by_first_appearance, first_rows, identical_rows, linked
from jclf.data.dependence.subjects import find_subjects

Indices = Int[np.ndarray, " some"]


@dataclass(frozen=True)
class Units:
    codes: Codes
    """Equal for the rows of one unit."""
    rows: Indices
    """The rows to use: all but those of weight 0 and those that were made up."""
    made_up: Indices
    guesses: tuple[Guess, ...]
    copies: Codes | None
    """Equal for copies and near-copies, if there are any."""
    subjects: str | None
    """The id column that stands in for groups, if one does."""
    order: Order | None
    """Over `originals`, if the rows are a sequence."""
    originals: Indices
    """The `rows` that are no copy of an earlier one."""

    def in_blocks(self, count: int) -> tuple[Codes, Float[np.ndarray, " rows"] | None]:
        """The codes with a sequence cut into this many blocks, and how far along it each row lies, from 0 to 1."""
        if self.order is None:
            return self.codes, None
        size = len(self.codes)
        codes, places = (_among_all(values, self.originals, size) for values in self.order.blocks(count))
        if self.copies is None:
            return codes, places
        first = first_rows(self.copies)[by_first_appearance(self.copies)]  # A copy goes with its original.
        return codes[first], places[first]


class RealRows(NamedTuple):
    """The first of the guesses, and the only one that training for a test set needs."""

    rows: Indices
    identical: Codes
    """Equal for those of them that have the same features."""
    made_up: Indices
    guesses: tuple[Guess, ...]


def find_real_rows(every_row: Rows, counted: Indices, off: Collection[str]) -> RealRows:
    """`off` names the guesses that the user has turned off."""
    rows = every_row.take(counted)
    identical = _identical(rows)
    if "made_up" in off or not (made := find_made_up(rows, identical)):
        return RealRows(counted, identical, counted[:0], ())
    identical = np.unique(identical[~made.rows], return_inverse=True)[1]
    return RealRows(counted[~made.rows], identical, counted[made.rows], (made.guess,))


def find_units(every_row: Rows, real: RealRows, off: Collection[str]) -> Units:
    rows, used, identical, guesses = every_row.take(real.rows), real.rows, real.identical, list(real.guesses)
    groups, subjects = rows.groups, None
    if groups is None and "subjects" not in off and (suspected := find_subjects(rows, identical)):
        guesses.append(suspected.guess)
        subjects = suspected.column
        groups = None if subjects is None else rows.ids[subjects]

    copies = None if "copies" in off else find_copies(rows, identical)
    originals, order = np.arange(len(rows)) if copies is None else np.sort(first_rows(copies.codes)), None
    if (
        groups is None
        and "sequence" not in off
        and (sequence := find_sequence(rows.take(originals), identical[originals]))
    ):
        guesses.append(sequence.guess)
        order = sequence.order
    # In a sequence, near-copies are neighbours, and blocks hold them.
    if order is None and "near_copies" not in off:
        copies = _with_near_copies(rows, identical, copies)
    guesses += [copies.guess] if copies else []

    size, copied = len(every_row), None if copies is None else by_first_appearance(copies.codes)
    codes = np.arange(len(rows)) if groups is None and copied is None else by_first_appearance(_joined(groups, copied))
    units = Units(
        codes=_among_all(codes, used, size),
        rows=used,
        made_up=real.made_up,
        guesses=tuple(guesses),
        copies=None if copied is None else by_first_appearance(_among_all(copied, used, size)),
        subjects=subjects,
        order=order,
        originals=used if copied is None else used[first_rows(copied)],
    )
    return replace(units, codes=units.in_blocks(BLOCKS)[0])


def _identical(rows: Rows) -> Codes:
    """Texts that differ only in words too rare to be features are still different."""
    texts = [np.unique(own, return_inverse=True)[1] for own in rows.texts.values()]
    return identical_rows(np.column_stack([rows.x, *texts]) if texts else rows.x)


def _with_near_copies(rows: Rows, identical: Codes, copies: Copies | None) -> Copies | None:
    copies = find_near_copies(rows, identical, copies and copies.codes) or copies
    if rows.pretrained is None:
        return copies
    return find_altered_copies(rows, identical, copies and by_first_appearance(copies.codes)) or copies


def _among_all(values: np.ndarray, rows: Indices, count: int) -> np.ndarray:
    """The codes of some rows, numbered for all `count` of them. Each of the other rows stands alone."""
    spread = (count + np.arange(count)).astype(values.dtype)
    spread[rows] = values
    return spread


def _joined(groups: Codes | None, copies: Codes | None) -> Codes:
    """Groups, joined wherever they share a copied row."""
    if groups is None or copies is None:
        return next(codes for codes in (groups, copies) if codes is not None)
    joined = linked(groups.max() + 1, groups, groups[first_rows(copies)[copies]])[groups]
    # One stock row (all blanks, say) can chain every group to every other, and then nothing could be held out.
    too_large = np.bincount(joined).max() > max(len(groups) / 2, float(np.bincount(groups).max()))
    return groups if too_large else joined


@dataclass(frozen=True)
class Overlap:
    """What a test set shares with the training rows."""

    seen: Bool[np.ndarray, " test_rows"]
    """True for copies and near-copies of training rows, and for the rows of subjects who are in training."""
    made_up: Bool[np.ndarray, " test_rows"]
    within_sequence: bool
    """Whether the test rows lie between the rows of a sequence in training."""


def find_overlap(both: Rows, units: Units, off: Collection[str]) -> Overlap:
    """The guesses again, on the training rows followed by the test rows. Their `groups` include any subjects."""
    size = len(units.codes)
    train, test = np.sort(np.concatenate([units.rows, units.made_up])), np.arange(size, len(both))
    rows = both.take(np.concatenate([train, test]))
    identical = _identical(rows)
    made = None if "made_up" in off else find_made_up(rows, identical)
    copies = None if "copies" in off else find_copies(rows, identical)
    # In a sequence every row is close to the next, and what follows the training rows is a fair test all the same.
    if units.order is None and "near_copies" not in off and made is None:
        copies = _with_near_copies(rows, identical, copies)

    seen = np.zeros(len(test), bool)
    for codes in (copies and copies.codes, rows.groups):
        if codes is not None:
            seen |= np.isin(codes[len(train) :], codes[: len(train)])
    within = units.order is not None and lie_among(units.order, both.x[units.originals], both.x[test])
    return Overlap(seen, np.zeros(len(test), bool) if made is None else made.rows[len(train) :], within)
