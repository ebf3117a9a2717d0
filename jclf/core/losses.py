"""Per-example losses, and the outputs they judge. Callers weight and sum them.

Two classes share one logistic output; more classes have a softmax output each.
"""

from collections.abc import Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int


class Batch(NamedTuple):
    """Examples with their weights. A row of weight 0 is padding: it changes no loss and no gradient."""

    x: Float[Array, "rows features"]
    y: Int[Array, " rows"]
    weights: Float[Array, " rows"]


def output_count(classes: int) -> int:
    return 1 if classes == 2 else classes


def targets(y: Int[Array, " rows"], outputs: int, dtype: jnp.dtype) -> Float[Array, "rows outputs"]:
    """The label itself for one output, and its one-hot row for several."""
    return y[:, None].astype(dtype) if outputs == 1 else jax.nn.one_hot(y, outputs, dtype=dtype)


def binary_cross_entropy(score: Float[Array, "*shape"], target: Float[Array, "*shape"]) -> Array:
    """−y log σ(s) − (1 − y) log(1 − σ(s)), as log(1 + eˢ) − y·s so that it never takes the log of 0."""
    return jax.nn.softplus(score) - target * score


def softmax_cross_entropy(scores: Array, target: Array, axis: int = -1) -> Array:
    """−Σ yᵢ log softmax(s)ᵢ over the class axis."""
    return -jnp.sum(target * jax.nn.log_softmax(scores, axis), axis)


def cross_entropy(scores: Array, target: Array, axis: int = -1) -> Array:
    """Binary cross-entropy for one output along `axis`, softmax cross-entropy for several."""
    if scores.shape[axis] == 1:
        return binary_cross_entropy(scores, target).squeeze(axis)
    return softmax_cross_entropy(scores, target, axis)


def squared_error(output: Float[Array, "*rows outputs"], target: Array) -> Float[Array, "*rows"]:
    """Σ (oᵢ − yᵢ)². Through a sigmoid it is not convex, which is why training uses cross-entropy."""
    return jnp.sum((output - target) ** 2, axis=-1)


def l2_penalty(kernels: Iterable[Array]) -> Float[Array, ""]:
    """½ Σ w². Biases are left out, so that the penalty does not pull toward equal class shares."""
    return jnp.asarray(sum(jnp.sum(kernel**2) for kernel in kernels)) / 2


def output(scores: Array, axis: int = -1) -> Array:
    """σ(s) for one output along `axis`, softmax(s) for several."""
    return jax.nn.sigmoid(scores) if scores.shape[axis] == 1 else jax.nn.softmax(scores, axis)


def class_probabilities(scores: Array, axis: int = -1) -> Array:
    """A probability for every class, two-class problems included."""
    if scores.shape[axis] == 1:
        return jax.nn.sigmoid(jnp.concatenate([-scores, scores], axis))
    return jax.nn.softmax(scores, axis)
