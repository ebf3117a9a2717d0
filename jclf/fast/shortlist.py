"""Fast, inexact first passes for `search`.

Each takes queries and a length, and returns that many likely neighbours for each query, with a *floor*: a
distance that no point left off the list can be under. `search` needs no more than that to be exact.
"""

from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Float, Int, Real

from jclf.core import distances
from jclf.fast.scan import Score, Table, room_for, scanner
from jclf.fast.steering import wide_vectors
from jclf.training.devices import rounded_up
from jclf.training.programs import program

Rows = Real[np.ndarray, "rows features"]
Listed = tuple[Int[np.ndarray, "queries length"], Float[np.ndarray, " queries"]]
Shortlist = Callable[[Rows, int], Listed]


def textbook_shortlist(points: Rows, stretch: Float[np.ndarray, " features"], power: int) -> Shortlist:
    """`core.distances.nearest` in float32, which is all that small data needs."""
    centre, unit = _centre_and_unit(points, stretch)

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


@program(hints=wide_vectors, static_argnums=(2, 3))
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

    padded = room_for(points, np.int8)
    padded[: len(points)] = as_int8(points)
    scan = scanner(Table(padded, [_squares(padded[: len(points)])]), PRODUCTS, mesh)
    rounding = 2.0**-22 * 3 * 128**2 * points.shape[1]  # scores are compared as float32

    def shortlist(queries: Rows, length: int) -> Listed:
        moved = as_int8(queries)
        indices, worst = scan(Table(moved, []), length)
        return indices, np.sqrt(np.maximum(worst + _squares(moved) - rounding, 0))

    return shortlist


