"""Ways to split the rows. The built-in ones never cut a unit: see `jclf.data.dependence`."""

import math
import numbers
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from jclf.data.dataset import Dataset
from jclf.data.dependence.folds import assign_folds, consecutive_folds, holdout, stratified_order
from jclf.data.dependence.sequences import BLOCKS
from jclf.data.dependence.sets import by_first_appearance
from jclf.errors import InputError
from jclf.models.settings import is_count

Rows = Int[np.ndarray, " rows"]


class Split(NamedTuple):
    train: Rows
    held_out: Rows | None
    """None stands for the data's own test set."""
    share: float = 1.0
    """Below 1 for the reduced training sets of a learning curve."""

    def held_out_of(self, data: Dataset) -> Dataset:
        if self.held_out is not None:
            return data.subset(self.held_out)
        assert data.test is not None
        return data.test if data.test.weights is None else data.test.subset(data.test.counted_rows)


@dataclass(frozen=True)
class Folds:
    """K-fold cross-validation, done `repeats` times over with different shuffles. Ordered rows stay in order."""

    count: int = 5
    repeats: int = 1
    stratified: bool = True
    seed: int = 0

    def pairs(self, data: Dataset) -> Iterable[tuple[Rows, Rows]]:
        if not (is_count(self.count) and self.count >= 2 and is_count(self.repeats)):
            raise InputError(
                f"Cross-validation takes at least 2 folds and 1 repeat, not {self.count} and {self.repeats}."
            )
        codes, places = data.units.in_blocks(self.count * math.ceil(BLOCKS / self.count))  # as many in each fold
        rows, codes = data.units.rows, by_first_appearance(codes[data.units.rows])
        for seed in range(self.seed, self.seed + self.repeats):
            fold = None if places is None else consecutive_folds(places[rows], self.count, seed)
            if fold is None or len(np.unique(fold)) < self.count:
                fold = assign_folds(data.y[rows] * self.stratified, codes, self.count, seed)
            yield from ((rows[fold != f], rows[fold == f]) for f in range(self.count))


@dataclass(frozen=True)
class Holdout:
    """Hold out a stratified share of the rows, `repeats` times over with different shuffles."""

    fraction: float = 0.2
    repeats: int = 1
    seed: int = 0

    def pairs(self, data: Dataset) -> Iterable[tuple[Rows, Rows]]:
        if not 0 < self.fraction < 1:
            raise InputError(f"The share to hold out must be between 0 and 1, not {self.fraction}.")
        codes, _ = data.units.in_blocks(max(BLOCKS, round(1 / self.fraction)))
        rows, codes = data.units.rows, by_first_appearance(codes[data.units.rows])
        for repeat in range(self.repeats):
            train, held_out = holdout(data.y[rows], codes, self.fraction, self.seed + repeat)
            yield rows[train], rows[held_out]


def with_test_split(data: Dataset, fraction: float = 0.2, seed: int = 0) -> Dataset:
    """Set a share of the rows aside as a test set, which choosing a model will never look at."""
    if data.test is not None:
        raise InputError(f"{data.name} has a test set already.")
    ((train, test),) = Holdout(fraction, seed=seed).pairs(data)
    return data.subset(train).replace(test=data.subset(test))


def default_cv(data: Dataset) -> Folds | Holdout:
    """Five folds, or as many as there are groups. For large data one validation set is precise enough."""
    if data.test is not None and len(data) >= 20_000:
        return Holdout()
    units = data.units
    return Folds(int(np.clip(len(np.unique(units.codes[units.rows])), 2, 5)))


def make_splits(data: Dataset, cv: Any) -> list[Split]:
    if cv is None and data.test is not None:
        return [Split(data.real.rows, None)]
    if cv is None or isinstance(cv, numbers.Integral):
        cv = default_cv(data) if cv is None else Folds(int(cv))
    if isinstance(cv, Folds | Holdout):
        pairs = list(cv.pairs(data))
    elif hasattr(cv, "get_n_splits"):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The groups parameter is ignored")  # checked below instead
            try:
                pairs = list(cv.split(data.x, data.y, data.groups))
            except ValueError as error:
                raise InputError(f"{type(cv).__name__} cannot split {data.name}: {error}") from error
    elif isinstance(cv, Iterable) and not isinstance(cv, str):
        pairs = list(cv)
    else:
        raise InputError(f"cv must be a number of folds, a splitter or (train, held-out) pairs, not {cv!r}.")
    if not pairs:
        raise InputError("cv gave no splits.")
    return [_checked(data, index, *pair) for index, pair in enumerate(pairs)]


def _checked(data: Dataset, index: int, *sides: Any) -> Split:
    try:
        train, held_out = (np.arange(len(data))[np.asarray(side)] for side in sides)
    except (IndexError, ValueError) as error:
        raise InputError(f"Split {index} must be two lists of row numbers below {len(data)}.") from error
    if data.weights is not None:
        train, held_out = train[data.weights[train] > 0], held_out[data.weights[held_out] > 0]
    if not len(train) or not len(held_out):
        raise InputError(f"Split {index} has {len(train)} training and {len(held_out)} held-out rows.")
    if shared := np.count_nonzero(np.isin(held_out, train)):
        raise InputError(f"Split {index} has {shared} rows on both sides.")
    groups = data.whole_groups
    if groups is not None and (cut := len(np.intersect1d(groups[train], groups[held_out]))):
        raise InputError(
            f"Split {index} has {cut} groups on both sides, which would flatter the error. Use a number of "
            "folds or a splitter such as GroupKFold; or, to mix them on purpose, data.replace(groups=None)."
        )
    return Split(train, held_out)


def with_train_sizes(data: Dataset, splits: Sequence[Split], sizes: Sequence[float]) -> list[Split]:
    """The splits, followed by nested and stratified parts of each. A size up to 1 is a share, else rows."""
    fewest = min(len(split.train) for split in splits)
    if bad := [size for size in sizes if not 0 < size <= fewest]:
        raise InputError(f"A training size of {bad[0]} is outside the {fewest} training rows of a split.")
    shares = sorted({float(size if size <= 1 else size / fewest) for size in sizes} - {1.0})
    units, smaller = data.units.in_blocks(10 * BLOCKS)[0], []  # nothing is tested across these fine cuts
    for split in splits:
        own, y = np.unique(units[split.train], return_inverse=True)[1], data.y[split.train]
        order = stratified_order(y, own, seed=0)
        rows_so_far = np.cumsum(np.bincount(own)[order])
        for share in shares:
            count = max(np.searchsorted(rows_so_far, round(share * fewest)) + 1, len(np.unique(y)))
            smaller.append(Split(split.train[np.isin(own, order[:count])], split.held_out, share))
    return [*splits, *smaller]
