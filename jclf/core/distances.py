"""Distances and nearest neighbours, the plain way. `jclf.fast.search` calls these for small data."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

Point = Float[Array, " features"]
Distance = Callable[[Point, Point], Float[Array, ""]]


def euclidean(a: Point, b: Point) -> Float[Array, ""]:
    """√Σ (aᵢ − bᵢ)². The root's slope at 0 is infinite, so there it is bypassed, and the gradient is 0.

    >>> jax.grad(euclidean)(jnp.ones(2), jnp.ones(2))
    Array([0., 0.], dtype=float32)
    """
    squares = jnp.sum((a - b) ** 2)
    return jnp.where(squares == 0, 0, jnp.sqrt(jnp.where(squares == 0, 1, squares)))


def manhattan(a: Point, b: Point) -> Float[Array, ""]:
    """Σ |aᵢ − bᵢ|."""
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
    """The distances and indices of each query's k nearest points. Of two equally near, the earlier wins.

    >>> points = jnp.array([[0.0, 0.0], [3.0, 4.0], [9.0, 9.0]])
    >>> jax.jit(nearest, static_argnums=(0, 3))(euclidean, points[:1], points, 2)
    (Array([[0., 5.]], dtype=float32), Array([[0, 1]], dtype=int32))
    """
    negated, indices = jax.lax.top_k(-pairwise(distance, queries, points), k)
    return -negated, indices
