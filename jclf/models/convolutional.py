"""`ConvNet`: the recipe of `core.convolution`."""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from jclf.core.annealing import SmoothedCrossEntropy
from jclf.core.convolution import Convolutions, one_cycle_adam
from jclf.errors import InputError
from jclf.models.settings import is_count, require_choice, require_count, require_number, require_unset
from jclf.models.trainable import PRECISIONS, Trainable, widths_of
from jclf.training.batches import Batching
from jclf.training.examples import Shape
from jclf.training.recipe import Recipe
from jclf.training.shuffle import coin_flips
from jclf.training.stopping import Stopping


@dataclass(frozen=True, repr=False)
class ConvNet(Trainable):
    """A small convolutional network for images, trained on randomly shifted copies of them.

    Attributes:
        channels: Of each convolution. Each halves the height and the width.
        hidden: The units of the dense layer that follows them.
        shift: The most pixels by which a training image is moved.
        smoothing: Label smoothing, as in `AnnealedMLP`.
        epochs: By default 8, or more if that would be under 600 steps.
        precision: Of the matrix products in training: "float32", "tensorfloat32" or "bfloat16"; see `precision_for`.
    """

    channels: Any = (24, 48)
    hidden: int = 128
    shift: int = 1
    dropout: float = 0.2
    smoothing: float = 0.1
    learning_rate: float = 0.005
    weight_decay: float = 0.05
    epochs: int | None = None
    batch_size: int = 128
    precision: str | None = None

    always_shown: ClassVar[tuple[str, ...]] = ("channels",)

    def recipe(self, shape: Shape) -> Recipe:
        if shape.image is None:
            raise InputError(f"{self} is for images, and this data is a table.")
        return Recipe(
            module=self.module_for(shape.classes, shape.numbers),
            loss=SmoothedCrossEntropy(self.smoothing),
            optimizer=one_cycle_adam,
            settings={"learning_rate": self.learning_rate, "weight_decay": self.weight_decay},
            batching=Batching(self.batch_size, self.scale, self.class_weight),
            stopping=Stopping.after(self.resolved(shape).epochs or 0),
            row_shape=(*shape.image, 1)[:3],
        )

    def module_for(self, classes: int, numbers: int) -> Convolutions:
        return Convolutions(self.channels, self.hidden, classes, self.shift, self.dropout, self.smoothing, coin_flips)

    def resolved(self, shape: Shape) -> Self:
        return replace(self, epochs=self.epochs or max(8, 600 // math.ceil(shape.rows / self.batch_size)))

    def complexity(self, shape: Shape) -> float:
        (height, width, inputs), weights = (*(shape.image or (1, 1)), 1)[:3], 0
        for layer, channels in enumerate(self.channels):
            weights += ((9 if layer else 25) * inputs + 2) * channels
            height, width, inputs = math.ceil(height / 2), math.ceil(width / 2), channels
        return weights + (height * width * inputs + 2) * self.hidden + (self.hidden + 1) * shape.classes

    def convolves(self, shape: Shape) -> bool:
        return True

    @property
    def plain_name(self) -> str:
        return "Convolutional network"

    def in_words(self, shape: Shape) -> str:
        return f"a convolutional network with {self.complexity(shape):,} weights"

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "channels", widths_of(self.channels))
        require_unset(self, "features", "a convolution needs the pixels")
        require_choice(self, "scale", ("auto", "standard", "minmax", "none"))
        require_choice(self, "precision", (None, *PRECISIONS))
        for name in ("hidden", "batch_size"):
            require_count(self, name)
        require_count(self, "epochs", optional=True)
        if not (self.shift == 0 or is_count(self.shift)):
            raise InputError(f"shift must be a whole number of pixels, not {self.shift!r}.")
        for name in ("dropout", "smoothing"):
            require_number(self, name, at_least=0, below=1)
        require_number(self, "learning_rate", above=0)
        require_number(self, "weight_decay", at_least=0)
