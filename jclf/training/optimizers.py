"""One adapter for any Optax optimiser: what it may ask for beside the gradient, and which weights it means."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, PyTree

from jclf.errors import InputError
from jclf.training.lbfgs import Searches


class WithSlowWeights(NamedTuple):
    """`optax.lookahead` wants two sets of weights. The loop keeps the fast ones, and this the slow."""

    slow: PyTree
    state: optax.LookaheadState


def is_optimizer(value: Any) -> bool:
    return hasattr(value, "init") and hasattr(value, "update") and not isinstance(value, type)


def takes_steps(function: Callable) -> bool:
    """Unless `functools.partial` has fixed them."""
    return "steps" in inspect.signature(function).parameters.keys() - getattr(function, "keywords", {}).keys()


def adapted(optimizer: Any) -> optax.GradientTransformationExtraArgs:
    asked = inspect.signature(optimizer.update).parameters
    takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in asked.values())

    def init(params: PyTree) -> optax.OptState:
        state = optimizer.init(params)
        if any(inner is not state for inner in _states_in(state, optax.LookaheadState | optax.contrib.SAMState)):
            raise InputError("lookahead and sam must be outermost: write lookahead(optax.chain(...), ...).")
        return WithSlowWeights(params, state) if isinstance(state, optax.LookaheadState) else state

    def update(gradient: PyTree, state: Any, params: PyTree, **extras: Any) -> tuple[PyTree, optax.OptState]:
        if isinstance(state, WithSlowWeights):
            updates, inner = optimizer.update(gradient, state.state, optax.LookaheadParams(params, state.slow))
            return updates.fast, WithSlowWeights(optax.apply_updates(state.slow, updates.slow), inner)
        loss_at = extras["value_fn"]
        extras |= {
            "obj_fn": loss_at,  # for Sophia
            "grad_fn": lambda params, _: jax.grad(loss_at)(params),  # for SAM
            "value_fn": lambda params, obj_fn=None, grad_fn=None: loss_at(params),  # A line search hands those on.
        }
        wanted = {name: value for name, value in extras.items() if takes_all or name in asked}
        return optimizer.update(gradient, state, params, **wanted)

    return optax.GradientTransformationExtraArgs(init, update)


def answer(params: PyTree, optimizer_state: optax.OptState, loss: Array) -> tuple[PyTree, Array]:
    """Some optimisers take their gradients at other weights than those that they mean to be used."""
    kinds = Searches | WithSlowWeights | optax.contrib.ScheduleFreeState | optax.contrib.SAMState
    for state in _states_in(optimizer_state, kinds):
        if isinstance(state, Searches):
            return state.accepted, state.each.loss.reshape(loss.shape)
        if isinstance(state, WithSlowWeights):
            return state.slow, loss
        if isinstance(state, optax.contrib.ScheduleFreeState):
            return optax.contrib.schedule_free_eval_params(state, params), loss
        if isinstance(state, optax.contrib.SAMState) and state.cache is not None:
            is_perturbed = jnp.asarray(state.steps_since_sync > 0)
            return optax.tree.where(is_perturbed, state.cache, params), loss
    return params, loss


def _states_in(state: optax.OptState, kinds: Any) -> list[Any]:
    parts = jax.tree.leaves(state, is_leaf=lambda part: isinstance(part, kinds))
    return [part for part in parts if isinstance(part, kinds)]
