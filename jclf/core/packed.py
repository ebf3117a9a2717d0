"""The fast path for networks: many of equal depth, laid side by side and trained as one.

A narrow layer leaves most of a matrix unit idle. Networks that read the same rows can stack their first
layers into one wide product, and their later layers into block-diagonal ones. The mathematics is that of
`backprop`, transposed: examples run along the last axis, which is what vectorises.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Real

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
    """One layer of every network."""

    kernel: Any
    """units × inputs, or a `GramKernel`."""
    bias: Float[Array, "units 1"]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Pack:
    """The layout of the networks, and their objective for `training`."""

    owners: list[Int[np.ndarray, " units"]]
    """For each layer, the network that each unit belongs to."""
    stretches: tuple[tuple[tuple[Activation, int], ...], ...] = field(metadata={"static": True})
    """For each hidden layer, its runs of units with the same activation."""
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
        scores = sums[-1].reshape(self.outputs, -1, len(batch.y))
        target = targets(batch.y, self.outputs, scores.dtype).T[:, None, :]
        losses = cross_entropy(scores, target, axis=0) @ batch.weights
        delta = ((output(scores, axis=0) - target) * batch.weights[None, None, :]).reshape(sums[-1].shape)

        gradients = []
        for depth in reversed(range(len(layers))):
            kernel, owner = layers[depth].kernel, self.owners[depth]
            decay = penalty[owner][:, None]
            if isinstance(kernel, GramKernel):
                squares = _gram_squares(kernel, sums[0] - layers[0].bias)
                constants = jnp.zeros_like(kernel.start_sums), jnp.zeros_like(kernel.start_squares)
                slope = GramKernel(delta + decay * kernel.a, decay * kernel.share, *constants)
            else:
                squares = jnp.sum(kernel**2, axis=1)
                slope = (delta @ inputs[0] if depth == 0 else jnp.inner(delta, inputs[depth])) + decay * kernel
            bias_slope = delta.sum(axis=1, keepdims=True)
            if depth > 0:
                slope = jnp.where(owner[:, None] == self.owners[depth - 1][None, :], slope, 0)
                derivative = self._per_stretch(depth - 1, "derivative", sums[depth - 1])
                delta = (_contained(kernel).T @ _contained(delta)) * derivative
            gradients.append(Wide(slope, bias_slope))
            own = owner[None, :] == jnp.arange(len(penalty), dtype=owner.dtype)[:, None]
            losses += penalty / 2 * jnp.where(own, squares[None, :], 0).sum(axis=1)
        return losses, gradients[::-1]

    def forward(self, layers: list[Wide], x: Float[Array, "rows features"]) -> tuple[list, list]:
        kernel, bias = layers[0]
        if isinstance(kernel, GramKernel):
            inputs, sums = [x], [kernel.share * kernel.start_sums + kernel.a @ x + bias]
        else:
            inputs, sums = [x], [jnp.inner(kernel, x) + bias]
        for depth, (kernel, bias) in enumerate(layers[1:]):
            inputs.append(_contained(self._per_stretch(depth, "function", sums[-1])))
            sums.append(kernel @ inputs[-1] + bias)
        return inputs, sums

    def _per_stretch(self, depth: int, part: str, z: Float[Array, "units rows"]) -> Array:
        activations, widths = zip(*self.stretches[depth], strict=True)
        pieces = jnp.split(z, np.cumsum(widths)[:-1])
        return jnp.concatenate([getattr(f, part)(piece) for f, piece in zip(activations, pieces, strict=True)])


def _contained(values: Array) -> Array:
    """0 · NaN is NaN, so the zeros of a block-diagonal product would not stop one network's overflow."""
    return jnp.where(jnp.isfinite(values), values, 0)


def _gram_squares(kernel: GramKernel, sums: Float[Array, "units rows"]) -> Float[Array, " units"]:
    """Σ W² for each unit without forming W, given sums = W·Xᵀ."""
    mixed = jnp.sum(kernel.a * (kernel.share * kernel.start_sums + sums), axis=1)
    return (kernel.share**2 * kernel.start_squares)[:, 0] + mixed


