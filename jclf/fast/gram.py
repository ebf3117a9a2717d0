"""A first layer kept as W = share · W₀ + A·X, for full-batch descent when X has fewer rows than features.

A descent step adds a combination of the rows of X to W, so it can be taken on A. Then W·Xᵀ is
share · W₀·Xᵀ + A·(X·Xᵀ): one rows × rows product a step, in place of two rows × features ones.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float


class GramKernel(NamedTuple):
    a: Float[Array, "units rows"]
    share: Float[Array, "units 1"]
    start_sums: Float[Array, "units rows"]
    """W₀·Xᵀ, a constant."""
    start_squares: Float[Array, "units 1"]
    """Σ W₀² for each unit, a constant."""


@jax.custom_vjp
def gram_layer(kernel: GramKernel, gram: Float[Array, "rows rows"]) -> tuple[Array, Array]:
    """W·Xᵀ, and each unit's Σ W², without forming W."""
    from_start = kernel.share * kernel.start_sums
    sums = from_start + jnp.matmul(kernel.a, gram, precision="highest")
    return sums, (kernel.share**2 * kernel.start_squares)[:, 0] + jnp.sum(kernel.a * (from_start + sums), axis=1)


def _descent_in_w(kernel: GramKernel, cotangents: tuple[Array, Array]) -> tuple[GramKernel, None]:
    """Not the gradient with respect to A, but that with respect to W, δ·X + 2c·W, written in terms of A and share."""
    delta, decay = cotangents[0], 2 * cotangents[1][:, None]
    constants = jnp.zeros_like(kernel.start_sums), jnp.zeros_like(kernel.start_squares)
    return GramKernel(delta + decay * kernel.a, decay * kernel.share, *constants), None


gram_layer.defvjp(lambda kernel, gram: (gram_layer(kernel, gram), kernel), _descent_in_w)


def to_gram(start: Float[np.ndarray, "units features"], x: Float[np.ndarray, "rows features"]) -> GramKernel:
    sums, squares = start @ x.T, np.sum(start**2, axis=1, keepdims=True)
    return GramKernel(np.zeros_like(sums), np.ones_like(squares), sums, squares)


def from_gram(kernel: GramKernel, start: np.ndarray, x: np.ndarray) -> Float[np.ndarray, "units features"]:
    with np.errstate(all="ignore"):  # a diverged network's rows are infinite, and stay its own
        return kernel.share * start + kernel.a @ x
