"""Rosenblatt's perceptron: after each mistake, move the weights toward the example."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray, PyTree

from jclf.core.layers import Layer
from jclf.core.learners import Learner
from jclf.core.losses import Batch, targets


@jax.tree_util.register_static
@dataclass(frozen=True)
class Rosenblatt(Learner):
    """The rule w ← w + η·y·x whenever y·(w·x + b) ≤ 0, with y = ±1.

    That is gradient descent on −y·(w·x + b), summed over the mistakes. With more than two classes, each output is
    one perceptron for its class against the rest.
    """

    def objective(self, params: Layer, model_state: PyTree, batch: Batch, key: PRNGKeyArray) -> tuple[Array, PyTree]:
        scores = jnp.sum(batch.x[:, None, :] * params.kernel[None], axis=2) + params.bias[None, :]
        margins = (2 * targets(batch.y, scores) - 1) * scores
        mistakes = jnp.where(margins <= 0, batch.weights[:, None], 0)
        criterion = -jnp.sum(mistakes * margins)
        # Its value is the share of mistakes, which is what a curve should show, and its gradient the criterion's.
        return mistakes.max(axis=1).sum() + (criterion - jax.lax.stop_gradient(criterion)), model_state
