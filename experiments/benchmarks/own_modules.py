"""`jclf.Network` against the loop that a JAX user would write by hand for the same Flax module."""

from functools import partial
from typing import Any

import flax.linen as nn
import jax
import numpy as np
import optax

import jclf
from experiments.benchmarks.harness import FLOAT32, Call, Work
from experiments.benchmarks.networks import errors_agree

SIZES, SEEDS, EPOCHS, BATCH, ROWS = (8, 12, 16, 24, 32, 48), 10, 5, 100, 20_000


class Small(nn.Module):
    units: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        return nn.Dense(10)(nn.tanh(nn.Dense(self.units)(x.reshape(len(x), -1))))


def _data() -> jclf.Dataset:
    data = jclf.load("mnist")
    return data.subset(slice(ROWS)).replace(test=data.test)


def with_jclf(precision: str | None = None) -> Call:
    data, sweep = _data(), jclf.sweep
    networks = jclf.grid(
        jclf.Network(Small(1), optax.adam(3e-3), epochs=EPOCHS, batch_size=BATCH, scale="none"),
        units=SIZES,
        precision=precision,
    )
    options: dict = {"seeds": SEEDS, "score_train": False, "progress": False}
    return lambda: sweep(data, networks, **options).runs.groupby("units").error.mean().to_numpy()


def by_hand() -> Call:
    data, optimizer = _data(), optax.adam(3e-3)
    assert data.test is not None
    arrays = jax.device_put((data.x / np.float32(255), data.y, data.test.x / np.float32(255), data.test.y))

    def test_error(module: Small, key: jax.Array, x: Any, y: Any, test_x: Any, test_y: Any) -> jax.Array:
        def loss(params: Any, rows: jax.Array) -> jax.Array:
            return optax.softmax_cross_entropy_with_integer_labels(module.apply(params, x[rows]), y[rows]).mean()

        def step(carry: tuple, rows: jax.Array) -> tuple:
            params, state = carry
            updates, state = optimizer.update(jax.grad(loss)(params, rows), state)
            return (optax.apply_updates(params, updates), state), None

        def epoch(carry: tuple, key: jax.Array) -> tuple:
            return jax.lax.scan(step, carry, jax.random.permutation(key, ROWS).reshape(-1, BATCH))

        params = module.init(key, x[:1])
        (params, _), _ = jax.lax.scan(epoch, (params, optimizer.init(params)), jax.random.split(key, EPOCHS))
        return (module.apply(params, test_x).argmax(axis=1) != test_y).mean()

    over_seeds = jax.jit(jax.vmap(test_error, in_axes=(None, 0, None, None, None, None)), static_argnums=0)
    keys = jax.random.split(jax.random.key(0), SEEDS)
    return lambda: np.array([over_seeds(Small(units), keys, *arrays).mean() for units in SIZES])


WORKS = {
    "flax": Work(
        "60 networks of your own module",
        {"jclf": with_jclf, FLOAT32: partial(with_jclf, "float32"), "hand-written Flax loop": by_hand},
        errors_agree,
        target=1.5,
        flops=4 * 784 * sum(SIZES) * ROWS * EPOCHS * SEEDS,
    )
}
