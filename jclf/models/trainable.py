"""What `Network` and `MLP` share: a Flax module, a loss and an optimiser, handed to `core.loop`."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from operator import itemgetter
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from jclf.core import loop, losses
from jclf.core.devices import BLOCK_ROWS, aligned_zeros, on_accelerator, rounded_up
from jclf.core.learners import FlaxLearner, Learner, Solver
from jclf.core.programs import outline_of
from jclf.core.stopping import NEVER, Stopping
from jclf.errors import InputError
from jclf.models.answers import history_of, knows_only_the_shares, predictions_of, probabilities_of
from jclf.models.batches import Batches, Layout, batches_for, padded_batch
from jclf.models.candidate import Candidate, Context, Fit, History, Job, Labels, Outcome, Params, Probabilities, grouped
from jclf.models.examples import Encoded, Examples, Shape
from jclf.models.identity import Code
from jclf.models.scaling import Scaling, scaling_for
from jclf.models.settings import is_count

TINY_STEP = 200_000
"""Rows in a batch × weights. Under this, a step on a CPU is mostly overhead, which a `vmap` over seeds shares."""
PRECISIONS = ("float32", "tensorfloat32", "bfloat16")
LARGE_DATA, LARGE_STEP = 2_000_000, 1_000_000
"""Rows × features, and rows in a batch × weights, from which matrix products are most of the work."""


class Setup(NamedTuple):
    """A bundle of networks, ready for the loop."""

    learner: Learner
    solver: Solver
    variables: PyTree
    """The starting point, with a leading axis of seeds."""
    batches: Batches
    finish: Callable[[PyTree, int], PyTree] = lambda variables, seed: variables
    """From one seed's variables as they were trained, to those that `learner` predicts with."""
    unpack: Callable[[PyTree], PyTree] = lambda variables: variables
    """From there to the Flax variables of the first network."""


class Result(NamedTuple):
    """One seed of a bundle after training."""

    seed: int
    networks: list[int]
    """Their places in the bundle."""
    variables: PyTree
    histories: list[History]
    train_predicted: Sequence[Labels | None]


