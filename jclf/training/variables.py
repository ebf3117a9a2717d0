"""A network's Flax variables as the named arrays that a model file holds."""

from collections.abc import Mapping

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import PyTree

from jclf.core.layers import as_layers, as_variables

PREFIX = "variables/"


def flat_variables(variables: PyTree) -> dict[str, np.ndarray]:
    flat = flatten_dict(variables, sep="/")
    # NumPy cannot save the likes of bfloat16, which float32 holds exactly.
    return {PREFIX + name: leaf if leaf.dtype.kind != "V" else leaf.astype(np.float32) for name, leaf in flat.items()}


def nested_variables(params: Mapping[str, np.ndarray]) -> PyTree:
    return unflatten_dict({name.removeprefix(PREFIX): v for name, v in params.items() if name.startswith(PREFIX)}, "/")


def with_inputs(variables: PyTree, columns: int) -> PyTree:
    """The variables of `Layers` for this many columns: with rows of zeros added for padding, or taken off again."""
    first, *later = as_layers(variables)
    kernel = np.zeros((columns, first.kernel.shape[1]), first.kernel.dtype)
    kernel[: len(first.kernel)] = first.kernel[:columns]
    return as_variables([first._replace(kernel=kernel), *later])
