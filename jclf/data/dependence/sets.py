"""Sets of rows, written as codes that are equal within a set."""

import numpy as np
import pandas as pd
from jaxtyping import Int, Num

from jclf.data.dependence.guess import Codes

FEWEST_UNITS = 5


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
    """Codes that are equal exactly where the rows are, blanks included. The order of the rows plays no part in them."""
    # A cheap projection sets most rows apart. Only those that share one need comparing in full.
    mixer, step = np.random.default_rng(0).random(x.shape[1]), max(1, 60_000 // x.shape[1])
    blocks = (x[start : start + step].astype(np.float64, order="C") for start in range(0, len(x), step))
    projection = np.concatenate([np.einsum("rc,c->r", block, mixer) for block in blocks])
    _, codes, sizes = np.unique(projection, return_inverse=True, return_counts=True)
    suspects = np.flatnonzero(sizes[codes] > 1)
    rows = x[suspects]
    if rows.dtype.kind == "f":
        rows = np.where(np.isnan(rows), np.nan, rows + 0)  # one bit pattern for NaN, and one for zero
    as_bytes = np.ascontiguousarray(rows).view(f"V{x.shape[1] * rows.itemsize}").ravel()
    codes[suspects] = len(x) + np.unique(as_bytes, return_inverse=True)[1]
    return np.unique(codes, return_inverse=True)[1]


def scrambled(identical: Codes, y: Codes) -> Int[np.ndarray, " rows"]:
    """The rows in a random order that depends only on what they hold. Sorting a table then changes no guess."""
    return np.lexsort((y, identical))[np.random.default_rng(0).permutation(len(y))]


def share_of_odd_pairs(codes: Codes, y: Codes) -> float:
    """How often a row and another of its set differ in class. Rows that are alone do not count."""
    sizes = np.bincount(codes)[codes]
    _, cell, counts = np.unique(codes * (y.max() + 1) + y, return_inverse=True, return_counts=True)
    paired = sizes > 1
    return float(np.mean((sizes - counts[cell])[paired] / (sizes[paired] - 1))) if paired.any() else 0.0


def can_be_folded(codes: Codes, y: Codes) -> bool:
    """Whether the classes keep enough sets each. If not, the sets are just tight classes."""
    units, rows = pd.Series(codes).groupby(y).nunique().to_numpy(), np.unique(y, return_counts=True)[1]
    return bool(rows[units < np.minimum(FEWEST_UNITS, rows)].sum() <= len(y) / 10)
