"""`search` and `tally` for one k as a pure JAX function, for `Model.apply` and for export. The tie rules are theirs."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jclf.fast.search import Index
from jclf.fast.votes import rows_taken, tie_edge

MEASURED_CELLS, SPARE = 200_000, 64
"""Among larger points, a matrix product first picks k and some spare ones to measure."""


def nearest(index: Index, queries: Float[Array, "queries features"], k: int) -> tuple[Array, Array]:
    """Distances and indices, nearest first."""
    points, stretch, listed = jnp.asarray(index.points).astype(queries.dtype), index.stretch[None, :], None
    if index.power == 2 and points.size > MEASURED_CELLS and len(points) > k + SPARE:
        moved, moved_queries = (points - points[:1]) * stretch, (queries - points[:1]) * stretch
        merit = 2 * jnp.inner(moved_queries, moved, precision="highest") - jnp.sum(moved**2, axis=1)[None, :]
        listed = -jax.lax.top_k(-jax.lax.top_k(merit, k + SPARE)[1], k + SPARE)[0]  # in the order of the points
    gaps = ((points[None] if listed is None else points[listed]) - queries[:, None, :]) * stretch[None]
    totals = jax.lax.cumsum(gaps * gaps if index.power == 2 else jnp.abs(gaps), axis=2)[:, :, -1]
    negated, places = jax.lax.top_k(-totals, k)
    if listed is not None:
        places = listed.ravel()[places + listed.shape[1] * np.arange(len(queries))[:, None]]
    return index.common * (jnp.sqrt(-negated) if index.power == 2 else -negated), places


def vote(
    distances: Float[Array, "queries points"],
    sizes: Int[Array, "queries points"],
    ballots: Float[Array, "queries points classes"],
    standing: Int[np.ndarray, " classes"],
    k: int,
    by_distance: bool,
) -> tuple[Int[Array, " queries"], Float[Array, "queries classes"]]:
    """The winning class and the vote shares, from the nearest points."""
    taken = rows_taken(sizes, k).astype(ballots.dtype)
    is_apart = distances > 0
    strength = jnp.where(is_apart, distances[:, :1] / jnp.where(is_apart, distances, 1), 1) if by_distance else 1
    cast = (taken * strength)[:, :, None] * ballots
    first_met = jnp.where(cast > 0, (jnp.cumsum(taken, axis=1) - taken)[:, :, None], k).min(axis=1)
    votes = cast.sum(axis=1)
    winners = jnp.argmax(votes * tie_edge(first_met, standing[None, :] / len(standing)), axis=1)
    return winners, votes / votes.sum(axis=1, keepdims=True)
