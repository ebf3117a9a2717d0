"""Ask trained networks about rows, and judge how their training went."""

from collections.abc import Callable, Iterator
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree, Real

from jclf.training import stopping
from jclf.training.devices import BLOCK_ROWS, in_blocks
from jclf.training.examples import ClassWeight, Labels
from jclf.training.history import History
from jclf.training.identity import traced_as
from jclf.training.job import Job
from jclf.training.loop import Trained
from jclf.training.programs import program
from jclf.training.recipe import Recipe

FEW_ROWS = 8
STATUSES = {stopping.RUNNING: "out_of_steps", stopping.CONVERGED: "converged", stopping.DIVERGED: "diverged"}
Rows = Real[np.ndarray, "rows features"]


@program()
def answer(recipe: Recipe, variables: PyTree, x: Array) -> tuple[Float[Array, "networks classes rows"], Array]:
    with traced_as(recipe.identity):
        shares = in_blocks(lambda rows: recipe.probabilities(recipe.logits(variables, rows)), x)
    shares = shares.reshape(-1, *shares.shape[-2:]).astype(np.float32)
    return shares, jnp.where(shares.sum(axis=1) > 0, shares.argmax(axis=1), -1).astype(np.int16)


class Answers:
    """A block of one size at a time: one program serves any number of rows, and the layers' values stay in cache.

    Only a few rows get a smaller block, and rows that are on a device already are taken whole.
    """

    def __init__(self, recipe: Recipe, variables: PyTree) -> None:
        self._trained = jax.device_put((recipe.for_predicting(), variables))
        self._programs: dict[tuple, Callable] = {}

    def probabilities(self, x: Rows) -> Float[np.ndarray, "networks rows classes"]:
        return np.concatenate([shares for shares, _ in self._blocks(x)], axis=2)[:, :, : len(x)].transpose(0, 2, 1)

    def predictions(self, x: Rows) -> Int[np.ndarray, "networks rows"]:
        """The likeliest class, or −1 where the probabilities have overflowed."""
        return np.concatenate([labels for _, labels in self._blocks(x)], axis=1)[:, : len(x)]

    def _blocks(self, x: Rows) -> Iterator[tuple[Array, Array]]:
        size = len(x) if isinstance(x, jax.Array) else FEW_ROWS if len(x) <= FEW_ROWS else BLOCK_ROWS
        if (size, x.dtype) not in self._programs:
            jitted = answer.jitted(*self._trained, jax.ShapeDtypeStruct((size, x.shape[1]), x.dtype))
            self._programs[size, x.dtype] = partial(jitted, *self._trained)
        for start in range(0, len(x), size):
            block = x if len(x) == size else x[start : start + size]
            if len(block) < size:
                block = np.concatenate([block, np.zeros((size - len(block), x.shape[1]), x.dtype)])
            yield self._programs[size, x.dtype](block)


def history_of(trained: Trained, seed: int = 0, network: int = 0) -> History:
    status, epochs = (int(values[seed].ravel()[network]) for values in (trained.status, trained.epochs))
    curves = trained.curves[seed, :epochs].reshape(epochs, trained.curves.shape[2], -1)[:, :, network]
    return History(STATUSES[status], epochs, np.column_stack([np.arange(epochs) + 1, curves]).astype(np.float32))


def judged(
    histories: list[History], answers: Answers, x: Rows, job: Job, class_weight: ClassWeight
) -> list[tuple[History, Labels | None]]:
    """Mark the networks that have overflowed, or collapsed to one class. With each, its labels for the training rows.

    `x` holds those rows, and then any padding.
    """
    rows = len(job.train)
    x = x if isinstance(x, jax.Array) else x[:rows]
    # Without a training error to report, a sample is usually enough to show that neither has happened.
    asks_all = job.score_train or isinstance(x, jax.Array)
    asked = x if asks_all else x[np.linspace(0, rows - 1, min(rows, BLOCK_ROWS), dtype=int)]
    predicted = answers.predictions(asked)[:, :rows]
    one_class, verdicts = np.ptp(predicted, axis=1) == 0, []
    shares = answers.probabilities(x)[:, :rows] if one_class.any() else np.empty((0, 0, 0))
    for network, history in enumerate(histories):
        if history.status == "diverged" or predicted[network].min() < 0:
            history = history._replace(status="diverged")
        elif one_class[network] and not np.ptp(shares[network].argmax(axis=1)):
            collapsed = _knows_only_the_shares(shares[network], job.train.y, job.train.weights(class_weight))
            history = history._replace(status="collapsed") if collapsed else history
        verdicts.append((history, predicted[network] if job.score_train else None))
    return verdicts


def _knows_only_the_shares(probabilities: Float[np.ndarray, "rows classes"], y: Labels, weights: np.ndarray) -> bool:
    """Whether the log loss is hardly under that of guessing the class shares."""
    shares = np.bincount(y, weights) / weights.sum()
    of_truth = probabilities[np.arange(len(y)), y]
    loss = -weights @ np.log(np.maximum(of_truth, 1e-30))
    return bool(loss > -0.98 * weights @ np.log(shares[y]))
