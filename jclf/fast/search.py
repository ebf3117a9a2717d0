"""Exact nearest neighbours: a fast shortlist, then a float64 check that proves it or asks for a longer one."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from jax.sharding import Mesh
from jaxtyping import Float, Int

from jclf.fast import shortlist as lists
from jclf.fast.scan import FEW_CELLS
from jclf.fast.shortlist import Rows, Shortlist
from jclf.training.devices import cores
from jclf.training.workers import in_parallel

TREE_FEATURES = 8
DIRECT_WORK = 2e7
"""Up to this many queries × points × features, every distance is simply measured."""
ROUNDED_FEATURES, ROUNDED_POINTS = 96, 8_000
"""From this size, int8 products gain more than the longer list that they need costs."""
TRIAL_QUERIES = 512


class Neighbours(NamedTuple):
    distances: Float[np.ndarray, "queries k"]
    indices: Int[np.ndarray, "queries k"]


class Index:
    """Points under the distance (Σ |(q − p) · stretch|ᵖᵒʷᵉʳ)^(1/power). It keeps each shortlist that it has built."""

    def __init__(self, points: Rows, stretch: Float[np.ndarray, " features"], power: int) -> None:
        # Taking a common factor out keeps distances between whole numbers exact, and so their ties.
        self.common = stretch.max() or 1.0
        self.points, self.stretch, self.power = points, stretch / self.common, power
        self._built: dict[tuple, Shortlist] = {}

    def shortlist(self, build: Callable[..., Shortlist], *options: Any) -> Shortlist:
        if (key := (build, *options)) not in self._built:
            shared = () if build is lists.byte_shortlist else (self.stretch,)
            self._built[key] = build(self.points, *shared, *options)
        return self._built[key]

    def best_kind(self, queries: Rows, mesh: Mesh) -> tuple:
        """What to call `shortlist` with."""
        points = self.points
        if _is_small(points, max(len(queries), 32)):  # It pads the queries to that many.
            return lists.textbook_shortlist, self.power
        if points.shape[1] <= TREE_FEATURES:
            return lists.tree_shortlist, self.power
        if self._whole_range is not None and _whole(queries):
            low, high = self._whole_range
            lowest, highest = min(low, float(queries.min())), max(high, float(queries.max()))
            if (points.dtype == queries.dtype or lowest == 0) and highest - lowest <= 255:
                return lists.byte_shortlist, lowest, mesh
        if self.power == 2 and ROUNDED_FEATURES <= points.shape[1] < 1 << 16 and len(points) >= ROUNDED_POINTS:
            return lists.rounded_shortlist, mesh
        return lists.float_shortlist, self.power, mesh

    @cached_property
    def _whole_range(self) -> tuple[float, float] | None:
        """The least and the greatest value, if the points suit an int8 product."""
        fits_int32 = self.points.shape[1] < 1 << 16
        suits = self.power == 2 and fits_int32 and np.all(self.stretch == 1) and _whole(self.points)
        return (float(self.points.min()), float(self.points.max())) if suits else None


def search(index: Index, queries: Rows, k: int, mesh: Mesh, tick: Callable[[float], None]) -> Neighbours:
    """The k nearest points. Of two equally near, the earlier wins.

    The answer is that of a float64 brute force, whichever shortlist was used and on whatever device.
    """
    points, stretch, power, common = index.points, index.stretch, index.power, index.common
    found = Neighbours(np.empty((len(queries), k)), np.empty((len(queries), k), np.int32))

    def settle(shortlist: Shortlist, length: int, pending: Int[np.ndarray, " queries"]) -> np.ndarray:
        """Answer these queries, and return those whose answers are not yet proven."""
        block = queries[pending]
        if length >= len(points):
            listed = np.broadcast_to(np.arange(len(points)), (len(block), len(points)))
            floor = np.full(len(block), np.inf)
        else:
            listed, floor = shortlist(block, length)
        distances, indices = _closest(points, block, listed, k, stretch, power)
        found.distances[pending], found.indices[pending] = distances * common, indices
        return pending[~(distances[:, -1] < floor) & (floor != np.inf)]

    def settle_all(kind: tuple, length: int, pending: Int[np.ndarray, " queries"]) -> np.ndarray:
        if not len(pending):
            return pending
        shortlist = index.shortlist(*kind)
        at_once = 2560 if points.shape[1] <= TREE_FEATURES else 1024 if points.size > FEW_CELLS else 512
        size = max(1, min(at_once, (1 << 22) // length))

        def one_block(start: int) -> np.ndarray:
            tick(start / len(pending))
            return settle(shortlist, length, pending[start : start + size])

        return np.concatenate(in_parallel(one_block, range(0, len(pending), size), at_once=min(cores(), 4)))

    kind, pending, length = index.best_kind(queries, mesh), np.arange(len(queries)), k + 8
    if kind[0] is lists.tree_shortlist:
        pending, length = queries[:, 0].argsort(), k + 1  # neighbouring queries then visit the same parts of the tree
    if kind[0] is lists.rounded_shortlist:
        # Rounding is too coarse where neighbours are very close for the size of the rows. A trial shows if they are.
        trial, rest = pending[:TRIAL_QUERIES], pending[TRIAL_QUERIES:]
        unproven = settle_all(kind, 2 * k + 16, trial)
        if len(unproven) <= len(trial) // 3:
            rest = settle_all(kind, 2 * k + 16, rest)
        kind, pending = (lists.float_shortlist, power, mesh), np.append(unproven, rest)
    while len(pending):
        pending = settle_all(kind, length, pending)
        length = len(points) if _is_small(points, len(pending)) else min(4 * length, len(points))
    return found


def _is_small(points: Rows, queries: int) -> bool:
    return queries * len(points) * (points.shape[1] + 30) <= DIRECT_WORK  # sorting costs about 30 features


def _whole(rows: Rows) -> bool:
    blocks = np.array_split(rows, len(rows) // 256 + 1)
    return rows.dtype.kind in "iu" or all(np.array_equal(block, np.rint(block)) for block in blocks)


def _closest(
    points: Rows, queries: Rows, listed: Int[np.ndarray, "queries length"], k: int, stretch: np.ndarray, power: int
) -> Neighbours:
    """Measure the listed points in float64, and keep the first k by distance and then by index."""
    totals = np.empty(listed.shape)
    stretched = not np.all(stretch == 1)
    cached = max(1, 100_000 // points.shape[1])  # this many rows stay in the processor's cache
    step = max(1, cached // listed.shape[1])
    for start in range(0, len(queries), step):
        for first in range(0, listed.shape[1], cached):
            tile = slice(start, start + step), slice(first, first + cached)
            gaps = points.take(listed[tile], axis=0).astype(np.float64, copy=False)
            if points.shape[1] <= TREE_FEATURES:  # NumPy is slow along a short last axis
                gaps = np.ascontiguousarray(gaps.transpose(2, 0, 1)).transpose(1, 2, 0)
            gaps -= queries[tile[0], None, :].astype(np.float64)
            if stretched:
                gaps *= stretch
            totals[tile] = np.einsum("qld,qld->ql", gaps, gaps if power == 2 else np.sign(gaps))

    indices = listed[:, :k].copy()
    unsorted = np.flatnonzero(np.any(totals[:, 1:] <= totals[:, :-1], axis=1))
    order = np.lexsort((listed[unsorted], totals[unsorted]))[:, :k]
    indices[unsorted] = np.take_along_axis(listed[unsorted], order, axis=1)
    totals[unsorted, :k] = np.take_along_axis(totals[unsorted], order, axis=1)
    return Neighbours(totals[:, :k] ** (1 / power), indices)
