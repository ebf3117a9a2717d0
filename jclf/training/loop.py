"""The one compiled loop: epochs of a recipe's steps, `vmap`-ed over seeds, until every model has stopped.

It is `core.training.train`, made so that it can pause, stop early, and serve splits of different sizes.
"""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from operator import itemgetter
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from jclf.core.losses import Batch
from jclf.core.training import TrainState, minibatch
from jclf.training.devices import AXIS, full_precision, in_blocks, on_accelerator, replicate
from jclf.training.identity import traced_as
from jclf.training.job import Context
from jclf.training.programs import program
from jclf.training.recipe import Carried, Recipe
from jclf.training.shuffle import shuffled
from jclf.training.stopping import RUNNING, Watch
from jclf.training.workers import stop_if_cancelled

CURVE_POINTS = 1000
"""The most epochs between two pauses. Curves are collected at each pause, so the number of epochs is not a shape."""
FULL_BATCH_STRIDE = 50
"""On an accelerator, the most full-batch epochs between two checks for convergence."""
STATIC = {"static": True}


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Problem:
    """What all the seeds share."""

    recipe: Recipe
    data: Batch
    rows: int
    """Rows of `data` beyond these are padding."""
    batch_size: int | None = field(default=None, metadata=STATIC)
    validation: Batch | None = None
    """If given, its loss decides when to stop and which epoch to keep."""
    held_out: Batch | None = None
    """If given, its error is recorded. It has no effect on training."""
    steps: int | None = field(default=None, metadata=STATIC)
    """The batches in an epoch, if that is to be fixed when compiling."""
    stride: int = field(default=1, metadata=STATIC)
    """Epochs between two checks of whether every network has stopped."""
    has_folds: bool = field(default=False, metadata=STATIC)
    """Whether this is several problems, with a leading axis of folds on every array."""


class SeedState(NamedTuple):
    """One seed's training so far."""

    key: PRNGKeyArray
    state: TrainState
    watch: Watch
    kept: PyTree
    """The answer, as Flax variables: those at the last epoch, or at the lowest validation loss."""
    curves: Float[Array, "points columns *networks"]
    """Training loss, validation loss, held-out error and the logged values, in the latest epochs."""


class Trained(NamedTuple):
    """On the host, with a leading axis of seeds."""

    variables: PyTree
    status: Int[np.ndarray, "seeds *networks"]
    epochs: Int[np.ndarray, "seeds *networks"]
    curves: Float[np.ndarray, "seeds epochs columns *networks"]


def before_training(problem: Problem, key: PRNGKeyArray, variables: PyTree) -> SeedState:
    recipe, params = problem.recipe, variables["params"]
    collections = {name: part for name, part in variables.items() if name != "params"}
    carried = Carried(collections, dict.fromkeys(recipe.logged, jnp.float32(0)))
    state, watch = TrainState(params, carried, recipe.transformation().init(params)), recipe.stopping.start()
    curves = jnp.zeros((CURVE_POINTS, 3 + len(recipe.logged), *watch.best.shape), watch.best.dtype)
    return SeedState(key, state, watch, variables, curves)


def train_epoch(problem: Problem, seed: SeedState, epoch: Array) -> tuple[TrainState, Array, Array, Array]:
    """One pass over the rows. Returns the state, the mean loss, the first loss and the number of steps."""
    step: Callable = problem.recipe.step
    for rewrite in problem.recipe.steering.rewrites:
        step = rewrite(step)
    data, rows, size, epoch_key = problem.data, problem.rows, problem.batch_size, jax.random.fold_in(seed.key, epoch)
    if size is None:
        state, loss = step(seed.state, data, epoch_key)
        return state, loss, loss, jnp.ones(())

    order = shuffled(seed.key, epoch, rows, length=len(data.y) + -len(data.y) % size)

    def one_step(index: Array, carry: tuple) -> tuple:
        state, total, first = carry
        batch = minibatch(data, order, index, size, rows)
        state, loss = step(state, batch, jax.random.fold_in(epoch_key, index))
        return state, total + loss, jnp.where(index == 0, loss, first)

    zero, steps = jnp.zeros_like(seed.watch.best), problem.steps or (rows + size - 1) // size
    state, total, first = jax.lax.fori_loop(0, steps, one_step, (seed.state, zero, zero))
    return state, total * size / rows, first, jnp.asarray(steps)


