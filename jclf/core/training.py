"""Training: a step is a loss, its gradient and an optimiser's update, and the rest is a loop of steps.

`train` is the whole of it as a function of a key. Sweeps take the same `minibatch` and the same `train_step`.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from jclf.core.losses import Batch

Objective = Callable[[PyTree, PyTree, Batch, PRNGKeyArray], tuple[Array, PyTree]]
"""(params, model_state, batch, key) → (loss, model_state). Networks that train side by side have a loss each."""


class TrainState(NamedTuple):
    params: PyTree
    model_state: PyTree
    """What a model keeps without learning it by gradient, such as batch statistics."""
    optimizer_state: optax.OptState


def train_step(
    objective: Objective, optimizer: optax.GradientTransformation, state: TrainState, batch: Batch, key: PRNGKeyArray
) -> tuple[TrainState, Array]:
    """One update. Returns the new state, and the loss before it."""

    def total_loss(params: PyTree) -> tuple[Array, Any]:
        loss, model_state = objective(params, state.model_state, batch, key)
        return jnp.sum(loss), (loss, model_state)

    gradient, (loss, model_state) = jax.grad(total_loss, has_aux=True)(state.params)
    # Most optimisers need only the gradient. A line search also looks at the loss.
    extras = {"value": loss, "grad": gradient, "value_fn": lambda params: total_loss(params)[0]}
    update = optax.with_extra_args_support(optimizer).update
    updates, optimizer_state = update(gradient, state.optimizer_state, state.params, **extras)
    return TrainState(optax.apply_updates(state.params, updates), model_state, optimizer_state), loss


def minibatch(data: Batch, order: Int[Array, " places"], index: Array, size: int, rows: int | Array) -> Batch:
    """Batch number `index` of the rows in this order. Places from `rows` on only fill the last batch, with weight 0.

    So a row counts the same in any batch, and a short batch makes a shorter gradient.
    """
    picked = jax.lax.dynamic_slice_in_dim(order, index * size, size)
    x, y, weights = (jnp.asarray(array)[picked] for array in data)
    is_real = index * size + jnp.arange(size) < rows
    return Batch(x, y, jnp.where(is_real, weights * rows / size, 0))


def random_order(key: PRNGKeyArray, epoch: Array, rows: int) -> Int[Array, " rows"]:
    return jax.random.permutation(jax.random.fold_in(key, epoch), rows)


def train(
    key: PRNGKeyArray,
    loss: Callable[[PyTree, Batch], Float[Array, ""]],
    params: PyTree,
    optimizer: optax.GradientTransformation,
    data: Batch,
    epochs: int,
    batch_size: int | None = None,
    shuffle: Callable[[PRNGKeyArray, Array, int], Array] = random_order,
) -> tuple[PyTree, Float[Array, " epochs"]]:
    """Minimise `loss(params, batch)`. Returns the parameters and the loss in each epoch. The key orders the rows.

    It is pure, so it can be compiled whole, mapped over seeds, and even differentiated. Here it finds a mean:

    >>> data = Batch.of(jnp.array([1.0, 2.0, 3.0, 6.0]), jnp.zeros(4, int))
    >>> def final_loss(key, rate):
    ...     loss = lambda mean, batch: batch.weights @ (batch.x - mean) ** 2
    ...     mean, losses = train(key, loss, 0.0, optax.sgd(rate), data, epochs=10, batch_size=2)
    ...     return loss(mean, data)
    >>> keys = jax.random.split(jax.random.key(0), 3)
    >>> jax.jit(jax.vmap(final_loss, in_axes=(0, None)))(keys, 0.05).shape
    (3,)
    >>> bool(jax.grad(final_loss, argnums=1)(keys[0], 0.01) < 0)  # a longer step would do better
    True
    """
    rows = len(data.y)
    size = min(batch_size or rows, rows)
    steps = math.ceil(rows / size)

    def objective(params: PyTree, model_state: None, batch: Batch, key: PRNGKeyArray) -> tuple[Array, None]:
        return loss(params, batch), None

    def one_epoch(state: TrainState, epoch: Array) -> tuple[TrainState, Array]:
        order = jnp.resize(shuffle(key, epoch, rows), steps * size)

        def one_step(state: TrainState, index: Array) -> tuple[TrainState, Array]:
            batch = minibatch(data, order, index, size, rows) if steps > 1 else data
            return train_step(objective, optimizer, state, batch, key)

        state, losses = jax.lax.scan(one_step, state, jnp.arange(steps))
        return state, losses.sum() * size / rows

    params = jax.tree.map(jnp.asarray, params)
    state, losses = jax.lax.scan(one_epoch, TrainState(params, None, optimizer.init(params)), jnp.arange(epochs))
    return state.params, losses
