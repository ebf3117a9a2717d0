"""Packed layers and the Gram form, each held to the plain Flax path through the public API."""

import gc
import re
import weakref
from functools import partial

import flax.linen as nn
import jax
import numpy as np
import optax
import pandas as pd
import pytest
from scipy.special import erf

import jclf
from experiments.common import PAPER
from jclf.core import Batch, Layers, losses, train
from jclf.fast import packing, shortlist, span, steering
from jclf.fast.steering import with_fast_convolutions
from jclf.training import devices, loop
from jclf.training.examples import Shape
from jclf.training.programs import KEPT, Program, program
from jclf.training.shuffle import shuffled

HIDDEN = {1: [2, 5, 3], 2: [(2, 4), (5, 2), (3, 3)]}
VARIED = [("logistic", 0.1, 0.2), ("arctan", 0.05, 0.0), ("arctan", 0.2, 2.0)]


def rows(classes, features=6):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(46, features))
    return jclf.Dataset(x, x[:, :classes].argmax(axis=1), weights=rng.uniform(0.5, 2, 46))


def bundle(depth, **settings):
    return [
        jclf.MLP(hidden, activation, **{"learning_rate": rate, "l2": l2, "epochs": 12} | settings)
        for hidden, (activation, rate, l2) in zip(HIDDEN[depth], VARIED, strict=True)
    ]


@pytest.mark.parametrize(
    ("settings", "depth", "classes", "features"),
    [
        ({"solver": "gd"}, 1, 2, 6),
        ({"solver": "sgd", "momentum": 0.5, "batch_size": 5}, 2, 3, 6),
        ({"solver": "adam", "batch_size": 5, "loss": "squared_error"}, 1, 3, 6),
        ({"solver": "adam", "learning_rate": optax.cosine_decay_schedule(0.1, 12), "early_stopping": True}, 1, 3, 6),
        ({"solver": "lbfgs", "learning_rate": None}, 2, 2, 6),
        ({"solver": "gd"}, 1, 3, 40),  # the Gram form
        ({"solver": "gd", "momentum": 0.5, "reduction": "sum", "learning_rate": 0.01}, 2, 2, 40),
    ],
)
def test_every_network_of_a_pack_trains_as_it_does_on_the_plain_path(monkeypatch, settings, depth, classes, features):
    data, networks, packs = rows(classes, features), bundle(depth, **settings), []
    packed = packing.packed
    monkeypatch.setattr(packing, "packed", lambda setups, **rest: packs.append(setups) or packed(setups, **rest))
    together = jclf.sweep(data, networks, seeds=[3], cv=2, score_epochs=features < 40)
    unpacked = [network.with_settings(packing=False) for network in networks]
    alone = jclf.sweep(data, unpacked, seeds=[3], cv=2, score_epochs=features < 40)
    assert [len(pack) for pack in packs] == [3, 3]
    for network, plain in zip(networks, unpacked, strict=True):
        pd.testing.assert_frame_equal(together.predictions(network), alone.predictions(plain), atol=1e-4)
        pd.testing.assert_frame_equal(together.loss_curves(network), alone.loss_curves(plain), atol=1e-4)


def test_with_packing_off_each_size_is_the_flax_module_under_a_vmap_over_seeds(iris, monkeypatch):
    networks, seen, apply = jclf.grid(jclf.MLP, hidden=[2, 3, 4], solver="adam", epochs=20), set(), Layers.apply
    together = jclf.sweep(iris, networks, seeds=3, cv=2)

    def spying(module, variables, *rest, **named):
        bias = variables["params"]["Dense_0"]["bias"]
        while hasattr(bias, "primal"):  # jax.grad's tracer wraps that of vmap
            bias = bias.primal
        seen.add(np.shape(getattr(bias, "val", None)))
        return apply(module, variables, *rest, **named)

    monkeypatch.setattr(Layers, "apply", spying)
    jax.clear_caches()
    apart = jclf.sweep(iris, [network.with_settings(packing=False) for network in networks], seeds=3, cv=2)
    assert seen >= {(3, 2), (3, 3), (3, 4)}
    np.testing.assert_allclose(apart.runs.log_loss, together.runs.log_loss, rtol=1e-4)


@pytest.mark.parametrize("batch_size", [None, 16])
def test_the_sweeps_loop_is_the_textbooks_train(iris, batch_size):
    """150 rows leave a short last batch."""
    network = jclf.MLP(4, "arctan", "adam", 0.02, batch_size or 150, epochs=6, l2=0)
    model, key = jclf.fit(iris, network, seed=5), jax.random.key(5)
    (module, found), data = model.flax(), Batch.of(model.scaled(iris), iris.y)

    def loss(variables, batch):
        return batch.weights @ losses.cross_entropy(module.apply(variables, batch.x), batch.y)

    expected, curve = train(key, loss, module.init(key, data.x), optax.adam(0.02), data, 6, batch_size, shuffled)
    jax.tree.map(partial(np.testing.assert_allclose, atol=1e-5), found, expected)
    np.testing.assert_allclose(model.loss_curve.train_loss, curve, rtol=1e-5)


