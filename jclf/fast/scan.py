"""Score every query against every point on the devices, a block at a time, and keep each query's lowest scores."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array, Float, Int, Real

from jclf.fast.steering import wide_vectors
from jclf.training.devices import AXIS, aligned_zeros, full_precision, replicate, rounded_up, shard
from jclf.training.programs import program

GROUP = 16
FEW_CELLS = 1_000_000
"""With so few points × features, compiling a scan takes far longer than running it."""
SCORES_PER_BLOCK = 1 << 25
"""The most query-to-point scores that exist at once on a device, whatever the size of the data."""


class Score(NamedTuple):
    """A score comes in two parts. The second is cheap, so it is done twice instead of being stored."""

    of_rows: Callable[[Array, Array], Real[Array, "queries points"]]
    with_facts: Callable[[Array, list[Array], list[Array]], Array]
    """Elementwise, from the first part, the facts about the query and those about the point."""


class Table(NamedTuple):
    rows: Real[np.ndarray, "rows features"]
    facts: list[Float[np.ndarray, " rows"]]
    """Numbers about each row, such as its norm. Of a point, the first is added to its scores."""


def room_for(points: np.ndarray, dtype: type) -> np.ndarray:
    """Zeros with the number of points rounded up, so that the folds of a sweep share a program."""
    rows = rounded_up(max(len(points), 256), steps=64 if points.size > FEW_CELLS else 4)
    return aligned_zeros((rows + -rows % GROUP, points.shape[1]), dtype)


def scanner(points: Table, score: Score, mesh: Mesh) -> Callable[[Table, int], tuple[np.ndarray, np.ndarray]]:
    """Put the points, whose rows come from `room_for`, on the devices.

    The function returned lists that many points for each query, with a score that no other point is under.
    """
    count, room = len(points.facts[0]), len(points.rows)
    facts = [np.pad(fact.astype(np.float32), (0, room - count)) for fact in points.facts]
    facts[0][count:] = np.inf  # Padding is never chosen.
    placed = replicate(Table(points.rows, facts), mesh)
    largest_block = max(1, min(512, SCORES_PER_BLOCK // room))
    # An int8 product with one vector can miss the fast kernel. Each size is a program, so few points get few sizes.
    small_blocks = [2 if points.rows.dtype == np.int8 else 1, 32, *[128] * (points.rows.size > FEW_CELLS)]

    def scan(queries: Table, length: int) -> tuple[np.ndarray, np.ndarray]:
        asked = len(queries.rows)
        block = next((size for size in small_blocks if asked <= size < largest_block), largest_block)
        blocks = math.ceil(asked / block / mesh.size) * mesh.size

        def in_blocks(values: np.ndarray) -> np.ndarray:
            padded = aligned_zeros(
                (blocks * block, *values.shape[1:]), np.int8 if values.dtype == np.int8 else np.float32
            )
            padded[:asked] = values
            return padded.reshape(blocks, block, *values.shape[1:])

        indices, floor = lowest_scores(shard(jax.tree.map(in_blocks, queries), mesh), placed, score, length, mesh)
        indices = np.asarray(indices).reshape(-1, length)[:asked]
        return np.minimum(indices, count - 1), np.asarray(floor, np.float64).ravel()[:asked]

    return scan


@program(hints=wide_vectors, static_argnums=(2, 3, 4))
@full_precision
def lowest_scores(
    queries: Table, points: Table, score: Score, length: int, mesh: Mesh
) -> tuple[Int[Array, "blocks block length"], Float[Array, "blocks block"]]:
    def all_blocks(queries: Table, points: Table) -> tuple[Array, Array]:
        return jax.lax.map(partial(_lowest_of_block, points=points, score=score, length=length), queries)

    shared, split = PartitionSpec(), PartitionSpec(AXIS)
    return jax.shard_map(all_blocks, mesh=mesh, in_specs=(split, shared), out_specs=split, check_vma=False)(
        queries, points
    )


def _lowest_of_block(queries: Table, points: Table, score: Score, length: int) -> tuple[Array, Array]:
    """top_k is slow and a maximum is fast. The best points all lie in the groups whose leaders are best."""
    table = score.of_rows(jnp.asarray(queries.rows), jnp.asarray(points.rows))
    of_queries, of_points = [jnp.expand_dims(fact, 1) for fact in queries.facts], list(map(jnp.asarray, points.facts))

    def merit(entries: Array, facts: list[Array]) -> Array:
        return -(score.with_facts(entries.astype(jnp.float32), of_queries, facts[1:]) + facts[0])

    # Group g is the points g, g + count, g + 2·count and so on. Written as slices, their maximum is one pass.
    count = len(points.rows) // GROUP
    slices = [slice(start, start + count) for start in range(0, len(points.rows), count)]
    leaders = reduce(jnp.maximum, (merit(table[:, part], [fact[None, part] for fact in of_points]) for part in slices))
    best_leaders, groups = jax.lax.top_k(leaders, min(length, count))

    members = (groups[:, :, None] + count * jnp.arange(GROUP, dtype=groups.dtype)[None, None, :]).reshape(
        len(table), -1
    )
    entries = jnp.take_along_axis(table, members, axis=1, mode="promise_in_bounds")
    best, places = jax.lax.top_k(merit(entries, [fact[members] for fact in of_points]), length)
    worst = best.min(axis=1)
    if length < count:  # The two passes may round differently, so the other groups are bounded by the first.
        worst = jnp.maximum(worst, best_leaders.min(axis=1))
    return jnp.take_along_axis(members, places, axis=1), -worst
