"""Rosenblatt's perceptron as a model."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from jaxtyping import Float, PRNGKeyArray

from jclf.core.layers import Layer
from jclf.core.learners import OptaxSolver
from jclf.core.loop import Problem
from jclf.core.losses import output_count
from jclf.core.perceptron import Rosenblatt
from jclf.core.stopping import Stopping
from jclf.models.batches import padded_batch
from jclf.models.candidate import Candidate, Context, Fit, Params, Probabilities
from jclf.models.examples import Encoded, Examples, Shape
from jclf.models.scaling import Scaling, scaling_for
from jclf.models.single import train_one


@dataclass(frozen=True, repr=False)
class Perceptron(Candidate):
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
        self._require_number("learning_rate", above=0)
        self._require_count("epochs")
        self._require_count("patience", optional=True)
        self._require_number("tolerance", at_least=0)

    def complexity(self, shape: Shape) -> float:
        return (self.inputs(shape) + 1) * output_count(shape.classes)

    def trains_on_host(self, shape: Shape) -> bool:
        """One row at a time is no work for an accelerator."""
        return True

    def fit(self, train: Examples, key: PRNGKeyArray, context: Context) -> Fit:
        scaling, outputs = scaling_for(train, self.scale), output_count(train.shape.classes)
        scaled = scaling.apply(train.x, shape=(train.capacity, train.width))
        start = Layer(np.zeros((outputs, scaled.shape[1]), np.float32), np.zeros(outputs, np.float32))
        problem = Problem(
            learner=Rosenblatt(),
            solver=OptaxSolver.descent(self.learning_rate),
            stopping=Stopping.after(self.patience or self.epochs, self.tolerance),
            data=padded_batch(scaled, train.y, train.weights(self.class_weight)),
            rows=len(train),
            batch_size=1,
        )
        (kernel, bias), history = train_one(problem, start, key, self.epochs, context)
        return Fit(scaling._asdict() | {"kernel": kernel.T[: train.x.shape[1]], "bias": bias}, history)

    def scores(self, params: Params, x: Encoded) -> Float[np.ndarray, "rows outputs"]:
        return Scaling.of(params).apply(x, np.float64) @ params["kernel"] + params["bias"]

    def probabilities(self, params: Params, x: Encoded) -> Probabilities:
        scores = self.scores(params, x)
        scores = np.hstack([-scores, scores]) if scores.shape[1] == 1 else scores
        return np.eye(scores.shape[1])[scores.argmax(axis=1)]
