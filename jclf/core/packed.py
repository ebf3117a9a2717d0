"""The fast path for networks: many of equal depth, laid side by side and trained as one.

A narrow layer leaves most of a matrix unit idle. Networks that read the same rows can stack their first
layers into one wide product. Their later layers, padded to one size, are a batched product. The mathematics
is that of `backprop`, transposed: examples run along the last axis, which is what vectorises.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Real

from jclf.core.activations import Activation
from jclf.core.backprop import Layer
from jclf.core.devices import full_precision
from jclf.core.losses import Batch, class_probabilities, cross_entropy, output, targets

BLOCK_ROWS = 512


class GramKernel(NamedTuple):
    """A first layer kept as W = share · W₀ + A·X, for when X has fewer rows than features.

    A descent step adds a combination of the rows of X to W, so it can be taken on A. Then W·Xᵀ is
    share · W₀·Xᵀ + A·(X·Xᵀ): one rows × rows product a step, in place of two rows × features ones.
    """

    a: Float[Array, "units rows"]
    share: Float[Array, "units 1"]
    start_sums: Float[Array, "units rows"]
    """W₀·Xᵀ, a constant."""
    start_squares: Float[Array, "units 1"]
    """Σ W₀² for each unit, a constant."""


class Wide(NamedTuple):
    """One layer of every network: units × features for the first, networks × units × inputs after it."""

    kernel: Any
    """An array or, for the first layer, a `GramKernel`."""
    bias: Float[Array, "*networks units 1"]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Pack:
    """The layout of the networks, and their objective for `training`."""

    owner: Int[np.ndarray, " units"]
    """The network that each unit of the first layer belongs to."""
    places: Int[np.ndarray, "networks width"]
    """Where each network's units are in the first layer."""
    positions: Int[np.ndarray, " units"]
    """The inverse: where each unit is in the flattened `places`."""
    real: list[Bool[np.ndarray, "networks width 1"]]
    """For each hidden layer, False where a narrower network is padded."""
    stretches: tuple[tuple[tuple[Activation, int], ...], ...] = field(metadata={"static": True})
    """For each hidden layer, the runs of its first axis that have the same activation."""
    outputs: int = field(metadata={"static": True})
    byte_scaling: Float[np.ndarray, "2 features"] | None = None
    """The centre and stretch for rows that arrive as bytes, which are a quarter of the memory to fetch."""

    def scaled(self, x: Real[Array, "rows features"]) -> Float[Array, "rows features"]:
        if self.byte_scaling is None or x.dtype != jnp.uint8:
            return x
        return (x.astype(jnp.float32) - self.byte_scaling[:1]) * self.byte_scaling[1:]

    def __call__(self, layers: list[Wide], batch: Batch, penalty: Array) -> tuple[Array, list[Wide]]:
        """Each network's loss, and the gradient. With a `GramKernel`, `batch.x` is X·Xᵀ."""
        inputs, sums = self.forward(layers, self.scaled(batch.x))
        target = targets(batch.y, self.outputs, sums[-1].dtype).T[None]
        losses = cross_entropy(sums[-1], target, axis=1) @ batch.weights
        delta = (output(sums[-1], axis=1) - target) * batch.weights[None, None, :]

        gradients = []
        for depth in reversed(range(1, len(layers))):
            kernel = layers[depth].kernel
            slope = jnp.einsum("nur,nir->nui", delta, inputs[depth]) + penalty[:, None, None] * kernel
            gradients.append(Wide(slope, delta.sum(axis=2, keepdims=True)))
            losses += penalty / 2 * jnp.sum(kernel**2, axis=(1, 2))
            delta, derivative = kernel.mT @ delta, self._per_stretch(depth - 1, "derivative", sums[depth - 1])
            if depth > 1:
                delta = jnp.where(self.real[depth - 1], delta * derivative, 0)
            else:
                delta = self._side_by_side(delta) * derivative

        (kernel, bias), decay = layers[0], penalty[self.owner][:, None]
        if isinstance(kernel, GramKernel):
            squares = _gram_squares(kernel, sums[0] - bias)
            constants = jnp.zeros_like(kernel.start_sums), jnp.zeros_like(kernel.start_squares)
            first: Any = GramKernel(delta + decay * kernel.a, decay * kernel.share, *constants)
        else:
            squares, first = jnp.sum(kernel**2, axis=1), delta @ inputs[0] + decay * kernel
        losses += penalty / 2 * self._by_network(squares[:, None]).sum(axis=(1, 2))
        return losses, [Wide(first, delta.sum(axis=1, keepdims=True)), *gradients[::-1]]

    def forward(self, layers: list[Wide], x: Float[Array, "rows features"]) -> tuple[list, list]:
        kernel, bias = layers[0]
        if isinstance(kernel, GramKernel):
            inputs, sums = [x], [kernel.share * kernel.start_sums + kernel.a @ x + bias]
        else:
            inputs, sums = [x], [jnp.inner(kernel, x) + bias]
        for depth, (kernel, bias) in enumerate(layers[1:]):
            values = self._per_stretch(depth, "function", sums[-1])
            inputs.append(jnp.where(self.real[depth], values, 0) if depth else self._by_network(values))
            sums.append(kernel @ inputs[-1] + bias)
        return inputs, sums

    def _by_network(self, values: Float[Array, "units rows"]) -> Float[Array, "networks width rows"]:
        if self.places.size == len(self.owner):  # no padding, so no copy
            return values.reshape(*self.places.shape, -1)
        return jnp.where(self.real[0], jnp.take(values, self.places, axis=0, mode="clip"), 0)

    def _side_by_side(self, values: Float[Array, "networks width rows"]) -> Float[Array, "units rows"]:
        flat = values.reshape(self.places.size, -1)
        return flat if len(flat) == len(self.owner) else jnp.take(flat, self.positions, axis=0, mode="clip")

    def _per_stretch(self, depth: int, part: str, z: Float[Array, "*networks units rows"]) -> Array:
        activations, widths = zip(*self.stretches[depth], strict=True)
        pieces = jnp.split(z, np.cumsum(widths)[:-1])
        return jnp.concatenate([getattr(f, part)(piece) for f, piece in zip(activations, pieces, strict=True)])