class Trainable(Candidate):
    loss: Any
    hidden: Any
    l2: float = 0.0
    epochs: int | None
    batch_size: int | None
    early_stopping: bool = False
    validation_fraction: float = 0.15
    tolerance: float = 0.0
    patience: int | None = None
    precision: str | None

    uses_seed: ClassVar[bool] = True

    @abstractmethod
    def flax(self, params: Params) -> tuple[Any, PyTree]:
        """The trained network as a Flax module and its variables. It expects `scaled` rows."""

    @abstractmethod
    def to_params(self, variables: PyTree, train: Examples) -> Params:
        """The inverse of `flax`: named arrays that a model file can hold."""

    @classmethod
    @abstractmethod
    def setup(cls, bundle: Sequence[Self], job: Job, keys: PRNGKeyArray) -> Setup:
        """The learner, the solver and the starting weights for these resolved candidates."""

    @property
    def length(self) -> int:
        """Once resolved, the most epochs that it trains for."""
        assert self.epochs is not None
        return self.epochs

    @property
    def widths(self) -> tuple[int, ...]:
        return self.hidden if isinstance(self.hidden, tuple) else (self.hidden,)

    def row_shape(self, params: Params) -> tuple[int, ...]:
        return (-1,)

    def fit(self, train: Examples, key: PRNGKeyArray, context: Context) -> Fit:
        job = Job(train, train.x[:0], train.y[:0], [0], score_train=False, score_epochs=False, context=context)
        ((setup, (result,)),) = _train([self], [job], key[None])
        params = self.to_params(setup.unpack(result.variables), train)
        return Fit(scaling_for(train, self.scale)._asdict() | params, result.histories[0])

    @classmethod
    def evaluate(cls, bundle: Sequence[Self], job: Job) -> Iterator[tuple[Self, int, Outcome]]:
        return iter(cls.evaluate_splits(bundle, [job])[0])

    @classmethod
    def evaluate_splits(cls, bundle: Sequence[Self], jobs: Sequence[Job]) -> list[list[tuple[Self, int, Outcome]]]:
        trained = _train(bundle, jobs, jax.vmap(jax.random.key)(np.array(jobs[0].seeds, np.uint32)))
        return [list(_outcomes(bundle, job, *own)) for job, own in zip(jobs, trained, strict=True)]

    @classmethod
    def working_bytes(cls, bundle: Sequence[Self], shape: Shape) -> int:
        """A module's inner values are unknown, so this guesses ten for each input. Too low a guess costs a retry."""
        network = bundle[0].resolved(shape)
        return int(
            4 * (8 * network.complexity(shape) + 10 * (network.batch_size or shape.rows) * network.inputs(shape))
        )

    def scaled(self, params: Params, x: Encoded) -> np.ndarray:
        """The rows as the module takes them, but flat. A module may have been given columns of padding."""
        return Scaling.of(params).apply(x, shape=(len(x), int(params["width"])) if "width" in params else None)

    def probabilities(self, params: Params, x: Encoded) -> Probabilities:
        return probabilities_of(*self._trained(params), self.scaled(params, x))[0].copy()

    def apply(self, params: Params, x: Float[Array, "rows features"]) -> Float[Array, "rows classes"]:
        learner, variables = self._trained(params)
        padding = int(params.get("width", x.shape[1])) - x.shape[1]
        logits = learner.logits(variables, jnp.pad(Scaling.of(params).traced(x), ((0, 0), (0, padding))))
        return losses.probabilities_under(learner.loss, logits.reshape(len(x), -1))

    def probe(self, params: Params) -> np.ndarray:
        """Logits for fixed rows of many sizes: what a saved model knows its code by, under any version of Python."""
        learner, variables = self._trained(params)
        sizes, features = np.repeat([0.1, 1, 10, 100, 1000], 4), len(params["centre"])
        rows = sizes[:, None] * np.sin(np.arange(len(sizes) * features) ** 2).reshape(len(sizes), features)
        return np.asarray(learner.logits(variables, jnp.asarray(rows, np.float32)), np.float32).reshape(len(rows), -1)

    def _trained(self, params: Params) -> tuple[FlaxLearner, PyTree]:
        module, variables = self.flax(params)
        loss = losses.squared_error if self.loss_function is losses.squared_error else losses.cross_entropy
        return FlaxLearner(Code(module), loss, None, row_shape=self.row_shape(params)), variables

    @property
    def loss_function(self) -> Any:
        """Built-in losses as themselves, and a user's in a form that `jit` tells apart from other code."""
        loss = losses.LOSSES[self.loss] if isinstance(self.loss, str) else self.loss
        return loss if loss in losses.LOSSES.values() else Code(loss)

    def flax_learner(
        self, module: Any, train: Examples, batches: Batches, row_shape: tuple[int, ...] = (-1,)
    ) -> FlaxLearner:
        penalty = np.float32(self.l2 / batches.total_weight)
        scaling, precision = self.byte_scaling(train, batches), self.precision_for(train.shape)
        return FlaxLearner(Code(module), self.loss_function, penalty, scaling, row_shape, precision)

    def precision_for(self, shape: Shape) -> str:
        """By default bfloat16 is only for large work in minibatches, whose own noise is far above its rounding."""
        batch_size = self.resolved(shape).batch_size or shape.rows
        large = shape.rows * self.inputs(shape) > LARGE_DATA or batch_size * self.complexity(shape) > LARGE_STEP
        return self.precision or ("bfloat16" if large and 4 * batch_size < shape.rows else "float32")

    def batches(self, job: Job, shape: tuple[int, int]) -> Batches:
        """The job's rows, padded to `shape`."""
        rows = job.train.shape.rows
        as_bytes = job.train.x.dtype == np.uint8 and 4 * (self.batch_size or rows) < rows
        if self.batch_size and self.batch_size < len(job.train) and not self.early_stopping:
            # Padding costs a loop over batches nothing. This much lets the refit share the folds' program.
            shape = rounded_up(rows, steps=8), shape[1]
        validation_fraction = self.validation_fraction if self.early_stopping else None
        layout = Layout(self.scale, self.class_weight, validation_fraction, shape, as_bytes)
        return batches_for(job.train, layout, job.context.mesh)

    def byte_scaling(self, train: Examples, batches: Batches) -> Float[np.ndarray, "2 features"] | None:
        if batches.x.dtype != np.uint8:
            return None
        padding = batches.x.shape[1] - train.x.shape[1]
        return np.pad(np.array(scaling_for(train, self.scale), np.float32), ((0, 0), (0, padding)))

    def in_words(self, shape: Shape) -> str:
        return f"a neural network with {self.complexity(shape):,} weights"

    def has_tiny_steps(self, shape: Shape) -> bool:
        return (self.resolved(shape).batch_size or shape.rows) * self.complexity(shape) < TINY_STEP

    def check_loss(self, logits: Any, labels: np.ndarray) -> None:
        """`logits` need only have a shape and a type."""
        if isinstance(self.loss, str):
            return
        try:
            found = getattr(jax.eval_shape(lambda *both: self.loss(*both), logits, labels), "shape", None)
        except Exception as error:
            raise InputError(f"The loss of {self} fails on logits of shape {logits.shape}: {error}") from error
        if found != labels.shape:
            raise InputError(
                f"The loss of {self} gives shape {found} for logits of shape {logits.shape}. It must give one value "
                f"for each row, shape {labels.shape}: jclf applies the weights and takes the mean."
            )

    def _check_hidden(self) -> None:
        sizes = tuple(self.hidden) if isinstance(self.hidden, list | tuple | np.ndarray) else (self.hidden,)
        if not all(map(is_count, sizes)):
            raise InputError(f"hidden sizes must be whole numbers of at least 1, not {self.hidden!r}.")
        object.__setattr__(self, "hidden", int(sizes[0]) if len(sizes) == 1 else tuple(map(int, sizes)))

    def _check_training_settings(self) -> None:
        if not callable(self.loss):
            self._require_choice("loss", tuple(losses.LOSSES))
        for name in ("batch_size", "epochs", "patience"):
            self._require_count(name, optional=True)
        self._require_choice("precision", (None, *PRECISIONS))
        self._require_number("l2", at_least=0)
        self._require_number("tolerance", at_least=0)
        self._require_number("validation_fraction", above=0, below=1)