def next_epoch(problem: Problem, seed: SeedState, epoch: Array) -> SeedState:
    """One epoch for one seed. A network that has stopped is still computed, but nothing of it is kept."""
    recipe, watch = problem.recipe, seed.watch
    state, loss, first_loss, steps = train_epoch(problem, seed, epoch)
    variables, loss = recipe.answer(state, loss)
    validation_loss, _ = _loss_and_error(recipe, variables, problem.validation, like=loss)
    _, held_out_error = _loss_and_error(recipe, variables, problem.held_out, like=loss)
    watched, keep = loss, watch.status == RUNNING
    if problem.validation is not None:
        watched, keep = validation_loss, keep & (validation_loss < watch.best)

    collections, totals = state.model_state
    point = [loss, validation_loss, held_out_error, *(totals[name] / steps for name in recipe.logged)]
    return SeedState(
        key=seed.key,
        state=state._replace(model_state=Carried(collections, jax.tree.map(jnp.zeros_like, totals))),
        watch=recipe.stopping.update(watch, epoch, loss, first_loss, watched),
        kept=jax.tree.map(jnp.where, recipe.spread(keep, variables), variables, seed.kept),
        curves=seed.curves.at[epoch % CURVE_POINTS].set(jnp.stack(point)),
    )


def next_epoch_for_seeds(problem: Problem, seeds: SeedState, epoch: Array) -> SeedState:
    one_seed: Callable = jax.vmap(next_epoch, in_axes=(0, 0, None)) if problem.has_folds else next_epoch
    if len(seeds.key) > 1:
        return jax.vmap(one_seed, in_axes=(None, 0, None))(problem, seeds, epoch)
    # Even a vmap over one seed makes the CPU compiler transpose a copy of every batch.
    seed = one_seed(problem, jax.tree.map(lambda leaf: leaf[0], seeds), epoch)
    return jax.tree.map(lambda leaf: leaf[None], seed)


def _loss_and_error(recipe: Recipe, variables: PyTree, data: Batch | None, like: Array) -> tuple[Array, Array]:
    if data is None:
        return jnp.zeros_like(like), jnp.zeros_like(like)  # NaN would set off jax.debug_nans

    def by_row(batch: Batch) -> tuple[Array, Array]:
        logits = recipe.logits(variables, batch.x)
        losses, predicted = recipe.row_losses(logits, batch.y), recipe.probabilities(logits).argmax(axis=-2)
        return losses, predicted != jnp.broadcast_to(batch.y, losses.shape)

    losses, wrong = in_blocks(by_row, data)
    return losses @ data.weights, wrong.astype(like.dtype) @ data.weights


@program(static_argnums=(3,))
def start(problem: Problem, keys: PRNGKeyArray, variables: PyTree, mesh: Mesh) -> SeedState:
    """The seeds before training, shared out among the devices."""
    one_seed: Callable = jax.vmap(before_training, in_axes=(0, None, 0)) if problem.has_folds else before_training
    with traced_as(problem.recipe.identity):
        seeds = jax.vmap(one_seed, in_axes=(None, 0, 0))(problem, keys, variables)
    return jax.lax.with_sharding_constraint(seeds, NamedSharding(mesh, PartitionSpec(AXIS)))


@program(hints=lambda problem, *_: problem.recipe.steering.options, static_argnums=(4,), donate_argnums=(1,))
@full_precision
def advance(problem: Problem, seeds: SeedState, first: Array, last: Array, mesh: Mesh) -> SeedState:
    """Epochs `first` up to `last` for every seed. Each device loops over its own seeds, with no exchange."""

    def loop(problem: Problem, seeds: SeedState, first: Array, last: Array) -> SeedState:
        def unfinished(carry: tuple[SeedState, Array]) -> Array:
            seeds, epoch = carry
            return (epoch < last) & jnp.any(seeds.watch.status == RUNNING)

        def one_epoch(_: int, carry: tuple[SeedState, Array]) -> tuple[SeedState, Array]:
            seeds, epoch = carry
            return next_epoch_for_seeds(problem, seeds, epoch), epoch + 1

        one_stride = partial(jax.lax.fori_loop, 0, problem.stride, one_epoch, unroll=problem.stride == 1)
        return jax.lax.while_loop(unfinished, one_stride, (seeds, first))[0]

    shared, split = PartitionSpec(), PartitionSpec(AXIS)
    sharded = jax.shard_map(loop, mesh=mesh, in_specs=(shared, split, shared, shared), out_specs=split, check_vma=False)
    with traced_as(problem.recipe.identity):
        return (loop if jax.config.jax_disable_jit else sharded)(problem, seeds, jnp.asarray(first), last)


