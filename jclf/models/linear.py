"""What logistic regression and the perceptron share: one set of weights, trained by the common loop."""

from typing import Any

import jax
import numpy as np
from jaxtyping import PRNGKeyArray, PyTree

from jclf.core.devices import first_device
from jclf.core.losses import Batch
from jclf.core.solvers import Solver, members_of
from jclf.core.training import NEVER, Task, train
from jclf.models.candidate import Context, History, history_of


def train_one(
    objective: Any,
    start: PyTree,
    batch: Batch,
    key: PRNGKeyArray,
    context: Context,
    *,
    solver: Solver,
    rows: int,
    epochs: int,
    learning_rate: float = 1.0,
    penalty: float = 0.0,
    tolerance: float = 0.0,
    patience: int = NEVER,
    batch_size: int | None = None,
) -> tuple[PyTree, History]:
    task = Task(
        objective=objective,
        members=members_of(start),
        train=batch,
        validation=None,
        rows=rows,
        epochs=epochs,
        learning_rate=np.array([learning_rate], np.float32),
        penalty=np.array([penalty], np.float32),
        tolerance=np.array([tolerance], np.float32),
        patience=np.array([patience], np.int32),
        solver=solver,
        batch_size=batch_size,
    )
    one_seed = jax.tree.map(lambda leaf: leaf[None], start)
    state = train(task, key[None], one_seed, first_device(context.mesh), context.tick)
    return jax.tree.map(lambda leaf: leaf[0].astype(np.float64), state.kept), history_of(state, 0, 0)
