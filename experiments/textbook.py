"""The paper's study of hidden sizes on the small digits, from `jclf.core`, Flax and Optax alone. Start here.

Each size is one compiled program: the whole training loop, mapped over five seeds. It is run twice, once with the
gradient that `jax.grad` derives and once with the one written out in `core.backprop`.
"""

import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
from sklearn.datasets import load_digits

from jclf.core import Batch, Layers, activations, backprop, layers, losses, train

SIZES, SEEDS, EPOCHS = (3, 6, 10, 20), 5, 60
ARCTAN = activations.ACTIVATIONS["arctan"]
Weights = list[layers.Layer]


def logits_of(weights: Weights, x: jax.Array) -> jax.Array:
    network = Layers(hidden=(len(weights[0].bias),), outputs=10, activation=ARCTAN.function)
    return network.apply(layers.as_variables(weights), x)


def loss_by_autodiff(weights: Weights, batch: Batch) -> jax.Array:
    return batch.weights @ losses.cross_entropy(logits_of(weights, batch.x), batch.y)


@jax.custom_jvp
def loss_by_hand(weights: Weights, batch: Batch) -> jax.Array:
    """The same loss. The rule below tells JAX to take its slope from backpropagation by hand."""
    return loss_by_autodiff(weights, batch)


@loss_by_hand.defjvp
def _slope(arguments: tuple, directions: tuple) -> tuple[jax.Array, jax.Array]:
    weights, batch = arguments
    return loss_by_hand(weights, batch), optax.tree.vdot(backprop.gradient(weights, ARCTAN, batch), directions[0])


@partial(jax.jit, static_argnames=("hidden", "by_hand"))
def test_errors(keys: jax.Array, data: Batch, test: Batch, hidden: int, by_hand: bool) -> jax.Array:
    def one_seed(key: jax.Array) -> jax.Array:
        start_key, order_key = jax.random.split(key)
        start = layers.initial_layers(start_key, (64, hidden, 10))
        loss = loss_by_hand if by_hand else loss_by_autodiff
        weights, _ = train(order_key, loss, start, optax.adam(0.01), data, EPOCHS, batch_size=100)
        return jnp.mean(logits_of(weights, test.x).argmax(axis=1) != test.y)

    return jax.vmap(one_seed)(keys)


def main(sizes: tuple[int, ...] = SIZES) -> None:
    x, y = load_digits(return_X_y=True)
    held_out = np.random.default_rng(0).random(len(y)) < 0.25
    data, test = (Batch.of(x[rows] / 16, y[rows]) for rows in (~held_out, held_out))
    keys = jax.random.split(jax.random.key(0), SEEDS)
    print("hidden units   error, jax.grad   error, by hand   largest gap between the gradients")
    for hidden in sizes:
        errors = [test_errors(keys, data, test, hidden, by_hand) for by_hand in (False, True)]
        start = layers.initial_layers(keys[0], (64, hidden, 10))
        gaps = optax.tree.sub(jax.grad(loss_by_autodiff)(start, data), backprop.gradient(start, ARCTAN, data))
        cells = "".join(f"{error.mean():11.3f} ± {error.std(ddof=1):.3f}" for error in errors)
        print(f"{hidden:10}{cells}{optax.tree.norm(gaps, ord='inf'):12.0e}")


if __name__ == "__main__":
    main(tuple(map(int, sys.argv[1:])) or SIZES)
