"""Rosenblatt's perceptron as a model."""

from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from jclf.core.layers import Layer
from jclf.core.losses import Batch, output_count
from jclf.core.perceptron import criterion
from jclf.fast.steering import steering
from jclf.models.built_in import BuiltIn
from jclf.models.candidate import Fit
from jclf.models.settings import require_count, require_number, require_unset
from jclf.training.batches import padded_batch
from jclf.training.examples import Encoded, Examples, Probabilities, Shape
from jclf.training.job import Context
from jclf.training.loop import Problem
from jclf.training.networks import train_one
from jclf.training.recipe import Recipe
from jclf.training.scaling import Scaling, scaling_for
from jclf.training.stopping import Stopping


@dataclass(frozen=True, repr=False)
class Perceptron(BuiltIn):
    """One threshold unit (or one per class), corrected after each mistake in a shuffled pass.

    It converges when a whole epoch has no mistake, which takes linearly separable classes. It gives no
    degrees of belief: its probabilities are 0 and 1.

    Attributes:
        patience: Also stop after this many epochs that cut the share of mistakes by less than `tolerance`.
    """

    learning_rate: float = 1.0
    epochs: int = 100
    patience: int | None = None
    tolerance: float = 0.0

    uses_seed: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        require_number(self, "learning_rate", above=0)
        require_count(self, "epochs")
        require_count(self, "patience", optional=True)
        require_number(self, "tolerance", at_least=0)
        if self.patience is None:
            require_unset(self, "tolerance", "with no patience, it stops only when it makes no mistake")

    def complexity(self, shape: Shape) -> float:
        return (self.inputs(shape) + 1) * output_count(shape.classes)

    def trains_on_host(self, shape: Shape) -> bool:
        """One row at a time is no work for an accelerator."""
        return True

    def fit(self, train: Examples, key: PRNGKeyArray, context: Context) -> Fit:
        scaling, outputs = scaling_for(train, self.scale), output_count(train.shape.classes)
        scaled = scaling.apply(train.x, shape=(train.capacity, train.width))
        start = Layer(np.zeros((outputs, scaled.shape[1]), np.float32), np.zeros(outputs, np.float32))
        data = padded_batch(scaled, train.y, train.weights(self.class_weight))
        recipe = Recipe(
            objective=_objective,
            optimizer=optax.sgd,
            settings={"learning_rate": np.float32(self.learning_rate)},
            stopping=Stopping.after(self.epochs, self.patience or self.epochs, self.tolerance),
            steering=steering(start, data, batch_size=1),
        )
        (kernel, bias), history = train_one(Problem(recipe, data, len(train), batch_size=1), start, key, context)
        return Fit(scaling._asdict() | {"kernel": kernel.T[: train.x.shape[1]], "bias": bias}, history)

    def scores(self, params: dict[str, np.ndarray], x: Encoded) -> Float[np.ndarray, "rows outputs"]:
        return Scaling.of(params).apply(x, np.float64) @ params["kernel"] + params["bias"]

    def probabilities(self, params: dict[str, np.ndarray], x: Encoded) -> Probabilities:
        scores = self.scores(params, x)
        scores = np.hstack([-scores, scores]) if scores.shape[1] == 1 else scores
        return np.eye(scores.shape[1])[scores.argmax(axis=1)]

    def apply(self, params: dict[str, np.ndarray], x: Float[Array, "rows features"]) -> Float[Array, "rows classes"]:
        scores = jnp.matmul(Scaling.of(params).traced(x), params["kernel"], precision="highest") + params["bias"][None]
        scores = jnp.hstack([-scores, scores]) if scores.shape[1] == 1 else scores
        return jax.nn.one_hot(scores.argmax(axis=1), scores.shape[1], dtype=x.dtype)


def _objective(apply: None, weights: Layer, batch: Batch, key: PRNGKeyArray) -> Array:
    return criterion(weights, batch)
