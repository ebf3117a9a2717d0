"""Many networks of equal depth, laid side by side and trained as one.

A narrow layer leaves most of a matrix unit idle. Networks that read the same rows can stack their first layers into
one wide product. Their later layers, padded to one size, are a batched product. The mathematics is that of
`core.layers.Layers`, transposed: examples run along the last axis, which is what vectorises.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from jclf.core import losses
from jclf.core.layers import Layer
from jclf.core.learners import STATIC, Learner, from_bytes
from jclf.core.losses import Batch
from jclf.fast.gram import GramKernel, gram_layer


class Wide(NamedTuple):
    """One layer of every network: units × features for the first, networks × units × inputs after it."""

    kernel: Any
    """An array or, for the first layer, a `GramKernel`."""
    bias: Float[Array, "*networks units 1"]


class Units(NamedTuple):
    """Where the networks' first-layer units are: side by side in one list, or in a padded row for each network."""

    owner: Int[np.ndarray, " units"]
    in_list: Int[np.ndarray, "networks width"]
    in_rows: Int[np.ndarray, " units"]
    """The inverse of `in_list`, flattened."""
    real: Bool[np.ndarray, "networks width 1"]


@jax.custom_vjp
def by_network(units: Units, values: Float[Array, "units rows"]) -> Float[Array, "networks width rows"]:
    if units.in_list.size == len(units.owner):  # no padding, so no copy
        return values.reshape(*units.in_list.shape, -1)
    return jnp.where(units.real, jnp.take(values, units.in_list, axis=0, mode="clip"), 0)


def _side_by_side(units: Units, values: Float[Array, "networks width rows"]) -> tuple[None, Array]:
    """The way back is another gather. Autodiff would make it a scatter, which is far slower."""
    flat = values.reshape(units.in_list.size, -1)
    return None, flat if len(flat) == len(units.owner) else jnp.take(flat, units.in_rows, axis=0, mode="clip")


by_network.defvjp(lambda units, values: (by_network(units, values), units), _side_by_side)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Packed(Learner):
    units: Units
    real: list[Bool[np.ndarray, "networks width 1"]]
    """For each hidden layer, False where a narrower network is padded."""
    activations: tuple[tuple[tuple[Any, int], ...], ...] = field(metadata=STATIC)
    """For each hidden layer, its activations in order, each with how much of the first axis it covers."""
    outputs: int = field(metadata=STATIC)
    loss: Any = field(metadata=STATIC)
    penalty: Float[Array, " networks"]
    byte_scaling: Float[Array, "2 features"] | None = None
    precision: str = field(default="float32", metadata=STATIC)

    def objective(
        self, params: list[Wide], model_state: PyTree, batch: Batch, key: PRNGKeyArray
    ) -> tuple[Array, PyTree]:
        logits, squares = self._forward(params, batch.x, self.precision)
        return self._row_losses(logits, batch) @ batch.weights + self.penalty / 2 * squares, model_state

    def assess(self, variables: PyTree, batch: Batch) -> tuple[Array, Float[Array, "networks classes rows"]]:
        logits, _ = self._forward(variables["params"], batch.x, "float32")
        return self._row_losses(logits, batch), losses.probabilities_under(self.loss, logits, axis=1)

    def spread(self, values: Array, tree: PyTree) -> PyTree:
        if isinstance(tree, dict):
            return {"params": self.spread(values, tree["params"])}
        first, later = values[self.units.owner][:, None], values[:, None, None]
        return [jax.tree.map(lambda _: first, tree[0]), *(Wide(later, later) for _ in tree[1:])]

    def _forward(
        self, layers: list[Wide], x: Array, precision: str
    ) -> tuple[Float[Array, "networks outputs rows"], Array]:
        """The logits, and each network's Σ W²."""
        kernel, bias = layers[0]
        if isinstance(kernel, GramKernel):
            sums, unit_squares = gram_layer(kernel, x)
        else:
            sums = jnp.inner(kernel, from_bytes(x, self.byte_scaling), precision=precision)
            unit_squares = jnp.sum(kernel**2, axis=1)
        z, squares = sums + bias, by_network(self.units, unit_squares[:, None]).sum(axis=(1, 2))
        for depth, (kernel, bias) in enumerate(layers[1:]):
            h = self._activate(depth, z)
            h = jnp.where(self.real[depth], h, 0) if depth else by_network(self.units, h)
            z = _batched_product(kernel, h, precision) + bias
            squares += jnp.sum(kernel**2, axis=(1, 2))
        return z, squares

    def _activate(self, depth: int, z: Float[Array, "*networks units rows"]) -> Array:
        functions, extents = zip(*self.activations[depth], strict=True)
        pieces = jnp.split(z, np.cumsum(extents)[:-1])
        return jnp.concatenate([function(piece) for function, piece in zip(functions, pieces, strict=True)])

    def _row_losses(self, logits: Array, batch: Batch) -> Float[Array, "networks rows"]:
        return self.loss(logits, batch.y[None, :], axis=1)

    def unpack(self, wide: list[Wide], network: int) -> list[Layer]:
        own, sizes = self.units.owner == network, [*(real[network].sum() for real in self.real), self.outputs]
        later = (
            Layer(kernel[network, :units, :inputs].T, bias[network, :units, 0])
            for (kernel, bias), (inputs, units) in zip(wide[1:], pairwise(sizes), strict=True)
        )
        return [Layer(wide[0].kernel[own].T, wide[0].bias[own, 0]), *later]


