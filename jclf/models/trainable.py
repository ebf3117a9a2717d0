"""What all networks share. Each states its `recipe`, and `trained` trains it."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from jclf.core import losses
from jclf.errors import InputError
from jclf.fast import steering
from jclf.fast.packed import SideBySide, unpack
from jclf.models.built_in import BuiltIn
from jclf.models.candidate import Bundled, Fit
from jclf.models.settings import (
    Unsaved,
    is_count,
    is_plain,
    require_choice,
    require_count,
    require_number,
    require_unset,
)
from jclf.training import devices, networks, tracing
from jclf.training.answers import Answers
from jclf.training.examples import Encoded, Examples, Probabilities, Shape
from jclf.training.grouping import grouped
from jclf.training.job import Context, Job, Outcome
from jclf.training.memo import Params
from jclf.training.networks import Result, Setup
from jclf.training.recipe import Recipe
from jclf.training.scaling import Scaling, scaling_for
from jclf.training.variables import flat_variables, nested_variables, with_inputs

TINY_STEP = 200_000
"""Rows in a batch × weights. Under this, a step on a CPU is mostly overhead, which a `vmap` over seeds shares."""
PRECISIONS = ("float32", "tensorfloat32", "bfloat16")
LARGE_DATA, LARGE_STEP = 2_000_000, 1_000_000
"""Rows × features, and rows in a batch × weights, from which matrix products are most of the work."""


class Trainable(BuiltIn, Bundled):
    precision: str | None
    uses_seed: ClassVar[bool] = True

    @abstractmethod
    def recipe(self, shape: Shape) -> Recipe:
        """How it is trained on data of this shape."""

    @abstractmethod
    def module_for(self, classes: int, numbers: int) -> Any:
        """Its Flax module, for this many classes and numeric columns."""

    def identified(self, shape: Shape) -> Self:
        recipe, known = self.recipe(shape), super().identified(shape)
        if known.identity or not is_plain(self.settings):
            for value in self.settings.values():
                if isinstance(value, Unsaved):
                    value()
            try:
                recipe, identity = tracing.identified(recipe, shape, self.inputs(shape))
            except InputError as error:
                raise InputError(f"{self} cannot be trained. {error}") from error.__cause__
            return known._knowing(_recipe=recipe, identity=known.identity or identity)
        return known._knowing(_recipe=recipe)

    def known_recipe(self, shape: Shape) -> Recipe:
        return vars(self).get("_recipe") or vars(self.identified(shape))["_recipe"]

    def __getstate__(self) -> dict[str, Any]:
        """scikit-learn pickles its estimators, and a recipe holds functions that cannot be."""
        return {name: value for name, value in vars(self).items() if name != "_recipe"}

    # Training

    def fit(self, train: Examples, key: PRNGKeyArray, context: Context) -> Fit:
        return self.fit_bundle([self], train, key, context)[self]

    @classmethod
    def fit_bundle(
        cls, bundle: Sequence[Self], train: Examples, key: PRNGKeyArray, context: Context
    ) -> dict[Self, Fit]:
        """`fit` for each of them, in one run of the loop."""
        job = Job(train, train.x[:0], train.y[:0], [0], score_train=False, score_epochs=False, context=context)
        return {
            network: Fit(
                network._params(setup.problem.recipe, result.variables, place, train), result.networks[place][0]
            )
            for setup, result in cls.trained(bundle, [job], key[None])
            for place, alike in enumerate(grouped(bundle, cls.whole_run))
            for network in alike
            if network.length(train.shape) == result.length
        }

    def _params(self, recipe: Recipe, variables: PyTree, place: int, train: Examples) -> Params:
        """All that predicting needs. `place` is this network's among any that were trained side by side."""
        width = recipe.batching.module_width(train)
        if isinstance(recipe.module, SideBySide):
            variables = unpack(recipe.module.members, variables, place)
        if recipe.batching.padding == "generous":
            variables = with_inputs(variables, width)
        row_shape = (width,) if recipe.row_shape == (-1,) else recipe.row_shape
        shapes = {"sizes": np.array([train.shape.classes, train.shape.numbers]), "row_shape": np.array(row_shape)}
        return Params(**scaling_for(train, self.scale)._asdict(), **flat_variables(variables), **shapes)

    @classmethod
    def trained(cls, bundle: Sequence[Self], jobs: Sequence[Job], keys: PRNGKeyArray) -> Iterator[tuple[Setup, Result]]:
        """The networks of a bundle share one run of the loop: side by side, or by leaving it after different epochs."""
        first, shape = bundle[0], jobs[0].train.shape
        recipes = [alike[0].known_recipe(shape) for alike in grouped(bundle, cls.whole_run)]
        setups = []
        for job in jobs:
            each = [networks.set_up(recipe, job, keys, steering.COMPILE_QUICKLY) for recipe in recipes]
            setups.append(steering.steered(first.packed(each, job), first.precision_for(shape)))
        lengths = sorted({network.length(shape) for network in bundle})
        return ((setups[result.split], result) for result in networks.train(setups, jobs, keys, lengths))

    def packed(self, setups: Sequence[Setup], job: Job) -> Setup:
        """One setup for all the networks of its bundle. Only `MLP` has bundles of several."""
        return setups[0]

    def whole_run(self) -> Self:
        """The network of whose training this one's is the first part."""
        return self

    def length(self, shape: Shape) -> int:
        """The most epochs that it trains for."""
        return int(self.known_recipe(shape).stopping.epochs)

    def step_rows(self, shape: Shape) -> int:
        return min(self.known_recipe(shape).batching.size or shape.rows, shape.rows)

    def precision_for(self, shape: Shape) -> str:
        """By default bfloat16 is only for large work in minibatches, whose own noise is far above its rounding."""
        rows = self.step_rows(shape)
        large = shape.rows * self.inputs(shape) > LARGE_DATA or rows * self.complexity(shape) > LARGE_STEP
        return self.precision or ("bfloat16" if large and 4 * rows < shape.rows else "float32")

    # In a sweep

    @classmethod
    def bundles(cls, candidates: Sequence[Self], shape: Shape) -> list[list[Self]]:
        return grouped(candidates, cls.whole_run)

    @classmethod
    def evaluate(cls, bundle: Sequence[Self], job: Job) -> Iterable[tuple[Self, int, Outcome]]:
        return cls.evaluate_splits(bundle, [job])[0]

    @classmethod
    def evaluate_splits(cls, bundle: Sequence[Self], jobs: Sequence[Job]) -> list[list[tuple[Self, int, Outcome]]]:
        """`evaluate` for jobs that differ only in their rows. They can train all at once."""
        keys, shape = jax.vmap(jax.random.key)(np.array(jobs[0].seeds, np.uint32)), jobs[0].train.shape
        by_split: list[list] = [[] for _ in jobs]
        for setup, result in cls.trained(bundle, jobs, keys):
            seed, held_out = jobs[0].seeds[result.seed], result.answers.probabilities(setup.queries)
            for alike, judged, shares in zip(grouped(bundle, cls.whole_run), result.networks, held_out, strict=True):
                outcome = Outcome(*judged, shares.argmax(axis=1), shares)
                by_split[result.split] += [(n, seed, outcome) for n in alike if n.length(shape) == result.length]
        return by_split

    @classmethod
    def working_bytes(cls, bundle: Sequence[Self], shape: Shape) -> int:
        """About how much memory a bundle needs for each seed and split that trains at once, besides the rows.

        On a CPU that is a guess, of ten inner values for each input. Too low a guess costs a retry.
        """
        network = bundle[0]
        values = 10 * network.step_rows(shape) * network.inputs(shape)
        if devices.on_accelerator():
            rows = max(network.step_rows(shape), min(shape.rows, devices.BLOCK_ROWS))
            values = max(values, 2 * tracing.inner_values(network.known_recipe(shape), rows, network.inputs(shape)))
        return int(4 * (8 * network.complexity(shape) + values))

    def convolves(self, shape: Shape) -> bool:
        """Under a `vmap`, the gradient of a convolution has no fast kernel on any device."""
        return False

    def maps_over_seeds(self, shape: Shape) -> bool:
        """Whether its seeds should share a `vmap` even on a CPU."""
        return self.step_rows(shape) * self.complexity(shape) < TINY_STEP

    # Predicting

    def flax(self, params: Params) -> tuple[Any, PyTree]:
        """The trained network as a Flax module and its variables. It expects `scaled` rows."""
        return self.module_for(*params["sizes"].tolist()), nested_variables(params)

    def scaled(self, params: Params, x: Encoded) -> np.ndarray:
        """The rows as the module takes them, but flat. A module may have been given columns of padding."""
        return Scaling.of(params).apply(x, shape=(len(x), int(params["row_shape"].prod())))

    def probabilities(self, params: Params, x: Encoded) -> Probabilities:
        def answers() -> Answers:
            recipe, variables = self._to_predict(params)
            if self.code_to_predict and not is_plain(getattr(self, self.code_to_predict)):
                recipe = tracing.for_predicting(recipe, variables, int(params["row_shape"].prod()))
            return Answers(recipe, variables)

        return params.memo.get(self, answers).probabilities(self.scaled(params, x))[0].copy()

    def apply(self, params: Params, x: Float[Array, "rows features"]) -> Float[Array, "rows classes"]:
        (recipe, variables), padding = self._to_predict(params), int(params["row_shape"].prod()) - x.shape[1]
        logits = recipe.logits(variables, jnp.pad(Scaling.of(params).traced(x), ((0, 0), (0, padding))))
        return recipe.probabilities(logits).T

    def probe(self, params: Params) -> np.ndarray:
        """Logits for fixed rows of many sizes: what a saved model knows its code by, under any version of JAX."""
        recipe, variables = self._to_predict(params)
        sizes, features = np.repeat([0.1, 1, 10, 100, 1000], 4), len(params["centre"])
        rows = sizes[:, None] * np.sin(np.arange(len(sizes) * features) ** 2).reshape(len(sizes), features)
        return np.asarray(recipe.logits(variables, jnp.asarray(rows, np.float32)), np.float32).reshape(len(rows), -1)

    def _to_predict(self, params: Params) -> tuple[Recipe, PyTree]:
        (module, variables), row_shape = self.flax(params), tuple(params["row_shape"].tolist())
        row_shape = row_shape if len(row_shape) > 1 else (-1,)
        return Recipe(module=module, loss=loss_function(self.settings.get("loss")), row_shape=row_shape), variables

    def in_words(self, shape: Shape) -> str:
        return f"a neural network{self.on_features} with {self.complexity(shape):,} weights"


