"""A recipe that gets the most from a small network: its layers, its loss, and a step that anneals four times.

It follows RealMLP (Holzmüller, Grinsztajn and Steinwart, "Better by default", NeurIPS 2024).
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from jclf.core.layers import draw, uniform
from jclf.core.losses import Labels, Logits

CYCLE_ENDS = (1 / 15, 3 / 15, 7 / 15, 1)
STEP_FACTORS = {"scale": 6.0, "bias": 0.1, "frequencies": 0.1, "phases": 0.1, "mixing": 0.1}


def annealing(t: Float[Array, ""]) -> Float[Array, ""]:
    """½ − ½ cos(2π log₂(1 + 15t)), for t from 0 to 1. It is 0 at each of `CYCLE_ENDS`, where the network has settled.

    >>> bool(jax.vmap(annealing)(jnp.array(CYCLE_ENDS)).max() < 1e-6)
    True
    """
    return 0.5 - 0.5 * jnp.cos(2 * math.pi * jnp.log2(1 + 15 * t))


@dataclass(frozen=True)
class SmoothedCrossEntropy:
    """Cross-entropy against labels that give a share, `smoothing`, of their weight to all the classes alike."""

    smoothing: float

    def __call__(self, logits: Logits, labels: Labels) -> Float[Array, " rows"]:
        target = optax.smooth_labels(jax.nn.one_hot(labels, logits.shape[1]), self.smoothing)
        return optax.softmax_cross_entropy(logits, target)


def unsmoothed(logits: Logits, smoothing: float) -> Logits:
    """Take from each probability the share that smoothing taught the network to add, but leave it a twentieth."""
    p = jax.nn.softmax(logits)
    return jnp.log(jnp.maximum(p - smoothing / logits.shape[1], p / 20) + 1e-30)


def normal(sd: float) -> Callable:
    """Like Flax's initialisers, these three are functions of a key and a shape."""
    return lambda key, shape: sd * draw(jax.random.normal, key, shape)


def any_turn(key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
    return (draw(uniform, key, shape) + 1) / 2


def constant(value: float) -> Callable:
    return lambda key, shape: np.full(shape, value, np.float32)


class ScaledDense(nn.Module):
    """x·W / √inputs + b. With the root outside the weights, one step size suits layers of any width."""

    units: int
    start: Callable = normal(1.0)

    @nn.compact
    def __call__(self, x: Float[Array, "rows inputs"], scale: Array | None = None) -> Float[Array, "rows units"]:
        """`scale` multiplies each input. Put on W instead of x, it saves the gradient one matrix product."""
        kernel = self.param("kernel", self.start, (x.shape[1], self.units))
        bias = self.param("bias", self.start, (1, self.units))
        return x @ (kernel if scale is None else scale.T * kernel) / math.sqrt(x.shape[1]) + bias


class Periodic(nn.Module):
    """Each number as a few learned mixtures of cos(2π(frequency · x + phase)), which can follow fine detail."""

    waves: int = 8
    outputs: int = 3

    @nn.compact
    def __call__(self, x: Float[Array, "rows numbers"]) -> Float[Array, "rows embedded"]:
        numbers = x.shape[1]
        frequencies = self.param("frequencies", normal(0.1), (numbers, self.waves, 1))
        phases = self.param("phases", any_turn, (numbers, self.waves, 1))
        mixing = self.param("mixing", normal(self.waves**-0.5), (numbers, self.outputs, self.waves))
        waves = _cos_of_turns(frequencies * x.T[:, None, :] + phases)
        return (mixing @ waves).reshape(-1, len(x)).T


def _cos_of_turns(turns: Array) -> Array:
    """cos(2π · turns) to within 0.02, by a cubic. The real cosine would take most of a step's time on a CPU."""
    u = 2 * jnp.abs(turns - jnp.round(turns))
    return 1 - 2 * u**2 * (3 - 2 * u)


class AnnealedLayers(nn.Module):
    """A learned scale for each input, hidden layers, and an output layer that starts at zero."""

    hidden: Sequence[int]
    outputs: int
    activation: Callable[[Array], Array]
    dropout: float = 0.0
    smoothing: float = 0.0
    embedded: int = 0
    """How many of the first columns also enter through `Periodic`."""
    coin_flips: Callable[..., Array] = jax.random.bernoulli

    @nn.compact
    def __call__(self, x: Float[Array, "rows features"], train: bool = False) -> Float[Array, "rows outputs"]:
        if self.embedded:
            x = jnp.concatenate([x, Periodic()(x[:, : self.embedded])], axis=1)
        scale: Array | None = self.param("scale", constant(1), (1, x.shape[1]))
        for units in self.hidden:
            x, scale = self.activation(ScaledDense(units)(x, scale)), None
            if train and self.dropout:
                dropped = self.coin_flips(self.make_rng("dropout"), self.dropout, x.shape)
                x = jnp.where(dropped, 0, x / (1 - self.dropout))
        logits = ScaledDense(self.outputs, constant(0))(x, scale)
        return logits if train or not self.smoothing else unsmoothed(logits, self.smoothing)


def annealed_adam(learning_rate: float, weight_decay: float, steps: int) -> optax.GradientTransformation:
    """AdamW under `annealing`, with longer steps for the input scales and shorter ones for biases."""

    def by_name(updates: PyTree, _: PyTree) -> PyTree:
        return jax.tree.map_with_path(lambda path, step: STEP_FACTORS.get(path[-1].key, 1.0) * step, updates)

    def is_decayed(params: PyTree) -> PyTree:
        return jax.tree.map_with_path(lambda path, _: path[-1].key != "bias", params)

    return optax.chain(
        optax.scale_by_adam(b1=0.9, b2=0.95),
        optax.add_decayed_weights(weight_decay, is_decayed),
        optax.stateless(by_name),
        optax.scale_by_learning_rate(lambda step: learning_rate * annealing((step + 0.5) / steps)),
    )
