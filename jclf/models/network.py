"""`Network`: your own Flax module, Optax optimiser and loss as a candidate."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, ClassVar, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import PRNGKeyArray, PyTree

from jclf.core.learners import FlaxLearner, OptaxSolver, mode_arguments
from jclf.core.losses import Batch
from jclf.core.programs import program
from jclf.errors import InputError
from jclf.models.candidate import Job, Params
from jclf.models.examples import Examples, Shape
from jclf.models.identity import Code, fingerprint
from jclf.models.settings import Unsaved, is_optimizer, show
from jclf.models.trainable import Setup, Trainable

PREFIX = "variables/"


@dataclass(frozen=True, repr=False, eq=False)
class Network(Trainable):
    """Any Flax Linen module, trained to minimise Σ weight · loss + l2 · ½ Σ kernel².

    The module gets scaled rows: rows × features, or for images rows × height × width × channels. It returns a logit
    for each class, or one for two classes. If its call takes `train`, it gets that, and a "dropout" key. Collections
    such as `batch_stats` are carried and saved.

    Attributes:
        optimizer: Any Optax optimiser. By default Adam, with a step of 0.001.
        loss: "cross_entropy", "squared_error", or `loss(logits, labels)` with a value for each row.
        epochs: The most passes over the rows. An epoch has ⌈rows / batch_size⌉ steps.
        batch_size: None for all the rows at once.
        name: Its label in results. By default that is made from the module's fields.
        early_stopping: Watch the loss on `validation_fraction` of the training rows, and keep the best epoch.
        patience: Stop after this many epochs that gain less than `tolerance` in mean loss. None: never.
        precision: Of the matrix products in training: "float32", "tensorfloat32" or "bfloat16"; see `precision_for`.
    """

    module: Any
    optimizer: Any = None
    loss: Any = "cross_entropy"
    epochs: int = 50
    batch_size: int | None = 64
    name: str | None = None
    l2: float = 0.0
    early_stopping: bool = False
    validation_fraction: float = 0.15
    tolerance: float = 1e-5
    patience: int | None = None
    precision: str | None = None

    code_to_predict: ClassVar[str | None] = "module"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.module, nn.Module):
            raise InputError(
                f"module must be an instance of a Flax Linen module, such as Small(8), not {self.module!r}."
            )
        if not (self.optimizer is None or is_optimizer(self.optimizer) or isinstance(self.optimizer, Unsaved)):
            raise InputError(f"optimizer must be an Optax optimiser, such as optax.adam(1e-3), not {self.optimizer!r}.")
        self._require_count("epochs")
        self._check_training_settings()

    @property
    def module_fields(self) -> dict[str, Any]:
        names = [field.name for field in dataclasses.fields(self.module) if field.name not in ("parent", "name")]
        return {name: getattr(self.module, name) for name in names}

    @property
    def described(self) -> dict[str, Any]:
        """The module's fields count as settings, so that they can be gridded, tabulated and plotted."""
        return self.settings | {name: value for name, value in self.module_fields.items() if name not in self.settings}

    def with_settings(self, **changes: Any) -> Self:
        own = {name: value for name, value in changes.items() if name in self.settings}
        fields = {name: value for name, value in changes.items() if name not in own}
        return replace(self, **own | {"module": own.get("module", self.module).clone(**fields)})

    def complexity(self, shape: Shape) -> float:
        return sum(math.prod(leaf.shape) for leaf in self._weight_shapes(shape))

    def has_tiny_steps(self, shape: Shape) -> bool:
        convolves = any(leaf.ndim > 2 for leaf in self._weight_shapes(shape))  # few weights, but much work
        return not convolves and super().has_tiny_steps(shape)

    def check(self, shape: Shape, train_rows: int) -> None:
        """Trace the module and the loss, which computes nothing, to see that the parts fit the data and each other."""
        rows = shape.classes + 3  # unlike the number of logits, so that the two cannot be confused
        batch = Batch.of(np.zeros((rows, self.inputs(shape)), np.float32), np.zeros(rows, np.int32))
        learner = FlaxLearner(self.module, self.loss_function, None, row_shape=_row_shape(shape))
        variables = _variable_shapes(Code(self.module), self.inputs(shape), _row_shape(shape))
        logits = jax.eval_shape(learner.logits, variables, batch.x)
        fitting = [(rows, shape.classes), *[(rows, 1), (rows,)] * (shape.classes == 2)]
        if (found := getattr(logits, "shape", type(logits).__name__)) not in fitting:
            raise InputError(
                f"{self} gives {found} for {rows} rows, but {shape.classes} classes need logits of shape "
                f"{' or '.join(map(str, fitting))}."
            )
        self.check_loss(logits, batch.y)

    @classmethod
    def setup(cls, bundle: Sequence[Self], job: Job, keys: PRNGKeyArray) -> Setup:
        (network,), train = bundle, job.train
        # A module may mix the rows of a batch, so a full batch is not padded with zeros.
        in_batches = network.batch_size is not None and network.batch_size < len(train)
        batches = network.batches(job, (train.capacity if in_batches else len(train), train.x.shape[1]))
        learner = network.flax_learner(network.module, train, batches, _row_shape(train.shape))
        optimizer = optax.adam(1e-3) if network.optimizer is None else network.optimizer
        variables = initial_variables(learner.module, keys, train.x.shape[1], learner.row_shape)
        return Setup(learner, OptaxSolver(Code(lambda: optimizer), np.float32(1)), variables, batches)

    def to_params(self, variables: PyTree, train: Examples) -> Params:
        return flat_variables(variables) | {"row_shape": np.array(_row_shape(train.shape))}

    def flax(self, params: Params) -> tuple[nn.Module, PyTree]:
        return self.module, nested_variables(params)

    def row_shape(self, params: Params) -> tuple[int, ...]:
        return tuple(params["row_shape"].tolist())

    def _weight_shapes(self, shape: Shape) -> list[Any]:
        return jax.tree.leaves(_variable_shapes(Code(self.module), self.inputs(shape), _row_shape(shape))["params"])

    @cached_property
    def _identity(self) -> str:
        return fingerprint(self.settings)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Network) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def __repr__(self) -> str:
        others = [text for text in self._changed_settings() if not text.startswith("module=")]
        return self.name or f"Network({', '.join([show(self.module), *others])})"


