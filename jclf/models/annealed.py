"""`AnnealedMLP`: the recipe of `core.annealing` as a candidate."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any, ClassVar, Self

import jax
import numpy as np
from jaxtyping import PRNGKeyArray, PyTree

from jclf.core.activations import ACTIVATIONS
from jclf.core.annealing import CYCLE_ENDS, AnnealedAdam, AnnealedLayers, Periodic, smoothed_cross_entropy
from jclf.errors import InputError
from jclf.models.candidate import Job, Params, grouped
from jclf.models.examples import Examples, Shape
from jclf.models.identity import Code
from jclf.models.network import flat_variables, nested_variables
from jclf.models.trainable import PRECISIONS, Setup, Trainable


@dataclass(frozen=True, repr=False)
class AnnealedMLP(Trainable):
    """A network that trains in four cycles, each twice as long as the last, and settles at the end of each.

    So one run serves four training lengths, and no rows are spent on early stopping. Noisy data wants the first cycle,
    and clean data the last.

    Attributes:
        cycles: After how many of the cycles, 1 to 4, to stop.
        periodic: Also give each number a learned periodic embedding.
        smoothing: Label smoothing. It lowers the error a little, and is taken out of the probabilities again.
        epochs: The length of all four cycles, a multiple of 15. By default, from 450 to about 3,000 steps.
        precision: Of the matrix products in training: "float32", "tensorfloat32" or "bfloat16"; see `precision_for`.
    """

    hidden: Any = 64
    activation: str = "arctan"
    cycles: int = 4
    periodic: bool = False
    dropout: float = 0.0
    smoothing: float = 0.1
    learning_rate: float = 0.04
    weight_decay: float = 0.02
    epochs: int | None = None
    batch_size: int = 128
    precision: str | None = None

    always_shown: ClassVar[tuple[str, ...]] = ("hidden", "activation", "cycles")

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_hidden()
        self._require_choice("activation", tuple(ACTIVATIONS))
        self._require_choice("cycles", (1, 2, 3, 4))
        self._require_choice("precision", (None, *PRECISIONS))
        self._require_count("batch_size")
        self._require_count("epochs", optional=True)
        for name in ("dropout", "smoothing"):
            self._require_number(name, at_least=0, below=1)
        self._require_number("learning_rate", above=0)
        self._require_number("weight_decay", at_least=0)
        if self.epochs and self.epochs % 15:
            raise InputError(f"Cycles end after 1, 3, 7 and 15 fifteenths, so epochs cannot be {self.epochs}.")
        if self.periodic and self.scale not in ("robust", "ramps"):
            raise InputError('A periodic embedding needs scale="robust" or "ramps".')

    @property
    def loss(self) -> Any:  # type: ignore[override]
        return partial(smoothed_cross_entropy, smoothing=self.smoothing)

    @property
    def length(self) -> int:
        assert self.epochs is not None
        return round(self.epochs * CYCLE_ENDS[self.cycles - 1])

    @property
    def brief(self) -> str:
        return f"Annealed({'x'.join(map(str, self.widths))}, cycles={self.cycles})"

    def resolved(self, shape: Shape) -> Self:
        steps_in_epoch = math.ceil(shape.rows / self.batch_size)
        steps = np.clip(75 * steps_in_epoch, 560, 3_750)  # a fold has four fifths of the rows
        return replace(self, epochs=self.epochs or 15 * max(1, round(steps / steps_in_epoch / 15)))

    def complexity(self, shape: Shape) -> float:
        embedded = shape.numbers * self.periodic
        inputs = self.inputs(shape) + embedded * Periodic.outputs
        layers = sum((ins + 1) * units for ins, units in pairwise((inputs, *self.widths, shape.classes)))
        return layers + inputs + embedded * Periodic.waves * (2 + Periodic.outputs)

    @classmethod
    def bundles(cls, candidates: Sequence[Self], shape: Shape) -> list[list[Self]]:
        return grouped(candidates, lambda network: replace(network, cycles=4))

    @classmethod
    def setup(cls, bundle: Sequence[Self], job: Job, keys: PRNGKeyArray) -> Setup:
        network, train = bundle[0], job.train
        batches = network.batches(job, (train.capacity, train.width))
        learner = network.flax_learner(network._module(train.shape.classes, train.shape.numbers), train, batches)
        steps = (network.epochs or 0) * math.ceil(batches.rows / network.batch_size)
        solver = AnnealedAdam(*np.array([network.learning_rate, network.weight_decay, steps], np.float32))
        starts = [
            _initial_variables(learner.module, train.width, *words) for words in jax.random.key_data(keys).tolist()
        ]
        return Setup(learner, solver, jax.tree.map(lambda *leaves: np.stack(leaves), *starts), batches)

    def _module(self, classes: int, numbers: int) -> AnnealedLayers:
        activation = ACTIVATIONS[self.activation].function
        return AnnealedLayers(self.widths, classes, activation, self.dropout, self.smoothing, numbers * self.periodic)

    def to_params(self, variables: PyTree, train: Examples) -> Params:
        sizes = np.array([train.shape.classes, train.shape.numbers])
        return flat_variables(variables) | {"sizes": sizes, "width": np.array(train.width)}

    def flax(self, params: Params) -> tuple[AnnealedLayers, PyTree]:
        return self._module(*params["sizes"].tolist()), nested_variables(params)


@lru_cache(maxsize=16)
def _initial_variables(module: Code, features: int, *key_words: int) -> PyTree:
    """The same for every split. The layers are only traced, while the weights are drawn, so nothing is compiled."""
    key, drawn = jax.random.wrap_key_data(np.array(key_words, np.uint32)), []

    def initialise(x: jax.Array) -> None:
        with jax.ensure_compile_time_eval():
            drawn.append(module.init(key, x))

    jax.eval_shape(initialise, jax.ShapeDtypeStruct((2, features), np.float32))
    return drawn[0]