def loss_function(loss: Any) -> losses.Loss:
    return loss if callable(loss) else losses.LOSSES[loss or "cross_entropy"]


def widths_of(hidden: Any) -> tuple[int, ...]:
    """The units of each hidden layer, from one number or several."""
    sizes = tuple(hidden) if isinstance(hidden, list | tuple | np.ndarray) else (hidden,)
    if not all(map(is_count, sizes)):
        raise InputError(f"hidden sizes must be whole numbers of at least 1, not {hidden!r}.")
    return tuple(map(int, sizes))


def widths_in_words(network: Any) -> str:
    """Such as "10 + 5"."""
    return " + ".join(map(str, widths_of(network.hidden)))


def check_hidden(network: Any) -> None:
    widths = widths_of(network.hidden)
    object.__setattr__(network, "hidden", widths[0] if len(widths) == 1 else widths)


def check_training_settings(network: Any) -> None:
    """Those that `MLP` and `Network` share."""
    if not callable(network.loss):
        require_choice(network, "loss", tuple(losses.LOSSES))
    for name in ("batch_size", "epochs"):
        require_count(network, name, optional=True)
    require_choice(network, "precision", (None, *PRECISIONS))
    require_number(network, "l2", at_least=0)
    require_number(network, "tolerance", at_least=0)
    require_number(network, "validation_fraction", above=0, below=1)
    if not network.early_stopping:
        require_unset(network, "validation_fraction", "it is for early_stopping=True")
    if network.patience is None:
        require_unset(network, "tolerance", "with no patience, training never stops early")
