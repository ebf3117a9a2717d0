"""Packed layers and the Gram form, each held to the plain Flax path through the public API."""

from functools import partial

import flax.linen as nn
import jax
import numpy as np
import optax
import pandas as pd
import pytest

import jclf
from jclf.core import loop
from jclf.core.convolutions import with_fast_convolutions
from jclf.core.devices import local_mesh
from jclf.fast import packed, shortlist
from jclf.models import answers, mlp_packing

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
        ({"solver": "lbfgs"}, 2, 2, 6),
        ({"solver": "gd"}, 1, 3, 40),  # the Gram form
        ({"solver": "gd", "momentum": 0.5, "reduction": "sum", "learning_rate": 0.01}, 2, 2, 40),
    ],
)
def test_every_network_of_a_pack_trains_as_it_does_on_the_plain_path(monkeypatch, settings, depth, classes, features):
    data, networks, packs = rows(classes, features), bundle(depth, **settings), []
    layout = packed.layout
    monkeypatch.setattr(packed, "layout", lambda **parts: packs.append(parts["hidden"]) or layout(**parts))
    together = jclf.sweep(data, networks, seeds=[3], cv=2, score_epochs=features < 40)
    monkeypatch.setattr(mlp_packing, "can_be_packed", lambda _: False)
    alone = jclf.sweep(data, networks, seeds=[3], cv=2, score_epochs=features < 40)
    assert [len(pack) for pack in packs] == [3, 3]
    for network in networks:
        pd.testing.assert_frame_equal(together.predictions(network), alone.predictions(network), atol=1e-4)
        pd.testing.assert_frame_equal(together.loss_curves(network), alone.loss_curves(network), atol=1e-4)


def test_an_overflowing_network_leaves_its_neighbours_untouched():
    calm = bundle(2, solver="gd")
    wild = [calm[0].with_settings(learning_rate=1e30), *calm[1:]]
    one, other = (jclf.sweep(rows(3), networks, cv=2).runs for networks in (calm, wild))
    assert (other.status == "diverged").tolist() == [True] * 2 + [False] * 4
    assert one.log_loss[2:].tolist() == other.log_loss[2:].tolist()


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_the_main_programs_lower_for_accelerators_in_full_float32(platform, monkeypatch):
    programs = []

    def lowered(function, *arguments):
        programs.append(jax.export.export(function, platforms=[platform])(*arguments).mlir_module())

    for module, name in ((loop, "advance"), (answers, "answer")):
        real = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *arguments, real=real: lowered(real, *arguments) or real(*arguments))
    for data, networks in [
        (rows(3), bundle(1, solver="adam", batch_size=5, epochs=1)),
        (rows(3), bundle(1, solver="lbfgs", epochs=1)),
        (rows(3, 40), bundle(1, solver="gd", epochs=1)),
        (rows(3), jclf.MLP(dropout=0.1, epochs=1)),
        (rows(3), jclf.Logistic(solver="lbfgs", epochs=1)),
    ]:
        jclf.sweep(data, networks, cv=jclf.Holdout(), score_train=False)
    for dtype in (np.float32, np.int8):
        arrays = np.zeros((1, 8, 16), dtype), np.zeros((64, 16), dtype), np.zeros(64, np.float32)
        lowered(shortlist.lowest_scores, *arrays, shortlist._products, 4, local_mesh(0, 1))
    assert len(programs) >= 11
    for program in programs:
        products = [line for line in program.splitlines() if "stablehlo.dot_general" in line]
        assert products
        assert all("precision = [HIGHEST, HIGHEST]" in line for line in products)
        assert "xf64>" not in program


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
