"""Fast, inexact first passes for `search`.

Each takes queries and a length, and returns that many likely neighbours for each query, with a *floor*: a
distance that no point left off the list can be under. `search` needs no more than that to be exact.
"""

import math
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array, Float, Int, Real

from jclf.core import distances
from jclf.core.devices import AXIS, aligned_zeros, full_precision, replicate, rounded_up, shard

Rows = Real[np.ndarray, "rows features"]
Listed = tuple[Int[np.ndarray, "queries length"], Float[np.ndarray, " queries"]]
Shortlist = Callable[[Rows, int], Listed]

GROUP = 32
SCORES_PER_BLOCK = 1 << 25
"""The most query-to-point scores that exist at once on a device, whatever the size of the data."""


def textbook_shortlist(points: Rows, stretch: Float[np.ndarray, " features"], power: int) -> Shortlist:
    """`core.distances.nearest` in float32, which is all that small data needs."""
    centre = points.mean(axis=0, dtype=np.float64)
    unit = float(((points.max(axis=0) - centre) * stretch).max()) or 1.0  # keeps squares within float32

    def padded(rows: Rows, fill: float) -> tuple[np.ndarray, np.ndarray]:
        moved = (rows - centre) * (stretch / unit)
        room = np.zeros((rounded_up(max(len(rows), 32), 2), rounded_up(max(rows.shape[1], 4), 2)), np.float32)
        room[: len(rows), : rows.shape[1]], room[len(rows) :] = moved.clip(-1e15, 1e15), fill
        return room, np.abs(moved).sum(axis=1)

    placed, sizes = padded(points, np.inf)

    def shortlist(queries: Rows, length: int) -> Listed:
        moved, query_sizes = padded(queries, 0)
        length = min(rounded_up(length, 1), len(points))
        found, indices = (np.asarray(part)[: len(queries)] for part in _nearest(moved, placed, power, length))
        rounding = 2.0**-22 * (points.shape[1] * found[:, -1] + query_sizes + sizes.max())
        return indices, unit * (found[:, -1] - rounding)

    return shortlist


@partial(jax.jit, static_argnames=("power", "length"))
def _nearest(queries: Array, points: Array, power: int, length: int) -> tuple[Array, Array]:
    return distances.nearest(distances.euclidean if power == 2 else distances.manhattan, queries, points, length)


def tree_shortlist(points: Rows, stretch: Float[np.ndarray, " features"], power: int) -> Shortlist:
    """SciPy's k-d tree, which beats any product in a few dimensions."""
    from scipy.spatial import KDTree

    centre = points.mean(axis=0, dtype=np.float64)
    moved = (points - centre) * stretch
    tree = KDTree(moved, leafsize=24, balanced_tree=False, compact_nodes=False)
    reach = np.abs(moved).sum(axis=1).max()

    def shortlist(queries: Rows, length: int) -> Listed:
        found, indices = tree.query((queries - centre) * stretch, length, p=power)
        return indices, found[:, -1] - 1e-14 * (found[:, -1] + reach)

    return shortlist


def byte_shortlist(points: Rows, lowest: float, mesh: Mesh) -> Shortlist:
    """Euclidean, for whole numbers from `lowest` to `lowest + 255`: int8 products, exact and much faster."""

    def as_int8(rows: Rows) -> np.ndarray:
        return (rows - rows.dtype.type(lowest)).astype(np.uint8, copy=False).view(np.int8) ^ np.int8(-128)

    def squares(rows: np.ndarray) -> np.ndarray:
        return np.einsum("ij,ij->i", rows, rows, dtype=np.int32)

    padded = _room_for(points, np.int8)
    padded[: len(points)] = as_int8(points)
    scan = _scanner(padded, squares(padded[: len(points)]), _products, mesh)
    rounding = 2.0**-22 * 3 * 128**2 * points.shape[1]  # scores are compared as float32

    def shortlist(queries: Rows, length: int) -> Listed:
        moved = as_int8(queries)
        indices, worst = scan(moved, length)
        return indices, np.sqrt(np.maximum(worst + squares(moved) - rounding, 0))

    return shortlist


