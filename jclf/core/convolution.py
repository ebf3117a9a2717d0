"""A small convolutional network, and the random shifts that it is trained on."""

import math
from collections.abc import Callable, Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from jclf.core.annealing import unsmoothed
from jclf.core.layers import draw

Images = Float[Array, "rows height width channels"]


def shifted(images: Images, key: PRNGKeyArray, most: int) -> Images:
    """Each image moved by up to `most` pixels each way. What it shows stays the same, and the network learns that."""
    padded = jnp.pad(images, ((0, 0), (most, most), (most, most), (0, 0)))
    corners = jax.random.randint(key, (len(images), 2), 0, 2 * most + 1)

    def cut_out(image: Array, corner: Array) -> Array:
        return jax.lax.dynamic_slice(image, jnp.append(corner, 0), images.shape[1:])

    return jax.vmap(cut_out)(padded, corners)


def by_fan_in(key: PRNGKeyArray, shape: tuple[int, ...], dtype: object = None) -> Array:
    """LeCun's start: a unit's sum has the variance of one of its inputs."""
    return draw(jax.random.normal, key, shape) / math.sqrt(math.prod(shape[:-1]))


class Convolutions(nn.Module):
    """Convolutions that each halve the height and the width, and then one dense hidden layer."""

    channels: Sequence[int]
    hidden: int
    outputs: int
    shift: int = 1
    dropout: float = 0.0
    smoothing: float = 0.0
    coin_flips: Callable[..., Array] = jax.random.bernoulli

    @nn.compact
    def __call__(self, x: Images, train: bool = False) -> Float[Array, "rows outputs"]:
        if train and self.shift:
            x = shifted(x, self.make_rng("dropout"), self.shift)
        for layer, channels in enumerate(self.channels):
            window = (3, 3) if layer else (5, 5)
            x = nn.Conv(channels, window, strides=2, use_bias=False, kernel_init=by_fan_in)(x)
            x = nn.relu(nn.BatchNorm(use_running_average=not train, momentum=0.9)(x))
        x = x.reshape(len(x), -1)
        if train and self.dropout:
            x = jnp.where(self.coin_flips(self.make_rng("dropout"), self.dropout, x.shape), 0, x / (1 - self.dropout))
        x = nn.Dense(self.hidden, use_bias=False, kernel_init=by_fan_in)(x)
        x = nn.relu(nn.BatchNorm(use_running_average=not train, momentum=0.9)(x))
        logits = nn.Dense(self.outputs, kernel_init=by_fan_in)(x)
        return logits if train or not self.smoothing else unsmoothed(logits, self.smoothing)


def one_cycle_adam(learning_rate: float, weight_decay: float, steps: int) -> optax.GradientTransformation:
    """AdamW, with a step that rises for the first fifth of training and then falls to 0."""

    def step_size(step: Array) -> Array:
        done = (step + 0.5) / steps
        return learning_rate * jnp.minimum(done / 0.2, (1 - done) / 0.8)

    return optax.adamw(step_size, weight_decay=weight_decay)
