"""Train a recipe on the rows of some splits: set it up, run the loop, and judge the result."""

from collections.abc import Callable, Iterator, Sequence
from itertools import product
from operator import itemgetter
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray, PyTree

from jclf.training import loop, optimizers
from jclf.training.answers import Answers, history_of, judged
from jclf.training.batches import batches_for, padded_batch, scaled_rows
from jclf.training.devices import first_device, on_accelerator
from jclf.training.examples import Labels
from jclf.training.grouping import grouped
from jclf.training.history import History
from jclf.training.job import Context, Job
from jclf.training.loop import Problem
from jclf.training.programs import outline_of
from jclf.training.recipe import Recipe
from jclf.training.starts import starting_variables
from jclf.training.variables import with_inputs


class Setup(NamedTuple):
    """A recipe on one split, ready for the loop."""

    problem: Problem
    starts: list[PyTree]
    """The variables of each seed."""
    x: np.ndarray
    queries: np.ndarray
    """The training and the held-out rows, scaled and padded."""
    placed: Array | None = None
    """`x` as an accelerator already has it."""
    finish: Callable[[PyTree, int], PyTree] = lambda variables, seed: variables
    """From one seed's variables as they were trained, to those that the module predicts with."""


class Result(NamedTuple):
    """One seed on one split, after some number of epochs."""

    split: int
    seed: int
    length: int
    variables: PyTree
    answers: Answers
    networks: list[tuple[History, Labels | None]]
    """For each network that the recipe trains, its history and its labels for the training rows."""


def set_up(recipe: Recipe, job: Job, keys: PRNGKeyArray, options: tuple = ()) -> Setup:
    """`options` are for compiling the module's `init`."""
    train, batching = job.train, recipe.batching
    batches = batches_for(train, batching, job.context.mesh)
    recipe, columns = recipe.on(batches), batches.x.shape[1]
    starts = starting_variables(recipe, keys, batching.module_width(train), options)
    if batching.padding == "generous":
        starts = [with_inputs(variables, columns) for variables in starts]

    form = batching.scale, (len(job.queries), columns), batches.byte_scaling is not None
    queries = train.memo.get(("held-out rows", form), lambda: scaled_rows(train, job.queries, *form))
    held_out = padded_batch(queries, job.truth, np.ones(len(job.truth))) if job.score_epochs else None
    problem = Problem(recipe, batches.data, batches.rows, batches.size, batches.validation, held_out)
    is_placed = on_accelerator() and batches.validation is None
    return Setup(problem, starts, batches.x, queries, batches.data.x if is_placed else None)


def train(setups: Sequence[Setup], jobs: Sequence[Job], keys: PRNGKeyArray, lengths: Sequence[int]) -> Iterator[Result]:
    """Every seed on every split, after each of these numbers of epochs. Splits of one outline train at once."""
    context, seeds = jobs[0].context, np.arange(len(keys))
    repeated = np.resize(seeds, len(keys) + -len(keys) % context.mesh.size)  # Every device needs as many seeds.
    keys = keys[repeated] if len(repeated) > len(keys) else keys
    problems = [loop.for_the_device(setup.problem, lengths) for setup in setups]
    starts = [jax.tree.map(lambda *leaves: np.stack(leaves), *(s.starts[i] for i in repeated)) for s in setups]

    for splits in grouped(range(len(jobs)), lambda split: outline_of((problems[split], starts[split]))):
        stages = loop.run_folds([problems[i] for i in splits], keys, [starts[i] for i in splits], lengths, context)
        for length, by_split in zip(lengths, stages, strict=True):
            for (split, trained), seed in product(zip(splits, by_split, strict=True), seeds.tolist()):
                setup, job, recipe = setups[split], jobs[split], setups[split].problem.recipe
                variables = setup.finish(jax.tree.map(itemgetter(seed), trained.variables), seed)
                answers, histories = Answers(recipe, variables), _histories(recipe, trained, seed)
                x = setup.x if setup.placed is None else setup.placed
                networks = judged(histories, answers, x, job, recipe.batching.class_weight)
                yield Result(split, seed, length, variables, answers, networks)


def _histories(recipe: Recipe, trained: loop.Trained, seed: int) -> list[History]:
    """A schedule that knows its length is meant to be run to its end, so that has not run out of anything."""
    histories, has_schedule = [], optimizers.takes_steps(recipe.optimizer)
    for network in range(trained.status[seed].size):
        history = history_of(trained, seed, network)._replace(logged=recipe.logged, precision=recipe.precision)
        finished = has_schedule and history.status == "out_of_steps"
        histories.append(history._replace(status="finished") if finished else history)
    return histories


def train_one(problem: Problem, start: PyTree, key: PRNGKeyArray, context: Context) -> tuple[PyTree, History]:
    """One seed of a recipe that has no module: logistic regression, or the perceptron."""
    variables, lengths = {"params": jax.tree.map(lambda leaf: leaf[None], start)}, [int(problem.recipe.stopping.epochs)]
    context = context._replace(mesh=first_device(context.mesh))
    (trained,) = loop.run(loop.for_the_device(problem, lengths), key[None], variables, lengths, context)
    return jax.tree.map(lambda leaf: leaf[0].astype(np.float64), trained.variables["params"]), history_of(trained)