def layout(hidden: Sequence[Sequence[int]], activations: Sequence[Activation], outputs: int) -> Pack:
    networks = np.arange(len(hidden), dtype=np.int32)
    widths = np.array(hidden).T
    stretches = tuple(
        tuple((f, int(layer[list(run)].sum())) for f, run in groupby(range(len(hidden)), lambda n: activations[n]))
        for layer in widths
    )
    # Outputs go class by class, so that the softmax runs across whole rows.
    return Pack([*(networks.repeat(layer) for layer in widths), np.tile(networks, outputs)], stretches, outputs)


def _blocks(pack: Pack, network: int, features: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each layer, the rows and columns of the wide kernel that hold one network."""
    units = [np.flatnonzero(owner == network) for owner in pack.owners]
    return list(zip(units, [np.arange(features), *units[:-1]], strict=True))


def join(pack: Pack, networks: Sequence[list[Layer]]) -> list[Wide]:
    features, dtype = len(networks[0][0].kernel), networks[0][0].kernel.dtype
    widths = [len(owner) for owner in pack.owners]
    shapes = zip(widths, [features, *widths[:-1]], strict=True)
    wide = [Wide(np.zeros(shape, dtype), np.zeros((shape[0], 1), dtype)) for shape in shapes]
    for index, network in enumerate(networks):
        for into, layer, (units, inputs) in zip(wide, network, _blocks(pack, index, features), strict=True):
            into.kernel[np.ix_(units, inputs)], into.bias[units, 0] = layer.kernel.T, layer.bias
    return wide


def extract(pack: Pack, wide: list[Wide], network: int) -> list[Layer]:
    blocks = _blocks(pack, network, wide[0].kernel.shape[1])
    return [
        Layer(kernel[np.ix_(units, inputs)].T, bias[units, 0])
        for (kernel, bias), (units, inputs) in zip(wide, blocks, strict=True)
    ]


def owners_like(pack: Pack, wide: list[Wide]) -> list[Wide]:
    """The `owners` of `solvers.Members`."""
    return [jax.tree.map(lambda _, o=o: o[:, None], layer) for layer, o in zip(wide, pack.owners, strict=True)]


def to_gram(wide: list[Wide], x: Float[np.ndarray, "rows features"]) -> list[Wide]:
    kernel, bias = wide[0]
    sums, squares = kernel @ x.T, np.sum(kernel**2, axis=1, keepdims=True)
    return [Wide(GramKernel(np.zeros_like(sums), np.ones_like(squares), sums, squares), bias), *wide[1:]]


def from_gram(trained: list[Wide], start: list[Wide], x: Float[np.ndarray, "rows features"]) -> list[Wide]:
    kernel, bias = trained[0]
    with np.errstate(all="ignore"):  # a diverged network's rows are infinite, and stay its own
        return [Wide(kernel.share * start[0].kernel + kernel.a @ x, bias), *trained[1:]]


def _probabilities(pack: Pack, wide: list[Wide], x: Real[Array, "rows features"]) -> Array:
    return class_probabilities(pack.forward(wide, pack.scaled(x))[1][-1].reshape(pack.outputs, -1, len(x)), axis=0)


@jax.jit
@full_precision
def probabilities(
    pack: Pack, wide: list[Wide], x: Real[Array, "rows features"]
) -> Float[Array, "classes networks rows"]:
    return _in_blocks(lambda x: _probabilities(pack, wide, x), x)


@jax.jit
@full_precision
def verdicts(
    pack: Pack, wide: list[Wide], x: Real[Array, "rows features"], y: Int[Array, " rows"]
) -> tuple[Int[Array, "networks rows"], Float[Array, "networks rows"]]:
    """The predicted class, and the probability given to the true one: all that training rows are asked for."""

    def block(x: Array, y: Array) -> tuple[Array, Array]:
        shares = _probabilities(pack, wide, x)
        is_true = jnp.arange(len(shares), dtype=y.dtype)[:, None, None] == y[None, None, :]
        return shares.argmax(axis=0).astype(jnp.int16), jnp.where(is_true, shares, 0).sum(axis=0)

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
