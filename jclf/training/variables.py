"""A network's Flax variables as the named arrays that a model file holds."""

from collections.abc import Mapping

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import PyTree

from jclf.core.layers import as_layers, as_variables
from jclf.errors import InputError

PREFIX = "variables/"
SLASH = "%2F"
"""For one within a name, as `nn.WeightNorm` writes them."""


def flat_variables(variables: PyTree) -> dict[str, np.ndarray]:
    flat = {}
    for path, leaf in flatten_dict(variables).items():
        name = PREFIX + "/".join(part.replace("/", SLASH) for part in path)
        if not hasattr(leaf, "dtype"):
            raise InputError(f"A model keeps each variable as one array, and {name} is a {type(leaf).__name__}.")
        flat[name] = leaf if leaf.dtype.kind != "V" else leaf.astype(np.float32)  # NumPy cannot save bfloat16.
    return flat


def nested_variables(params: Mapping[str, np.ndarray]) -> PyTree:
    paths = {name: name.split("/")[1:] for name in params if name.startswith(PREFIX)}
    return unflatten_dict(
        {tuple(part.replace(SLASH, "/") for part in path): params[name] for name, path in paths.items()}
    )


def with_inputs(variables: PyTree, columns: int) -> PyTree:
    """The variables of `Layers` for this many columns: with rows of zeros added for padding, or taken off again."""
    first, *later = as_layers(variables)
    kernel = np.zeros((columns, first.kernel.shape[1]), first.kernel.dtype)
    kernel[: len(first.kernel)] = first.kernel[:columns]
    return as_variables([first._replace(kernel=kernel), *later])