def _train(bundle: Sequence[Any], jobs: Sequence[Job], keys: PRNGKeyArray) -> list[tuple[Setup, list[Result]]]:
    """Train on each job's rows. Splits whose problems have the same outline train at once."""
    networks, context = [network.resolved(jobs[0].train.shape) for network in bundle], jobs[0].context
    first, seeds = networks[0], len(keys)
    if spare := -seeds % context.mesh.size:  # Every device needs as many seeds, so some are repeated.
        keys = keys[np.arange(seeds + spare) % seeds]
    # A bundle is either networks side by side, or one network after several numbers of epochs.
    lengths = sorted({network.length for network in networks})
    setups = [first.setup(networks, job, keys) for job in jobs]
    problems = [_problem(networks, setup, job) for setup, job in zip(setups, jobs, strict=True)]
    if on_accelerator():
        problems = [loop.with_fixed_loops(problem, lengths) for problem in problems]

    results: list[list[Result]] = [[] for _ in jobs]
    for folds in grouped(range(len(jobs)), lambda fold: outline_of((problems[fold], setups[fold].variables))):
        starts = [setups[fold].variables for fold in folds]
        stages = loop.run_folds([problems[fold] for fold in folds], keys, starts, lengths, *context)
        for length, by_fold in zip(lengths, stages, strict=True):
            ending = [index for index, network in enumerate(networks) if network.length == length]
            for (fold, trained), seed in product(zip(folds, by_fold, strict=True), range(seeds)):
                variables = setups[fold].finish(jax.tree.map(itemgetter(seed), trained.variables), seed)
                histories = [history_of(trained, seed, network) for network in range(len(ending))]
                judged, predicted = _judged(setups[fold], variables, histories, jobs[fold], first.class_weight)
                results[fold].append(Result(seed, ending, variables, judged, predicted))
    return list(zip(setups, results, strict=True))


def _problem(networks: Sequence[Any], setup: Setup, job: Job) -> loop.Problem:
    first, batches = networks[0], setup.batches
    each = [Stopping.after(network.patience or NEVER, network.tolerance) for network in networks]
    stopping = each[0] if isinstance(setup.learner, FlaxLearner) else jax.tree.map(lambda *all: np.stack(all), *each)
    held_out = None
    if job.score_epochs:
        held_out = padded_batch(_queries(job, first.scale, batches), job.truth, np.ones(len(job.truth)))
    return loop.Problem(
        learner=setup.learner,
        solver=setup.solver,
        stopping=stopping,
        data=batches.data,
        rows=batches.rows,
        batch_size=first.batch_size if first.batch_size and first.batch_size < batches.rows else None,
        validation=batches.validation,
        held_out=held_out,
    )


def _outcomes(
    bundle: Sequence[Any], job: Job, setup: Setup, results: list[Result]
) -> Iterator[tuple[Any, int, Outcome]]:
    queries = _queries(job, bundle[0].scale, setup.batches)
    for result in results:
        answers = probabilities_of(setup.learner, result.variables, queries)
        for index, history, on_train, shares in zip(
            result.networks, result.histories, result.train_predicted, answers, strict=True
        ):
            yield bundle[index], job.seeds[result.seed], Outcome(history, on_train, shares.argmax(axis=1), shares)


def _queries(job: Job, scale: str, batches: Batches) -> np.ndarray:
    """The held-out rows in the form of the training rows."""
    shape = len(job.queries), batches.x.shape[1]
    if batches.x.dtype == job.queries.dtype == np.uint8 and job.queries.shape == shape:
        aligned = aligned_zeros(shape, np.uint8)
        aligned[:] = job.queries
        return aligned
    return scaling_for(job.train, scale).apply(job.queries, shape=shape)


def _judged(
    setup: Setup, variables: PyTree, histories: list[History], job: Job, class_weight: Any
) -> tuple[list[History], list]:
    """Mark the networks that have overflowed, and those that have collapsed to one class for every row."""
    x = setup.batches.x[: len(job.train)]
    # Without a training error to report, a sample is usually enough to show that neither has happened.
    asked = x if job.score_train else x[np.linspace(0, len(x) - 1, min(len(x), BLOCK_ROWS), dtype=int)]
    predicted = predictions_of(setup.learner, variables, asked)
    one_class, judged = np.ptp(predicted, axis=1) == 0, []
    shares = probabilities_of(setup.learner, variables, x) if one_class.any() else np.empty(0)
    for network, history in enumerate(histories):
        if history.status == "diverged" or predicted[network].min() < 0:
            history = history._replace(status="diverged")
        elif one_class[network] and not np.ptp(shares[network].argmax(axis=1)):
            collapsed = knows_only_the_shares(shares[network], job.train.y, job.train.weights(class_weight))
            history = history._replace(status="collapsed") if collapsed else history
        judged.append(history)
    return judged, list(predicted) if job.score_train else [None] * len(judged)
