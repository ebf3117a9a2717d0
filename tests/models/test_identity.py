"""A program or a run is reused only for code that computes the same."""

import os
import shutil
import subprocess
import sys
import types
from dataclasses import dataclass
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import jclf
from jclf.engine import records
from jclf.training.examples import Shape

GAIN = 1.0
config = types.ModuleType("config")
config.gain, config._gain = 1.0, 1.0


@jax.jit
def jitted_helper(x):
    return GAIN * x


def network_with(scaled, wrap=lambda kind: kind):
    class Inner(nn.Module):
        @nn.compact
        def __call__(self, x):
            return scaled(nn.Dense(3)(x))

    return jclf.Network(wrap(Inner)(), learning_rate=0.1, epochs=10, name="net")


def identity(candidate):
    return candidate.identified(Shape(100, 4, 3)).identity


def scanned(kind):
    class Cell(nn.Module):
        @nn.compact
        def __call__(self, carry, _):
            return carry, kind()(carry)

    class Outer(nn.Module):
        @nn.compact
        def __call__(self, x):
            return nn.scan(Cell, variable_broadcast="params", split_rngs={"params": False}, length=2)()(x, None)[1][0]

    return Outer


WRAPPERS = {
    "remat": nn.remat,
    "jit": nn.jit,
    "vmap": lambda kind: nn.vmap(kind, variable_axes={"params": None}, split_rngs={"params": False}),
    "scan": scanned,
}


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_two_wrapped_classes_in_one_sweep_get_their_own_errors(iris, wrap):
    networks = [network_with(lambda z: z, wrap), network_with(lambda z: 0 * z, wrap)]
    working, zeros = jclf.sweep(iris, networks, cv=jclf.Holdout()).runs.error
    assert working < 0.2 < 0.6 < zeros


def default_argument(z, source=config):
    return source.gain * z


WAYS = {
    "getattr": lambda z: getattr(config, "ga" + "in") * z,
    "globals": lambda z: globals()["GAIN"] * z,
    "environment": lambda z: float(os.environ.get("GAIN", "1")) * z,
    "default argument": default_argument,
    "private attribute": lambda z: config._gain * z,
    "jitted helper": jitted_helper,
    "array": lambda z: np.full((1, 3), GAIN, np.float32) * z,
    "callback": lambda z: jax.pure_callback(lambda: np.float32(GAIN), np.float32(0), vmap_method="sequential") * z,
}


def set_gain(monkeypatch, gain):
    monkeypatch.setitem(globals(), "GAIN", gain)
    monkeypatch.setenv("GAIN", str(gain))
    monkeypatch.setattr(config, "gain", gain)
    monkeypatch.setattr(config, "_gain", gain)


@pytest.mark.parametrize("way", WAYS)
def test_a_value_that_changes_however_it_is_reached_means_new_runs(iris, tmp_path, monkeypatch, trained, way):
    network, errors, counts = network_with(WAYS[way]), [], []
    for gain in (1.0, 0.0, 1.0):
        set_gain(monkeypatch, gain)
        trained.clear()
        errors.append(jclf.sweep(iris, network, cv=2, out=tmp_path).runs.error.mean())
        counts.append(len(trained) - (way == "callback"))  # which is known by one more run
    assert errors[0] == errors[2] < 0.25 < 0.6 < errors[1]
    assert counts == [2, 2, 0]


def test_a_stale_trace_of_a_jitted_helper_is_never_what_runs(iris, monkeypatch):
    for rows in (2, 64, 512):
        jitted_helper(jnp.ones((rows, 3)))
    set_gain(monkeypatch, 0.0)
    assert jitted_helper(jnp.ones((64, 3))).all()  # JAX's own trace is stale.
    with pytest.warns(RuntimeWarning, match="collapsed"):
        model = jclf.fit(iris, network_with(jitted_helper))
    np.testing.assert_allclose(model.predict_proba(iris), 1 / 3)


@dataclass(frozen=True, repr=False)
class NearestMean(jclf.Candidate):
    def fit(self, train, key, context):
        return jclf.Fit({"means": np.array([train.x[train.y == label].mean(axis=0) for label in range(3)])})

    def probabilities(self, params, x):
        odds = np.exp(-GAIN * ((x[:, None] - params["means"]) ** 2).sum(axis=2))
        return odds / odds.sum(axis=1, keepdims=True)

    def complexity(self, shape):
        return 12


KINDS = {
    "module": lambda: network_with(WAYS["globals"]),
    "activation": lambda: jclf.MLP(3, lambda z: jnp.tanh(GAIN * z), epochs=20),
    "committee": lambda: jclf.Committee(network_with(WAYS["globals"]), size=2),
    "own kind": NearestMean,
    "pipeline": lambda: make_pipeline(FunctionTransformer(lambda x: GAIN * x), LogisticRegression(max_iter=999)),
}


@pytest.mark.parametrize("kind", KINDS)
def test_later_training_uses_the_same_code_or_refuses(iris, monkeypatch, kind):
    results = jclf.sweep(jclf.with_test_split(iris), KINDS[kind](), cv=jclf.Holdout())
    set_gain(monkeypatch, 0.0)
    for later in (lambda: results.best, results.refit, results.importance):
        with pytest.raises(jclf.InputError, match="no longer computes"):
            later()
    set_gain(monkeypatch, 1.0)
    assert results.best.error < 0.3


