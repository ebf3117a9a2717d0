"""Solvers with the same two verbs, `init` and `step`. A step evaluates the objective exactly once.

The parameters may hold several independent models, the *members*. Each has its own loss and step size.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, Int, PyTree

Losses = Float[Array, " members"]
Evaluate = Callable[[PyTree], tuple[Losses, PyTree]]


class Members(NamedTuple):
    """Which member each parameter belongs to."""

    owners: PyTree
    """Like the parameters, with member numbers that broadcast against each leaf."""
    slots: Int[Array, "members size"]
    """Where each member's values are in the flattened parameters. Smaller members point past the end."""
    positions: Int[Array, " parameters"]
    """The inverse: where each flattened parameter is in the flattened `slots`."""

    def spread(self, values: Array) -> PyTree:
        """One value per member, laid out to broadcast against the parameters."""
        return jax.tree.map(lambda owner: values[owner], self.owners)

    def by_member(self, tree: PyTree) -> Float[Array, "members size"]:
        return ravel_pytree(tree)[0].at[self.slots].get(mode="fill", fill_value=0)

    def as_tree(self, values: Float[Array, "members size"], like: PyTree) -> PyTree:
        return ravel_pytree(like)[1](values.ravel()[self.positions])


def members_of(params: PyTree, owners: PyTree | None = None) -> Members:
    """With no `owners`, the parameters are a single member."""
    if owners is None:
        owners = jax.tree.map(lambda _: np.int32(0), params)
    leaves = jax.tree.map(lambda leaf, owner: np.broadcast_to(owner, leaf.shape).ravel(), params, owners)
    flat = np.concatenate(jax.tree.leaves(leaves))
    sizes = np.bincount(flat)
    slots = np.full((len(sizes), sizes.max()), len(flat), np.int32)
    used = np.arange(sizes.max()) < sizes[:, None]
    slots[used] = np.argsort(flat, kind="stable")
    positions = np.empty(len(flat), np.int32)
    positions[slots[used]] = np.flatnonzero(used)
    return Members(owners, slots, positions)


@dataclass(frozen=True)
class Descent:
    """w ← w − η·direction, where the direction is the gradient, its running sum, or Adam's."""

    adam: bool = False
    momentum: float = 0.0

    @property
    def direction(self) -> optax.GradientTransformation:
        if self.adam:
            return optax.scale_by_adam()
        return optax.trace(self.momentum, nesterov=True) if self.momentum else optax.identity()

    def init(self, params: PyTree, members: Members) -> optax.OptState:
        return self.direction.init(params)

    def step(
        self, evaluate: Evaluate, params: PyTree, state: Any, members: Members, rates: Array, epoch: Array
    ) -> tuple[PyTree, Any, Losses]:
        losses, gradient = evaluate(params)
        direction, state = self.direction.update(gradient, state)
        params = jax.tree.map(lambda w, d, rate: w - rate * d, params, direction, members.spread(rates))
        return params, state, losses


class LineSearch(NamedTuple):
    """One member's last accepted point, and its search for the next along `direction`."""

    point: Float[Array, " size"]
    loss: Float[Array, ""]
    gradient: Float[Array, " size"]
    direction: Float[Array, " size"]
    length: Float[Array, ""]
    too_short: Float[Array, ""]
    too_long: Float[Array, ""]
    memory: Any


@dataclass(frozen=True)
class LBFGS:
    """Optax's L-BFGS direction, with a bisecting line search for the weak Wolfe conditions.

    `optax.lbfgs` searches in an inner loop, where under `vmap` all members wait for the slowest. Here a step
    tries one point per member, and each member either accepts it or adjusts its length for the next step.
    """

    memory_size: int = 10

    def init(self, params: PyTree, members: Members) -> LineSearch:
        def start(point: Array) -> LineSearch:
            zero, memory = jnp.zeros((), point.dtype), optax.scale_by_lbfgs(self.memory_size).init(point)
            # An infinite loss and no direction make the first step accept the starting point.
            still = jnp.zeros_like(point)
            return LineSearch(point, zero + jnp.inf, still, still, zero + 1, zero, zero + jnp.inf, memory)

        return jax.vmap(start)(members.by_member(params))

    def step(
        self, evaluate: Evaluate, params: PyTree, state: Any, members: Members, rates: Array, epoch: Array
    ) -> tuple[PyTree, LineSearch, Losses]:
        trials = state.point + state.length[:, None] * state.direction
        losses, gradient = evaluate(members.as_tree(trials, params))
        judge = jax.vmap(self._judge, in_axes=(0, 0, 0, 0, None))
        state = judge(state, trials, losses, members.by_member(gradient), epoch)
        return members.as_tree(state.point, params), state, state.loss

    def _judge(self, old: LineSearch, trial: Array, loss: Array, gradient: Array, epoch: Array) -> LineSearch:
        slope = old.gradient @ old.direction
        fell = loss <= old.loss + 1e-4 * old.length * slope
        flattened = gradient @ old.direction >= 0.9 * slope
        accept = fell & flattened
        point, gradient = jnp.where(accept, trial, old.point), jnp.where(accept, gradient, old.gradient)
        # A rejection stores an empty pair, which Optax ignores. That keeps every member writing to the same
        # slot of its memory, so `vmap` needs no scatter.
        ascent, memory = optax.scale_by_lbfgs(self.memory_size).update(
            gradient, old.memory._replace(count=epoch), point
        )
        too_short = jnp.where(accept, 0, jnp.where(fell, old.length, old.too_short))
        too_long = jnp.where(accept, jnp.inf, jnp.where(fell, old.too_long, old.length))
        retry = jnp.where(jnp.isinf(too_long), 4 * old.length, too_short + (too_long - too_short) / 3)
        return LineSearch(
            point=point,
            loss=jnp.where(accept, loss, old.loss),
            gradient=gradient,
            direction=jnp.where(accept, -ascent, old.direction),
            length=jnp.where(accept, 1, retry),
            too_short=too_short,
            too_long=too_long,
            memory=memory,
        )


Solver = Descent | LBFGS
