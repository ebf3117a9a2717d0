"""Ask trained networks about rows, and judge how their training went."""

from collections.abc import Iterator

import jax
import numpy as np
from jaxtyping import Array, Float, Int, PyTree, Real

from jclf.core import stopping
from jclf.core.devices import BLOCK_ROWS, full_precision
from jclf.core.learners import Learner
from jclf.core.loop import Trained
from jclf.core.losses import Batch
from jclf.core.programs import program
from jclf.models.candidate import History, Labels

STATUSES = {stopping.RUNNING: "out_of_steps", stopping.CONVERGED: "converged", stopping.DIVERGED: "diverged"}


def probabilities_of(learner: Learner, variables: PyTree, x: np.ndarray) -> Float[np.ndarray, "networks rows classes"]:
    blocks = [shares for shares, _ in _answers(learner, variables, x)]
    return np.concatenate(blocks, axis=2)[:, :, : len(x)].transpose(0, 2, 1)


def predictions_of(learner: Learner, variables: PyTree, x: np.ndarray) -> Int[np.ndarray, "networks rows"]:
    """The likeliest class, or −1 where the probabilities have overflowed."""
    return np.concatenate([labels for _, labels in _answers(learner, variables, x)], axis=1)[:, : len(x)]


def _answers(
    learner: Learner, variables: PyTree, x: Real[np.ndarray, "rows features"]
) -> Iterator[tuple[Array, Array]]:
    """A block of one size at a time: one program serves any number of rows, and the layers' values stay in cache."""
    if len(x) > BLOCK_ROWS:
        learner, variables = jax.device_put((learner, variables))
    jitted = answer.jitted(learner, variables, jax.ShapeDtypeStruct((BLOCK_ROWS, x.shape[1]), x.dtype))
    for start in range(0, len(x), BLOCK_ROWS):
        block = x[start : start + BLOCK_ROWS]
        if len(block) < BLOCK_ROWS:
            block = np.pad(block, ((0, BLOCK_ROWS - len(block)), (0, 0)))
        yield jitted(learner, variables, block)


@program()
@full_precision
def answer(learner: Learner, variables: PyTree, x: Array) -> tuple[Float[Array, "networks classes rows"], Array]:
    _, shares = learner.assess(variables, Batch.of(x, np.zeros(len(x), np.int32)))
    shares = shares.reshape(-1, *shares.shape[-2:]).astype(np.float32)
    return shares, jax.numpy.where(shares.sum(axis=1) > 0, shares.argmax(axis=1), -1).astype(np.int16)


def history_of(trained: Trained, seed: int = 0, network: int = 0) -> History:
    status, epochs = (int(values[seed].ravel()[network]) for values in (trained.status, trained.epochs))
    curves = trained.curves[seed, :epochs].reshape(epochs, 3, -1)[:, :, network]
    return History(STATUSES[status], epochs, np.column_stack([np.arange(epochs) + 1, curves]).astype(np.float32))


def knows_only_the_shares(probabilities: Float[np.ndarray, "rows classes"], y: Labels, weights: np.ndarray) -> bool:
    """Whether the log loss is hardly under that of guessing the class shares."""
    shares = np.bincount(y, weights) / weights.sum()
    loss = -weights @ np.log(np.maximum(probabilities[np.arange(len(y)), y], 1e-30))
    return bool(loss > -0.98 * weights @ np.log(shares[y]))