def flat_variables(variables: PyTree) -> Params:
    flat = flatten_dict(nn.meta.unbox(variables), sep="/")
    # NumPy cannot save the likes of bfloat16, which float32 holds exactly.
    return {PREFIX + name: leaf if leaf.dtype.kind != "V" else leaf.astype(np.float32) for name, leaf in flat.items()}


def nested_variables(params: Params) -> PyTree:
    return unflatten_dict({name.removeprefix(PREFIX): v for name, v in params.items() if name.startswith(PREFIX)}, "/")


def _row_shape(shape: Shape) -> tuple[int, ...]:
    """Even grey images get an axis of channels, as convolutions expect."""
    return (*shape.image, 1)[:3] if shape.image else (-1,)


# It runs once, and optimising its random generators would take far longer than running them.
@program(static_argnums=(0, 2, 3), hints=lambda *_: {"xla_backend_optimization_level": 0})
def initial_variables(module: Code, keys: PRNGKeyArray, features: int, row_shape: tuple[int, ...]) -> PyTree:
    """`module.init` for each seed's key."""
    x, mode = jnp.zeros((2, features)).reshape(2, *row_shape), mode_arguments(module, training=False)
    return jax.vmap(lambda key: module.init({"params": key, "dropout": key}, x, **mode))(keys)


@lru_cache(maxsize=256)
def _variable_shapes(module: Code, features: int, row_shape: tuple[int, ...]) -> PyTree:
    try:
        keys = jax.eval_shape(lambda: jax.random.key(0)[None])
        stacked = initial_variables.jitted(module, keys, features, row_shape).eval_shape(
            module, keys, features, row_shape
        )
    except Exception as error:
        rows = "rows × height × width × channels" if len(row_shape) > 1 else f"rows × {features} features"
        raise InputError(f"{show(module.value)} fails on {rows}: {type(error).__name__}: {error}") from error
    if "params" not in stacked:
        raise InputError(f"{show(module.value)} has no parameters to train.")
    return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape[1:], leaf.dtype), stacked)
