"""The multilayer perceptron: its settings, defaults and predictions. `mlp_training` trains it."""

import hashlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, ClassVar, Self

import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray, PyTree

from jclf.core.activations import resolve
from jclf.core.losses import class_probabilities, output_count
from jclf.errors import InputError
from jclf.models import mlp_training
from jclf.models.candidate import Candidate, Context, Fit, Job, Outcome, Params, Probabilities, is_count
from jclf.models.examples import Encoded, Examples, Shape
from jclf.models.network import Network
from jclf.models.scaling import Scaling

SMALL_ROWS = 2_000
MAX_WEIGHTS = 20_000_000


@dataclass(frozen=True, repr=False)
class MLP(Candidate):
    """A feed-forward network that minimises Σ weight · cross-entropy + l2 · ½ Σ W².

    Settings left at None are chosen from the data's size; see `resolved`.

    Attributes:
        hidden: The units of one hidden layer, or a tuple for several.
        activation: "logistic", "arctan", "gaussian", "threshold", "tanh", "relu", "identity" or a function.
        solver: "gd" (full batch), "sgd", "adam" or "lbfgs".
        epochs: The most passes over the rows. For "gd" and "lbfgs" a pass is one gradient.
        momentum: Nesterov's, for "gd" and "sgd".
        reduction: Whether "gd" and "sgd" follow the "mean" or the "sum" of a batch's errors.
        init_range: Start from weights uniform on ±init_range, instead of Glorot's range.
        early_stopping: Watch the loss on `validation_fraction` of the training rows, and keep the best epoch.
        patience: Stop after this many epochs that gain less than `tolerance` in mean loss. None: never.
    """

    hidden: Any = 10
    activation: str | Callable[[Array], Array] = "logistic"
    solver: str | None = None
    learning_rate: float | None = None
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

    uses_seed: ClassVar[bool] = True
    always_shown: ClassVar[tuple[str, ...]] = ("hidden", "activation")

    def __post_init__(self) -> None:
        super().__post_init__()
        sizes = tuple(self.hidden) if isinstance(self.hidden, list | tuple | np.ndarray) else (self.hidden,)
        if not sizes or not all(map(is_count, sizes)):
            raise InputError(f"hidden sizes must be whole numbers of at least 1, not {self.hidden!r}.")
        object.__setattr__(self, "hidden", int(sizes[0]) if len(sizes) == 1 else tuple(map(int, sizes)))
        if not (isinstance(self.activation, str) or callable(self.activation)):
            raise InputError(f"activation must be one name or function, not {self.activation!r}. See jclf.grid.")
        resolve(self.activation)
        self._require_choice("solver", (None, "gd", "sgd", "adam", "lbfgs"))
        self._require_choice("reduction", ("mean", "sum"))
        for name in ("batch_size", "epochs", "patience"):
            self._require_count(name, optional=True)
        self._require_number("learning_rate", "(0, inf)", optional=True)
        self._require_number("init_range", "(0, inf)", optional=True)
        self._require_number("l2", "[0, inf)")
        self._require_number("tolerance", "[0, inf)")
        self._require_number("momentum", "[0, 1)")
        self._require_number("validation_fraction", "(0, 1)")
        if self.solver == "lbfgs" and self.activation == "threshold":
            raise InputError("Threshold units have only a surrogate gradient, which L-BFGS cannot use. Try adam.")
        if self.solver in ("gd", "lbfgs") and self.batch_size is not None:
            raise InputError(f"{self.solver} uses all rows at each step. For a batch_size, use sgd or adam.")

    @property
    def widths(self) -> tuple[int, ...]:
        return self.hidden if isinstance(self.hidden, tuple) else (self.hidden,)

    def sizes(self, features: int, classes: int) -> tuple[int, ...]:
        return (features, *self.widths, output_count(classes))

    def resolved(self, shape: Shape) -> Self:
        asks_for_steps = self.learning_rate or self.batch_size or self.activation == "threshold"
        small = shape.rows <= SMALL_ROWS and self.complexity(shape) <= 500_000  # L-BFGS keeps 20 copies
        solver = self.solver or ("sgd" if self.momentum else "lbfgs" if small and not asks_for_steps else "adam")
        if solver in ("gd", "lbfgs"):
            batch_size, epochs = None, 300 if solver == "lbfgs" else 5_000
        else:
            batch_size = self.batch_size or (200 if solver == "adam" else 32)
            updates = 4_000 if solver == "adam" else 20_000
            epochs = max(20, updates // math.ceil(shape.rows / batch_size))
        rate = self.learning_rate or {"gd": 0.3, "sgd": 0.1, "adam": 0.003, "lbfgs": 1.0}[solver]
        return replace(self, solver=solver, batch_size=batch_size, epochs=self.epochs or epochs, learning_rate=rate)

    def complexity(self, shape: Shape) -> float:
        return sum((inputs + 1) * units for inputs, units in pairwise(self.sizes(shape.features, shape.classes)))

    def check(self, shape: Shape, train_rows: int) -> None:
        if (weights := self.complexity(shape)) > MAX_WEIGHTS:
            raise InputError(f"{self} has {weights:,} weights, and the limit is {MAX_WEIGHTS:,}. Use fewer units.")
        mlp_training.check_memory(self, shape)

    def fit(self, train: Examples, key: PRNGKeyArray, context: Context) -> Fit:
        trained = mlp_training.train_bundle([self], train, key[None], context, score_train=False)
        params = trained.scaling._asdict()
        for depth, (kernel, bias) in enumerate(trained.layers(seed=0, network=0)):
            params |= {f"kernel{depth}": kernel, f"bias{depth}": bias}
        return Fit(params, trained.histories[0][0])

    def flax(self, params: Params) -> tuple[Network, PyTree]:
        """The trained network as a Flax module and its variables. It expects scaled features."""
        depths = range(len(self.widths) + 1)
        dense = {f"Dense_{d}": {"kernel": params[f"kernel{d}"], "bias": params[f"bias{d}"]} for d in depths}
        outputs = len(params[f"bias{depths[-1]}"])
        return Network(self.widths, outputs, resolve(self.activation).function), {"params": dense}

    def probabilities(self, params: Params, x: Encoded) -> Probabilities:
        scaled = Scaling(params["centre"], params["stretch"]).apply(x)
        return np.array(_apply(*self.flax(params), scaled))

    @classmethod
    def bundles(cls, candidates: Sequence[Self], shape: Shape) -> list[list[Self]]:
        return mlp_training.bundles(candidates, shape)

    @classmethod
    def evaluate(cls, bundle: Sequence[Self], job: Job) -> Iterator[tuple[Self, int, Outcome]]:
        keys = jax.vmap(jax.random.key)(np.array(job.seeds, np.uint32))
        trained = mlp_training.train_bundle(bundle, job.train, keys, job.context, job.score_train)
        queries = job.train.once(
            ("queries", bundle[0].scale),
            lambda: trained.scaling.apply(job.queries, shape=(job.query_capacity, job.train.shape.features)),
        )
        for lane, seed in enumerate(job.seeds):
            answers = trained.probabilities(lane, queries)[:, : len(job.queries)]
            for index, candidate in enumerate(bundle):
                history = trained.histories[lane][index]
                on_train = trained.train_predicted[lane][index] if job.score_train else None
                yield candidate, seed, Outcome(history, on_train, answers[index].argmax(axis=1), answers[index])

    def to_json(self) -> dict[str, Any]:
        saved = super().to_json()
        if callable(self.activation):
            # A function cannot be saved. Its values on a few points are enough to recognise it again.
            values = np.asarray(self.activation(jax.numpy.linspace(-9.1, 9.3, 47)), np.float64)
            digest = hashlib.sha256(" ".join(f"{value:.3g}" for value in values).encode()).hexdigest()[:16]
            saved["settings"]["activation"] = {"function": resolve(self.activation).name, "digest": digest}
        return saved


@partial(jax.jit, static_argnums=0)
def _apply(module: Network, variables: PyTree, x: Array) -> Array:
    return class_probabilities(module.apply(variables, x))
