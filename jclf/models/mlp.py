"""`MLP`: the recipe for `core.layers.Layers`, with defaults that follow the data."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, ClassVar, Self

import optax

from jclf.core.activations import ACTIVATIONS
from jclf.core.layers import Layers
from jclf.core.losses import output_count
from jclf.errors import InputError
from jclf.fast import packing
from jclf.models import mlp_packing
from jclf.models.settings import Unsaved, require_choice, require_count, require_number, require_unset, show
from jclf.models.trainable import (
    Trainable,
    check_hidden,
    check_training_settings,
    loss_function,
    widths_in_words,
    widths_of,
)
from jclf.training.batches import Batching
from jclf.training.examples import Shape
from jclf.training.job import Job
from jclf.training.lbfgs import lbfgs
from jclf.training.networks import Setup
from jclf.training.optimizers import is_optimizer
from jclf.training.recipe import Recipe
from jclf.training.stopping import Stopping

SMALL_ROWS = 2_000
MAX_WEIGHTS = 20_000_000
MAX_BYTES = 8_000_000_000
PATIENCE = 20
RATES = {"gd": 0.3, "sgd": 0.1, "adam": 0.003, "lbfgs": None}


@dataclass(frozen=True)
class NamedSolver:
    """Adam, or descent with any momentum, as a function of the learning rate. A schedule is multiplied by that."""

    name: str
    momentum: float = 0.0
    schedule: Any = 1.0

    def __call__(self, learning_rate: float) -> optax.GradientTransformation:
        if self.name == "adam":
            return optax.chain(optax.adam(self.schedule), optax.scale(learning_rate))
        return optax.chain(optax.sgd(self.schedule, self.momentum or None, nesterov=True), optax.scale(learning_rate))


@dataclass(frozen=True, repr=False)
class MLP(Trainable):
    """A feed-forward network that minimises Σ weight · loss + l2 · ½ Σ W².

    Settings left at None are chosen from the data's size; see `resolved`.

    Attributes:
        hidden: The units of one hidden layer, or a tuple for several or for none.
        activation: "logistic", "arctan", "gaussian", "threshold", "tanh", "relu", "identity" or a function.
        solver: "gd" (full batch), "sgd", "adam", "lbfgs", or any Optax optimiser.
        learning_rate: A number, or an Optax schedule of the number of steps so far.
        epochs: The most passes over the rows. For "gd" and "lbfgs" a pass is one gradient.
        momentum: Nesterov's, for "gd" and "sgd".
        reduction: Whether "gd" and "sgd" follow the "mean" or the "sum" of a batch's errors.
        init_range: Start from weights uniform on ±init_range, instead of Glorot's range.
        early_stopping: Watch the loss on `validation_fraction` of the training rows, and keep the best epoch.
        patience: Stop after this many epochs that gain less than `tolerance` in mean loss. None: never.
            "auto" is 20, or None where the loss is noisy or a schedule is meant to run to its end.
        loss: "cross_entropy", "squared_error", or `loss(logits, labels)` with a value for each row.
        dropout: The share of hidden units to leave out at each step.
        precision: Of the matrix products in training: "float32", "tensorfloat32" or "bfloat16"; see `precision_for`.
        packing: False trains it alone, by `Layers.apply` under a `vmap` over seeds. Only speed and rounding change.
    """

    hidden: Any = 10
    activation: Any = "logistic"
    solver: Any = None
    learning_rate: Any = None
    batch_size: int | None = None
    epochs: int | None = None
    l2: float = 0.03
    momentum: float = 0.0
    reduction: str = "mean"
    init_range: float | None = None
    early_stopping: bool = False
    validation_fraction: float = 0.15
    tolerance: float = 1e-5
    patience: Any = "auto"
    loss: Any = "cross_entropy"
    dropout: float = 0.0
    precision: str | None = None
    packing: bool = True

    code_to_predict: ClassVar[str | None] = "activation"
    always_shown: ClassVar[tuple[str, ...]] = ("hidden", "activation")

    def recipe(self, shape: Shape) -> Recipe:
        own = self.resolved(shape)
        optimizer: Any
        settings: dict[str, float]
        if not isinstance(own.solver, str):
            optimizer, settings = lambda: own.solver, {}
        elif own.solver == "lbfgs":
            optimizer, settings = lbfgs, {}
        elif callable(own.learning_rate):
            optimizer, settings = NamedSolver(own.solver, own.momentum, own.learning_rate), {"learning_rate": 1.0}
        else:
            optimizer, settings = NamedSolver(own.solver, own.momentum), {"learning_rate": own.learning_rate}
        validation_fraction = own.validation_fraction if own.early_stopping else None
        return Recipe(
            module=own.module_for(shape.classes, shape.numbers),
            loss=loss_function(own.loss),
            l2=own.l2,
            optimizer=optimizer,
            settings=settings,
            summed=own.reduction == "sum",
            batching=Batching(own.batch_size, own.scale, own.class_weight, validation_fraction, "generous"),
            stopping=Stopping.after(own.epochs or 1, own.patience, own.tolerance),
        )

    def module_for(self, classes: int, numbers: int) -> Layers:
        activation = ACTIVATIONS[self.activation].function if isinstance(self.activation, str) else self.activation
        gain = 4 if self.activation == "logistic" else 1
        return Layers(widths_of(self.hidden), self._outputs(classes), activation, self.dropout, self.init_range, gain)

    def resolved(self, shape: Shape) -> Self:
        asks_for_steps = self.learning_rate or self.batch_size or self.dropout or self.activation == "threshold"
        asks_for_steps = asks_for_steps or self.precision not in (None, "float32")
        small = shape.rows <= SMALL_ROWS and self.complexity(shape) <= 500_000  # L-BFGS keeps 20 copies
        solver = self.solver or ("sgd" if self.momentum else "lbfgs" if small and not asks_for_steps else "adam")
        if solver in ("gd", "lbfgs"):
            batch_size, epochs = None, 300 if solver == "lbfgs" else 5_000
        else:
            batch_size = self.batch_size or (32 if solver == "sgd" else 200)
            updates = 20_000 if solver == "sgd" else 4_000
            epochs = max(20, updates // math.ceil(shape.rows / batch_size))
        rate = self.learning_rate or (RATES[solver] if isinstance(solver, str) else None)
        epochs, patience = self.epochs or epochs, self._patience()
        return replace(self, solver=solver, batch_size=batch_size, epochs=epochs, learning_rate=rate, patience=patience)

    def _patience(self) -> int | None:
        """Dropout makes the loss noisy, and a schedule is meant to be run to its end. A pause then means nothing."""
        runs_to_the_end = self.dropout or callable(self.learning_rate) or not isinstance(self.solver, str | None)
        automatic = None if runs_to_the_end and not self.early_stopping else PATIENCE
        return automatic if self.patience == "auto" else self.patience

    def _outputs(self, classes: int) -> int:
        """A user's loss gets a logit for each class, even for two, as Optax's losses expect."""
        return output_count(classes) if isinstance(self.loss, str) else classes

    def sizes(self, shape: Shape) -> tuple[int, ...]:
        return (self.inputs(shape), *widths_of(self.hidden), self._outputs(shape.classes))

    def complexity(self, shape: Shape) -> float:
        return sum((inputs + 1) * units for inputs, units in pairwise(self.sizes(shape)))

    @property
    def plain_name(self) -> str:
        penalty = f"penalty {self.l2:g}" * (self.l2 != MLP.l2)
        return self._named(
            f"Network of {widths_in_words(self)} {show(self.activation)} units"
            if self.hidden
            else "Network of one layer",
            penalty,
        )

    # What is refused

    def __post_init__(self) -> None:
        super().__post_init__()
        check_hidden(self)
        if not (isinstance(self.activation, str) or callable(self.activation)):
            raise InputError(f"activation must be one name or function, not {self.activation!r}. See jclf.grid.")
        if isinstance(self.activation, str) and self.activation not in ACTIVATIONS:
            raise InputError(f"Unknown activation {self.activation!r}. Use {', '.join(ACTIVATIONS)} or a function.")
        check_training_settings(self)
        require_choice(self, "reduction", ("mean", "sum"))
        if self.patience != "auto":
            require_count(self, "patience", optional=True)
        if self.learning_rate is not None and not callable(self.learning_rate):
            require_number(self, "learning_rate", above=0)
        if self.init_range is not None:
            require_number(self, "init_range", above=0)
        require_number(self, "momentum", at_least=0, below=1)
        require_number(self, "dropout", at_least=0, below=1)
        if self._patience() is None:
            require_unset(self, "tolerance", "it runs all its epochs unless you give it a patience")
        if self.hidden == ():
            require_unset(self, "dropout", "there are no hidden units")
        self._check_solver()

    def _check_solver(self) -> None:
        if not (is_optimizer(self.solver) or isinstance(self.solver, Unsaved)):
            require_choice(self, "solver", (None, *RATES))
        elif self.learning_rate is not None or self.momentum:
            raise InputError("An Optax optimiser has its own learning rate and momentum. Give them to it.")
        if self.solver not in ("gd", "sgd") and not (self.solver is None and self.momentum):
            for name in ("momentum", "reduction"):
                require_unset(self, name, 'it is for solver="gd" or "sgd"')
        if self.solver in ("gd", "lbfgs") and self.batch_size is not None:
            raise InputError(f"{self.solver} uses all rows at each step. For a batch_size, use sgd or adam.")
        if self.solver == "lbfgs":
            require_unset(self, "learning_rate", "L-BFGS searches for its own step")
            if self.activation == "threshold":
                raise InputError("Threshold units have only a surrogate gradient, which L-BFGS cannot use. Try adam.")
            if self.dropout:
                raise InputError("L-BFGS searches for its step on a fixed loss, so it takes no dropout.")
            if self.precision not in (None, "float32"):
                raise InputError("L-BFGS compares losses that differ only slightly, so its precision must be float32.")

    def check(self, shape: Shape, train_rows: int) -> None:
        if (weights := self.complexity(shape)) > MAX_WEIGHTS:
            raise InputError(f"{self} has {weights:,} weights, and the limit is {MAX_WEIGHTS:,}. Use fewer units.")
        if (needed := self.working_bytes([self], shape)) > MAX_BYTES:
            raise InputError(
                f"{self} needs about {needed / 1e9:,.0f} GB on {shape.rows:,} rows, and the limit is "
                f"{MAX_BYTES / 1e9:.0f} GB. Use fewer units or rows."
            )

    # Packing, which changes only the speed

    @classmethod
    def bundles(cls, candidates: Sequence[Self], shape: Shape) -> list[list[Self]]:
        return mlp_packing.bundles(candidates, shape)

    @classmethod
    def working_bytes(cls, bundle: Sequence[Self], shape: Shape) -> int:
        return packing.working_bytes(*mlp_packing.outline(bundle, shape))

    def packed(self, setups: Sequence[Setup], job: Job) -> Setup:
        return mlp_packing.packed(self, setups, job)

    def maps_over_seeds(self, shape: Shape) -> bool:
        return not self.packing or super().maps_over_seeds(shape)
