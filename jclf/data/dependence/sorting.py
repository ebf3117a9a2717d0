"""What sorting explains. Sort any table by a column, and neighbours are alike in all that goes with that column."""

from itertools import combinations

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Num

from jclf.data.dependence.guess import Codes
from jclf.data.names import named_as_subject, named_as_time
from jclf.data.schema import Column, Schema

FEW_VALUES = 10
_MOST_KEYS = 6
_CLOSE_KNOTS = 100


def unexplained_by_sorting(
    schema: Schema,
    x: Num[np.ndarray, "rows columns"],
    y: Codes,
    columns: list[int],
    ranks: Float[np.ndarray, "rows measured"],
    by_date: bool,
) -> tuple[Float[np.ndarray, "rows measured"], Bool[np.ndarray, " measured"]]:
    """What is left of the ranks of some `columns` of rows in order, and which of them have anything left.

    A table that is sorted by a measurement has nothing. One sorted by a clock or a numbering may still be a series,
    so there only the slow trend along it is taken out.
    """
    described = schema.columns or (Column(""),) * x.shape[1]
    keys = _sort_keys(x, y, np.array([column.levels is not None for column in described]))
    if not by_date and any(exact and _is_measurement(described[key], x[:, key]) for key, exact in keys.items()):
        return ranks, np.zeros(len(columns), bool)

    position, centred = np.arange(len(y)) - (len(y) - 1) / 2, ranks - ranks.mean(axis=0)
    trending = np.abs(position @ centred) > 0.98 * np.linalg.norm(position) * np.linalg.norm(centred, axis=0)
    free = ~trending & ~np.isin(columns, list(keys))
    if not keys:
        return ranks, free
    basis, rest = _smooth_functions_of(x[:, list(keys)[:_MOST_KEYS]]), np.empty_like(ranks)
    for label in np.unique(y):
        own = y == label
        rest[own] = ranks[own] - basis[own] @ np.linalg.lstsq(basis[own], ranks[own], rcond=1e-8)[0]
    return rest, free & (rest.std(axis=0) > 0.1 * ranks.std(axis=0))


def _sort_keys(x: Num[np.ndarray, "rows columns"], y: Codes, is_category: np.ndarray) -> dict[int, bool]:
    """The columns that run one way within each class, then those that do among their ties, and so on.

    Each comes with whether it does so without exception, as only sorting makes it.
    """
    x = x[np.argsort(y, kind="stable")]
    for column in np.flatnonzero(is_category):  # In whatever order they were sorted, their codes now rise.
        x[:, column] = pd.factorize(x[:, column], use_na_sentinel=False)[0]
    up, down, tied = x[1:] > x[:-1], x[1:] < x[:-1], np.diff(np.sort(y)) == 0
    keys: dict[int, bool] = {}
    while tied.sum() >= FEW_VALUES and len(keys) < _MOST_KEYS:
        rises, falls = up[tied].sum(axis=0), down[tied].sum(axis=0)
        moves, against = rises + falls, np.minimum(rises, falls)
        one_way = np.flatnonzero((moves > 0) & (against <= moves / 10))
        if not len(one_way):
            break
        exact = one_way[against[one_way] == 0]
        found = exact if len(exact) else one_way
        keys |= {int(key): bool(against[key] == 0 and moves[key] >= FEW_VALUES) for key in found}
        tied &= ~(up[:, found] | down[:, found]).any(axis=1)
    return keys


def _is_measurement(column: Column, values: np.ndarray) -> bool:
    """As opposed to a clock or a numbering, which has even steps or as many rows at each value; or to a few levels."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if len(distinct) <= FEW_VALUES or named_as_time(column.name) or named_as_subject(column.name):
        return False
    gaps = np.diff(distinct.astype(np.float64))
    even_steps = column.levels is None and np.mean(np.abs(gaps / np.median(gaps) - 1) < 0.05) > 0.8
    even_counts = counts.mean() >= 2 and counts.std() < counts.mean() / 4
    return not (even_steps or even_counts or column.reading.kind != "number")


def _is_rounded_bell(values: Num[np.ndarray, " rows"]) -> bool:
    """Whether these are fractions whose repeats thin out towards both ends, as a rounded measurement's do."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if len(distinct) <= FEW_VALUES or (distinct % 1 == 0).all() or np.ptp(counts) == 0:
        return False
    from_middle = np.abs(np.linspace(-1, 1, len(counts)))
    by_chance = 4 / np.sqrt(len(counts))
    return bool(np.corrcoef(from_middle, counts)[0, 1] < -max(0.5, by_chance))


def _smooth_functions_of(keys: Num[np.ndarray, "rows keys"]) -> Float[np.ndarray, "rows functions"]:
    """A bent line in each key, and the products of pairs."""
    ranks, functions = pd.DataFrame(keys).rank(pct=True).fillna(1.0).to_numpy().T, [np.ones(len(keys))]
    for key, values in zip(ranks, keys.T, strict=True):
        knots = np.unique(key)
        if _is_rounded_bell(values):  # It may be a clock or a measurement, whose curves must not pass for a series.
            knots = np.unique(np.quantile(knots, np.linspace(0, 1, _CLOSE_KNOTS), method="nearest"))
        elif len(knots) > FEW_VALUES:
            knots = np.unique(np.quantile(key, np.linspace(0, 1, FEW_VALUES), method="nearest"))
        functions += [np.maximum(key - knot, 0) for knot in knots[:-1]]
    return np.column_stack(functions + [one * other for one, other in combinations(ranks, 2)])
