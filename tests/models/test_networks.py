import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn import linear_model

import jclf
from jclf.core import backprop, losses
from jclf.core.activations import ACTIVATIONS
from jclf.core.layers import as_layers, initial_layers
from jclf.core.losses import Batch
from jclf.training.examples import Shape
from jclf.training.shuffle import shuffled


def on_itself(x, y):
    return jclf.Dataset(x, y, test=(x, y))


def test_unscaled_input_is_learned_on_every_seed():
    x = np.linspace(1000, 2000, 100)
    runs = jclf.sweep(on_itself(x, x > 1500), jclf.MLP(3, "logistic"), seeds=10).runs
    assert len(runs) == 10
    assert runs.train_error.max() <= 0.02


@pytest.mark.parametrize("solver", [None, "adam"])
def test_a_deep_logistic_network_gets_off_its_plateau(solver):
    x = np.random.default_rng(0).random((500, 2))
    y = x[:, 0] + (2 * x[:, 1] - 1) ** 2 >= 0.75
    assert jclf.sweep(on_itself(x, y), jclf.MLP((20, 20), "logistic", solver), seeds=5).runs.error.max() < 0.05


@pytest.mark.parametrize("solver", [None, "adam"])
def test_early_stopping_keeps_the_best_epoch_and_both_curves(iris, solver):
    for seed in range(5):
        model = jclf.fit(iris, jclf.MLP(solver=solver, early_stopping=True), seed=seed)
        assert np.mean(model.predict(iris) == iris.classes[iris.y]) >= 0.9
        assert model.loss_curve.notna().all(axis=None)
        assert model.loss_curve.index[-1] == model.history.epochs


def test_early_stopping_returns_the_weights_of_the_lowest_validation_loss():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(80, 10))
    data = jclf.Dataset(x, x[:, 0] + rng.normal(size=80) > 0)
    settings = {"solver": "adam", "learning_rate": 0.03, "early_stopping": True}
    stopped = jclf.fit(data, jclf.MLP(**settings, epochs=500))
    best = int(stopped.loss_curve.validation_loss.idxmin())
    assert stopped.status == "converged"
    assert best < stopped.history.epochs < 500
    jax.tree.map(
        np.testing.assert_array_equal, stopped.flax()[1], jclf.fit(data, jclf.MLP(**settings, epochs=best)).flax()[1]
    )


@pytest.mark.filterwarnings("ignore:.*collapsed")
@pytest.mark.parametrize("model", [jclf.MLP, jclf.Logistic, lambda **settings: jclf.KNN(10, **settings)])
@pytest.mark.parametrize(("weights", "expected"), [("balanced", 0.5), (None, 0.1), ({1: 27}, 0.75)])
def test_class_weights_set_the_probability_of_a_constant_input(model, weights, expected):
    data = jclf.Dataset(np.ones(10), [0] * 9 + [1])
    assert jclf.fit(data, model(class_weight=weights)).predict_proba([1.0])[0, 1] == pytest.approx(expected, abs=0.005)


def test_an_example_weight_is_a_repeated_row(iris):
    weights = np.random.default_rng(0).integers(0, 4, len(iris))
    network = jclf.MLP(3, solver="gd", epochs=50)
    weighted = jclf.fit(jclf.Dataset(iris.x, iris.y, weights=weights), network)
    repeated = jclf.fit(jclf.Dataset(iris.x.repeat(weights, axis=0), iris.y.repeat(weights)), network)
    np.testing.assert_allclose(weighted.predict_proba(iris.x), repeated.predict_proba(iris.x), atol=1e-5)


@pytest.mark.parametrize(
    "settings",
    [{"activation": a} for a in ("arctan", "gaussian", "threshold", "relu", lambda z: z / (1 + jnp.abs(z)))]
    + [{"solver": solver} for solver in ("gd", "sgd", "adam", "lbfgs")],
)
def test_every_activation_and_solver_learns_with_its_defaults(iris, settings):
    assert np.mean(jclf.fit(iris, jclf.MLP(**settings)).predict(iris) == iris.classes[iris.y]) >= 0.95