def _batched_product(kernel: Array, h: Array, precision: str) -> Float[Array, "networks units rows"]:
    if kernel.shape[1] == 1:  # On a CPU, a batch of vector products would fall to a very slow loop.
        return jnp.sum(kernel.transpose(0, 2, 1) * h, axis=1, keepdims=True)
    return jnp.matmul(kernel, h, precision=precision)


def layout(
    hidden: Sequence[Sequence[int]],
    activations: Sequence[Any],
    outputs: int,
    loss: Any,
    penalty: Array,
    byte_scaling: Any = None,
    precision: str = "float32",
) -> Packed:
    widths = np.array(hidden).T
    real = [np.arange(layer.max())[None, :, None] < layer[:, None, None] for layer in widths]
    units = Units(
        owner=np.arange(len(hidden), dtype=np.int32).repeat(widths[0]),
        in_list=np.cumsum(real[0], dtype=np.int32).reshape(len(hidden), -1) - 1,
        in_rows=np.flatnonzero(real[0]).astype(np.int32),
        real=real[0],
    )
    alike = [(function, list(run)) for function, run in groupby(range(len(hidden)), lambda n: activations[n])]
    first = tuple((function, int(widths[0][networks].sum())) for function, networks in alike)
    later = tuple((function, len(networks)) for function, networks in alike)
    return Packed(units, real, (first, *[later] * (len(widths) - 1)), outputs, loss, penalty, byte_scaling, precision)


def pack(networks: Sequence[list[Layer]]) -> list[Wide]:
    def stacked(parts: list[np.ndarray]) -> np.ndarray:
        padded = np.zeros((len(parts), *np.max([part.shape for part in parts], axis=0)), parts[0].dtype)
        for into, part in zip(padded, parts, strict=True):
            into[: part.shape[0], : part.shape[1]] = part
        return padded

    wide = []
    for depth, layers in enumerate(zip(*networks, strict=True)):
        kernels, biases = [np.asarray(k).T for k, _ in layers], [np.asarray(b)[:, None] for _, b in layers]
        combine: Any = stacked if depth else np.concatenate
        wide.append(Wide(np.ascontiguousarray(combine(kernels)), combine(biases)))
    return wide


def owners(packed: Packed, wide: list[Wide]) -> list[Wide]:
    """Like `wide`, with the number of the network that each value belongs to."""
    return packed.spread(np.arange(len(packed.penalty), dtype=np.int32), wide)
