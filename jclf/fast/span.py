"""With fewer rows than features, a first layer can train in the span of the rows.

The loss sees a unit's weights only through the rows. Whatever part of them lies outside that span meets only the
penalty, so it keeps its direction, and one number can stand for it: its length, as the weight of a column of zeros.
L-BFGS and descent take the same steps in any orthonormal basis, so the result is the same. Adam's would not be.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from jax.sharding import Mesh
from jaxtyping import Float, PyTree

from jclf.core.layers import as_layers, as_variables
from jclf.fast.packing import can_replace_rows, packed
from jclf.training.devices import replicate
from jclf.training.networks import Setup

Basis = Float[np.ndarray, "features rows"]


def suits_span(setup: Setup) -> bool:
    rows, columns = setup.x.shape
    return can_replace_rows(setup) and 2 * rows < columns


def basis_of(x: Float[np.ndarray, "rows features"]) -> Basis:
    return np.linalg.qr(x.T)[0]


def packed_in_span(setups: Sequence[Setup], basis: Basis, uses_lbfgs: bool, mesh: Mesh) -> Setup:
    """As `packing.packed`, but it trains on a column for each row, and one of zeros."""
    shrunk = [setup._replace(starts=[_shrunk(start, basis) for start in setup.starts]) for setup in setups]
    together = packed(shrunk, uses_lbfgs)

    def finish(variables: PyTree, seed: int) -> PyTree:
        first, *later = variables["params"]["layers"]
        start = np.hstack([as_layers(setup.starts[seed])[0].kernel for setup in setups]).T
        shrunk_start = together.starts[seed]["params"]["layers"][0].kernel
        with np.errstate(all="ignore"):  # a diverged network's weights are infinite, and stay its own
            kept = first.kernel[:, -1:] / shrunk_start[:, -1:]
            kernel = kept * start + (first.kernel - kept * shrunk_start)[:, :-1] @ basis.T
        return {"params": {"layers": [first._replace(kernel=kernel), *later]}}

    x = np.pad(together.x @ basis, ((0, 0), (0, 1)))
    problem = replace(together.problem, data=together.problem.data._replace(x=replicate(x, mesh)))
    return together._replace(problem=problem, finish=finish)


def _shrunk(variables: PyTree, basis: Basis) -> PyTree:
    first, *later = as_layers(variables)
    inside = basis.T @ first.kernel
    length = np.linalg.norm(first.kernel - basis @ inside, axis=0, keepdims=True)
    return as_variables([first._replace(kernel=np.vstack([inside, length])), *later])
