"""A user's own module, optimiser, loss, activation and estimator in a sweep."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC

import jclf
from jclf import report
from jclf.core import Activation, distances, layers, losses
from jclf.fast import packed
from jclf.training import loop, recipe
from jclf.training.shuffle import shuffled


class Dense(nn.Module):
    units: int = 4
    outputs: int = 3

    @nn.compact
    def __call__(self, x):
        return nn.Dense(self.outputs)(nn.tanh(nn.Dense(self.units)(x)))


class Convolutional(nn.Module):
    channels: int

    @nn.compact
    def __call__(self, x, train=False):
        x = nn.relu(nn.BatchNorm(use_running_average=not train, momentum=0.8)(nn.Conv(self.channels, (3, 3))(x)))
        return nn.Dense(10)(nn.Dropout(0.2, deterministic=not train)(x.reshape(len(x), -1)))


def focal(logits, labels):
    loss = optax.softmax_cross_entropy_with_integer_labels(logits, labels)
    return (1 - jnp.exp(-loss)) ** 2 * loss


def clipped(top):
    return lambda z: jnp.clip(z, 0, top)


def test_a_network_is_a_python_loop_over_flax_optax_and_the_users_loss(iris):
    optimizer = optax.chain(optax.clip_by_global_norm(0.5), optax.adamw(optax.cosine_decay_schedule(0.05, 15)))
    model = jclf.fit(iris, jclf.Network(Dense(), optimizer, focal, epochs=5, batch_size=50), seed=3)
    x, key = model.scaled(iris), jax.random.key(3)
    variables = Dense().init(key, x)
    state = optimizer.init(variables)
    for epoch in range(5):
        for rows in np.split(np.asarray(shuffled(key, jnp.int32(epoch), jnp.int32(150), 150)), 3):
            gradient = jax.grad(lambda v, rows=rows: focal(Dense().apply(v, x[rows]), iris.y[rows]).mean())(variables)
            updates, state = optimizer.update(gradient, state, variables)
            variables = optax.apply_updates(variables, updates)
    np.testing.assert_allclose(model.predict_proba(iris), jax.nn.softmax(Dense().apply(variables, x)), atol=1e-5)


def test_a_convolutional_network_sweeps_reports_saves_and_reloads(tmp_path):
    data = jclf.with_test_split(jclf.load("digits"))
    network = jclf.Network(Convolutional(4), optax.adamw(0.01), focal, epochs=4)
    results = jclf.sweep(data, network, seeds=2, score_epochs=True)
    assert results.best.error < 0.06
    assert results.best.model == "Network(Convolutional(channels=4), optimizer=custom, loss=focal, epochs=4)"
    assert results.error_table().index.tolist() == [results.best.model]
    assert "Held-out error: Network" in report.to_html(results)
    last = results.loss_curves().groupby("seed").held_out_error.last()
    np.testing.assert_allclose(last, results.runs.error, atol=1e-6)

    model = results.refit()
    assert np.abs(model.flax()[1]["batch_stats"]["BatchNorm_0"]["var"] - 1).min() > 0.1
    model.save(tmp_path / "m.npz")
    again = jclf.load_model(tmp_path / "m.npz", module=Convolutional(4))
    np.testing.assert_array_equal(again.predict_proba(data), model.predict_proba(data))
    for wrong in (None, Convolutional(5), Dense()):
        with pytest.raises(jclf.InputError, match=r"Convolutional\(channels=4\).*module="):
            jclf.load_model(tmp_path / "m.npz", module=wrong)
    with pytest.raises(jclf.InputError, match="holds no code"):
        jclf.fit(data, again.candidate)


@pytest.mark.parametrize(
    ("module", "loss"),
    [
        (Dense(outputs=2), focal),
        (Dense(outputs=1), "cross_entropy"),
        (nn.Sequential([nn.Dense(1), jnp.ravel]), optax.sigmoid_binary_cross_entropy),
    ],
)
def test_two_classes_take_one_logit_or_two(iris, module, loss):
    data = jclf.Dataset(iris.x, iris.y == 0)
    assert (jclf.fit(data, jclf.Network(module, optax.adam(0.1), loss)).predict(data) == data.y).all()


@pytest.mark.parametrize(
    ("candidate", "message"),
    [
        (lambda: jclf.Network(Dense(outputs=2)), r"gives \(64, 2\).*3 classes"),
        (lambda: jclf.Network(Dense(), loss=lambda *both: focal(*both).mean()), "one value for each row"),
        (lambda: jclf.MLP(loss=lambda logits, _: logits), "one value for each row"),
        (lambda: jclf.Network(nn.Sequential([lambda x: x[:, :, 0]])), "fails on rows × 4 features"),
        (lambda: jclf.Network(Dense), "instance of a Flax"),
        (lambda: jclf.Network(Dense(), optax.adam), "Optax optimiser"),
        (lambda: jclf.MLP(solver=optax.adam(0.1), learning_rate=0.1), "its own learning rate"),
        (LinearRegression, "not a classifier"),
    ],
)
def test_parts_that_do_not_fit_are_refused_before_training(iris, trained, candidate, message):
    with pytest.raises(jclf.InputError, match=message):
        jclf.sweep(iris, [jclf.KNN(), candidate()])
    assert trained == []


@pytest.mark.parametrize(
    "settings",
    [
        {"solver": optax.lion(3e-3), "loss": "squared_error"},
        {"solver": optax.lbfgs(), "epochs": 30},
        {"learning_rate": optax.cosine_decay_schedule(0.05, 500), "epochs": 500},
        {"loss": focal},
        {"dropout": 0.2},
    ],
)
def test_an_mlp_takes_optax_and_other_losses_and_reloads_without_them(iris, tmp_path, settings):
    jclf.fit(iris, jclf.MLP(**settings)).save(tmp_path / "m.npz")
    assert np.mean(jclf.load_model(tmp_path / "m.npz").predict(iris) == iris.classes[iris.y]) > 0.95


def test_a_grid_varies_optimisers_and_module_fields_and_tabulates_them(iris):
    networks = jclf.grid(jclf.Network(Dense(), epochs=5), units=[2, 5], optimizer=[optax.sgd(0.1), optax.sgd(1e-4)])
    assert len(jclf.grid(jclf.MLP, solver=optax.adam(0.1))) == 1
    results = jclf.sweep(iris, networks, seeds=2, cv=2)
    table = results.table("units", "optimizer")
    assert (table.index.tolist(), table.columns.tolist()) == ([2, 5], ["custom", "custom #2"])
    by_seed = results.runs[results.runs.model == results.labels[networks[2]]].groupby("seed").error.mean()
    assert rf"5 & {by_seed.mean():.3f} $\pm$ {by_seed.std():.3f} &" in report.to_latex(table)
    assert "pm" not in report.to_latex(100 * table)
    assert len(report.plot_heat_map(table).texts) == 4
    assert results.validation_curve("units").series.nunique() == 2


@pytest.mark.parametrize(
    ("candidates", "functions"),
    [
        (jclf.KNN(), [(distances, "pairwise")]),
        (jclf.Network(Dense(), epochs=1), [(jax, "grad"), (recipe, "train_step"), (loop, "minibatch")]),
        (jclf.MLP(epochs=1), [(jax, "grad"), (recipe, "train_step"), (layers.Layers, "apply"), (losses, "targets")]),
        (jclf.grid(jclf.MLP, hidden=[2, 3], epochs=1), [(recipe, "train_step"), (packed.SideBySide, "apply")]),
    ],
)
def test_sweeps_pass_through_the_textbook(iris, monkeypatch, candidates, functions):
    called = set()

    def spy_on(owner, name):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given, **named: called.add(name) or real(*given, **named))

    for owner, name in functions:
        spy_on(owner, name)
    jax.clear_caches()
    jclf.sweep(iris, candidates, cv=jclf.Holdout())
    assert called == {name for _, name in functions}


@pytest.mark.parametrize("candidate", [jclf.Logistic(degree=2), jclf.MLP(3), jclf.Network(Dense(outputs=2))])
def test_apply_is_pure_and_differentiable(candidate):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.normal(50, 5, 90), "b": rng.normal(size=90), "c": rng.choice(list("pqr"), 90)})
    table = table.assign(y=table.a + 5 * rng.normal(size=90) > 50, b=table.b.mask(table.index < 9))
    data = jclf.load(table)
    model = jclf.fit(data, candidate)
    np.testing.assert_allclose(jax.jit(model.apply)(data.x), model.predict_proba(data), atol=1e-5)
    slopes = jax.vmap(jax.grad(lambda row: model.apply(row)[1]))(data.x)
    up, down = (model.predict_proba(table.assign(a=table.a + step))[:, 1] for step in (0.01, -0.01))
    np.testing.assert_allclose(slopes[:, 0], (up - down) / 0.02, atol=2e-3)
    assert np.isfinite(slopes).all()


def test_activations_that_differ_only_far_from_zero_get_their_own_runs_and_columns(iris, tmp_path):
    networks = jclf.grid(jclf.MLP(9, init_range=8, solver="adam", epochs=9), activation=[clipped(10), clipped(1000)])
    results = jclf.sweep(iris, networks, cv=2, out=tmp_path)
    assert results.error_table("log_loss").columns.tolist() == ["lambda", "lambda #2"]
    alone = [jclf.sweep(iris, network, cv=2).runs.log_loss.mean() for network in networks]
    np.testing.assert_allclose(results.error_table("log_loss").iloc[0], alone, rtol=1e-2)
    assert abs(alone[0] - alone[1]) > 0.05
    jclf.fit(iris, networks[0]).save(tmp_path / "m.npz")
    jclf.load_model(tmp_path / "m.npz", activation=lambda z: jnp.minimum(jax.nn.relu(z), 10))
    with pytest.raises(jclf.InputError, match="activation="):
        jclf.load_model(tmp_path / "m.npz", activation=clipped(1000))


def test_an_activation_that_mixes_units_is_not_packed():
    networks = jclf.grid(jclf.MLP(epochs=60), hidden=[20, 30], activation=lambda z: jnp.tanh(jax.nn.standardize(z)))
    assert jclf.sweep(jclf.load("digits"), networks, cv=jclf.Holdout()).runs.error.max() < 0.07


def test_an_activations_own_derivative_is_checked_and_used(iris):
    right, wrong = (Activation("sine", jnp.sin, derivative) for derivative in (jnp.cos, lambda z: -jnp.cos(z)))
    z = jnp.linspace(-3, 3, 30)
    assert right.derivative_gap(z) < 1e-6 < 1 < wrong.derivative_gap(z)
    losses = jclf.sweep(
        iris, jclf.grid(jclf.MLP(solver="gd", epochs=50), activation=[right, wrong]), cv=2
    ).runs.log_loss
    assert losses[:2].max() < losses[2:].min()


def test_the_penalty_finds_kernels_that_flax_has_boxed(iris):
    boxed = nn.Dense(3, kernel_init=nn.with_partitioning(nn.initializers.lecun_normal(), (None, None)))
    models = [jclf.fit(iris, jclf.Network(module, optax.adam(0.1), l2=30)) for module in (boxed, nn.Dense(3))]
    np.testing.assert_allclose(*(model.predict_proba(iris) for model in models), atol=1e-5)


def test_scikit_learn_classifiers_run_on_the_same_folds(iris, tmp_path):
    theirs = [
        make_pipeline(StandardScaler(), SVC()),
        RandomForestClassifier(10, random_state=0, class_weight={"setosa": 2}),
    ]
    results = jclf.sweep(iris, [jclf.KNN(), *theirs], seeds=2)
    folds = [(split.train, split.held_out) for split in results.splits]
    for estimator in theirs:
        expected = cross_val_predict(estimator, iris.x, iris.classes[iris.y], cv=folds)
        assert results.predictions(estimator).sort_values("row").predicted.tolist() == expected.tolist()
    wrong = [results.predictions(each).eval("true != predicted").mean() for each in (theirs[0], jclf.KNN())]
    assert results.difference(theirs[0], jclf.KNN()).value == pytest.approx(wrong[0] - wrong[1]) != 0
    with pytest.raises(jclf.InputError, match="pickle"):
        results.refit(theirs[1]).save(tmp_path / "m.npz")
    assert not list(tmp_path.iterdir())
    forests = jclf.sweep(iris, jclf.grid(RandomForestClassifier(3), max_depth=[1, 4]), seeds=2, cv=2)
    assert forests.runs.log_loss.nunique() == 8
    assert forests.validation_curve("max_depth").max_depth.tolist() == [1, 4]


def test_a_pipeline_that_picks_its_columns_gets_the_table_as_it_was_read():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"size": rng.normal(size=80), "town": rng.choice(list("abc"), 80)})
    y = pd.Categorical(np.where(table["size"] + (table.town == "a") > 0, "low", "high"), ["low", "high"])
    table.loc[:5, "size"] = np.nan
    columns = make_column_transformer((SimpleImputer(), ["size"]), (OneHotEncoder(), ["town"]))
    pipeline = make_pipeline(columns, LogisticRegression())
    ours = jclf.fit(jclf.Dataset(table, y), pipeline).predict_proba(table)
    np.testing.assert_allclose(ours[:, ::-1], pipeline.fit(table, y).predict_proba(table))
