"""The one training loop. Networks, perceptrons and large logistic regressions all run through it.

An objective is a pytree called as `objective(params, batch, penalty)`. It returns a loss for each member
(see `solvers`) and the gradient. `run_epoch` trains one seed; `advance` is its `vmap` over seeds in a loop.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree, UInt32

from jclf.core.devices import AXIS, full_precision, replicate, shard
from jclf.core.losses import Batch
from jclf.core.shuffle import secrets_of, shuffled
from jclf.core.solvers import Losses, Members, Solver

CURVE_POINTS = 1000
"""The most epochs between two pauses. Losses are collected at each pause, so the number of epochs is not a shape."""
BLOW_UP = 1000
"""A loss this many times the starting loss has diverged, even if it is still finite."""
NEVER = np.iinfo(np.int32).max


class Progress(IntEnum):
    RUNNING = 0
    CONVERGED = 1
    DIVERGED = 2


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Task:
    """What all seeds share. Only `solver`, `batch_size` and array shapes decide what gets compiled."""

    objective: Any
    members: Members
    train: Batch
    """Weights sum to 1. Rows beyond `rows` are padding."""
    validation: Batch | None
    rows: int
    epochs: int
    learning_rate: Float[np.ndarray, " members"]
    penalty: Float[np.ndarray, " members"]
    tolerance: Float[np.ndarray, " members"]
    patience: Int[np.ndarray, " members"]
    """A member has converged after this many epochs that together cut its loss by less than `tolerance`."""
    solver: Solver = field(metadata={"static": True})
    batch_size: int | None = field(metadata={"static": True})


class State(NamedTuple):
    """One seed's training so far."""

    secrets: UInt32[Array, " rounds"]
    """Drawn from the seed's key; they decide the order of the rows in every epoch."""
    params: PyTree
    solver: Any
    kept: PyTree
    """The answer: each member's parameters when it stopped, or at its lowest validation loss."""
    progress: Int[Array, " members"]
    epochs: Int[Array, " members"]
    best: Losses
    milestone: Losses
    """The loss at the last epoch that beat the tolerance."""
    stalled: Int[Array, " members"]
    ceiling: Losses
    curves: Float[Array, "points 2 members"]
    """Training and validation loss of the latest epochs. In the state that `train` returns, of every epoch."""


def initial_state(task: Task, key: PRNGKeyArray, params: PyTree) -> State:
    counter, unknown = jnp.zeros_like(task.patience), jnp.full_like(task.penalty, jnp.inf)
    curves = jnp.full((CURVE_POINTS, 2, len(counter)), jnp.nan, unknown.dtype)
    solver = task.solver.init(params, task.members)
    return State(secrets_of(key), params, solver, params, counter, counter, unknown, unknown, counter, unknown, curves)