def run(
    problem: Problem, keys: PRNGKeyArray, variables: PyTree, lengths: Sequence[int], context: Context
) -> Iterator[Trained]:
    """Train every seed, and yield the result after each of these rising numbers of epochs.

    `keys` and `variables` have a leading axis of seeds that the mesh divides. A compiled loop cannot be interrupted,
    so it runs for a moment at a time. Where the pauses fall has no effect on the result.
    """
    mesh, problem = context.mesh, replicate(problem, context.mesh)
    seeds = start(problem, keys, variables, mesh)
    done, epochs_at_once, running, curves = 0, 1, True, []
    # When every core is busy, XLA can hold each step's scratch memory until the loop returns, so many small steps
    # must pause often. Full-batch steps must not, as their large buffers are set up again after each pause.
    seconds_at_once = 0.05 if problem.batch_size else 1.0
    axis_of_epochs = 2 if problem.has_folds else 1
    for length in lengths:
        while running and done < length:
            stop_if_cancelled()
            strides = max(1, epochs_at_once // problem.stride)
            began, last = time.perf_counter(), min(done + strides * problem.stride, length)
            seeds = advance(problem, seeds, np.int32(done), np.int32(last), mesh)
            curves.append(np.array(seeds.curves).take(np.arange(done, last) % CURVE_POINTS, axis_of_epochs))
            running = bool(np.any(np.array(seeds.watch.status) == RUNNING))
            epochs_in_time = int((last - done) * seconds_at_once / (time.perf_counter() - began))
            done, epochs_at_once = last, min(30 * (last - done), CURVE_POINTS, epochs_in_time)
            context.tick(done / lengths[-1])
        # Copies, because the next call to `advance` reuses the memory of these arrays.
        kept, status, epochs = jax.tree.map(np.array, (seeds.kept, seeds.watch.status, seeds.watch.epochs))
        so_far = np.concatenate(curves, axis_of_epochs)
        unmeasured = [column for column, rows in ((1, problem.validation), (2, problem.held_out)) if rows is None]
        np.moveaxis(so_far, axis_of_epochs + 1, 0)[unmeasured] = np.nan
        yield Trained(kept, status, epochs, so_far)


def run_folds(
    problems: Sequence[Problem], keys: PRNGKeyArray, starts: Sequence[PyTree], lengths: Sequence[int], context: Context
) -> Iterator[list[Trained]]:
    """`run` for problems of one outline. They share a `vmap` over folds, inside that over seeds."""
    if len(problems) == 1:
        return ([trained] for trained in run(problems[0], keys, starts[0], lengths, context))
    problem = jax.tree.map(lambda *folds: jnp.stack(folds), *problems)
    stacked = jax.tree.map(lambda *folds: np.stack(folds, axis=1), *starts)

    def by_fold(trained: Trained) -> list[Trained]:
        return [jax.tree.map(itemgetter(np.s_[:, fold]), trained) for fold in range(len(problems))]

    return map(by_fold, run(replace(problem, has_folds=True), keys, stacked, lengths, context))


def for_the_device(problem: Problem, lengths: Sequence[int]) -> Problem:
    """A GPU returns to the host on every pass of a loop whose length is traced, so its inner loops get fixed ones."""
    if not on_accelerator():
        return problem
    if problem.batch_size:
        return replace(problem, steps=math.ceil(problem.rows / problem.batch_size))
    strides = range(1, FULL_BATCH_STRIDE + 1)
    return replace(problem, stride=max(stride for stride in strides if math.gcd(*lengths) % stride == 0))
