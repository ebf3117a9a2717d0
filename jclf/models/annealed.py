"""`AnnealedMLP`: the recipe of `core.annealing`."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, ClassVar, Self

import numpy as np

from jclf.core.activations import ACTIVATIONS
from jclf.core.annealing import CYCLE_ENDS, AnnealedLayers, Periodic, SmoothedCrossEntropy, annealed_adam
from jclf.data.wording import counted
from jclf.errors import InputError
from jclf.models.settings import require_choice, require_count, require_number
from jclf.models.trainable import PRECISIONS, Trainable, check_hidden, widths_in_words, widths_of
from jclf.training.batches import Batching
from jclf.training.examples import Shape
from jclf.training.recipe import Recipe
from jclf.training.shuffle import coin_flips
from jclf.training.stopping import Stopping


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

    def recipe(self, shape: Shape) -> Recipe:
        return Recipe(
            module=self.module_for(shape.classes, shape.as_seen_by(self.features).numbers),
            loss=SmoothedCrossEntropy(self.smoothing),
            optimizer=annealed_adam,
            settings={"learning_rate": self.learning_rate, "weight_decay": self.weight_decay},
            batching=Batching(self.batch_size, self.scale, self.class_weight, padding="rows and columns"),
            stopping=Stopping.after(self.resolved(shape).epochs or 0),
        )

    def module_for(self, classes: int, numbers: int) -> AnnealedLayers:
        widths, activation = widths_of(self.hidden), ACTIVATIONS[self.activation].function
        embedded = numbers * self.periodic
        return AnnealedLayers(widths, classes, activation, self.dropout, self.smoothing, embedded, coin_flips)

    def whole_run(self) -> Self:
        return replace(self, cycles=4)

    def length(self, shape: Shape) -> int:
        return round(super().length(shape) * CYCLE_ENDS[self.cycles - 1])

    def resolved(self, shape: Shape) -> Self:
        steps_in_epoch = math.ceil(shape.rows / self.batch_size)
        steps = np.clip(75 * steps_in_epoch, 560, 3_750)  # a fold has four fifths of the rows
        return replace(self, epochs=self.epochs or 15 * max(1, round(steps / steps_in_epoch / 15)))

    def complexity(self, shape: Shape) -> float:
        embedded = shape.as_seen_by(self.features).numbers * self.periodic
        inputs = self.inputs(shape) + embedded * Periodic.outputs
        layers = sum((ins + 1) * units for ins, units in pairwise((inputs, *widths_of(self.hidden), shape.classes)))
        return layers + inputs + embedded * Periodic.waves * (2 + Periodic.outputs)

    @property
    def plain_name(self) -> str:
        return f"Annealed network of {widths_in_words(self)} units{self.on_features}, {counted(self.cycles, 'cycle')}"

    @property
    def brief(self) -> str:
        widths, features = "x".join(map(str, widths_of(self.hidden))), ", pretrained" * (self.features != "pixels")
        return f"Annealed({widths}, cycles={self.cycles}{features})"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_hidden(self)
        require_choice(self, "activation", tuple(ACTIVATIONS))
        require_choice(self, "cycles", (1, 2, 3, 4))
        require_choice(self, "precision", (None, *PRECISIONS))
        require_count(self, "batch_size")
        require_count(self, "epochs", optional=True)
        for name in ("dropout", "smoothing"):
            require_number(self, name, at_least=0, below=1)
        require_number(self, "learning_rate", above=0)
        require_number(self, "weight_decay", at_least=0)
        if self.epochs and self.epochs % 15:
            raise InputError(f"Cycles end after 1, 3, 7 and 15 fifteenths, so epochs cannot be {self.epochs}.")
        if self.periodic and self.scale not in ("robust", "ramps"):
            raise InputError('A periodic embedding needs scale="robust" or "ramps".')
