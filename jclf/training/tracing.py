"""Trace a user's recipe once, which computes nothing: to see that its parts fit, and to learn its identity."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray, PyTree

from jclf.core.losses import Batch
from jclf.core.training import TrainState
from jclf.errors import InputError
from jclf.training import modes, optimizers
from jclf.training.devices import BLOCK_ROWS, full_precision
from jclf.training.examples import Shape
from jclf.training.history import CURVES
from jclf.training.identity import UNKNOWN, afresh, identity_of
from jclf.training.recipe import Carried, Recipe, kernels
from jclf.training.starts import with_start


def identified(recipe: Recipe, shape: Shape, width: int) -> tuple[Recipe, str]:
    """The recipe with its `identity`, `logged` and `shapes`; and the identity of its runs, which `start` affects too.

    The optimiser's fractional settings stay traced, unless it needs their values, as some schedules do.
    """
    fractions = {name: np.float32(value) for name, value in recipe.settings.items() if isinstance(value, float)}
    with afresh():
        if fractions:
            with suppress(InputError):
                return _traced(_with_only(fractions, recipe), shape, width)
        return _traced(_with_only({}, recipe), shape, width)


def for_predicting(recipe: Recipe, variables: PyTree, width: int) -> Recipe:
    """With the identity of the forward pass alone, which is all that a loaded model has."""
    with afresh():
        forward = jax.make_jaxpr(lambda variables, x: recipe.probabilities(recipe.logits(variables, x)))
        trace = forward(variables, jax.ShapeDtypeStruct((BLOCK_ROWS, width), np.float32))
    return replace(recipe, identity=identity_of(trace))


def check_schedule(recipe: Recipe, train_rows: int) -> None:
    """A split has fewer steps than the whole data, which may be too few for a warm-up."""
    rows = round(train_rows * (1 - (recipe.batching.validation_fraction or 0)))
    if steps := _steps(recipe, max(1, rows)):
        with _blamed(f"The optimizer cannot be made for the {steps} steps of a split"):
            replace(recipe, steps=steps).transformation()


def _steps(recipe: Recipe, rows: int) -> int | None:
    batches = math.ceil(rows / (recipe.batching.size or rows))
    return int(recipe.stopping.epochs) * batches if optimizers.takes_steps(recipe.optimizer) else None


def _with_only(traced: dict[str, Any], recipe: Recipe) -> Recipe:
    fixed = {name: value for name, value in recipe.settings.items() if name not in traced}
    return replace(recipe, optimizer=partial(recipe.optimizer, **fixed), settings=traced)


def _traced(recipe: Recipe, shape: Shape, width: int) -> tuple[Recipe, str]:
    rows = min(recipe.batching.size or shape.rows, shape.rows)
    steps = _steps(recipe, shape.rows)

    @full_precision
    def everything(settings: dict, key: PRNGKeyArray, batch: Batch) -> tuple[PyTree, ...]:
        own = replace(recipe, settings=settings, steps=steps)
        variables, logits = _forward(own, key, batch, shape.classes)
        state, loss = _one_step(own, variables, batch, key)
        with _blamed("evaluate_with fails" if recipe.evaluate_with else "Give evaluate_with, as jclf's own fails"):
            answer, _ = own.answer(state, loss)
        if jax.tree.map(jnp.shape, answer) != jax.tree.map(jnp.shape, variables):
            raise InputError("evaluate_with must give a tree that is shaped like the parameters.")
        return variables, state, loss, answer, logits

    like = jax.ShapeDtypeStruct
    batch = Batch(like((rows, width), np.float32), like((rows,), np.int32), like((rows,), np.float32))
    trace, (variables, state, *_) = jax.make_jaxpr(everything, return_shape=True)(
        recipe.settings, jax.random.key(0), batch
    )
    given = [
        leaf if isinstance(leaf, np.ndarray) else None for leaf in jax.tree.leaves(with_start(variables, recipe.start))
    ]
    logged = tuple(state.model_state.logged)
    names = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(variables)]
    identity = identity_of([trace, names, logged, steps])
    of_runs = UNKNOWN if identity.startswith(UNKNOWN) else identity_of([identity, given])
    return replace(recipe, identity=identity, logged=logged, shapes=variables), of_runs


def _forward(recipe: Recipe, key: PRNGKeyArray, batch: Batch, classes: int) -> tuple[PyTree, list[Array]]:
    """The starting variables, and what is computed outside training."""
    # With as many rows as classes, logits with their axes swapped would seem to fit.
    x, y, _ = batch if len(batch.y) != classes else jax.tree.map(lambda part: part.repeat(2, axis=0), batch)
    rows = "rows × height × width × channels" if len(recipe.row_shape) > 1 else f"rows × {x.shape[1]} features"
    with _blamed(f"Its module fails on {rows}"):
        variables = modes.initialise(recipe.module, key, recipe.inputs(x))
        with modes.checked(recipe.module, training=False):
            logits = recipe.logits(variables, x)
    if "params" not in variables:
        raise InputError("Its module has no parameters to train.")
    if recipe.l2 and not kernels(variables["params"]):
        raise InputError("l2 penalises the parameters that are called kernel, and it has none. Use an objective.")

    fitting = [(len(x), classes), *[(len(x), 1), (len(x),)] * (classes == 2)]
    if (found := getattr(logits, "shape", type(logits).__name__)) not in fitting:
        needed = " or ".join(map(str, fitting))
        raise InputError(f"It gives {found} for {len(x)} rows, but {classes} classes need logits of shape {needed}.")
    with _blamed(f"Its loss fails on logits of shape {logits.shape}"):
        row_losses = recipe.row_losses(logits, y)
    if jnp.shape(row_losses) != (len(x),):
        raise InputError(
            f"Its loss gives shape {jnp.shape(row_losses)} for logits of shape {logits.shape}. It must give one value "
            "for each row: jclf applies the weights and takes the mean."
        )
    return variables, [logits, row_losses]


def _one_step(recipe: Recipe, variables: PyTree, batch: Batch, key: PRNGKeyArray) -> tuple[TrainState, Array]:
    params, collections = variables["params"], {name: part for name, part in variables.items() if name != "params"}
    with _blamed("Its optimizer cannot be made"):
        state = TrainState(params, Carried(collections, {}), recipe.transformation().init(params))
    with _blamed("A step of training fails"), modes.checked(recipe.module, training=True):
        state, loss = recipe.step(state, batch, key)

    changed, logged = state.model_state
    if jnp.ndim(loss) or any(map(jnp.ndim, logged.values())):
        raise InputError("An objective gives one number, such as batch.weights @ losses, and logs single numbers.")
    if taken := logged.keys() & {*CURVES, "seed", "split"}:
        raise InputError(f"The curves already have a column {min(taken)!r}. Log that value under another name.")
    if jax.tree.structure(changed) != jax.tree.structure(collections):
        raise InputError(
            f'Its module adds to its collections ({", ".join(changed)}) at every step. Sow into "losses" what is to '
            "be added to the loss, and log other values from an objective."
        )
    return state, loss


@contextmanager
def _blamed(what: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{what}: {type(error).__name__}: {error}") from error


def inner_values(recipe: Recipe, rows: int, width: int) -> int:
    """How many numbers the module works out on its way through this many rows."""

    def forward(key: jax.Array, x: jax.Array) -> jax.Array:
        return recipe.logits(modes.initialise(recipe.module, key, recipe.inputs(x[:2])), x)

    steps = jax.make_jaxpr(forward)(jax.random.key(0), jax.ShapeDtypeStruct((rows, width), np.float32)).eqns
    return sum(value.aval.size for step in steps for value in step.outvars)