def float_shortlist(points: Rows, stretch: Float[np.ndarray, " features"], power: int, mesh: Mesh) -> Shortlist:
    """float32 scores, lowered by the most that rounding can have raised them.

    |q − p|² = |q|² − 2q·p + |p|² is off by at most about 2·features·2⁻²⁴·(|q|² + |p|²), and the Manhattan
    distance by less than that share of |q|₁ + |p|₁. Centring in float64 first keeps those norms small.
    """
    centre = points.mean(axis=0, dtype=np.float64)
    unit = float(((points.max(axis=0) - centre) * stretch).max()) or 1.0  # keeps squares within float32
    slack = (points.shape[1] + 8) * 2.0**-22

    def move(rows: Rows, moved: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        norms, step = np.empty(len(rows)), max(1, 50_000 // rows.shape[1])
        with np.errstate(over="ignore"):  # such a query gets no floor, and so a full search
            for start in range(0, len(rows), step):
                block = (rows[start : start + step] - centre) * (stretch / unit)
                moved[start : start + len(block)] = block
                norms[start : start + step] = np.vecdot(block, block if power == 2 else np.sign(block))
        return moved, norms

    # Only the Euclidean formula has a term for a row's own norm. Both lose the slack.
    own_share = 1 - slack if power == 2 else -slack
    padded, norms = move(points, _room_for(points, np.float32))
    scan = _scanner(padded, own_share * norms, _products if power == 2 else _taxicab, mesh)

    def shortlist(queries: Rows, length: int) -> Listed:
        moved, norms = move(queries, np.empty(queries.shape, np.float32))
        indices, worst = scan(moved, length)
        floor = np.where(norms < 1e30, worst + own_share * norms - 1e-30, 0)
        return indices, unit * np.maximum(floor, 0) ** (1 / power)

    return shortlist


def _products(queries: Array, points: Array) -> Float[Array, "queries points"]:
    exact = jnp.int32 if points.dtype == jnp.int8 else jnp.float32
    return -2 * jnp.inner(queries, points, preferred_element_type=exact).astype(jnp.float32)


def _taxicab(queries: Array, points: Array) -> Float[Array, "queries points"]:
    # One query at a time, or the compiler may build the whole queries × points × features array.
    return jax.lax.map(lambda query: distances.pairwise(distances.manhattan, query[None, :], points)[0], queries)


def _room_for(points: Rows, dtype: type) -> np.ndarray:
    """Zeros with the number of points rounded up, so that the folds of a sweep share a program."""
    step = max(GROUP, 1 << max(0, len(points).bit_length() - 7))
    return aligned_zeros((len(points) + -len(points) % step, points.shape[1]), dtype)


def _scanner(padded: Rows, offsets: Real[np.ndarray, " points"], score: Callable, mesh: Mesh) -> Shortlist:
    """Put the points on the devices. The function returned gives the lowest of score + offset."""
    never_chosen = np.full(len(padded) - len(offsets), np.inf)
    placed = replicate((padded, np.concatenate([offsets, never_chosen], dtype=np.float32)), mesh)
    largest_block = max(1, min(512, SCORES_PER_BLOCK // len(padded)))

    def scan(queries: Rows, length: int) -> Listed:
        block = next((size for size in (1, 32) if len(queries) <= size < largest_block), largest_block)
        blocks = math.ceil(len(queries) / block / mesh.size) * mesh.size
        blocked = np.pad(queries, ((0, blocks * block - len(queries)), (0, 0))).reshape(blocks, block, -1)
        indices, worst = lowest_scores(shard(blocked, mesh), *placed, score, length, mesh)
        indices = np.asarray(indices).reshape(-1, length)[: len(queries)]
        return np.minimum(indices, len(offsets) - 1), np.asarray(worst, np.float64).ravel()[: len(queries)]

    return scan


@partial(jax.jit, static_argnames=("score", "length", "mesh"))
@full_precision
def lowest_scores(
    queries: Real[Array, "blocks block features"],
    points: Real[Array, "points features"],
    offsets: Float[Array, " points"],
    score: Callable[[Array, Array], Array],
    length: int,
    mesh: Mesh,
) -> tuple[Int[Array, "blocks block length"], Float[Array, "blocks block"]]:
    """Each query's `length` lowest-scoring points and the highest of those scores, a block at a time."""

    def one_block(queries: Array, points: Array, offsets: Array) -> tuple[Array, Array]:
        merit = -(score(queries, points) + offsets[None, :])
        # top_k is slow and a maximum is fast. The best points all lie in the groups with the best maxima.
        count = len(points) // GROUP
        _, groups = jax.lax.top_k(merit.reshape(-1, GROUP, count).max(axis=1), min(length, count))
        within = count * jnp.arange(GROUP, dtype=groups.dtype)
        members = (groups[:, :, None] + within[None, None, :]).reshape(len(queries), -1)
        best, places = jax.lax.top_k(jnp.take_along_axis(merit, members, axis=1), length)
        return jnp.take_along_axis(members, places, axis=1), -best.min(axis=1)

    def all_blocks(queries: Array, points: Array, offsets: Array) -> tuple[Array, Array]:
        return jax.lax.map(lambda block: one_block(block, points, offsets), queries)

    shared, split = PartitionSpec(), PartitionSpec(AXIS)
    return jax.shard_map(all_blocks, mesh=mesh, in_specs=(split, shared, shared), out_specs=split)(
        queries, points, offsets
    )
