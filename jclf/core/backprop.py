"""One network, and backpropagation derived by hand. Nothing here calls autodiff.

With h₀ = x, each layer computes zₗ = hₗ₋₁ Wₗ + bₗ, and each hidden layer hₗ = f(zₗ). For cross-entropy on a
logistic or a softmax output alike, the error at the last layer is δ = output − target. From there

    ∂E/∂Wₗ = hₗ₋₁ᵀ δₗ        ∂E/∂bₗ = Σ δₗ        δₗ₋₁ = (δₗ Wₗᵀ) ⊙ f′(zₗ₋₁)
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
from jaxtyping import Array, Float

from jclf.core.activations import Activation
from jclf.core.losses import Batch, cross_entropy, l2_penalty, output, targets


class Layer(NamedTuple):
    kernel: Float[Array, "inputs units"]
    bias: Float[Array, " units"]


def forward(
    layers: list[Layer], activation: Activation, x: Float[Array, "rows features"]
) -> tuple[list[Array], list[Array]]:
    """What went into each layer (h) and its weighted sums (z). The last z holds the scores."""
    inputs: list[Array] = []
    sums: list[Array] = []
    for kernel, bias in layers:
        inputs.append(activation.function(sums[-1]) if sums else x)
        sums.append(inputs[-1] @ kernel + bias[None, :])
    return inputs, sums


def loss(layers: list[Layer], activation: Activation, batch: Batch, penalty: Array) -> Float[Array, ""]:
    """E = Σ weight · cross-entropy + penalty · ½ Σ W²."""
    scores = forward(layers, activation, batch.x)[1][-1]
    errors = cross_entropy(scores, targets(batch.y, scores.shape[1], scores.dtype))
    return batch.weights @ errors + penalty * l2_penalty(layer.kernel for layer in layers)


def gradient(layers: list[Layer], activation: Activation, batch: Batch, penalty: Array) -> list[Layer]:
    """∂E/∂W and ∂E/∂b for every layer."""
    inputs, sums = forward(layers, activation, batch.x)
    scores = sums[-1]
    delta = batch.weights[:, None] * (output(scores) - targets(batch.y, scores.shape[1], scores.dtype))
    gradients = []
    for depth in reversed(range(len(layers))):
        kernel = layers[depth].kernel
        gradients.append(Layer(inputs[depth].T @ delta + penalty * kernel, delta.sum(axis=0)))
        if depth > 0:
            delta = (delta @ kernel.T) * activation.derivative(sums[depth - 1])
    return gradients[::-1]


@jax.tree_util.register_static
@dataclass(frozen=True)
class OneNetwork:
    """The two functions above as an objective for `training`: the plain loop."""

    activation: Activation

    def __call__(self, layers: list[Layer], batch: Batch, penalty: Array) -> tuple[Array, list[Layer]]:
        arguments = layers, self.activation, batch, penalty[0]
        return loss(*arguments)[None], gradient(*arguments)
