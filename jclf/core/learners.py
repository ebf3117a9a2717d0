"""What the loop trains (a `Learner`), and what moves its parameters (a `Solver`).

Both are pytrees. Their arrays, such as the penalty and the step size, are traced, so changing those compiles nothing.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PRNGKeyArray, PyTree, Real

from jclf.core import losses
from jclf.core.devices import full_precision
from jclf.core.losses import Batch
from jclf.core.training import TrainState

STATIC = {"static": True}


class Learner:
    """One model, or several networks side by side. Then its losses have a value for each."""

    precision: str = "float32"
    """Of the model's matrix products in `objective`, as `jax.default_matmul_precision` names it."""

    def objective(self, params: PyTree, model_state: PyTree, batch: Batch, key: PRNGKeyArray) -> tuple[Array, PyTree]:
        """What training minimises."""
        raise NotImplementedError

    def assess(self, variables: PyTree, batch: Batch) -> tuple[Array, Float[Array, "*networks classes rows"]]:
        """Outside training: each row's loss, and its probabilities. Rows run along the last axis of both."""
        raise NotImplementedError

    def spread(self, values: Array, tree: PyTree) -> PyTree:
        """A value for each network, laid out to broadcast against the leaves of `tree`."""
        return jax.tree.map(lambda _: values, tree)

    def convolves(self, params: PyTree) -> bool:
        """A dense layer's kernel has two axes, and a convolution's more."""
        return any(kernel.ndim > 2 for kernel in _kernels(params))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class FlaxLearner(Learner):
    """Any Flax module under any loss: Σ weight · loss(logits, labels) + penalty · ½ Σ kernel²."""

    module: Any = field(metadata=STATIC)
    loss: Any = field(metadata=STATIC)
    penalty: Float[Array, ""] | None
    byte_scaling: Float[Array, "2 features"] | None = None
    row_shape: tuple[int, ...] = field(default=(-1,), metadata=STATIC)
    precision: str = field(default="float32", metadata=STATIC)

    def objective(self, params: PyTree, model_state: PyTree, batch: Batch, key: PRNGKeyArray) -> tuple[Array, PyTree]:
        with jax.default_matmul_precision(self.precision):
            logits, model_state = self.module.apply(
                {"params": params, **model_state},
                self._inputs(batch.x),
                rngs={"dropout": key},
                mutable=list(model_state),
                **mode_arguments(self.module, training=True),
            )
        loss = batch.weights @ self._row_losses(logits, batch)
        if self.penalty is not None:
            loss += self.penalty * losses.l2_penalty(_kernels(params))
        return loss, model_state

    def assess(self, variables: PyTree, batch: Batch) -> tuple[Array, Float[Array, "classes rows"]]:
        logits = self.logits(variables, batch.x)
        return self._row_losses(logits, batch), losses.probabilities_under(
            self.loss, logits.reshape(len(batch.y), -1)
        ).T

    @full_precision
    def logits(self, variables: PyTree, x: Array) -> Array:
        return self.module.apply(variables, self._inputs(x), **mode_arguments(self.module, training=False))

    def _row_losses(self, logits: Array, batch: Batch) -> Float[Array, " rows"]:
        built_in = self.loss in losses.LOSSES.values()  # Those need an axis of outputs, even for one logit.
        return self.loss(logits.reshape(len(batch.y), -1) if built_in else logits, batch.y).astype(batch.weights.dtype)

    def _inputs(self, x: Real[Array, "rows features"]) -> Array:
        return from_bytes(x, self.byte_scaling).reshape(len(x), *self.row_shape)


def mode_arguments(module: Any, training: bool) -> dict[str, bool]:
    """Tell a module whether it is being trained, by whichever of the usual names its call takes."""
    known = {"train": training, "training": training, "deterministic": not training}
    taken = inspect.signature(module.clone().__call__).parameters
    return {name: value for name, value in known.items() if name in taken}


def from_bytes(x: Real[Array, "rows features"], scaling: Float[Array, "2 features"] | None) -> Array:
    """Images may stay bytes, a quarter of the memory to fetch, until they are used. `scaling` is centre and stretch."""
    return x if scaling is None or x.dtype != jnp.uint8 else (x.astype(jnp.float32) - scaling[:1]) * scaling[1:]


def _kernels(params: PyTree) -> list[Array]:
    return [leaf for path, leaf in jax.tree.leaves_with_path(params) if jax.tree_util.DictKey("kernel") in path[-2:]]


class Solver(Protocol):
    def optimizer(self, learner: Learner) -> optax.GradientTransformation: ...

    def answer(self, state: TrainState, loss: Array) -> tuple[PyTree, Array]:
        """The parameters to use if training stopped now, and the loss to report."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class OptaxSolver:
    """Any Optax optimiser, with its steps multiplied by a `rate` for each network."""

    unscaled: Callable[[], optax.GradientTransformation] = field(metadata=STATIC)
    rate: Float[Array, "*networks"]

    @classmethod
    def descent(cls, rate: float) -> "OptaxSolver":
        """w ← w − rate · gradient."""
        return cls(_unit_descent, np.float32(rate))

    def optimizer(self, learner: Learner) -> optax.GradientTransformation:
        def scale(updates: PyTree, _: PyTree) -> PyTree:
            return jax.tree.map(jnp.multiply, updates, learner.spread(self.rate, updates))

        unscaled = optax.with_extra_args_support(self.unscaled())
        return optax.chain(unscaled, optax.stateless(scale))

    def answer(self, state: TrainState, loss: Array) -> tuple[PyTree, Array]:
        return state.params, loss


def _unit_descent() -> optax.GradientTransformation:
    return optax.sgd(1.0)
