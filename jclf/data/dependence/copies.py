"""Rows that are copies, or near-copies, of one another. On both sides of a split they would flatter the error."""

import numpy as np
from jaxtyping import Float, Int, Num

from jclf.data.encoding import encode, fit_encoding
from jclf.data.schema import Schema

Codes = Int[np.ndarray, " rows"]
Points = Float[np.ndarray, "rows dimensions"]
DIMENSIONS = 12
SAMPLED_ROWS = 1_000


def by_first_appearance(values: np.ndarray) -> Codes:
    _, first, codes = np.unique(values, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[codes]


def first_rows(codes: Codes) -> Int[np.ndarray, " distinct"]:
    """Where each code first occurs."""
    return np.unique(codes, return_index=True)[1]


def linked(count: int, ones: np.ndarray, others: np.ndarray) -> Codes:
    """Codes for `count` things that are equal wherever a chain of the given pairs joins two of them."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    links = coo_array((np.ones(len(ones)), (ones, others)), (count, count))
    return connected_components(links, directed=False)[1]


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
    return by_first_appearance(codes)


def repeats_are_natural(x: Num[np.ndarray, "rows columns"], y: Codes, identical: Codes) -> bool:
    """Whether chance explains the repeated rows, as it does when the features take few values.

    Oversampling copies one class only, so each class is tested by itself too.
    """
    if _is_truth_table(x, y, identical):
        return True
    parts = [np.arange(len(y)), *(np.flatnonzero(y == label) for label in np.unique(y))]
    return not any(_too_many_twins(x, rows, identical[rows]) for rows in parts)


def _is_truth_table(x: Num[np.ndarray, "rows columns"], y: Codes, identical: Codes) -> bool:
    """Whether every combination of values occurs, each with one class. Then new rows can only be repeats too."""
    distinct, combinations, varying = first_rows(identical), 1, 0
    for column in x.T:
        values = len(np.unique(column[distinct]))
        combinations, varying = combinations * values, varying + (values > 1)
        if combinations > len(distinct):
            return False
    return varying > 1 and np.array_equal(y, y[distinct][identical])


def _too_many_twins(x: Num[np.ndarray, "rows columns"], rows: np.ndarray, identical: Codes) -> bool:
    """Compare the rows that have no twin with how many there would be if the columns were independent.

    A row's values then recur with probability p = Π (share of the value), and it stays alone with (1 − p)ⁿ⁻¹.
    """
    count = len(rows)
    alone = np.count_nonzero(np.bincount(identical) == 1)
    if alone == count:
        return False
    recurs = np.ones(count)
    for column in x.T:
        _, codes, sizes = np.unique(column[rows], return_inverse=True, return_counts=True)
        recurs *= sizes[codes] / count
        if recurs.max() * count**2 < 0.01:
            return True
    stays_alone = (1 - recurs) ** (count - 1)
    expected, spread = stays_alone.sum(), np.sqrt(np.sum(stays_alone * (1 - stays_alone)))
    four_times_the_odds = (count - alone) * expected > 4 * (count - expected) * alone
    return bool(four_times_the_odds and expected - alone > 3 * spread)


def sketch(x: Num[np.ndarray, "rows columns"], scaled: bool = True) -> Points:
    """The rows in a few dimensions, where neighbours are quick to find. Distances and straight lines survive."""
    sample = x[:: max(1, len(x) // SAMPLED_ROWS)].astype(np.float64)
    centre, spread = np.median(sample, axis=0), np.ones(x.shape[1])
    if scaled:
        tame = sample.clip(*np.quantile(sample, [0.02, 0.98], axis=0))
        spread = np.where(np.ptp(tame, axis=0) > 0, tame.std(axis=0), np.ptp(x, axis=0).astype(np.float64))
    if x.shape[1] <= DIMENSIONS:
        directions = np.eye(x.shape[1])
    else:
        directions = np.random.default_rng(0).normal(size=(x.shape[1], DIMENSIONS))
    directions /= np.where(spread > 0, spread, np.inf)[:, None]
    step = max(1, 200_000 // x.shape[1])
    points = np.concatenate([(x[start : start + step] - centre) @ directions for start in range(0, len(x), step)])
    return np.nan_to_num(points).clip(-1e100, 1e100)  # so that squares stay finite


def near_copies(schema: Schema, x: Num[np.ndarray, "rows columns"], y: Codes) -> Codes | None:
    """Codes that are equal for near-copies among distinct rows, or None if there are none to speak of.

    Measure a row's distances against that of its 32nd neighbour. In real data, pairs get rarer as they get
    closer. Near-copies show as a heap of close pairs with an empty stretch beyond it. They also share their
    labels, which rows that are close only because their values are coarse need not do.
    """
    from scipy.spatial import KDTree

    neighbours = min(32, len(x) // 5)
    if neighbours < 4:
        return None
    points = sketch(encode(fit_encoding(schema, x), x), scaled=not schema.image_shape)
    tree = KDTree(points)

    def closeness(rows: np.ndarray, slack: float = 0) -> tuple[np.ndarray, np.ndarray]:
        distances, found = tree.query(points[rows], neighbours + 1, eps=slack, workers=-1)
        return distances[:, 1:] / np.maximum(distances[:, -1:], 1e-300), found[:, 1:]

    sample = np.random.default_rng(0).permutation(len(x))[:SAMPLED_ROWS]
    ratios, found = closeness(sample)
    for limit in 0.25 / 2.0 ** np.arange(12):
        close, beyond = np.count_nonzero(ratios < limit), np.count_nonzero((limit <= ratios) & (ratios < 2 * limit))
        heaped = close > 3 * beyond and np.count_nonzero(ratios[:, 0] < limit) >= max(10, len(sample) / 25)
        if heaped and np.mean((y[found] == y[sample, None])[ratios < limit]) > 0.9:
            # On many rows an exact search takes minutes. This one still finds all within a third of the furthest.
            ratios, found = closeness(np.arange(len(x)), slack=2 if len(x) > 20_000 else 0)
            return linked(len(x), np.nonzero(ratios < limit)[0], found[ratios < limit])
    return None