@pytest.mark.parametrize("solver", ["gd", "sgd", "adam"])
def test_a_wild_step_fails_alone(iris, solver):
    calm, wild = jclf.grid(jclf.MLP, solver=solver, epochs=40, learning_rate=[0.1, 1e6])
    results = jclf.sweep(iris, [calm, wild], cv=2)
    alone = jclf.sweep(iris, calm, cv=2)
    assert results.runs.status.tolist() == ["out_of_steps"] * 2 + ["diverged"] * 2
    assert results.runs.error.isna().tolist() == [False, False, True, True]
    np.testing.assert_allclose(results.runs.log_loss[:2], alone.runs.log_loss, rtol=1e-3)
    assert results.best.candidate == calm
    assert "failed_runs" in [finding.kind for finding in results.findings]
    with pytest.raises(jclf.InputError, match="diverged"):
        jclf.fit(iris, wild)


def test_a_network_that_gives_one_class_has_collapsed(iris):
    assert set(jclf.sweep(iris, jclf.MLP(l2=1e4), cv=2).runs.status) == {"collapsed"}


@pytest.mark.parametrize("shape", [(30, 4), (12, 40)], ids=["dense", "gram"])
def test_the_papers_raw_settings_are_plain_descent_on_the_summed_error(shape):
    x, y = np.random.default_rng(0).random(shape), np.arange(shape[0]) % 3
    raw = jclf.MLP(
        3,
        solver="gd",
        learning_rate=0.01,
        epochs=200,
        l2=0,
        reduction="sum",
        init_range=0.5,
        scale="none",
        patience=None,
    )
    layers = initial_layers(jax.random.key(4), (shape[1], 3, 3), 0.5)
    assert 0.4 < np.abs(layers[0].kernel).max() <= 0.5
    slope = jax.jit(lambda w: backprop.gradient(w, ACTIVATIONS["logistic"], Batch(x, y, jnp.ones(len(y)))))
    for _ in range(200):
        layers = jax.tree.map(lambda w, g: w - 0.01 * g, layers, slope(layers))
    found = as_layers(jclf.fit(jclf.Dataset(x, y), raw, seed=4).flax()[1])
    np.testing.assert_allclose(found[0].kernel, layers[0].kernel, atol=1e-4)


def test_a_trained_network_is_an_ordinary_flax_module(iris):
    model = jclf.fit(iris, jclf.MLP((5, 4), "arctan"))
    module, variables = model.flax()
    assert isinstance(module, nn.Module)
    fresh = module.init(jax.random.key(0), model.scaled(iris))
    assert jax.tree.map(np.shape, fresh) == jax.tree.map(np.shape, variables)
    np.testing.assert_allclose(
        jax.nn.softmax(module.apply(variables, model.scaled(iris))), model.predict_proba(iris), atol=1e-6
    )


@pytest.mark.parametrize("classes", [2, 3])
def test_r_nnet_gives_the_same_probabilities_and_loss(iris, rscript, tmp_path, classes):
    data = jclf.Dataset(iris.x, np.minimum(2 - iris.y, classes - 1))
    model = jclf.fit(data, jclf.MLP(4, l2=1.0))
    layers = as_layers(model.flax()[1])
    x = model.scaled(data)
    np.savetxt(tmp_path / "x", np.column_stack([x, data.y]))
    np.savetxt(tmp_path / "w", np.concatenate([np.vstack([bias, kernel]).T.ravel() for kernel, bias in layers]))
    loss, *theirs = rscript(f"""
        library(nnet); d <- as.matrix(read.table("{tmp_path / "x"}")); w <- scan("{tmp_path / "w"}", quiet=TRUE)
        net <- nnet(d[, 1:4], {"d[, 5], entropy" if classes == 2 else "class.ind(d[, 5]), softmax"}=TRUE,
                    size=4, Wts=w, maxit=0, trace=FALSE)
        cat(net$value, t(predict(net, d[, 1:4])))""")
    np.testing.assert_allclose(model.predict_proba(data)[:, int(classes == 2) :].ravel(), theirs, atol=1e-6, rtol=0)
    with jax.enable_x64(True):
        wide = jax.tree.map(lambda leaf: jnp.asarray(leaf, float), layers)
        logits = backprop.forward(wide, ACTIVATIONS["logistic"], jnp.asarray(x, float))[1][-1]
        ours = losses.cross_entropy(logits, data.y).sum()
    assert float(ours) == pytest.approx(loss, abs=1e-6)


