"""L-BFGS for several networks at once: Optax's direction, with a bisecting search for the weak Wolfe conditions.

`optax.lbfgs` searches in an inner loop, where under `vmap` every network waits for the slowest. Here a step tries
one point for each network, which either accepts it or adjusts its length for the next step.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, Int, PyTree

from jclf.core.learners import Learner
from jclf.core.training import TrainState

MEMORY = 10


class LineSearch(NamedTuple):
    """One network's last accepted point, and its search for the next along `direction`."""

    point: Float[Array, " size"]
    loss: Float[Array, ""]
    gradient: Float[Array, " size"]
    direction: Float[Array, " size"]
    length: Float[Array, ""]
    too_short: Float[Array, ""]
    too_long: Float[Array, ""]
    memory: Any


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class LBFGS:
    """A `Solver` whose parameters are always the next point to try. The last accepted one is in its state."""

    slots: Int[Array, "networks size"]
    """Where each network's values are in the flattened parameters. Smaller networks point past the end."""
    positions: Int[Array, " parameters"]
    """The inverse: where each flattened parameter is in the flattened `slots`."""

    @classmethod
    def of(cls, params: PyTree, owners: PyTree | None = None) -> "LBFGS":
        """`owners` is like `params`, with the network of each value. By default there is one network."""
        owners = jax.tree.map(lambda _: np.int32(0), params) if owners is None else owners
        leaves = jax.tree.map(lambda leaf, owner: np.broadcast_to(owner, leaf.shape).ravel(), params, owners)
        flat = np.concatenate(jax.tree.leaves(leaves))
        sizes = np.bincount(flat)
        slots = np.full((len(sizes), sizes.max()), len(flat), np.int32)
        used = np.arange(sizes.max()) < sizes[:, None]
        slots[used] = np.argsort(flat, kind="stable")
        positions = np.empty(len(flat), np.int32)
        positions[slots[used]] = np.flatnonzero(used)
        return cls(slots, positions)

    def optimizer(self, learner: Learner) -> optax.GradientTransformation:
        def init(params: PyTree) -> tuple[Array, LineSearch]:
            return jnp.int32(0), jax.vmap(_first_search)(self._by_network(params))

        def update(gradient: PyTree, state: Any, params: PyTree, *, value: Array, **_: Any) -> tuple[PyTree, Any]:
            (count, search), tried = state, self._by_network(params)
            judge = jax.vmap(_judge, in_axes=(0, 0, 0, 0, None))
            search = judge(search, tried, value.reshape(-1), self._by_network(gradient), count)
            next_trial = search.point + search.length[:, None] * search.direction
            return self._as_tree(next_trial - tried, params), (count + 1, search)

        return optax.GradientTransformationExtraArgs(init, update)

    def answer(self, state: TrainState, loss: Array) -> tuple[PyTree, Array]:
        _, search = state.optimizer_state
        return self._as_tree(search.point, state.params), search.loss.reshape(loss.shape)

    def _by_network(self, tree: PyTree) -> Float[Array, "networks size"]:
        return ravel_pytree(tree)[0].at[self.slots].get(mode="fill", fill_value=0)

    def _as_tree(self, values: Float[Array, "networks size"], like: PyTree) -> PyTree:
        return ravel_pytree(like)[1](values.ravel()[self.positions])


def _first_search(point: Array) -> LineSearch:
    """An infinite loss and no direction make the first step accept the starting point."""
    zero, still = jnp.zeros((), point.dtype), jnp.zeros_like(point)
    memory = optax.scale_by_lbfgs(MEMORY).init(point)
    return LineSearch(point, zero + jnp.inf, still, still, zero + 1, zero, zero + jnp.inf, memory)


def _judge(old: LineSearch, trial: Array, loss: Array, gradient: Array, count: Array) -> LineSearch:
    slope = old.gradient @ old.direction
    fell = loss <= old.loss + 1e-4 * old.length * slope
    flattened = gradient @ old.direction >= 0.9 * slope
    accept = fell & flattened
    point, gradient = jnp.where(accept, trial, old.point), jnp.where(accept, gradient, old.gradient)
    # A rejection stores an empty pair, which Optax ignores. That keeps every network writing to the same slot of its
    # memory, so `vmap` needs no scatter.
    ascent, memory = optax.scale_by_lbfgs(MEMORY).update(gradient, old.memory._replace(count=count), point)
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
