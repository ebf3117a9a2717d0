"""A recipe: a module, an objective, an optimiser, batching and stopping. Every network is trained from one."""

import itertools
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.extend.core import get_opaque_trace_state
from jaxtyping import Array, Float, PRNGKeyArray, PyTree, Real

from jclf.core import losses
from jclf.core.losses import Batch, Labels
from jclf.core.training import TrainState, train_step
from jclf.training import modes, optimizers
from jclf.training.batches import Batches, Batching
from jclf.training.programs import Static, Steering
from jclf.training.stopping import Stopping

TRACED = ("settings", "l2", "constants", "stopping", "byte_scaling")
"""These fields are arguments of the compiled program, so changing them compiles nothing."""
CODE = ("module", "objective", "loss", "optimizer", "evaluate_with")
"""If any of these is a user's, `identity` stands for them all."""
BEFORE_TRAINING = ("batching", "start", "summed", "shapes")


class Carried(NamedTuple):
    """What goes from step to step beside the parameters."""

    collections: PyTree
    """Flax's, such as batch statistics."""
    logged: dict[str, Array]
    """The totals, in this epoch, of what the objective logs."""


@jax.tree_util.register_pytree_node_class
@dataclass(frozen=True, kw_only=True, eq=False)
class Recipe:
    module: Any = None
    start: PyTree = None
    """Variables to put in place of those that `module.init` draws."""

    loss: losses.Loss = losses.cross_entropy
    objective: Callable[..., Any] | None = None
    """(apply, params, batch, key, **constants) → a loss, or that and values to log. By default, `mean_loss`."""
    constants: Mapping[str, Any] = field(default_factory=dict)
    l2: Any = None

    optimizer: Any = None
    """A function from `settings`, and from `steps` if it takes that, to an Optax optimiser."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    summed: bool = False
    """Whether the learning rate is meant for the sum of a batch's losses, and not for their mean."""
    evaluate_with: Callable[[PyTree, optax.OptState], PyTree] | None = None

    batching: Batching = field(default_factory=Batching)
    stopping: Any = field(default_factory=Stopping.after)
    row_shape: tuple[int, ...] = (-1,)
    precision: str = "float32"

    # A user's code is traced, in `tracing`, to learn these three.
    identity: Hashable = None
    logged: tuple[str, ...] = ()
    shapes: PyTree = None
    # These follow from the rows and the machine.
    steps: int | None = None
    byte_scaling: Float[Array, "2 features"] | None = None
    steering: Steering = field(default_factory=Steering)

    def step(self, state: TrainState, batch: Batch, key: PRNGKeyArray) -> tuple[TrainState, Array]:
        return train_step(self.training_loss, self.transformation(), state, batch, key)

    def training_loss(self, params: PyTree, carried: Carried, batch: Batch, key: PRNGKeyArray) -> tuple[Array, Carried]:
        """What a step differentiates: the objective, any losses that the module sows, and l2 · ½ Σ kernel²."""
        changes, calls, level = [], itertools.count(), get_opaque_trace_state()

        def apply(params: PyTree, x: Array) -> Array:
            variables = {"params": params, **carried.collections}
            with jax.default_matmul_precision(self.precision):
                logits, changed = modes.in_training(self.module, variables, x, jax.random.fold_in(key, next(calls)))
            if get_opaque_trace_state() == level:  # Nothing may escape from the objective's own grad or vmap.
                changes.append(changed)
            return logits

        batch = batch._replace(x=self.inputs(batch.x))
        result = (self.objective or self.mean_loss)(apply, params, batch, key, **self.constants)
        loss, logs = result if isinstance(result, tuple) else (result, {})
        if self.module is None:
            return loss, carried

        if not changes:
            apply(params, batch.x)
        collections = {name: part for name, part in changes[0].items() if name != "losses"}
        for sown in jax.tree.leaves([changed.get("losses") for changed in changes]):
            loss += batch.weights @ sown if jnp.shape(sown) == batch.weights.shape else jnp.mean(sown)
        if self.l2 is not None:
            loss += self.l2 * losses.l2_penalty(kernels(params))
        logged = {name: carried.logged.get(name, 0) + jnp.float32(value) for name, value in logs.items()}
        return loss, Carried(collections, logged)

    def mean_loss(self, apply: Callable, params: PyTree, batch: Batch, key: PRNGKeyArray) -> Float[Array, ""]:
        return self.row_losses(apply(params, batch.x), batch.y) @ batch.weights

    def row_losses(self, logits: Array, labels: Labels) -> Float[Array, "*networks rows"]:
        if self.loss in losses.LOSSES.values():  # Those need an axis of outputs, even for one logit.
            logits = logits.reshape(len(labels), -1)
        return self.loss(logits, labels)

    def logits(self, variables: PyTree, x: Real[Array, "rows features"]) -> Array:
        """Outside training."""
        with jax.default_matmul_precision("float32"):
            return modes.in_evaluation(self.module, variables, self.inputs(x))

    def probabilities(self, logits: Array) -> Float[Array, "*networks classes rows"]:
        return losses.probabilities_under(self.loss, logits.reshape(len(logits), -1)).T

    def inputs(self, x: Real[Array, "rows features"]) -> Array:
        """Images may stay bytes, a quarter of the memory to fetch, until they are used."""
        if self.byte_scaling is not None and x.dtype == jnp.uint8:
            centre, stretch = self.byte_scaling[:1], self.byte_scaling[1:]
            x = (x.astype(jnp.float32) - centre) * stretch
        return x.reshape(len(x), *self.row_shape)

    def transformation(self) -> optax.GradientTransformation:
        length = {} if self.steps is None else {"steps": self.steps}
        return optimizers.adapted(self.optimizer(**self.settings, **length))

    def answer(self, state: TrainState, loss: Array) -> tuple[PyTree, Array]:
        """The variables to use if training stopped now, and the loss to report."""
        if self.evaluate_with:
            params = self.evaluate_with(state.params, state.optimizer_state)
        else:
            params, loss = optimizers.answer(state.params, state.optimizer_state, loss)
        return {"params": params, **state.model_state.collections}, loss

    def spread(self, values: Array, tree: PyTree) -> PyTree:
        """A value for each network that it trains, laid out to broadcast against the leaves of `tree`."""
        return jax.tree.map(lambda _: values, tree)

    def on(self, batches: Batches) -> Self:
        """With what depends on one split's rows. The loss is a mean, so penalty and step are made to suit that."""
        settings, steps = dict(self.settings), None
        if self.summed:
            settings["learning_rate"] *= batches.total_weight * (batches.size or batches.rows) / batches.rows
        if optimizers.takes_steps(self.optimizer):
            steps = int(self.stopping.epochs) * batches.steps
            if self.identity is None:  # Optax's own schedules need a plain number, but jclf's can have it traced.
                settings["steps"], steps = steps, None
        settings = {name: np.float32(value) for name, value in settings.items()}
        l2 = None if self.l2 is None else np.float32(self.l2 / batches.total_weight)
        return replace(self, settings=settings, steps=steps, l2=l2, byte_scaling=batches.byte_scaling)

    def for_predicting(self) -> Self:
        """Without what only training needs, so that more recipes share a program."""
        loss = losses.squared_error if self.loss is losses.squared_error else losses.cross_entropy
        kept = {name: getattr(self, name) for name in ("module", "row_shape", "identity", "byte_scaling")}
        return type(self)(**kept, loss=loss, stopping=None)

    def tree_flatten(self) -> tuple[list[Any], Static]:
        """Two recipes share a compiled program if they agree in all but the `TRACED` and `BEFORE_TRAINING` fields."""
        rest = {name: value for name, value in vars(self).items() if name not in TRACED}
        ignored = BEFORE_TRAINING + (CODE if self.identity else ())
        key = tuple(value for name, value in rest.items() if name not in ignored)
        return [getattr(self, name) for name in TRACED], Static(key, rest)

    @classmethod
    def tree_unflatten(cls, static: Static, traced: list[Any]) -> Self:
        return cls(**static.content, **dict(zip(TRACED, traced, strict=True)))


def kernels(params: PyTree) -> list[Array]:
    return [leaf for path, leaf in jax.tree.leaves_with_path(params) if path[-1:] == (jax.tree_util.DictKey("kernel"),)]