def pass_over_rows(task: Task, state: State, epoch: Array) -> tuple[PyTree, Any, Losses, Losses]:
    """Step through the training rows once. Returns parameters, solver state, mean loss and first loss."""

    def step(params: PyTree, solver: Any, batch: Batch) -> tuple[PyTree, Any, Losses]:
        evaluate = partial(task.objective, batch=batch, penalty=task.penalty)
        return task.solver.step(evaluate, params, solver, task.members, task.learning_rate, epoch)

    size = task.batch_size
    if size is None:
        params, solver, loss = step(state.params, state.solver, task.train)
        return params, solver, loss, loss

    rows, dtype = jnp.asarray(task.rows), task.train.weights.dtype
    order = shuffled(state.secrets, epoch, rows, -(-len(task.train.y) // size) * size)
    batches = (rows + size - 1) // size

    def minibatch(index: Array, carry: tuple) -> tuple:
        params, solver, total, first = carry
        picked = jax.lax.dynamic_slice_in_dim(order, index * size, size)
        # The barrier keeps fetching the rows a plain copy, which is faster than fusing it into what follows.
        x, y, weights = jax.lax.optimization_barrier(jax.tree.map(lambda array: array[picked], task.train))
        real = index * size + jnp.arange(size, dtype=rows.dtype) < rows
        weights = jnp.where(real, weights * rows.astype(dtype) / size, 0)
        params, solver, loss = step(params, solver, Batch(x, y, weights))
        return params, solver, total + loss, jnp.where(index == 0, loss, first)

    zero = jnp.zeros_like(state.best)
    params, solver, total, first = jax.lax.fori_loop(0, batches, minibatch, (state.params, state.solver, zero, zero))
    return params, solver, total * size / rows.astype(dtype), first


def run_epoch(task: Task, state: State, epoch: Array) -> State:
    """One epoch for one seed. A member that has stopped is still computed, but nothing of it is kept."""
    params, solver, loss, first_loss = pass_over_rows(task, state, epoch)
    running = state.progress == Progress.RUNNING.value
    if task.validation is None:
        watched, keep = loss, running
    else:
        watched = task.objective(params, task.validation, jnp.zeros_like(task.penalty))[0]
        keep = running & (watched < state.best)

    improved = watched < state.milestone - task.tolerance
    stalled = jnp.where(improved, 0, state.stalled + 1)
    ceiling = jnp.where(epoch == 0, BLOW_UP * (first_loss + 1), state.ceiling)
    verdict = jnp.select(
        [~(loss < ceiling), (stalled >= task.patience) | (loss == 0)],
        [Progress.DIVERGED.value, Progress.CONVERGED.value],
        Progress.RUNNING.value,
    ).astype(state.progress.dtype)
    point = epoch % CURVE_POINTS
    return State(
        secrets=state.secrets,
        params=params,
        solver=solver,
        kept=jax.tree.map(jnp.where, task.members.spread(keep), params, state.kept),
        progress=jnp.where(running, verdict, state.progress),
        epochs=jnp.where(running, epoch + 1, state.epochs),
        best=jnp.fmin(watched, state.best),
        milestone=jnp.where(improved, watched, state.milestone),
        stalled=stalled,
        ceiling=ceiling,
        curves=jax.lax.dynamic_update_index_in_dim(state.curves, jnp.stack([loss, watched]), point, 0),
    )


def run_epoch_for_seeds(task: Task, states: State, epoch: Array) -> State:
    if len(states.progress) > 1:
        return jax.vmap(run_epoch, in_axes=(None, 0, None))(task, states, epoch)
    # Even a vmap over one seed makes the CPU compiler transpose a copy of every batch.
    state = run_epoch(task, jax.tree.map(lambda leaf: leaf[0], states), epoch)
    return jax.tree.map(lambda leaf: leaf[None], state)


@jax.jit
def start(task: Task, keys: PRNGKeyArray, params: PyTree) -> State:
    return jax.vmap(initial_state, in_axes=(None, 0, 0))(task, keys, params)


@partial(jax.jit, static_argnames="mesh")
@full_precision
def advance(task: Task, states: State, first: Array, last: Array, mesh: Mesh) -> State:
    """Epochs `first` up to `last` for every seed. Each device loops over its own seeds, with no exchange."""

    def loop(task: Task, states: State, first: Array, last: Array) -> State:
        return jax.lax.while_loop(
            lambda carry: (carry[1] < last) & jnp.any(carry[0].progress == Progress.RUNNING.value),
            lambda carry: (run_epoch_for_seeds(task, *carry), carry[1] + 1),
            (states, first),
        )[0]

    shared, split = PartitionSpec(), PartitionSpec(AXIS)
    return jax.shard_map(loop, mesh=mesh, in_specs=(shared, split, shared, shared), out_specs=split, check_vma=False)(
        task, states, first, last
    )


def train(task: Task, keys: PRNGKeyArray, params: PyTree, mesh: Mesh, tick: Callable[[float], None]) -> State:
    """Train every seed to the end. `keys` and `params` have a leading axis of seeds that `mesh` divides.

    A compiled loop cannot be interrupted, so it runs about a second at a time, and `tick` gets the share
    done in between. Where the pauses fall has no effect on the result. The final state comes back on the
    host, without the parts that only further training would need.
    """
    epochs, done, stretch = task.epochs, 0, 1
    task = replicate(task, mesh)
    states = shard(start(task, *shard((keys, params), mesh)), mesh)
    curves = []
    while done < epochs:
        began, last = time.perf_counter(), min(done + stretch, epochs)
        states = advance(task, states, np.int32(done), np.int32(last), mesh)
        curves.append(np.asarray(states.curves)[:, np.arange(done, last) % CURVE_POINTS])
        if np.all(np.asarray(states.progress) != Progress.RUNNING):
            break
        stretch = max(1, min(30 * stretch, CURVE_POINTS, int(stretch / (time.perf_counter() - began))))
        done = last
        tick(done / epochs)
    return jax.device_get(states._replace(params=None, solver=None, curves=np.concatenate(curves, axis=1)))