def rounded_shortlist(points: Rows, stretch: Float[np.ndarray, " features"], mesh: Mesh) -> Shortlist:
    """Euclidean, for any numbers, by int8 products. Each row r is rounded to r̃, on a scale of its own.

    By the triangle inequality, |q − p| ≥ |q̃ − p̃| − |q − q̃| − |p − p̃|.
    """
    centre, unit = _centre_and_unit(points, stretch)

    def rounded(rows: Rows, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Fill in the codes. Returns |r − r̃|, the value of one step, and |r̃|², all erring on the safe side."""
        gaps, steps, squares = np.empty((3, len(rows)))
        for part, block in _moved_blocks(rows, centre, stretch / unit):
            step = np.maximum(np.abs(block).max(axis=1), 1e-30) / 127
            block /= step[:, None]
            codes[part] = whole = np.rint(block)
            block -= whole
            gaps[part], steps[part], squares[part] = np.sqrt(np.vecdot(block, block)), step, np.vecdot(whole, whole)
        slack = (rows.shape[1] + 32) * 2.0**-23  # for all that is summed or multiplied in float32
        return steps * (gaps + slack * (gaps + np.sqrt(squares))), steps, (1 - slack) * steps**2 * squares

    padded = room_for(points, np.int8)
    gaps, *facts = rounded(points, padded)
    scan = scanner(Table(padded, [-gaps, *facts]), ROUNDED, mesh)

    def shortlist(queries: Rows, length: int) -> Listed:
        codes = np.empty(queries.shape, np.int8)
        with np.errstate(over="ignore", invalid="ignore"):  # such a query gets no floor, and so a full search
            gaps, steps, squares = rounded(queries, codes)
            indices, worst = scan(Table(codes, [steps, squares]), length)
            return indices, unit * np.where(squares < 1e30, np.maximum(worst - gaps - 1e-12, 0), 0)

    return shortlist


def float_shortlist(points: Rows, stretch: Float[np.ndarray, " features"], power: int, mesh: Mesh) -> Shortlist:
    """float32 scores, lowered by the most that rounding can have raised them.

    |q − p|² = |q|² − 2q·p + |p|² is off by at most about 2·features·2⁻²⁴·(|q|² + |p|²), and the Manhattan
    distance by less than that share of |q|₁ + |p|₁. Centring first keeps those norms small.
    """
    centre, unit = _centre_and_unit(points, stretch)
    slack = (points.shape[1] + 8) * 2.0**-22

    def move(rows: Rows, moved: np.ndarray) -> Float[np.ndarray, " rows"]:
        """Fill in the moved rows, and return their norms."""
        norms = np.empty(len(rows))
        for part, block in _moved_blocks(rows, centre, stretch / unit):
            moved[part], norms[part] = block, np.vecdot(block, block if power == 2 else np.sign(block))
        return norms

    # Only the Euclidean formula has a term for a row's own norm. Both lose the slack.
    own_share = 1 - slack if power == 2 else -slack
    padded = room_for(points, np.float32)
    scan = scanner(Table(padded, [own_share * move(points, padded)]), PRODUCTS if power == 2 else TAXICAB, mesh)

    def shortlist(queries: Rows, length: int) -> Listed:
        moved = np.empty(queries.shape, np.float32)
        with np.errstate(over="ignore", invalid="ignore"):  # such a query gets no floor, and so a full search
            norms = move(queries, moved)
            indices, worst = scan(Table(moved, []), length)
            floor = np.where(norms < 1e30, worst + own_share * norms - 1e-30, 0)
        return indices, unit * np.maximum(floor, 0) ** (1 / power)

    return shortlist


def _centre_and_unit(points: Rows, stretch: Float[np.ndarray, " features"]) -> tuple[np.ndarray, float]:
    """Any centre is right, and a central one rounds least. Dividing by the unit keeps squares within float32."""
    centre = points[:: 1 + len(points) // 2_000].mean(axis=0, dtype=np.float64)
    reach = np.maximum(points.max(axis=0) - centre, centre - points.min(axis=0))
    return centre.astype(np.result_type(points, np.float32)), float((reach * stretch).max()) or 1.0


def _moved_blocks(rows: Rows, centre: np.ndarray, factor: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    """(rows − centre) · factor, in blocks that stay in cache. Each value is right to float32's last few bits."""
    if np.all((factor == 0) | ((factor > 1e-30) & (factor < 1e30))):
        factor = factor.astype(centre.dtype)
    else:
        centre = centre.astype(np.float64)
    step = max(1, 50_000 // rows.shape[1])
    for start in range(0, len(rows), step):
        part = slice(start, min(start + step, len(rows)))
        yield part, (rows[part] - centre) * factor


def _squares(rows: Int[np.ndarray, "rows features"]) -> Int[np.ndarray, " rows"]:
    return np.einsum("ij,ij->i", rows, rows, dtype=np.int32)


def _inner_products(queries: Array, points: Array) -> Real[Array, "queries points"]:
    return jnp.inner(queries, points, preferred_element_type=jnp.int32 if points.dtype == jnp.int8 else jnp.float32)


def _taxicab(queries: Array, points: Array) -> Float[Array, "queries points"]:
    """Written out for 16 features at a time, the sum vectorises over the points. A `jnp.sum` would not."""

    def in_sixteens(rows: Array) -> Float[Array, "groups 16 rows"]:
        return jnp.pad(rows, ((0, 0), (0, -rows.shape[1] % 16))).T.reshape(-1, 16, len(rows))

    def add(totals: Array, columns: tuple[Array, Array]) -> tuple[Array, None]:
        return totals + sum(jnp.abs(q[:, None] - p[None, :]) for q, p in zip(*columns, strict=True)), None

    zeros = jnp.zeros_like(queries, shape=(len(queries), len(points)))
    return jax.lax.scan(add, zeros, (in_sixteens(queries), in_sixteens(points)))[0]


def _rounded_distances(products: Array, query: list[Array], point: list[Array]) -> Array:
    (query_step, query_square), (point_step, point_square) = query, point
    return jnp.sqrt(jnp.maximum(query_square + point_square - 2 * query_step * point_step * products, 0))


PRODUCTS = Score(_inner_products, lambda products, *_: -2 * products)
TAXICAB = Score(_taxicab, lambda totals, *_: totals)
ROUNDED = Score(_inner_products, _rounded_distances)