def test_an_overflowing_network_leaves_its_neighbours_untouched():
    calm = bundle(2, solver="gd")
    wild = [calm[0].with_settings(learning_rate=1e30), *calm[1:]]
    one, other = (jclf.sweep(rows(3), networks, cv=2).runs for networks in (calm, wild))
    assert (other.status == "diverged").tolist() == [True] * 2 + [False] * 4
    assert one.log_loss[2:].tolist() == other.log_loss[2:].tolist()


@pytest.fixture
def programs_for(monkeypatch):
    """Every training, predicting and searching program from now on, as it is lowered for a platform."""

    def watch(platform):
        texts, jitted = [], Program.jitted

        def lowering(program, *arguments):
            function = jitted(program, *arguments)
            if program.__name__ in ("advance", "answer", "lowest_scores"):
                texts.append(jax.export.export(function, platforms=[platform])(*arguments).mlir_module())
            return function

        monkeypatch.setattr(Program, "jitted", lowering)
        monkeypatch.setattr(steering, "has_fast_bfloat16", lambda: True)
        return texts

    return watch


def products_in(program):
    return [line for line in program.splitlines() if "stablehlo.dot_general" in line]


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_the_main_programs_lower_for_accelerators_in_full_float32(platform, programs_for, monkeypatch):
    programs = programs_for(platform)
    monkeypatch.setenv("JCLF_ACCELERATOR_PATH", "1")
    for data, networks in [
        (rows(3), bundle(1, solver="adam", batch_size=5, epochs=1)),
        (rows(3), bundle(1, solver="lbfgs", learning_rate=None, epochs=1)),
        (rows(3, 40), bundle(1, solver="gd", epochs=1)),
        (rows(3), jclf.MLP(dropout=0.1, epochs=1)),
        (rows(3), jclf.Logistic(solver="lbfgs", epochs=1)),
    ]:
        jclf.sweep(data, networks, cv=2, score_train=False)
    points, ones, mesh = rows(3, 16).x, np.ones(16), devices.local_mesh(0, 1)
    shortlist.float_shortlist(points, ones, 2, mesh)(points, 4)
    shortlist.rounded_shortlist(points, ones, mesh)(points, 4)
    assert len(programs) >= 11
    for text in programs:
        assert products_in(text)
        assert all("precision = [HIGHEST, HIGHEST]" in line for line in products_in(text))
        assert "xf64>" not in text


