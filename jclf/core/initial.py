"""Starting weights, as a function of a key."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jclf.core.activations import Activation
from jclf.core.backprop import Layer

BLOCK = 1 << 13


@partial(jax.jit, static_argnums=2)
def _draw(key: PRNGKeyArray, block: int, size: int) -> Float[Array, " size"]:
    return jax.random.uniform(jax.random.fold_in(key, block), (size,), jnp.float32, -1, 1)


def uniform_stream(key: PRNGKeyArray, count: int) -> Float[np.ndarray, " count"]:
    """The first `count` values on −1..1 of the key's endless stream.

    Drawing an array per layer would compile a program per shape, which takes longer than training a small
    network does. Fixed blocks compile once.
    """
    return np.concatenate([_draw(key, block, BLOCK) for block in range(math.ceil(count / BLOCK))])[:count]


def initial_layers(
    key: PRNGKeyArray, sizes: Sequence[int], activation: Activation, init_range: float | None = None
) -> list[Layer]:
    """Weights and biases uniform on ±init_range, or by default on Glorot's ±√(6 / (inputs + units)).

    Glorot's range assumes a slope of 1 at zero. The logistic's is ¼, and without a wider range between its
    hidden layers a deep network starts on a plateau.
    """
    counts = [(inputs + 1) * units for inputs, units in pairwise(sizes)]
    draws = np.split(uniform_stream(key, sum(counts)), np.cumsum(counts)[:-1])
    layers = []
    for depth, (values, (inputs, units)) in enumerate(zip(draws, pairwise(sizes), strict=True)):
        gain = 4 if activation.name == "logistic" and 0 < depth < len(counts) - 1 else 1
        limit = gain * math.sqrt(6 / (inputs + units)) if init_range is None else init_range
        weights = limit * values.reshape(inputs + 1, units)
        layers.append(Layer(weights[:-1], weights[-1]))
    return layers