def _gram_squares(kernel: GramKernel, sums: Float[Array, "units rows"]) -> Float[Array, " units"]:
    """Σ W² for each unit without forming W, given sums = W·Xᵀ."""
    mixed = jnp.sum(kernel.a * (kernel.share * kernel.start_sums + sums), axis=1)
    return (kernel.share**2 * kernel.start_squares)[:, 0] + mixed


def layout(hidden: Sequence[Sequence[int]], activations: Sequence[Activation], outputs: int) -> Pack:
    networks, widths = np.arange(len(hidden), dtype=np.int32), np.array(hidden).T
    real = [np.arange(layer.max())[None, :, None] < layer[:, None, None] for layer in widths]
    places = np.cumsum(real[0], dtype=np.int32).reshape(len(hidden), -1) - 1
    runs = [(f, list(run)) for f, run in groupby(range(len(hidden)), lambda n: activations[n])]
    first = tuple((f, int(widths[0][run].sum())) for f, run in runs)
    stretches = (first, *[tuple((f, len(run)) for f, run in runs)] * (len(widths) - 1))
    return Pack(networks.repeat(widths[0]), places, np.flatnonzero(real[0]).astype(np.int32), real, stretches, outputs)


def join(networks: Sequence[list[Layer]]) -> list[Wide]:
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


def extract(pack: Pack, wide: list[Wide], network: int) -> list[Layer]:
    own, sizes = pack.owner == network, [*(real[network].sum() for real in pack.real), pack.outputs]
    later = (
        Layer(kernel[network, :units, :inputs].T, bias[network, :units, 0])
        for (kernel, bias), (inputs, units) in zip(wide[1:], pairwise(sizes), strict=True)
    )
    return [Layer(wide[0].kernel[own].T, wide[0].bias[own, 0]), *later]


def owners_like(pack: Pack, wide: list[Wide]) -> list[Wide]:
    """The `owners` of `solvers.Members`."""
    networks = np.arange(len(pack.places), dtype=np.int32)[:, None, None]
    return [jax.tree.map(lambda _: pack.owner[:, None], wide[0]), *[Wide(networks, networks)] * (len(wide) - 1)]


def to_gram(wide: list[Wide], x: Float[np.ndarray, "rows features"]) -> list[Wide]:
    kernel, bias = wide[0]
    sums, squares = kernel @ x.T, np.sum(kernel**2, axis=1, keepdims=True)
    return [Wide(GramKernel(np.zeros_like(sums), np.ones_like(squares), sums, squares), bias), *wide[1:]]


def from_gram(trained: list[Wide], start: list[Wide], x: Float[np.ndarray, "rows features"]) -> list[Wide]:
    kernel, bias = trained[0]
    with np.errstate(all="ignore"):  # a diverged network's rows are infinite, and stay its own
        return [Wide(kernel.share * start[0].kernel + kernel.a @ x, bias), *trained[1:]]


def _probabilities(pack: Pack, wide: list[Wide], x: Real[Array, "rows features"]) -> Array:
    return class_probabilities(pack.forward(wide, pack.scaled(x))[1][-1], axis=1)


@jax.jit
@full_precision
def probabilities(
    pack: Pack, wide: list[Wide], x: Real[Array, "rows features"]
) -> Float[Array, "networks classes rows"]:
    return _in_blocks(lambda x: _probabilities(pack, wide, x), x)


@jax.jit
@full_precision
def verdicts(
    pack: Pack, wide: list[Wide], x: Real[Array, "rows features"], y: Int[Array, " rows"]
) -> tuple[Int[Array, "networks rows"], Float[Array, "networks rows"]]:
    """The predicted class, and the probability given to the true one: all that training rows are asked for."""

    def block(x: Array, y: Array) -> tuple[Array, Array]:
        shares = _probabilities(pack, wide, x)
        is_true = jnp.arange(shares.shape[1], dtype=y.dtype)[None, :, None] == y[None, None, :]
        return shares.argmax(axis=1).astype(jnp.int16), jnp.where(is_true, shares, 0).sum(axis=1)

    return _in_blocks(block, x, y)


def _in_blocks(function: Callable[..., Any], *arrays: Array) -> Any:
    """Apply it to a block of rows at a time, so that the layers' values stay in cache. The last block overlaps."""
    rows = len(arrays[0])
    if rows <= BLOCK_ROWS:
        return function(*arrays)

    def block(start: Any) -> Any:
        return function(*(jax.lax.dynamic_slice_in_dim(array, start, BLOCK_ROWS) for array in arrays))

    def fill(index: Array, answers: Any) -> Any:
        put = partial(jax.lax.dynamic_update_slice_in_dim, start_index=index * BLOCK_ROWS, axis=-1)
        return jax.tree.map(put, answers, block(index * BLOCK_ROWS))

    blank = jax.tree.map(lambda part: jnp.zeros((*part.shape[:-1], rows), part.dtype), jax.eval_shape(block, 0))
    return jax.lax.fori_loop(0, -(-rows // BLOCK_ROWS), fill, blank)
