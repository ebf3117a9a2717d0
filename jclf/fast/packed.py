"""Many networks of equal depth, laid side by side as one Flax module.

A narrow layer leaves most of a matrix unit idle. Networks that read the same rows can stack their first layers into
one wide product. Their later layers, padded to one size, are a batched product. The mathematics is that of
`core.layers.Layers`, transposed: examples run along the last axis, which is what vectorises.
"""

from collections.abc import Callable, Sequence
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from jclf.core.layers import Layer, as_layers, as_variables
from jclf.fast.gram import GramKernel, gram_layer


class Wide(NamedTuple):
    """One layer of every network: units × features for the first, networks × units × inputs after it."""

    kernel: Any
    """An array or, for the first layer, a `GramKernel`."""
    bias: Float[Array, "*networks units 1"]


class Member(NamedTuple):
    """What it takes of a `Layers`."""

    hidden: tuple[int, ...]
    outputs: int
    activation: Callable[[Array], Array]


class SideBySide(nn.Module):
    """Its variables are those of its members, as `pack` lays them out."""

    members: tuple[Member, ...]

    def __call__(self, x: Float[Array, "rows features"]) -> Float[Array, "networks outputs rows"]:
        layers: list[Wide] = self.get_variable("params", "layers")
        (kernel, bias), *later = layers
        if isinstance(kernel, GramKernel):
            sums, unit_squares = gram_layer(kernel, x)
        else:
            sums, unit_squares = jnp.inner(kernel, x), jnp.sum(kernel**2, axis=1)
        first = _real_units(self.members, 0)
        z, squares = sums + bias, _by_network(first, unit_squares[:, None]).sum(axis=(1, 2))
        for depth, (kernel, bias) in enumerate(later):
            h = _activate(self.members, depth, z)
            h = jnp.where(_real_units(self.members, depth), h, 0) if depth else _by_network(first, h)
            z = _batched_product(kernel, h) + bias
            squares += jnp.sum(kernel**2, axis=(1, 2))
        self.sow("squares", "kernels", squares)  # each network's Σ W², for its penalty
        return z


def _real_units(members: Sequence[Member], depth: int) -> Bool[np.ndarray, "networks width 1"]:
    """False where a narrower network is padded."""
    widths = np.array([member.hidden[depth] for member in members])
    return np.arange(widths.max())[None, :, None] < widths[:, None, None]


def _by_network(real: np.ndarray, values: Float[Array, "units rows"]) -> Float[Array, "networks width rows"]:
    """From first-layer units in one list, to a padded row of them for each network."""
    if real.all():  # no padding, so no copy
        return values.reshape(*real.shape[:2], -1)

    @jax.custom_vjp
    def gather(values: Array) -> Array:
        in_list = np.cumsum(real, dtype=np.int32).reshape(real.shape[:2]) - 1
        return jnp.where(real, jnp.take(values, in_list, axis=0, mode="clip"), 0)

    def back(_: None, padded: Array) -> tuple[Array]:
        """The way back is another gather. Autodiff would make it a scatter, which is far slower."""
        return (jnp.take(padded.reshape(real.size, -1), np.flatnonzero(real).astype(np.int32), axis=0, mode="clip"),)

    gather.defvjp(lambda values: (gather(values), None), back)
    return gather(values)


def _activate(members: Sequence[Member], depth: int, z: Float[Array, "*networks units rows"]) -> Array:
    """The first axis holds units in the first layer, and networks in later ones."""
    activations, extents = [], []
    for activation, alike in groupby(members, lambda member: member.activation):
        activations.append(activation)
        extents.append(sum(1 if depth else member.hidden[0] for member in alike))
    parts = jnp.split(z, np.cumsum(extents)[:-1])
    return jnp.concatenate([activation(part) for activation, part in zip(activations, parts, strict=True)])


def _batched_product(kernel: Array, h: Array) -> Float[Array, "networks units rows"]:
    if kernel.shape[1] == 1:  # On a CPU, a batch of vector products would fall to a very slow loop.
        return jnp.sum(kernel.transpose(0, 2, 1) * h, axis=1, keepdims=True)
    return kernel @ h


def pack(networks: Sequence[PyTree]) -> PyTree:
    """From the variables of each member to those of `SideBySide`."""

    def stacked(parts: list[np.ndarray]) -> np.ndarray:
        padded = np.zeros((len(parts), *np.max([part.shape for part in parts], axis=0)), parts[0].dtype)
        for into, part in zip(padded, parts, strict=True):
            into[: part.shape[0], : part.shape[1]] = part
        return padded

    wide = []
    for depth, layers in enumerate(zip(*map(as_layers, networks), strict=True)):
        kernels, biases = [np.asarray(k).T for k, _ in layers], [np.asarray(b)[:, None] for _, b in layers]
        combine: Any = stacked if depth else np.concatenate
        wide.append(Wide(np.ascontiguousarray(combine(kernels)), combine(biases)))
    return {"params": {"layers": wide}}


def unpack(members: Sequence[Member], variables: PyTree, network: int) -> PyTree:
    """The variables of one member."""
    (first, *later), member = variables["params"]["layers"], members[network]
    own, layers = owners(members) == network, []
    for (kernel, bias), (inputs, units) in zip(later, pairwise([*member.hidden, member.outputs]), strict=True):
        layers.append(Layer(kernel[network, :units, :inputs].T, bias[network, :units, 0]))
    return as_variables([Layer(first.kernel[own].T, first.bias[own, 0]), *layers])


def owners(members: Sequence[Member]) -> Int[np.ndarray, " units"]:
    """The network of each unit of the first layer."""
    return np.arange(len(members), dtype=np.int32).repeat([member.hidden[0] for member in members])
