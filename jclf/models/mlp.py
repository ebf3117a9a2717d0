"""`MLP`: `Network` with `core.layers.Layers` as its module, and defaults that follow the data."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, ClassVar, Self

import jax
import numpy as np
import optax
from jaxtyping import PRNGKeyArray, PyTree

from jclf.core import activations, layers
from jclf.core.devices import shared_shape
from jclf.core.layers import Layer, Layers
from jclf.core.learners import OptaxSolver
from jclf.core.losses import output_count
from jclf.errors import InputError
from jclf.fast.lbfgs import LBFGS
from jclf.models import mlp_packing
from jclf.models.batches import Batches
from jclf.models.candidate import Job, Params
from jclf.models.examples import Examples, Shape
from jclf.models.identity import Code
from jclf.models.settings import Unsaved, is_optimizer
from jclf.models.trainable import Setup, Trainable

SMALL_ROWS = 2_000
MAX_WEIGHTS = 20_000_000
MAX_BYTES = 8_000_000_000
RATES = {"gd": 0.3, "sgd": 0.1, "adam": 0.003, "lbfgs": 1.0}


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
        loss: "cross_entropy", "squared_error", or `loss(logits, labels)` with a value for each row.
        dropout: The share of hidden units to leave out at each step.
        precision: Of the matrix products in training: "float32", "tensorfloat32" or "bfloat16"; see `precision_for`.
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
    patience: int | None = 20
    loss: Any = "cross_entropy"
    dropout: float = 0.0
    precision: str | None = None

    code_to_predict: ClassVar[str | None] = "activation"
    always_shown: ClassVar[tuple[str, ...]] = ("hidden", "activation")

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_hidden()
        if not (isinstance(self.activation, str) or callable(self.activation)):
            raise InputError(f"activation must be one name or function, not {self.activation!r}. See jclf.grid.")
        if isinstance(self.activation, str) and self.activation not in activations.ACTIVATIONS:
            names = ", ".join(activations.ACTIVATIONS)
            raise InputError(f"Unknown activation {self.activation!r}. Use {names} or a function.")
        self._check_training_settings()
        self._require_choice("reduction", ("mean", "sum"))
        if self.learning_rate is not None and not callable(self.learning_rate):
            self._require_number("learning_rate", above=0)
        if self.init_range is not None:
            self._require_number("init_range", above=0)
        self._require_number("momentum", at_least=0, below=1)
        self._require_number("dropout", at_least=0, below=1)
        self._check_solver()

    def _check_solver(self) -> None:
        if not (is_optimizer(self.solver) or isinstance(self.solver, Unsaved)):
            self._require_choice("solver", (None, *RATES))
        elif self.learning_rate is not None or self.momentum:
            raise InputError("An Optax optimiser has its own learning rate and momentum. Give them to it.")
        if self.solver == "lbfgs" and self.activation == "threshold":
            raise InputError("Threshold units have only a surrogate gradient, which L-BFGS cannot use. Try adam.")
        if self.solver == "lbfgs" and (self.dropout or callable(self.learning_rate)):
            raise InputError("L-BFGS searches for its own step on a fixed loss, so it takes no schedule or dropout.")
        if self.solver == "lbfgs" and self.precision not in (None, "float32"):
            raise InputError("L-BFGS compares losses that differ only slightly, so its precision must be float32.")
        if self.solver in ("gd", "lbfgs") and self.batch_size is not None:
            raise InputError(f"{self.solver} uses all rows at each step. For a batch_size, use sgd or adam.")

    def sizes(self, shape: Shape) -> tuple[int, ...]:
        return (self.inputs(shape), *self.widths, self._outputs(shape))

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
        rate = self.learning_rate or RATES.get(solver)
        # Dropout makes the loss noisy, and a schedule is meant to be run to its end. A pause then means nothing.
        runs_to_the_end = (self.dropout or callable(rate) or not isinstance(solver, str)) and not self.early_stopping
        patience = None if runs_to_the_end and self.patience == MLP.patience else self.patience
        return replace(
            self,
            solver=solver,
            batch_size=batch_size,
            epochs=self.epochs or epochs,
            learning_rate=rate,
            patience=patience,
        )

    def complexity(self, shape: Shape) -> float:
        return sum((inputs + 1) * units for inputs, units in pairwise(self.sizes(shape)))

    def check(self, shape: Shape, train_rows: int) -> None:
        if (weights := self.complexity(shape)) > MAX_WEIGHTS:
            raise InputError(f"{self} has {weights:,} weights, and the limit is {MAX_WEIGHTS:,}. Use fewer units.")
        if (needed := self.working_bytes([self], shape)) > MAX_BYTES:
            raise InputError(
                f"{self} needs about {needed / 1e9:,.0f} GB on {shape.rows:,} rows, and the limit is "
                f"{MAX_BYTES / 1e9:.0f} GB. Use fewer units or rows."
            )
        rows = shape.classes + 3
        self.check_loss(np.zeros((rows, self._outputs(shape)), np.float32), np.zeros(rows, np.int32))

    @classmethod
    def bundles(cls, candidates: Sequence[Self], shape: Shape) -> list[list[Self]]:
        return mlp_packing.bundles(candidates, shape)

    @classmethod
    def working_bytes(cls, bundle: Sequence[Self], shape: Shape) -> int:
        return mlp_packing.working_bytes(bundle, shape)

    @classmethod
    def setup(cls, bundle: Sequence[Self], job: Job, keys: PRNGKeyArray) -> Setup:
        network, train = bundle[0], job.train
        batches = network.batches(job, shared_shape(train.capacity, train.width))
        starts = [[each.initial_layers(key, train, batches.x.shape[1]) for each in bundle] for key in keys]
        if len(bundle) > 1 or mlp_packing.pays_alone(network, job, batches):
            return mlp_packing.packed_setup(bundle, starts, job, batches)

        by_seed = [layers.as_variables(start) for (start,) in starts]
        solver: Any = OptaxSolver(network.unscaled_optimizer, np.float32(network.rate(batches)))
        if network.solver == "lbfgs":
            solver = LBFGS.of(by_seed[0]["params"])
        learner = network.flax_learner(network.module(network._outputs(train.shape)), train, batches)
        return Setup(learner, solver, jax.tree.map(lambda *leaves: np.stack(leaves), *by_seed), batches)

    def module(self, outputs: int) -> Layers:
        return Layers(self.widths, outputs, self.activation_function.value, self.dropout)

    def initial_layers(self, key: PRNGKeyArray, train: Examples, width: int) -> list[Layer]:
        """The starting weights with rows of zeros for the columns that are padding."""
        features, shape = train.x.shape[1], train.shape
        sizes, gain = (features, *self.widths, self._outputs(shape)), 4 if self.activation == "logistic" else 1
        (kernel, bias), *later = layers.initial_layers(key, sizes, self.init_range, gain)
        return [Layer(np.pad(kernel, ((0, width - features), (0, 0))), bias), *later]

    def _outputs(self, shape: Shape) -> int:
        """A user's loss gets a logit for each class, even for two, as Optax's losses expect."""
        return output_count(shape.classes) if isinstance(self.loss, str) else shape.classes

    @property
    def activation_function(self) -> Code:
        return Code(
            activations.ACTIVATIONS[self.activation].function if isinstance(self.activation, str) else self.activation
        )

    @property
    def unscaled_optimizer(self) -> Code:
        """What makes the Optax optimiser. A fixed step is left to `rate`, so that changing it compiles nothing."""
        solver, step = self.solver, self.learning_rate if callable(self.learning_rate) else 1.0
        if not isinstance(solver, str):
            return Code(lambda: solver)
        if solver == "adam":
            return Code(partial(optax.adam, step))
        return Code(partial(optax.sgd, step, self.momentum or None, nesterov=True))

    def rate(self, batches: Batches) -> float:
        """The factor on that optimiser's steps. The loss is always a mean, so descending a sum is a longer step."""
        rate = self.learning_rate if isinstance(self.learning_rate, float) else 1.0
        if self.reduction == "sum" and self.solver in ("gd", "sgd"):
            rate *= batches.total_weight * min(1, (self.batch_size or batches.rows) / batches.rows)
        return rate

    def to_params(self, variables: PyTree, train: Examples) -> Params:
        params: Params = {}
        for depth, (kernel, bias) in enumerate(layers.as_layers(variables)):
            params |= {f"kernel{depth}": kernel if depth else kernel[: train.x.shape[1]], f"bias{depth}": bias}
        return params

    def flax(self, params: Params) -> tuple[Layers, PyTree]:
        trained = [Layer(params[f"kernel{depth}"], params[f"bias{depth}"]) for depth in range(len(self.widths) + 1)]
        return self.module(len(trained[-1].bias)), layers.as_variables(trained)