class TwoLayers(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(32, precision="highest")(nn.Dense(64)(x))[:, :3]


@pytest.mark.parametrize(
    ("networks", "rounded"),
    [
        ([jclf.MLP(64, batch_size=32)], 2),
        (jclf.grid(jclf.MLP, hidden=[32, 33], batch_size=32), 2),
        ([jclf.Network(TwoLayers(), optax.contrib.muon(0.01), batch_size=32)], 2),
    ],
    ids=["plain", "packed", "own module and optimiser"],
)
def test_bfloat16_is_for_the_models_large_products_alone(networks, rounded, programs_for):
    """Here that is the first layer and its gradient: not thin layers, ones that ask for more, or the optimiser."""
    programs, data = programs_for("cuda"), rows(3, 40)
    halved, whole = (
        jclf.sweep(data, [n.with_settings(epochs=3, precision=precision) for n in networks], cv=jclf.Holdout()).runs
        for precision in ("bfloat16", "float32")
    )
    in_bfloat16 = [[line for line in products_in(program) if "xbf16>" in line] for program in programs]
    assert {len(lines) for lines in in_bfloat16} == {rounded, 0}
    assert all(re.search(r"-> tensor<[\dx]+f32>", line) for lines in in_bfloat16 for line in lines)
    assert 0 < np.abs(halved.log_loss - whole.log_loss).max() < 0.01


def test_only_large_minibatch_work_defaults_to_bfloat16():
    small, large = Shape(1_000, 20, 3), Shape(60_000, 784, 10)
    assert jclf.MLP(solver="adam").precision_for(large) == "bfloat16"
    assert jclf.MLP(solver="adam").precision_for(small) == "float32"
    assert {jclf.MLP(solver=solver).precision_for(large) for solver in ("gd", "lbfgs")} == {"float32"}
    assert PAPER.with_settings(solver="sgd", batch_size=100).precision_for(large) == "float32"
    for wrong in ({"precision": "float16"}, {"precision": "bfloat16", "solver": "lbfgs"}):
        with pytest.raises(jclf.InputError, match="precision"):
            jclf.MLP(**wrong)


def test_bfloat16_moves_held_out_errors_less_than_seeds_do(real_data, monkeypatch):
    real_data("mnist")
    monkeypatch.setattr(steering, "has_fast_bfloat16", lambda: True)
    data = jclf.load("mnist")
    networks = jclf.grid(jclf.MLP(30, "arctan", "adam", epochs=3), precision=["bfloat16", "float32"])
    runs = jclf.sweep(data.subset(slice(10_000)).replace(test=data.test), networks, seeds=5, score_train=False).runs
    errors = runs.groupby("precision").error
    assert abs(errors.mean().diff().iloc[1]) < errors.std().min() / 2


@pytest.mark.parametrize(
    "settings", [{"solver": "lbfgs"}, {"solver": "adam", "batch_size": 20}, {"solver": "gd"}], ids=str
)
def test_the_memory_estimate_covers_what_xla_allots_without_dwarfing_it(settings, monkeypatch):
    rng, allotted, advance = np.random.default_rng(0), [], loop.advance

    def measuring(problem, *rest):
        memory = advance.jitted(problem, *rest).lower(problem, *rest).compile().memory_analysis()
        held = memory.argument_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes
        allotted.append(held + memory.temp_size_in_bytes - problem.data.x.nbytes)
        return advance(problem, *rest)

    monkeypatch.setattr(loop, "advance", measuring)
    data = jclf.Dataset(rng.normal(size=(1_500, 600)), rng.integers(3, size=1_500))
    networks = jclf.grid(jclf.MLP, hidden=[1, 4, 16, 64], epochs=1, **settings)
    jclf.sweep(data, networks, cv=jclf.Holdout(), score_train=False)
    assert allotted[0] < jclf.MLP.working_bytes(networks, Shape.of(data)) < 4 * allotted[0]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_compilers_hints_change_no_function(dtype):
    """Whatever this processor would choose. An earlier JAX computed arctan wrongly in wide vectors."""
    names = ["arctan", "tanh", "exp", "expm1", "log", "log1p", "sin", "cos", "tan", "sqrt", "cbrt", "arcsinh", "cosh"]
    x = np.linspace(0.01, 1.5, 4_099, dtype=dtype)

    def functions(x):
        return [getattr(jax.numpy, name)(x) for name in names] + [jax.lax.erf(x)]

    with devices.host_float64():
        found = Program(functions, hints=lambda _: steering.WIDE_VECTORS)(x)
    np.testing.assert_allclose(found, [getattr(np, name)(x) for name in names] + [erf(x)], rtol=1e-5, atol=1e-6)


def test_only_the_programs_used_lately_are_kept(compiled):
    @program()
    def doubled(x):
        return 2 * x

    first = weakref.ref(doubled.jitted(np.zeros(1)))
    for size in [*range(1, KEPT + 2), KEPT]:
        assert doubled(np.ones(size)).sum() == 2 * size
    gc.collect()
    assert (first(), compiled().count("doubled")) == (None, KEPT + 1)


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (nn.Conv(4, (3, 2), strides=(2, 1)), (3, 7, 6, 2)),
        (nn.Conv(4, (3,), feature_group_count=2, kernel_dilation=2), (3, 9, 2)),
        (nn.ConvTranspose(3, (2, 3), strides=(2, 2)), (2, 4, 5, 2)),
    ],
)
def test_convolutions_in_another_layout_have_the_same_gradients(layer, shape):
    x = jax.random.normal(jax.random.key(0), shape)
    gradient = jax.grad(lambda variables, x: (layer.apply(variables, x) ** 2).sum(), argnums=(0, 1))
    variables, fast = layer.init(jax.random.key(1), x), with_fast_convolutions(gradient)
    jax.tree.map(partial(np.testing.assert_allclose, atol=1e-4), jax.jit(fast)(variables, x), gradient(variables, x))
    steps = jax.make_jaxpr(fast)(variables, x).eqns
    assert len({step.params["dimension_numbers"] for step in steps if "dimension_numbers" in step.params}) == 1


@pytest.mark.parametrize("solver", ["lbfgs", "sgd"])
def test_training_in_the_span_of_the_rows_gives_the_plain_networks(solver, monkeypatch):
    x, used = np.random.default_rng(0).normal(size=(45, 200)), []
    data, in_span = jclf.Dataset(x, x[:, :3].argmax(axis=1)), span.packed_in_span
    monkeypatch.setattr(span, "packed_in_span", lambda *arguments: used.append(1) or in_span(*arguments))
    networks = jclf.grid(jclf.MLP, hidden=[2, 5], activation="arctan", solver=solver, epochs=8, l2=3.0)
    networks = [network.with_settings(batch_size=8) for network in networks] if solver == "sgd" else networks
    cv = [(np.arange(30), np.arange(30, 45))]
    fast = jclf.sweep(data, networks, cv=cv)
    plain = jclf.sweep(data, plain_network := networks[1].with_settings(packing=False), cv=cv)
    assert len(used) == 1
    found, expected = fast.predictions(networks[1]), plain.predictions(plain_network)
    np.testing.assert_allclose(found.p_true, expected.p_true, atol=1e-4)
