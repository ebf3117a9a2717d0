"""Losses, and the probabilities that logits stand for.

A loss is `loss(logits, labels)` and gives one value for each row, as in Optax. Two classes may share one logit;
otherwise there is one for each class.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

Logits = Float[Array, "rows outputs"]
Labels = Int[Array, " rows"]
Loss = Callable[[Logits, Labels], Float[Array, " rows"]]


class Batch(NamedTuple):
    """Examples with weights that sum to 1, in a minibatch only on average. A row of weight 0 is padding."""

    x: Float[Array, "rows *features"]
    y: Labels
    weights: Float[Array, " rows"]

    @classmethod
    def of(cls, x: Array, y: Array) -> "Batch":
        """Examples that all count equally."""
        return cls(x, y, jnp.full(len(y), 1 / len(y)))


def output_count(classes: int) -> int:
    return 1 if classes == 2 else classes


def targets(labels: Labels, like: Logits, axis: int = -1) -> Logits:
    """What the outputs should be: the label itself for one output, and its one-hot row for several."""
    outputs = like.shape[axis]
    if outputs == 1:
        return jnp.expand_dims(labels, axis).astype(like.dtype)
    return jax.nn.one_hot(labels, outputs, dtype=like.dtype, axis=axis)


def output(logits: Logits, axis: int = -1) -> Logits:
    """σ(s) for one output, and softmax(s) for several."""
    return jax.nn.sigmoid(logits) if logits.shape[axis] == 1 else jax.nn.softmax(logits, axis)


def class_probabilities(logits: Logits, axis: int = -1) -> Float[Array, "rows classes"]:
    """A probability for every class, even where two share one logit.

    >>> class_probabilities(jnp.zeros((1, 1)))
    Array([[0.5, 0.5]], dtype=float32)
    """
    if logits.shape[axis] == 1:
        return jax.nn.sigmoid(jnp.concatenate([-logits, logits], axis))
    return jax.nn.softmax(logits, axis)


def cross_entropy(logits: Logits, labels: Labels, axis: int = -1) -> Float[Array, " rows"]:
    """−log of the probability given to the true class. `axis` is that of the outputs.

    For one logit s that is log(1 + eˢ) − y·s, and for several −Σ yᵢ log softmax(s)ᵢ. Neither takes the log of 0.
    Its gradient is output − target:

    >>> mean_loss = lambda logits: cross_entropy(logits, jnp.array([1])).mean()
    >>> jax.jit(jax.grad(mean_loss))(jnp.zeros((1, 4)))
    Array([[ 0.25, -0.75,  0.25,  0.25]], dtype=float32)
    """
    target = targets(labels, logits, axis)
    if logits.shape[axis] == 1:
        return jnp.sum(jax.nn.softplus(logits) - target * logits, axis)
    return -jnp.sum(target * jax.nn.log_softmax(logits, axis), axis)


def squared_error(logits: Logits, labels: Labels, axis: int = -1) -> Float[Array, " rows"]:
    """Σ (σ(sᵢ) − yᵢ)², with a logistic unit for each output, as in R's nnet. It is not convex, even in the logits.

    >>> three_seeds = jnp.zeros((3, 1, 2))
    >>> jax.vmap(squared_error, in_axes=(0, None))(three_seeds, jnp.array([1])).ravel()
    Array([0.5, 0.5, 0.5], dtype=float32)
    """
    return jnp.sum((jax.nn.sigmoid(logits) - targets(labels, logits, axis)) ** 2, axis)


def probabilities_under(loss: Loss, logits: Logits, axis: int = -1) -> Float[Array, "rows classes"]:
    """Squared error trains each output to be a probability by itself, so those are only scaled to sum to 1."""
    if loss is squared_error and logits.shape[axis] > 1:
        logits = jax.nn.log_sigmoid(logits)
    return class_probabilities(logits, axis)


def l2_penalty(kernels: Iterable[Array]) -> Float[Array, ""]:
    """½ Σ w². Biases are left out, so that the penalty does not pull toward equal class shares."""
    return jnp.asarray(sum(jnp.sum(kernel**2) for kernel in kernels)) / 2


LOSSES = {"cross_entropy": cross_entropy, "squared_error": squared_error}
