"""Hidden-unit activations, each with its derivative written out by hand."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Values = Float[Array, "*shape"]
Elementwise = Callable[[Values], Values]


class Activation(NamedTuple):
    """A function with its derivative. Calling it applies the function, and autodiff then uses that derivative.

    >>> softsign = Activation("softsign", lambda z: z / (1 + jnp.abs(z)), lambda z: 1 / (1 + jnp.abs(z)) ** 2)
    >>> jax.jit(jax.vmap(jax.grad(softsign)))(jnp.array([0.0, 1.0]))
    Array([1.  , 0.25], dtype=float32)
    >>> bool(softsign.derivative_gap(jnp.linspace(-5, 5, 100)) < 1e-6)
    True
    """

    name: str
    function: Elementwise
    derivative: Elementwise

    def __call__(self, z: Values) -> Values:
        applied = jax.custom_jvp(lambda z: self.function(z))
        applied.defjvps(lambda tangent, _, z: tangent * self.derivative(z))
        return applied(z)

    def derivative_gap(self, z: Values) -> Float[Array, ""]:
        """The largest difference, at these points, between `derivative` and what autodiff makes of `function`."""
        by_autodiff = jax.vmap(jax.grad(self.function))(z.ravel())
        return jnp.max(jnp.abs(self.derivative(z.ravel()) - by_autodiff))


def logistic(z: Values) -> Values:
    """1 / (1 + e⁻ᶻ), from 0 to 1."""
    return jax.nn.sigmoid(z)


def logistic_derivative(z: Values) -> Values:
    return logistic(z) * (1 - logistic(z))


def arctan(z: Values) -> Values:
    """(2/π) atan z, from −1 to 1."""
    return 2 / math.pi * jnp.arctan(z)


def arctan_derivative(z: Values) -> Values:
    return 2 / math.pi / (1 + z**2)


def gaussian(z: Values) -> Values:
    """2Φ(z) − 1, from −1 to 1, where Φ is the standard normal distribution function."""
    return jax.lax.erf(z / math.sqrt(2))


def gaussian_derivative(z: Values) -> Values:
    return math.sqrt(2 / math.pi) * jnp.exp(-(z**2) / 2)


def tanh_derivative(z: Values) -> Values:
    return 1 - jnp.tanh(z) ** 2


def relu_derivative(z: Values) -> Values:
    return (z > 0).astype(z.dtype)


@jax.custom_jvp
def threshold(z: Values) -> Values:
    """−1 up to zero and 1 above it.

    Its true derivative is zero almost everywhere, so nothing below it could learn. The forward pass stays a
    hard step, and the backward pass uses tanh's slope as a surrogate (a straight-through estimator).
    """
    return jnp.where(z > 0, 1, -1).astype(z.dtype)


threshold.defjvps(lambda tangent, _, z: tangent * tanh_derivative(z))

ACTIVATIONS = {
    activation.name: activation
    for activation in (
        Activation("logistic", logistic, logistic_derivative),
        Activation("arctan", arctan, arctan_derivative),
        Activation("gaussian", gaussian, gaussian_derivative),
        Activation("threshold", threshold, tanh_derivative),
        Activation("tanh", jnp.tanh, tanh_derivative),
        Activation("relu", jax.nn.relu, relu_derivative),
        Activation("identity", jnp.positive, jnp.ones_like),
    )
}
