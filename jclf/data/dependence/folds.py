"""Stratified folds and validation sets that keep each unit of rows whole. `units.py` decides what the units are."""

import numpy as np
from jaxtyping import Float, Int

from jclf.data.dependence.guess import Codes
from jclf.data.dependence.sets import by_first_appearance
from jclf.errors import InputError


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


def consecutive_folds(places: Float[np.ndarray, " rows"], folds: int, seed: int) -> Codes:
    """Give each fold a run of neighbouring blocks. Another seed starts the runs at another block."""
    starts = np.unique(places)
    shift = starts[seed % len(starts)] - starts[0]
    return np.floor((places - shift) % 1 * folds).astype(np.intp)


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
    y = by_first_appearance(y)
    rarity = np.argsort(np.argsort(np.bincount(y), kind="stable"))
    label = np.full(units.max() + 1, len(rarity))
    np.minimum.at(label, units, rarity[y])
    return label
