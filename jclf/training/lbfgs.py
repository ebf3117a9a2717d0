"""L-BFGS for several networks at once: Optax's direction, with a bisecting search for the weak Wolfe conditions.

`optax.lbfgs` searches in an inner loop, where under `vmap` every network waits for the slowest. Here a step tries
one point for each network, which either accepts it or adjusts its length for the next step.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, Int, PyTree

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


class Searches(NamedTuple):
    count: Int[Array, ""]  # type: ignore[assignment]
    each: LineSearch
    """With a leading axis of networks."""
    accepted: PyTree
    """The answer so far. The parameters themselves are always the next point to try."""


def lbfgs(
    slots: Int[Array, "networks size"] | None = None, positions: Int[Array, " parameters"] | None = None
) -> optax.GradientTransformationExtraArgs:
    """For one network, or for several whose values lie among the parameters as `places` says."""

    def by_network(tree: PyTree) -> Float[Array, "networks size"]:
        flat = ravel_pytree(tree)[0]
        return flat[None] if slots is None else flat.at[slots].get(mode="fill", fill_value=0)

    def as_tree(values: Float[Array, "networks size"], like: PyTree) -> PyTree:
        return ravel_pytree(like)[1](values.ravel() if positions is None else values.ravel()[positions])

    def init(params: PyTree) -> Searches:
        return Searches(jnp.int32(0), jax.vmap(_first_search)(by_network(params)), params)

    def update(gradient: PyTree, state: Any, params: PyTree, *, value: Array, **_: Any) -> tuple[PyTree, Searches]:
        tried, judge = by_network(params), jax.vmap(_judge, in_axes=(0, 0, 0, 0, None))
        each = judge(state.each, tried, value.reshape(-1), by_network(gradient), state.count)
        next_trial = each.point + each.length[:, None] * each.direction
        return as_tree(next_trial - tried, params), Searches(state.count + 1, each, as_tree(each.point, params))

    return optax.GradientTransformationExtraArgs(init, update)


def places(params: PyTree, owners: PyTree) -> dict[str, np.ndarray]:
    """The arguments of `lbfgs`, from the network that each parameter belongs to.

    `slots` says where each network's values are in the flattened parameters, and smaller networks point past the end.
    `positions` is the inverse.
    """
    leaves = jax.tree.map(lambda leaf, owner: np.broadcast_to(owner, leaf.shape).ravel(), params, owners)
    flat = np.concatenate(jax.tree.leaves(leaves))
    sizes = np.bincount(flat)
    slots = np.full((len(sizes), sizes.max()), len(flat), np.int32)
    used = np.arange(sizes.max()) < sizes[:, None]
    slots[used] = np.argsort(flat, kind="stable")
    positions = np.empty(len(flat), np.int32)
    positions[slots[used]] = np.flatnonzero(used)
    return {"slots": slots, "positions": positions}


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
