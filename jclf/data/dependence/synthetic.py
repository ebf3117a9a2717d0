"""Rows that SMOTE has made up. Each lies on the segment between two real rows of its class, and gives them away."""

import numpy as np
from jaxtyping import Bool, Num

from jclf.data.dependence.copies import Codes, Points, sketch

NEIGHBOURS = 40
_SAMPLED_ROWS = 100
_MOST_CLASSES = 50


def made_up_rows(x: Num[np.ndarray, "rows columns"], y: Codes) -> Bool[np.ndarray, " rows"]:
    """Find them among distinct rows.

    Real rows line up too, in a table of counts or ratios. So a class is suspected only if a class about as large or
    larger, which nobody would have oversampled, is clean.
    """
    made, sizes = np.zeros(len(x), dtype=bool), np.bincount(y)
    if x.dtype.kind != "f" or len(sizes) > _MOST_CLASSES:
        return made
    # Interpolating leaves fractions. Categories, and columns that were rounded again afterwards, are off the line.
    fractional = (x[:: 1 + len(x) // 2_000] % 1 > 0).any(axis=0) & ~np.isnan(x.min(axis=0))
    classes = {label: np.flatnonzero(y == label) for label in np.flatnonzero(sizes >= 15)}
    if fractional.sum() < 2 or len(classes) < 2:
        return made

    points = {
        label: sketch(x[rows] if fractional.all() else x[np.ix_(rows, fractional)]) for label, rows in classes.items()
    }
    shares = {label: _lie_between(own, 1e-5, 1 + len(own) // _SAMPLED_ROWS).mean() for label, own in points.items()}
    largest_clean = max((sizes[label] for label, share in shares.items() if share < 0.05), default=0)
    for label, rows in classes.items():
        if shares[label] < 0.15 or 0.8 * sizes[label] > largest_clean:
            continue
        # A row's two ends may be crowded out of its neighbours by other made rows, until those are gone.
        real = np.arange(len(rows))
        while len(real) > 2 and (between := _lie_between(points[label][real], 1e-4)).any():
            real = real[~between]
        if len(real) >= 5 and len(rows) - len(real) >= 10 and not _has_straight_edges(x[rows][:, fractional]):
            made[np.delete(rows, real)] = True
    return made


def _has_straight_edges(x: Num[np.ndarray, "rows columns"]) -> bool:
    """Whether many rows are free in one column only, as when the other is stuck at a floor. Those line up anyway."""
    stuck = np.zeros(x.shape, dtype=bool)
    for column, values in enumerate(x.T):
        _, codes, sizes = np.unique(values, return_inverse=True, return_counts=True)
        stuck[:, column] = sizes[codes] > len(x) / 10
    return bool(np.mean((~stuck).sum(axis=1) < 2) > 0.1)


def _lie_between(points: Points, chance: float, every: int = 1) -> Bool[np.ndarray, " tested"]:
    """Whether each point (or every n-th) has two neighbours in opposite directions.

    Rounding bends the line a little. The angle allowed is one that two neighbours meet with about this `chance`.
    """
    from scipy.spatial import KDTree

    angle = min(0.15, chance ** (1 / (points.shape[1] - 1)))
    tested = points[::every]
    _, found = KDTree(points).query(tested, min(NEIGHBOURS + 1, len(points)), workers=-1)
    between = []
    for block in np.array_split(np.arange(len(tested)), 1 + len(tested) // 1_000):
        arrows = points[found[block, 1:]] - tested[block, None]
        arrows /= np.maximum(np.linalg.norm(arrows, axis=2, keepdims=True), 1e-300)
        between.append((arrows @ arrows.transpose(0, 2, 1)).min(axis=(1, 2)) < -np.cos(angle))
    return np.concatenate(between)
