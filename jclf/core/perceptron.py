"""Rosenblatt's perceptron: after each mistake, move the weights toward the example."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jclf.core.layers import Layer
from jclf.core.losses import Batch, targets


def criterion(weights: Layer, batch: Batch) -> Float[Array, ""]:
    """Descending it is the rule w ← w + η·y·x whenever y·(w·x + b) ≤ 0, with y = ±1.

    That is gradient descent on −y·(w·x + b), summed over the mistakes. With more than two classes, each row of the
    kernel is one perceptron for its class against the rest.
    """
    scores = jnp.sum(batch.x[:, None, :] * weights.kernel[None], axis=2) + weights.bias[None, :]
    margins = (2 * targets(batch.y, scores) - 1) * scores
    mistakes = jnp.where(margins <= 0, batch.weights[:, None], 0)
    shortfall = -jnp.sum(mistakes * margins)
    # Its value is the share of mistakes, which is what a curve should show, and its gradient the shortfall's.
    return mistakes.max(axis=1).sum() + (shortfall - jax.lax.stop_gradient(shortfall))
