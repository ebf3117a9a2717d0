"""The multilayer perceptron as a Flax module, and its starting weights as a function of a key."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, PyTree
from numpy.typing import DTypeLike

BLOCK = 1 << 13


class Layers(nn.Module):
    """Dense layers from features to logits: z = h·W + b, and h = f(z) for all but the last.

    >>> network, x = Layers(hidden=(3,), outputs=2, activation=jnp.tanh), jnp.ones((5, 4))
    >>> variables = network.init(jax.random.key(0), x)
    >>> jax.jit(network.apply)(variables, x).shape
    (5, 2)
    """

    hidden: Sequence[int]
    outputs: int
    activation: Callable[[Array], Array]
    dropout: float = 0.0
    init_range: float | None = None
    inner_gain: float = 1.0

    @nn.compact
    def __call__(self, x: Float[Array, "rows features"], train: bool = False) -> Float[Array, "rows outputs"]:
        for units in self.hidden:
            x = self.activation(nn.Dense(units)(x))
            x = nn.Dropout(self.dropout, deterministic=not train)(x)
        return nn.Dense(self.outputs)(x)

    @nn.nowrap
    def init(self, rngs: Any, x: Float[Array, "rows features"], *_: Any, **__: Any) -> PyTree:  # type: ignore[override]
        """Start from `initial_layers`. Only as a part of another module does it start as Flax's layers do."""
        key, sizes = rngs["params"] if isinstance(rngs, Mapping) else rngs, (x.shape[-1], *self.hidden, self.outputs)
        return as_variables(initial_layers(key, sizes, self.init_range, self.inner_gain))


class Layer(NamedTuple):
    kernel: Float[Array, "inputs units"]
    bias: Float[Array, " units"]


def as_variables(layers: Sequence[Layer]) -> PyTree:
    """Weights in the form that `Layers.apply` takes."""
    return {"params": {f"Dense_{depth}": layer._asdict() for depth, layer in enumerate(layers)}}


def as_layers(variables: PyTree) -> list[Layer]:
    """The inverse of `as_variables`."""
    return [Layer(**variables["params"][f"Dense_{depth}"]) for depth in range(len(variables["params"]))]


def initial_layers(
    key: PRNGKeyArray, sizes: Sequence[int], init_range: float | None = None, inner_gain: float = 1.0
) -> list[Layer]:
    """Weights and biases uniform on ±init_range, or by default on Glorot's ±√(6 / (inputs + units)).

    Glorot's range assumes a slope of 1 at zero. The logistic's is ¼, so between its hidden layers a deep network
    needs an `inner_gain` of 4, or it starts on a plateau.

    >>> keys = jax.random.split(jax.random.key(0), 5)
    >>> jax.vmap(lambda key: initial_layers(key, (4, 3, 2)))(keys)[0].kernel.shape
    (5, 4, 3)
    """
    counts = [(inputs + 1) * units for inputs, units in pairwise(sizes)]
    draws, layers = draw(uniform, key, (sum(counts),)), []
    for depth, (inputs, units) in enumerate(pairwise(sizes)):
        gain = inner_gain if 0 < depth < len(counts) - 1 else 1
        limit = gain * math.sqrt(6 / (inputs + units)) if init_range is None else init_range
        weights = limit * draws[: counts[depth]].reshape(inputs + 1, units)
        layers.append(Layer(weights[:-1], weights[-1]))
        draws = draws[counts[depth] :]
    return layers


def uniform(key: PRNGKeyArray, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    return jax.random.uniform(key, shape, dtype, -1, 1)


def draw(distribution: Callable[..., Array], key: PRNGKeyArray, shape: tuple[int, ...]) -> Float[Array, "*shape"]:
    """Random values, drawn in blocks of one size.

    An array for each layer would compile a program for each shape, which takes longer than training a small network.
    """
    count = math.prod(shape)
    blocks = [_block(distribution, key, index) for index in range(math.ceil(count / BLOCK))]
    joined = jnp.concatenate(blocks) if isinstance(blocks[0], jax.core.Tracer) else np.concatenate(blocks)
    return joined[:count].reshape(shape)


@partial(jax.jit, static_argnums=0)
def _block(distribution: Callable[..., Array], key: PRNGKeyArray, index: int) -> Float[Array, " block"]:
    return distribution(jax.random.fold_in(key, index), (BLOCK,), jnp.float32)