def test_the_perceptron_stops_on_separable_classes_and_not_on_xor():
    x = np.random.default_rng(0).normal(size=(200, 3))
    x = x[np.abs(x @ [1, -2, 0.5] - 0.3) > 0.3]
    model = jclf.fit(jclf.Dataset(x, x @ [1, -2, 0.5] > 0.3), jclf.Perceptron())
    assert model.status == "converged"
    np.testing.assert_array_equal(model.predict(x), x @ [1, -2, 0.5] > 0.3)
    assert (
        jclf.fit(jclf.Dataset([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]), jclf.Perceptron()).status
        == "out_of_steps"
    )


def test_one_perceptron_epoch_is_scikit_learns_on_the_same_order(iris):
    x = np.round(10 * iris.x)
    order = np.asarray(shuffled(jax.random.key(3), jnp.int32(0), jnp.int32(150), 150))
    theirs = linear_model.Perceptron(shuffle=False).partial_fit(x[order], iris.y[order], classes=[0, 1, 2])
    ours = jclf.fit(jclf.Dataset(x, iris.y), jclf.Perceptron(epochs=1, scale="none"), seed=3)
    np.testing.assert_allclose(ours.params["kernel"].T, theirs.coef_, atol=1e-3)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: jclf.MLP(0), "hidden sizes"),
        (lambda: jclf.MLP((3, 0)), "hidden sizes"),
        (lambda: jclf.MLP(2.5), "hidden sizes"),
        (lambda: jclf.MLP(activation="sigmiod"), "Unknown activation 'sigmiod'"),
        (lambda: jclf.MLP(solver="newton"), "Unknown solver"),
        (lambda: jclf.MLP(learning_rate=float("nan")), "learning_rate"),
        (lambda: jclf.MLP(activation="threshold", solver="lbfgs"), "surrogate"),
        (lambda: jclf.KNN(0), "k must be"),
        (lambda: jclf.Logistic(l2=-1), "l2 must be"),
        (lambda: jclf.grid(jclf.MLP, units=[3]), "no setting 'units'"),
        (lambda: jclf.grid(jclf.KNN, k=range(1, 10**9)), "limit is 20,000"),
    ],
)
def test_bad_settings_are_named(build, message):
    with pytest.raises(jclf.InputError, match=message):
        build()


def test_leaving_out_the_training_error_changes_no_status_and_no_held_out_score(iris):
    networks = jclf.grid(jclf.MLP, hidden=3, solver="gd", epochs=50, learning_rate=[0.3, 1e6], l2=[0.03, 300])
    for grid in (networks, networks[:1]):
        scored, unscored = (jclf.sweep(iris, grid, cv=2, score_train=flag).runs for flag in (True, False))
        assert unscored.drop(columns="train_error").equals(scored.drop(columns="train_error"))
        assert unscored.train_error.isna().all()
        assert len(grid) == 1 or set(scored.status) >= {"out_of_steps", "collapsed", "diverged"}


def test_a_very_wide_network_is_not_padded_out_with_narrow_ones():
    narrow, wide = jclf.grid(jclf.MLP, hidden=[(3, 3), (5, 3), (10, 5)]), jclf.MLP((400, 400))
    assert jclf.MLP.bundles([*narrow, wide], Shape(rows=5_000, features=8, classes=3)) == [narrow, [wide]]
