"""Packed layers, the Gram form and the wide vmap, each held to the plain one-network loop."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.flatten_util import ravel_pytree

from jclf.core import backprop, logistic, packed, shortlist, training
from jclf.core.activations import resolve
from jclf.core.devices import local_mesh
from jclf.core.initial import initial_layers
from jclf.core.losses import Batch, output_count
from jclf.core.solvers import LBFGS, Descent, members_of

HIDDEN = {1: [(2,), (5,), (3,)], 2: [(2, 4), (5, 2), (3, 3)]}
ACTIVATIONS = [resolve(name) for name in ("logistic", "arctan", "arctan")]
RATES, PENALTIES = np.array([0.1, 0.05, 0.2]), np.array([0.01, 0.0, 0.1])
ROWS, FEATURES = 23, 30


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True):
        yield


def setting(depth, classes):
    rng = np.random.default_rng(0)
    batch = Batch(
        rng.normal(size=(ROWS, FEATURES)),
        rng.integers(classes, size=ROWS, dtype=np.int32),
        rng.dirichlet(np.ones(ROWS)),
    )
    sizes = [(FEATURES, *hidden, output_count(classes)) for hidden in HIDDEN[depth]]
    networks = [initial_layers(jax.random.key(7), s, f) for s, f in zip(sizes, ACTIVATIONS, strict=True)]
    networks = jax.tree.map(lambda leaf: leaf.astype(float), networks)
    return batch, networks, packed.layout(HIDDEN[depth], ACTIVATIONS, output_count(classes))


def task_for(objective, params, batch, solver, batch_size, which=slice(None), epochs=15):
    owners = packed.owners_like(objective, params) if isinstance(objective, packed.Pack) else None
    rates = RATES[which]
    never = np.full(len(rates), training.NEVER, np.int32)
    members = members_of(params, owners)
    return training.Task(
        objective, members, batch, None, ROWS, epochs, rates, PENALTIES[which], 0 * rates, never, solver, batch_size
    )


def trained(task, params, seeds=(0,)):
    keys = jax.vmap(jax.random.key)(jnp.array(seeds))
    stacked = jax.tree.map(lambda leaf: np.stack([leaf] * len(seeds)), params)
    return training.train(task, keys, stacked, local_mesh(0, 1), lambda _: None)


def seed_of(state, seed=0):
    return jax.tree.map(lambda leaf: leaf[seed], state.kept)


def assert_same(a, b, atol=1e-9):
    np.testing.assert_allclose(ravel_pytree(a)[0], ravel_pytree(b)[0], atol=atol, rtol=0)


@pytest.mark.parametrize(
    ("solver", "batch_size", "depth", "classes", "gram"),
    [
        (Descent(), None, 1, 2, False),
        (Descent(momentum=0.5), 5, 2, 3, False),
        (Descent(adam=True), 5, 1, 3, False),
        (LBFGS(), None, 2, 2, False),
        (Descent(), None, 1, 3, True),
        (Descent(momentum=0.5), None, 2, 2, True),
    ],
)
def test_a_pack_trains_each_network_as_the_plain_loop_does(solver, batch_size, depth, classes, gram):
    batch, networks, pack = setting(depth, classes)
    start = packed.join(networks)
    params, rows = (packed.to_gram(start, batch.x), batch._replace(x=batch.x @ batch.x.T)) if gram else (start, batch)
    together = trained(task_for(pack, params, rows, solver, batch_size), params)
    wide = packed.from_gram(seed_of(together), start, batch.x) if gram else seed_of(together)
    for index in (0, 2):
        plain = backprop.OneNetwork(ACTIVATIONS[index])
        alone = trained(task_for(plain, networks[index], batch, solver, batch_size, [index]), networks[index])
        assert_same(packed.extract(pack, wide, index), seed_of(alone))
        assert_same(together.curves[0, :15, 0, index], alone.curves[0, :15, 0, 0])


def test_the_plain_loop_is_a_python_loop_over_optax_and_autodiff():
    batch, (layers, *_), _ = setting(1, 3)
    state = trained(task_for(backprop.OneNetwork(ACTIVATIONS[0]), layers, batch, Descent(adam=True), None, [0]), layers)
    adam = optax.adam(RATES[0])
    memory = adam.init(layers)
    for _ in range(15):
        updates, memory = adam.update(jax.grad(backprop.loss)(layers, ACTIVATIONS[0], batch, PENALTIES[0]), memory)
        layers = optax.apply_updates(layers, updates)
    assert_same(seed_of(state), layers)


def test_seeds_in_one_vmap_keep_their_own_batch_order():
    batch, networks, pack = setting(1, 3)
    start = packed.join(networks)
    task = task_for(pack, start, batch, Descent(), 5)
    wide = trained(task, start, seeds=(0, 1, 2))
    assert_same(seed_of(wide, 2), seed_of(trained(task, start, seeds=(2,))))
    assert np.abs(seed_of(wide, 0)[0].kernel - seed_of(wide, 1)[0].kernel).max() > 1e-4


def test_an_overflowing_network_leaves_its_neighbours_untouched():
    batch, networks, pack = setting(2, 3)
    start = packed.join(networks)
    task = task_for(pack, start, batch, Descent(), None)
    calm, wild = trained(task, start), trained(replace(task, learning_rate=np.array([1e300, *RATES[1:]])), start)
    assert wild.progress.tolist() == [[training.Progress.DIVERGED, 0, 0]]
    for index in (1, 2):
        assert_same(packed.extract(pack, seed_of(wild), index), packed.extract(pack, seed_of(calm), index), atol=0)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_the_main_programs_lower_for_accelerators_in_full_float32(platform):
    batch, networks, pack = setting(1, 3)
    mesh, start = local_mesh(0, 1), packed.join(networks)
    with jax.enable_x64(False):

        def lowered(function, *arguments):
            return jax.export.export(function, platforms=[platform])(*arguments).mlir_module()

        def loop(objective, params, rows, solver, size, which=slice(None)):
            task = task_for(objective, params, rows, solver, size, which)
            stacked = jax.tree.map(lambda leaf: np.stack([leaf] * 3), params)
            states = training.start(task, jax.random.split(jax.random.key(0), 3), stacked)
            return lowered(training.advance, task, states, np.int32(0), np.int32(5), mesh)

        def search(dtype):
            arrays = np.zeros((1, 8, 16), dtype), np.zeros((64, 16), dtype), np.zeros(64, np.float32)
            return lowered(shortlist.lowest_scores, *arrays, shortlist._products, 4, mesh)

        programs = [
            loop(pack, start, batch, Descent(adam=True), 5),
            loop(pack, start, batch, LBFGS(), None),
            loop(pack, packed.to_gram(start, batch.x), batch._replace(x=batch.x @ batch.x.T), Descent(), None),
            loop(logistic.Preconditioned(np.eye(FEATURES)), np.zeros((FEATURES, 3)), batch, LBFGS(), None, [0]),
            lowered(packed.probabilities, pack, start, batch.x),
            search(np.float32),
            search(np.int8),
        ]
    for program in programs:
        products = [line for line in program.splitlines() if "stablehlo.dot_general" in line]
        assert products
        assert all("precision = [HIGHEST, HIGHEST]" in line for line in products)
        assert "xf64>" not in program
