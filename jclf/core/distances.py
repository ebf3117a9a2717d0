"""Distances and nearest neighbours, the plain way. `search` is the exact and fast version."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

Point = Float[Array, " features"]
Distance = Callable[[Point, Point], Float[Array, ""]]


def euclidean(a: Point, b: Point) -> Float[Array, ""]:
    return jnp.sqrt(jnp.sum((a - b) ** 2))


def manhattan(a: Point, b: Point) -> Float[Array, ""]:
    return jnp.sum(jnp.abs(a - b))


def pairwise(
    distance: Distance, queries: Float[Array, "queries features"], points: Float[Array, "points features"]
) -> Float[Array, "queries points"]:
    """A distance between two points becomes a table by `vmap`, once over each argument."""
    to_every_point = jax.vmap(distance, in_axes=(None, 0))
    return jax.vmap(to_every_point, in_axes=(0, None))(queries, points)


def nearest(
    distance: Distance, queries: Array, points: Array, k: int
) -> tuple[Float[Array, "queries k"], Int[Array, "queries k"]]:
    """The distances and indices of each query's k nearest points. Of two equally near, the earlier wins."""
    negated, indices = jax.lax.top_k(-pairwise(distance, queries, points), k)
    return -negated, indices
