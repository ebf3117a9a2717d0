"""Backpropagation derived by hand. Nothing here calls autodiff.

With h₀ = x, each layer computes zₗ = hₗ₋₁ Wₗ + bₗ, and each hidden layer hₗ = f(zₗ). For cross-entropy on a
logistic or a softmax output alike, the error at the last layer is δ = output − target. From there

    ∂E/∂Wₗ = hₗ₋₁ᵀ δₗ        ∂E/∂bₗ = Σ δₗ        δₗ₋₁ = (δₗ Wₗᵀ) ⊙ f′(zₗ₋₁)
"""

from jaxtyping import Array, Float

from jclf.core.activations import Activation
from jclf.core.layers import Layer
from jclf.core.losses import Batch, output, targets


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


def gradient(layers: list[Layer], activation: Activation, batch: Batch, penalty: Array | float = 0.0) -> list[Layer]:
    """∂E/∂W and ∂E/∂b for every layer, where E = Σ weight · cross-entropy + penalty · ½ Σ W².

    Training uses `jax.grad` instead. This exists to be compared with it:

    >>> import jax, jax.numpy as jnp
    >>> from jclf.core import activations, layers, losses
    >>> arctan, batch = activations.ACTIVATIONS["arctan"], Batch.of(jnp.eye(4), jnp.array([0, 1, 2, 1]))
    >>> network, start = layers.Layers((5,), 3, arctan.function), layers.initial_layers(jax.random.key(0), (4, 5, 3))
    >>> loss = lambda w: losses.cross_entropy(network.apply(layers.as_variables(w), batch.x), batch.y).mean()
    >>> by_hand = jax.jit(lambda w: gradient(w, arctan, batch))(start)
    >>> bool(jnp.allclose(by_hand[0].kernel, jax.grad(loss)(start)[0].kernel, atol=1e-6))
    True
    """
    inputs, sums = forward(layers, activation, batch.x)
    scores = sums[-1]
    delta = batch.weights[:, None] * (output(scores) - targets(batch.y, scores))
    gradients = []
    for depth in reversed(range(len(layers))):
        kernel = layers[depth].kernel
        gradients.append(Layer(inputs[depth].T @ delta + penalty * kernel, delta.sum(axis=0)))
        if depth > 0:
            delta = (delta @ kernel.T) * activation.derivative(sums[depth - 1])
    return gradients[::-1]
