"""One model and one seed through the common loop, for logistic regression and the perceptron."""

import jax
import numpy as np
from jaxtyping import PRNGKeyArray, PyTree

from jclf.core import loop
from jclf.core.devices import first_device, on_accelerator
from jclf.models.answers import history_of
from jclf.models.candidate import Context, History


def train_one(
    problem: loop.Problem, start: PyTree, key: PRNGKeyArray, epochs: int, context: Context
) -> tuple[PyTree, History]:
    variables = {"params": jax.tree.map(lambda leaf: leaf[None], start)}
    problem = loop.with_fixed_loops(problem, [epochs]) if on_accelerator() else problem
    (trained,) = loop.run(problem, key[None], variables, [epochs], first_device(context.mesh), context.tick)
    return jax.tree.map(lambda leaf: leaf[0].astype(np.float64), trained.variables["params"]), history_of(trained)
