"""Which rows must stay together, and stratified folds that keep them so."""

import numpy as np
from jaxtyping import Bool, Int, Num

from jclf.data.dataset import Dataset
from jclf.errors import InputError

Codes = Int[np.ndarray, " rows"]


def identical_rows(x: Num[np.ndarray, "rows columns"]) -> Codes:
    """Codes that are equal exactly where the rows are, blanks included."""
    # A cheap projection sets most rows apart. Only those that share one need comparing in full.
    mixer, step = np.random.default_rng(0).random(x.shape[1]), max(1, 60_000 // x.shape[1])
    blocks = (x[start : start + step].astype(np.float64) for start in range(0, len(x), step))
    projection = np.concatenate([np.einsum("rc,c->r", block, mixer) for block in blocks])
    _, codes, sizes = np.unique(projection, return_inverse=True, return_counts=True)
    suspects = np.flatnonzero(sizes[codes] > 1)
    rows = x[suspects]
    if rows.dtype.kind == "f":
        rows = np.where(np.isnan(rows), np.nan, rows + 0)  # one bit pattern for NaN, and one for zero
    as_bytes = np.ascontiguousarray(rows).view(f"V{x.shape[1] * rows.itemsize}").ravel()
    codes[suspects] = len(x) + np.unique(as_bytes, return_inverse=True)[1]
    return _by_first_appearance(codes)


def repeats_are_natural(x: Num[np.ndarray, "rows columns"], codes: Codes) -> bool:
    """Whether chance explains the repeated rows, as it does when the features take few values.

    If the columns were independent, two rows would match with probability Π Σ (share of a value)². Repeats
    count as natural when that predicts at least a quarter of the rows that are seen to have a twin.
    """
    observed = np.mean(np.bincount(codes)[codes] > 1)
    match = 1.0
    for column in x.T:
        match *= np.sum((np.unique(column, return_counts=True)[1] / len(x)) ** 2)
        if 1 - (1 - match) ** (len(x) - 1) < observed / 4:
            return False
    return True


def copies_of(x: Num[np.ndarray, "rows columns"]) -> Codes | None:
    """Codes that are equal for copies of a row. None if there are no repeats, or only natural ones."""
    codes = identical_rows(x)
    return None if codes.max() + 1 == len(x) or repeats_are_natural(x, codes) else codes


def unseen_test_rows(data: Dataset) -> Bool[np.ndarray, " test_rows"]:
    """False for the test rows that are copies of training rows, or that come from a subject in training."""
    assert data.test is not None
    unseen = np.ones(len(data.test), bool)
    if (copies := copies_of(np.concatenate([data.x, data.test.x]))) is not None:
        unseen &= ~np.isin(copies[len(data) :], copies[: len(data)])
    if data.groups is not None and data.test.groups is not None:
        unseen &= ~np.isin(data.test.groups, data.groups) | (data.test.groups == data.recognised_group)
    return unseen


def units_of(data: Dataset) -> Codes:
    """Codes for the sets of rows that no split may cut: groups, joined wherever they share a copied row."""
    copies, groups = copies_of(data.x), data.whole_groups
    if groups is None:
        return np.arange(len(data)) if copies is None else copies
    if copies is None:
        return _by_first_appearance(groups)

    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    first_copy = np.unique(copies, return_index=True)[1][copies]
    links = coo_array((np.ones(len(data)), (groups, groups[first_copy])), (groups.max() + 1,) * 2)
    joined = connected_components(links, directed=False)[1][groups]
    # One stock row (all blanks, say) can chain every group to every other, and then nothing could be held out.
    too_large = np.bincount(joined).max() > max(len(data) / 2, float(np.bincount(groups).max()))
    return _by_first_appearance(groups if too_large else joined)


def assign_folds(y: Codes, units: Codes, folds: int, seed: int) -> Codes:
    """Deal shuffled units to the folds in turn, class by class and the larger first."""
    if folds > (count := units.max() + 1):
        what = "rows" if count == len(y) else "groups (or sets of copied rows)"
        raise InputError(f"{folds} folds need at least {folds} {what}, and there are {count}. Use fewer folds.")
    fold = np.empty(count, np.intp)
    fold[np.lexsort((np.random.default_rng(seed).random(count), -np.bincount(units), _rarest_class(y, units)))] = (
        np.arange(count) % folds
    )
    return fold[units]


def stratified_order(y: Codes, units: Codes, seed: int) -> Int[np.ndarray, " units"]:
    """The units shuffled so that the list starts with one of each class, and every prefix is in proportion."""
    label = _rarest_class(y, units)
    draws = np.random.default_rng(seed).random(len(label))
    order, sizes = np.lexsort((draws, label)), np.bincount(label)
    rank = np.arange(len(label)) - (np.cumsum(sizes) - sizes)[label[order]]
    return order[np.lexsort((draws[order], np.where(rank > 0, (rank + 0.5) / sizes[label[order]], 0)))]


def holdout(y: Codes, units: Codes, fraction: float, seed: int) -> tuple[Codes, Codes]:
    """Rows to train on, and about `fraction` of each class to hold out."""
    order = stratified_order(y, units, seed)
    if len(order) < 2:
        raise InputError("Holding rows out takes at least 2 rows or groups, and there is 1.")
    from_the_end = np.cumsum(np.bincount(units)[order[::-1]])
    count = np.abs(from_the_end[:-1] - fraction * len(y)).argmin() + 1
    held = np.isin(units, order[-count:])
    return np.flatnonzero(~held), np.flatnonzero(held)


def _rarest_class(y: Codes, units: Codes) -> Int[np.ndarray, " units"]:
    """The class that each unit is stratified by, numbered by size so that names play no part."""
    y = _by_first_appearance(y)
    rarity = np.argsort(np.argsort(np.bincount(y), kind="stable"))
    label = np.full(units.max() + 1, len(rarity))
    np.minimum.at(label, units, rarity[y])
    return label


def _by_first_appearance(values: np.ndarray) -> Codes:
    _, first, codes = np.unique(values, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[codes]
