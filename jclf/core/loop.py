"""The one compiled loop: epochs of `training.train_epoch`, `vmap`-ed over seeds, until every model has stopped.

Networks, perceptrons and large logistic regressions all run through it.
"""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from jclf.core import devices, kernels, training
from jclf.core.devices import AXIS, full_precision, in_blocks, replicate, shard
from jclf.core.learners import STATIC, Learner, Solver
from jclf.core.losses import Batch
from jclf.core.programs import program
from jclf.core.stopping import RUNNING, Stopping, Watch
from jclf.core.training import TrainState

CURVE_POINTS = 1000
"""The most epochs between two pauses. Curves are collected at each pause, so the number of epochs is not a shape."""
FULL_BATCH_STRIDE = 50
"""On an accelerator, the most full-batch epochs between two checks for convergence."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Problem:
    """What all the seeds share."""

    learner: Learner
    solver: Solver
    stopping: Stopping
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
    curves: Float[Array, "points 3 *networks"]
    """Training loss, validation loss and held-out error in the latest epochs."""


class Trained(NamedTuple):
    """On the host, with a leading axis of seeds."""

    variables: PyTree
    status: Int[np.ndarray, "seeds *networks"]
    epochs: Int[np.ndarray, "seeds *networks"]
    curves: Float[np.ndarray, "seeds epochs 3 *networks"]


def before_training(problem: Problem, key: PRNGKeyArray, variables: PyTree) -> SeedState:
    params, model_state = variables["params"], {name: part for name, part in variables.items() if name != "params"}
    state = TrainState(params, model_state, problem.solver.optimizer(problem.learner).init(params))
    watch = problem.stopping.start()
    return SeedState(key, state, watch, variables, jnp.zeros((CURVE_POINTS, 3, *watch.best.shape), watch.best.dtype))


def next_epoch(problem: Problem, seed: SeedState, epoch: Array) -> SeedState:
    """One epoch for one seed. A network that has stopped is still computed, but nothing of it is kept."""
    learner, watch = problem.learner, seed.watch
    step: Callable = partial(training.train_step, learner.objective, problem.solver.optimizer(learner))
    if jax.default_backend() == "cpu" and learner.convolves(seed.state.params):
        step = kernels.with_fast_convolutions(step)
    if learner.precision == "bfloat16" and devices.has_fast_bfloat16():
        step = kernels.with_bfloat16_products(step)
    sizes = problem.batch_size, problem.rows, watch.best.shape, problem.steps
    state, loss, first_loss = training.train_epoch(step, seed.state, problem.data, seed.key, epoch, *sizes)
    params, loss = problem.solver.answer(state, loss)
    variables = {"params": params, **state.model_state}

    validation_loss, _ = _loss_and_error(learner, variables, problem.validation, like=loss)
    _, held_out_error = _loss_and_error(learner, variables, problem.held_out, like=loss)
    watched, keep = loss, watch.status == RUNNING
    if problem.validation is not None:
        watched, keep = validation_loss, keep & (validation_loss < watch.best)
    return SeedState(
        key=seed.key,
        state=state,
        watch=problem.stopping.update(watch, epoch, loss, first_loss, watched),
        kept=jax.tree.map(jnp.where, learner.spread(keep, variables), variables, seed.kept),
        curves=seed.curves.at[epoch % CURVE_POINTS].set(jnp.stack([loss, validation_loss, held_out_error])),
    )


def next_epoch_for_seeds(problem: Problem, seeds: SeedState, epoch: Array) -> SeedState:
    one_seed: Callable = jax.vmap(next_epoch, in_axes=(0, 0, None)) if problem.has_folds else next_epoch
    if len(seeds.key) > 1:
        return jax.vmap(one_seed, in_axes=(None, 0, None))(problem, seeds, epoch)
    # Even a vmap over one seed makes the CPU compiler transpose a copy of every batch.
    seed = one_seed(problem, jax.tree.map(lambda leaf: leaf[0], seeds), epoch)
    return jax.tree.map(lambda leaf: leaf[None], seed)


def _loss_and_error(learner: Learner, variables: PyTree, data: Batch | None, like: Array) -> tuple[Array, Array]:
    if data is None:
        return jnp.full_like(like, jnp.nan), jnp.full_like(like, jnp.nan)

    def by_row(batch: Batch) -> tuple[Array, Array]:
        losses, probabilities = learner.assess(variables, batch)
        return losses, probabilities.argmax(axis=-2) != jnp.broadcast_to(batch.y, losses.shape)

    losses, wrong = in_blocks(by_row, data)
    return losses @ data.weights, wrong.astype(like.dtype) @ data.weights


@program()
def start(problem: Problem, keys: PRNGKeyArray, variables: PyTree) -> SeedState:
    one_seed: Callable = jax.vmap(before_training, in_axes=(0, None, 0)) if problem.has_folds else before_training
    return jax.vmap(one_seed, in_axes=(None, 0, 0))(problem, keys, variables)


def _threads(problem: Problem, seeds: SeedState, *_: Any) -> dict[str, bool]:
    """Sharing a small network's update among cores is slower than doing it on one, as its weights change caches."""
    params = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape[1:], leaf.dtype), seeds.state.params)
    small = sum(leaf.size for leaf in jax.tree.leaves(params)) < 500_000 and not problem.learner.convolves(params)
    return {"xla_cpu_multi_thread_eigen": not (small and problem.batch_size)}


