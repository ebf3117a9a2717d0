"""The plain functions against their formulas, autodiff and finite differences."""

from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from scipy import special, stats
from scipy.spatial.distance import cdist

from jclf.core import backprop, distances, logistic, losses
from jclf.core.activations import ACTIVATIONS, Activation
from jclf.core.layers import Layer, Layers, as_variables
from jclf.core.losses import Batch
from jclf.training.shuffle import shuffled

Z = np.linspace(-6, 6, 40)
SMOOTH = ["logistic", "arctan", "gaussian", "tanh"]


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True):
        yield


def network_loss(layers, activation, batch, penalty):
    *hidden, outputs = (len(layer.bias) for layer in layers)
    logits = Layers(hidden, outputs, activation.function).apply(as_variables(layers), batch.x)
    return batch.weights @ losses.cross_entropy(logits, batch.y) + penalty * losses.l2_penalty(k for k, _ in layers)


def problem(hidden, classes):
    rng = np.random.default_rng(0)
    sizes = [4, *hidden, losses.output_count(classes)]
    layers = [Layer(rng.normal(size=shape), rng.normal(size=shape[1])) for shape in pairwise(sizes)]
    batch = Batch(rng.normal(size=(9, 4)), rng.integers(classes, size=9), rng.random(9))
    return jax.tree.map(jnp.asarray, (layers, batch))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("logistic", 1 / (1 + np.exp(-Z))),
        ("arctan", 2 / np.pi * np.arctan(Z)),
        ("gaussian", 2 * stats.norm.cdf(Z) - 1),
        ("threshold", np.sign(Z)),
        ("tanh", np.tanh(Z)),
        ("relu", np.maximum(Z, 0)),
    ],
)
def test_activations_are_their_formulas(name, expected):
    np.testing.assert_allclose(ACTIVATIONS[name].function(jnp.asarray(Z)), expected, atol=1e-14)


def test_losses_are_their_formulas_and_survive_extreme_scores():
    p = special.expit(Z)
    np.testing.assert_allclose(losses.cross_entropy(Z[:, None], np.ones(40, int)), -np.log(p), atol=1e-13)
    np.testing.assert_allclose(losses.cross_entropy(Z[:, None], np.zeros(40, int)), -np.log(1 - p), atol=1e-13)
    assert losses.cross_entropy(jnp.array([[1e4], [-1e4]]), jnp.array([0, 0])).tolist() == [1e4, 0]
    assert losses.cross_entropy(jnp.array([[1e4, 0, -1e4]]), jnp.array([2])) == 2e4
    assert losses.squared_error(special.logit([[0.5, 0.25]]), jnp.array([0])).item() == pytest.approx(0.3125)
    assert losses.l2_penalty([jnp.array([3.0]), jnp.array([4.0])]) == 12.5


@pytest.mark.parametrize("activation", [*ACTIVATIONS.values(), Activation("sine", jnp.sin, jnp.cos)])
@pytest.mark.parametrize(("hidden", "classes"), [((3,), 2), ((3,), 4), ((3, 5, 2), 2), ((3, 5, 2), 4)])
def test_backpropagation_matches_autodiff(activation, hidden, classes):
    layers, batch = problem(hidden, classes)
    arguments = layers, activation, batch, 0.3
    by_hand, by_jax = backprop.gradient(*arguments), jax.grad(network_loss)(*arguments)
    np.testing.assert_allclose(ravel_pytree(by_hand)[0], ravel_pytree(by_jax)[0], atol=1e-10, rtol=0)


@pytest.mark.parametrize("activation", SMOOTH)
@pytest.mark.parametrize("classes", [2, 4])
def test_backpropagation_matches_finite_differences(activation, classes):
    layers, batch = problem((3, 2), classes)
    flat, unflatten = ravel_pytree(layers)
    loss = jax.jit(jax.vmap(lambda w: network_loss(unflatten(w), ACTIVATIONS[activation], batch, 0.3)))
    steps = 1e-6 * np.eye(len(flat))
    slopes = (loss(flat[None] + steps) - loss(flat[None] - steps)) / 2e-6
    np.testing.assert_allclose(
        ravel_pytree(backprop.gradient(layers, ACTIVATIONS[activation], batch, 0.3))[0], slopes, atol=1e-7
    )


def test_backpropagation_calls_no_autodiff(monkeypatch):
    for name in ("grad", "value_and_grad", "jvp", "vjp", "jacfwd", "jacrev"):
        monkeypatch.delattr(jax, name)
    layers, batch = problem((3,), 4)
    for activation in ACTIVATIONS.values():
        assert np.isfinite(ravel_pytree(backprop.gradient(layers, activation, batch, 0.3))[0]).all()


@pytest.mark.parametrize("classes", [2, 4])
def test_logistic_gradient_and_hessian_match_autodiff(classes):
    ((p, _),), batch = problem((), classes)
    np.testing.assert_allclose(logistic.gradient(p, batch, 0.3), jax.grad(logistic.loss)(p, batch, 0.3), atol=1e-12)
    expected = jax.hessian(logistic.loss)(p, batch, 0.3).reshape(p.size, p.size)
    np.testing.assert_allclose(logistic.hessian(p, batch, 0.3), expected, atol=1e-12)


@pytest.mark.parametrize(("distance", "name"), [(distances.euclidean, "euclidean"), (distances.manhattan, "cityblock")])
def test_plain_distances_match_scipy(distance, name):
    queries, points = np.split(np.random.default_rng(0).normal(size=(30, 5)), [7])
    found, indices = distances.nearest(distance, queries, points, 4)
    np.testing.assert_array_equal(indices, cdist(queries, points, name).argsort(axis=1)[:, :4])
    np.testing.assert_allclose(found, np.sort(cdist(queries, points, name), axis=1)[:, :4])


@pytest.mark.parametrize("rows", [1, 2, 7, 100, 1023, 60_000])
def test_shuffling_is_a_permutation_whatever_the_padding(rows):
    order = shuffled(jax.random.key(1), jnp.int32(0), jnp.int32(rows), 60_000)[:rows]
    assert sorted(order.tolist()) == list(range(rows))
    np.testing.assert_array_equal(shuffled(jax.random.key(1), jnp.int32(0), jnp.int32(rows), 61_000)[:rows], order)


@pytest.mark.parametrize("varied", ["seed", "epoch"])
def test_shuffling_is_uniform_and_breaks_up_neighbours(varied):
    seeds, epochs = (jnp.arange(4000) * (varied == name) for name in ("seed", "epoch"))
    order = jax.vmap(lambda seed, epoch: shuffled(jax.random.key(seed), epoch, jnp.int32(50), 50))
    orders = np.asarray(order(seeds, epochs))
    assert stats.chisquare(np.bincount(orders[:, 0])).pvalue > 0.001
    assert stats.chisquare(np.bincount((orders[:, 1] - orders[:, 0]) % 50)[1:]).pvalue > 0.001