@pytest.mark.parametrize("kind", ["own kind", "pipeline"])
def test_code_that_cannot_be_traced_is_known_by_its_predictions(iris, tmp_path, monkeypatch, trained, kind):
    counts, errors = [], []
    for gain in (1.0, 1.0, 0.0):
        set_gain(monkeypatch, gain)
        trained.clear()
        errors.append(jclf.sweep(iris, KINDS[kind](), out=tmp_path).runs.error.mean())
        counts.append(len(trained))
    assert counts == [6, 1, 6]
    assert errors[0] == errors[1] < 0.2 < errors[2]


def test_an_own_kind_comes_back_as_itself(iris, tmp_path):
    results = jclf.sweep(iris, NearestMean(), cv=2)
    results.refit(NearestMean()).save(tmp_path / "m.npz")
    for candidate in (results.best.candidate, jclf.load_model(tmp_path / "m.npz").candidate):
        assert type(candidate) is NearestMean
    assert {name for name in dir(jclf.Candidate) if name[0] != "_"} == {
        "fit",
        "probabilities",
        "complexity",
        "uses_seed",
    }


def test_differently_fitted_frozen_estimators_are_two_candidates(iris, tmp_path):
    labels = iris.classes[iris.y]
    right, wrong = (
        FrozenEstimator(LogisticRegression(max_iter=999).fit(iris.x, y)) for y in (labels, np.roll(labels, 50))
    )
    errors = [jclf.sweep(iris, frozen, cv=2, out=tmp_path).runs.error.mean() for frozen in (right, wrong)]
    assert errors[0] < 0.1 < 0.9 < errors[1]
    assert len(jclf.sweep(iris, [right, wrong], cv=2).labels) == 2


def test_identities_tell_apart_what_computes_differently_and_nothing_else():
    def variants():
        base, start = network_with(jnp.tanh), {"Dense_0": {"bias": np.zeros(3, np.float32)}}
        built, twins = jclf.Network(base.module), jclf.Network(nn.Sequential([nn.Dense(3), nn.Dense(3)]))
        optimizers = [
            optax.adam(0.1),
            optax.adam(0.1000001),
            optax.adamw(0.1),
            optax.adam(optax.cosine_decay_schedule(0.1, 9)),
        ]
        slopes = [jclf.core.Activation("sine", jnp.sin, slope) for slope in (jnp.cos, jnp.sin)]
        return [
            *(built.with_settings(optimizer=optimizer) for optimizer in optimizers),
            *(network_with(slope) for slope in slopes),
            *(
                base.with_settings(start=jax.tree.map(lambda bias, shift=shift: bias + shift, start))
                for shift in (0, 1)
            ),
            *(twins.with_settings(start={name: {"bias": np.ones(3, np.float32)}}) for name in ("layers_0", "layers_1")),
            built.with_settings(optimizer=lambda: optax.adam(optax.linear_schedule(1, 0, 100))),
            built.with_settings(optimizer=lambda steps: optax.adam(optax.linear_schedule(1, 0, steps))),  # also 100
            base.with_settings(evaluate_with=lambda params, _: optax.tree.scale(2, params)),
            base,
        ]

    identities = list(map(identity, variants()))
    assert len(set(identities)) == len(identities)
    assert identities == list(map(identity, variants()))


def test_code_that_is_written_twice_is_one_candidate_with_one_name(iris):
    def network(epochs):
        return jclf.Network(nn.Dense(3), optax.adam(0.1), epochs=epochs)

    results = jclf.sweep(iris, [network(1), network(2), network(2)], cv=jclf.Holdout())
    assert results.runs.optimizer.tolist() == ["custom", "custom"]
    assert len(results.loss_curves(network(2))) == 2


def test_a_copy_of_jclf_elsewhere_on_the_path_has_the_same_identities_until_it_is_edited(tmp_path, process_env):
    script = """if True:
        import flax.linen as nn, jax, jclf, optax
        from sklearn.svm import SVC
        from jclf.engine.records import trainer
        from jclf.models.own import as_built_in
        from jclf.training.examples import Shape
        module = nn.Sequential([nn.remat(nn.Dense)(5), nn.relu, nn.Dropout(0.1), nn.Dense(3)])
        own = [jclf.Network(module, optax.adamw(optax.cosine_decay_schedule(1, 9))), jclf.MLP(3, jax.nn.gelu), SVC()]
        print(*(as_built_in(each).identified(Shape(100, 4, 3)).identity for each in own), trainer())"""
    copy = shutil.copytree(Path(jclf.__file__).parent, tmp_path / "jclf")
    # As on a cluster, every package is found through PYTHONPATH.
    env = process_env | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    before = subprocess.check_output([sys.executable, "-S", "-c", script], env=env, cwd=tmp_path, text=True).split()
    with (copy / "data" / "bends.py").open("a") as file:
        file.write("RAMPS = 8\n")
    after = subprocess.check_output([sys.executable, "-c", script], env=env, cwd=tmp_path, text=True).split()
    assert (len(before), before[:3]) == (4, after[:3])
    assert before[3] == records.trainer() != after[3]


def test_one_module_under_two_losses_gives_each_its_own_probabilities(iris):
    for loss, odds in (("cross_entropy", np.exp), ("squared_error", jax.nn.sigmoid)):
        model = jclf.fit(iris, jclf.Network(nn.Dense(3), learning_rate=0.05, loss=loss))
        module, variables = model.flax()
        expected = odds(module.apply(variables, model.scaled(iris)))
        np.testing.assert_allclose(model.predict_proba(iris), expected / expected.sum(1, keepdims=True), atol=1e-5)