@program(hints=_threads, static_argnums=(4,), donate_argnums=(1,))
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
    return sharded(problem, seeds, first, last)


def with_fixed_loops(problem: Problem, lengths: Sequence[int]) -> Problem:
    """A GPU returns to the host on every pass of a loop whose length is traced, so its inner loops get fixed ones."""
    if problem.batch_size:
        return replace(problem, steps=math.ceil(problem.rows / problem.batch_size))
    strides = range(1, FULL_BATCH_STRIDE + 1)
    return replace(problem, stride=max(stride for stride in strides if math.gcd(*lengths) % stride == 0))


def run(
    problem: Problem,
    keys: PRNGKeyArray,
    variables: PyTree,
    lengths: Sequence[int],
    mesh: Mesh,
    tick: Callable[[float], None],
) -> Iterator[Trained]:
    """Train every seed, and yield the result after each of these rising numbers of epochs.

    `keys` and `variables` have a leading axis of seeds that `mesh` divides. A compiled loop cannot be interrupted,
    so it runs for a moment at a time, and `tick` gets the share done in between. Where the pauses fall has no
    effect on the result.
    """
    problem = replicate(problem, mesh)
    seeds = shard(start(problem, *shard((keys, variables), mesh)), mesh)
    done, epochs_at_once, running, curves = 0, 1, True, []
    # When every core is busy, XLA can hold each step's scratch memory until the loop returns, so many small steps
    # must pause often. Full-batch steps must not, as their large buffers are set up again after each pause.
    seconds_at_once = 0.05 if problem.batch_size else 1.0
    axis_of_epochs = 2 if problem.has_folds else 1
    for length in lengths:
        while running and done < length:
            strides = max(1, epochs_at_once // problem.stride)
            began, last = time.perf_counter(), min(done + strides * problem.stride, length)
            seeds = advance(problem, seeds, np.int32(done), np.int32(last), mesh)
            curves.append(np.array(seeds.curves).take(np.arange(done, last) % CURVE_POINTS, axis_of_epochs))
            running = bool(np.any(np.array(seeds.watch.status) == RUNNING))
            epochs_in_time = int((last - done) * seconds_at_once / (time.perf_counter() - began))
            done, epochs_at_once = last, min(30 * (last - done), CURVE_POINTS, epochs_in_time)
            tick(done / lengths[-1])
        # Copies, because the next call to `advance` reuses the memory of these arrays.
        kept, status, epochs = jax.tree.map(np.array, (seeds.kept, seeds.watch.status, seeds.watch.epochs))
        yield Trained(kept, status, epochs, np.concatenate(curves, axis_of_epochs))


def run_folds(
    problems: Sequence[Problem], keys: PRNGKeyArray, variables: Sequence[PyTree], *rest: Any
) -> Iterator[list[Trained]]:
    """`run` for problems of one outline. They share a `vmap` over folds, inside that over seeds."""
    if len(problems) == 1:
        return ([trained] for trained in run(problems[0], keys, variables[0], *rest))
    problem = jax.tree.map(lambda *folds: jnp.stack(folds), *problems)
    stacked = jax.tree.map(lambda *folds: np.stack(folds, axis=1), *variables)

    def by_fold(trained: Trained) -> list[Trained]:
        return [jax.tree.map(itemgetter(np.s_[:, fold]), trained) for fold in range(len(problems))]

    return map(by_fold, run(replace(problem, has_folds=True), keys, stacked, *rest))
