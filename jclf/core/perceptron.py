"""Rosenblatt's perceptron: after each mistake, move the weights toward the example."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jclf.core.backprop import Layer
from jclf.core.losses import Batch, targets


@jax.tree_util.register_static
@dataclass(frozen=True)
class Rosenblatt:
    """The rule w ← w + η·y·x whenever y·(w·x + b) ≤ 0, with y = ±1, as an objective for `training`.

    It reports the mistakes as its loss, and the rule's step negated as its gradient. With more than two
    classes, each output is one perceptron for its class against the rest.
    """

    def __call__(self, layer: Layer, batch: Batch, penalty: Array) -> tuple[Array, Layer]:
        scores = batch.x @ layer.kernel + layer.bias[None, :]
        signs = 2 * targets(batch.y, scores.shape[1], scores.dtype) - 1
        mistakes = jnp.where(signs * scores <= 0, batch.weights[:, None], 0)
        step = mistakes * signs
        return mistakes.max(axis=1).sum()[None], Layer(-batch.x.T @ step, -step.sum(axis=0))
