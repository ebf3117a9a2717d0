"""Training: a step is a loss, its gradient and an optimiser's update, and an epoch is a loop of steps.

`train` is the whole of it as a function of a key. Sweeps run the same `train_epoch`, from `loop`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from jclf.core.losses import Batch
from jclf.core.shuffle import shuffled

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


def train_epoch(
    step: Callable[[TrainState, Batch, PRNGKeyArray], tuple[TrainState, Array]],
    state: TrainState,
    data: Batch,
    key: PRNGKeyArray,
    epoch: Int[Array, ""],
    batch_size: int | None,
    rows: int | Int[Array, ""],
    loss_shape: tuple[int, ...] = (),
    steps: int | None = None,
) -> tuple[TrainState, Array, Array]:
    """One pass over the first `rows` rows, in shuffled batches. Returns the state, the mean loss and the first loss.

    Where `rows` is traced, `steps` may still give the number of batches, so that the loop has a fixed length.
    """
    epoch_key = jax.random.fold_in(key, epoch)
    if batch_size is None:
        state, loss = step(state, data, epoch_key)
        return state, loss, loss

    count = jnp.asarray(rows)
    order = shuffled(key, epoch, count, length=len(data.y) + -len(data.y) % batch_size)
    batches_in_all = count.astype(data.weights.dtype) / batch_size

    def one_batch(index: Array, carry: tuple) -> tuple:
        state, total, first = carry
        picked = jax.lax.dynamic_slice_in_dim(order, index * batch_size, batch_size)
        # The barrier keeps fetching the rows a plain copy, which is faster than fusing it into what follows.
        x, y, weights = jax.lax.optimization_barrier(jax.tree.map(lambda array: jnp.asarray(array)[picked], data))
        # The last batch is filled up with rows of weight 0.
        weights = jnp.where(index * batch_size + jnp.arange(batch_size) < count, weights * batches_in_all, 0)
        state, loss = step(state, Batch(x, y, weights), jax.random.fold_in(epoch_key, index))
        return state, total + loss, jnp.where(index == 0, loss, first)

    zero, batches = jnp.zeros(loss_shape, data.weights.dtype), steps or (rows + batch_size - 1) // batch_size
    state, total, first = jax.lax.fori_loop(0, batches, one_batch, (state, zero, zero))
    return state, total / batches_in_all, first


def train(
    key: PRNGKeyArray,
    loss: Callable[[PyTree, Batch], Float[Array, ""]],
    params: PyTree,
    optimizer: optax.GradientTransformation,
    data: Batch,
    epochs: int,
    batch_size: int | None = None,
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

    def step(state: TrainState, batch: Batch, key: PRNGKeyArray) -> tuple[TrainState, Array]:
        return train_step(lambda params, _, batch, key: (loss(params, batch), None), optimizer, state, batch, key)

    def one_epoch(state: TrainState, epoch: Array) -> tuple[TrainState, Array]:
        state, mean_loss, _ = train_epoch(step, state, data, key, epoch, batch_size, len(data.y))
        return state, mean_loss

    params = jax.tree.map(jnp.asarray, params)
    state, losses = jax.lax.scan(one_epoch, TrainState(params, None, optimizer.init(params)), jnp.arange(epochs))
    return state.params, losses
