import warnings

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from scipy.special import softmax
from sklearn import linear_model, neighbors, neural_network
from sklearn.datasets import load_breast_cancer, load_iris
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import jclf
from jclf import estimators
from jclf.core.layers import initial_layers

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
PAIRS = {
    "LogisticRegression": linear_model,
    "KNeighborsClassifier": neighbors,
    "MLPClassifier": neural_network,
    "Perceptron": linear_model,
}


def failures(estimator):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        outcomes = check_estimator(estimator, on_fail=None, on_skip=None)
    assert sum(outcome["status"] == "passed" for outcome in outcomes) > 40
    return {outcome["check_name"]: outcome["exception"] for outcome in outcomes if outcome["status"] == "failed"}


@pytest.mark.parametrize("name", PAIRS)
def test_check_estimator_passes_wherever_scikit_learns_own_class_does(name):
    failed = failures(getattr(estimators, name)())
    excused = failures(getattr(PAIRS[name], name)()) if failed else {}
    assert {check: error for check, error in failed.items() if check not in excused} == {}


@pytest.mark.parametrize(
    ("name", "setting", "values"),
    [
        ("LogisticRegression", "C", [1e-4, 10]),
        ("KNeighborsClassifier", "n_neighbors", [90, 5]),
        ("MLPClassifier", "max_iter", [1, 200]),
    ],
)
def test_pipelines_searches_data_frames_and_string_labels(iris, name, setting, values):
    frame, labels = pd.DataFrame(iris.x, columns=iris.features), iris.classes[iris.y]
    pipeline = make_pipeline(StandardScaler(), getattr(estimators, name)())
    key = f"{name.lower()}__{setting}"
    search = GridSearchCV(pipeline, {key: values}, cv=3).fit(frame, labels)
    assert search.best_params_ == {key: values[1]}
    assert set(search.predict(frame)) == set(labels)
    assert cross_val_score(search.best_estimator_, frame, labels, cv=3).mean() > 0.9


def test_c_and_class_weight_keep_their_meaning(iris):
    settings = {"C": 0.2, "class_weight": {1: 3.0}}
    ours = estimators.LogisticRegression(**settings).fit(csr_array(iris.x), iris.y)
    theirs = linear_model.LogisticRegression(**settings, solver="newton-cg", tol=1e-12).fit(iris.x, iris.y)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-6)
    np.testing.assert_allclose(ours.decision_function(iris.x), theirs.decision_function(iris.x), atol=1e-5)


@pytest.mark.parametrize(
    "settings", [{"solver": "lbfgs"}, {"solver": "adam", "batch_size": 50, "learning_rate_init": 0.003}]
)
def test_alpha_keeps_its_meaning(settings):
    x, y = load_breast_cancer(return_X_y=True)
    x, y = StandardScaler().fit_transform(x[:500]), y[:500]
    settings = settings | {
        "hidden_layer_sizes": (3,),
        "activation": "identity",
        "alpha": 5.0,
        "max_iter": 300,
        "tol": 1e-7,
        "random_state": 0,
    }
    ours, theirs = (module.MLPClassifier(**settings).fit(x, y) for module in (estimators, neural_network))
    assert ours.loss_ == pytest.approx(theirs.loss_, rel=0.02)
    assert np.linalg.norm(ours.coefs_[0]) == pytest.approx(np.linalg.norm(theirs.coefs_[0]), rel=0.05)


def test_the_networks_defaults_learn_unscaled_input_and_its_weights_are_in_raw_units():
    x = np.linspace(1000, 2000, 100)[:, None]
    for seed in range(10):
        network = estimators.MLPClassifier((3,), "logistic", random_state=seed).fit(x, x[:, 0] > 1500)
        assert network.score(x, x[:, 0] > 1500) >= 0.98
    hidden = 1 / (1 + np.exp(-(x @ network.coefs_[0] + network.intercepts_[0])))
    by_hand = 1 / (1 + np.exp(-(hidden @ network.coefs_[1] + network.intercepts_[1])))
    np.testing.assert_allclose(network.predict_proba(x)[:, 1:], by_hand, atol=1e-5)


def test_kneighbors_is_scikit_learns_and_ties_agree_with_argmax():
    x, y = np.random.default_rng(0).normal(size=(50, 3)), np.arange(50) % 3
    ours, theirs = (module.KNeighborsClassifier(4, p=1).fit(x, y) for module in (estimators, neighbors))
    np.testing.assert_allclose(ours.kneighbors(), theirs.kneighbors())
    np.testing.assert_allclose(ours.kneighbors(x + 1, 6), theirs.kneighbors(x + 1, 6))
    assert np.any(ours.predict(x) != theirs.predict(x))  # so some votes are tied
    np.testing.assert_array_equal(ours.predict_proba(x).argmax(axis=1), ours.predict(x))


def test_the_fitted_model_has_the_users_labels_and_column_names(tmp_path):
    table = load_iris(as_frame=True)
    estimator = estimators.LogisticRegression().fit(table.data, table.target_names[table.target])
    estimator.model_.save(tmp_path / "new" / "model.npz")
    reloaded = jclf.load_model(tmp_path / "new" / "model.npz")
    np.testing.assert_array_equal(reloaded.predict(table.data.iloc[:, ::-1]), estimator.predict(table.data))
    assert list(reloaded.coefficients().index[:4]) == table.feature_names


def test_neighbours_vote_by_the_settings_of_the_moment():
    x, y = load_breast_cancer(return_X_y=True)
    ours, theirs = (
        module.KNeighborsClassifier(1).fit(x[:400], y[:400]).set_params(n_neighbors=100, weights="distance")
        for module in (estimators, neighbors)
    )
    np.testing.assert_allclose(ours.predict_proba(x[400:]), theirs.predict_proba(x[400:]), atol=1e-9)
    np.testing.assert_array_equal(ours.predict(x[400:]), theirs.predict(x[400:]))


def test_alpha_and_c_cannot_both_be_set():
    with pytest.raises(ValueError, match="not both"):
        estimators.LogisticRegression(alpha=100, C=0.99).fit(*load_iris(return_X_y=True))


def test_the_loss_curve_has_a_point_for_every_epoch():
    long, short = (
        estimators.MLPClassifier(3, max_iter=epochs, n_iter_no_change=9999, random_state=0).fit(
            *load_iris(return_X_y=True)
        )
        for epochs in (2_647, 700)
    )
    assert len(long.loss_curve_) == long.n_iter_ == 2_647
    assert long.loss_curve_[:700] == short.loss_curve_
    assert (np.diff(long.loss_curve_[::100]) < 0).all()


@pytest.mark.parametrize("name", PAIRS)
def test_every_default_of_scikit_learn_is_accepted(iris, name):
    estimator = getattr(estimators, name)(**getattr(PAIRS[name], name)().get_params())
    assert estimator.fit(iris.x, iris.y).score(iris.x, iris.y) > 0.7


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    ("load", "settings"),
    [
        (load_breast_cancer, {"penalty": "l1", "l1_ratio": 1, "solver": "liblinear", "C": 0.1}),
        (load_breast_cancer, {"penalty": "l1", "l1_ratio": 1, "solver": "saga", "C": 0.05}),
        (load_breast_cancer, {"solver": "liblinear", "C": 0.01}),
        (load_iris, {"penalty": "elasticnet", "l1_ratio": 0.7, "solver": "saga", "C": 0.1}),
        (load_iris, {"fit_intercept": False}),
    ],
)
def test_penalties_and_intercepts_give_scikit_learns_coefficients_and_zeros(load, settings):
    x, y = load(return_X_y=True)
    x = StandardScaler().fit_transform(x) + 0.5
    ours = estimators.LogisticRegression(**settings).fit(x, y)
    known = linear_model.LogisticRegression().get_params()  # From 1.10 on, l1_ratio alone sets the penalty.
    settings = {name: value for name, value in settings.items() if name in known}
    theirs = linear_model.LogisticRegression(**settings, tol=1e-9, max_iter=50_000, random_state=0).fit(x, y)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=2e-4)
    np.testing.assert_array_equal(ours.coef_ == 0, theirs.coef_ == 0)
    np.testing.assert_allclose(ours.predict_proba(x), theirs.predict_proba(x), atol=1e-4)


def test_cosine_neighbours_are_scikit_learns():
    x, y = np.random.default_rng(0).normal(size=(80, 4)), np.arange(80) % 3
    x[0] = 0
    ours, theirs = (
        m.KNeighborsClassifier(4, metric="cosine", weights="distance").fit(x, y) for m in (estimators, neighbors)
    )
    np.testing.assert_allclose(ours.kneighbors(x + 1), theirs.kneighbors(x + 1), atol=1e-12)
    np.testing.assert_allclose(ours.kneighbors()[0], theirs.kneighbors()[0], atol=1e-12)
    np.testing.assert_allclose(ours.predict_proba(x + 1), theirs.predict_proba(x + 1), atol=1e-9)


def test_a_network_with_no_hidden_layer_is_logistic_regression(iris):
    ours = estimators.MLPClassifier((), solver="lbfgs", alpha=1, tol=0, scale="none", random_state=0).fit(
        iris.x, iris.y
    )
    theirs = linear_model.LogisticRegression(tol=1e-10, max_iter=9_999).fit(iris.x, iris.y)
    np.testing.assert_allclose(ours.predict_proba(iris.x), theirs.predict_proba(iris.x), atol=0.01)


@pytest.mark.parametrize(
    "settings",
    [
        {"solver": "sgd", "learning_rate": "invscaling", "power_t": 0.2},
        {"solver": "sgd", "nesterovs_momentum": False},
        {"solver": "adam", "beta_1": 0.5, "beta_2": 0.9},
    ],
)
def test_the_networks_optimisers_take_scikit_learns_steps_from_the_same_start(iris, settings):
    x = StandardScaler().fit_transform(iris.x)
    shared = {"hidden_layer_sizes": (4,), "activation": "tanh", "learning_rate_init": 0.1, "max_iter": 12}
    ours = estimators.MLPClassifier(**shared, **settings, scale="none", random_state=0).fit(x, iris.y)
    theirs = neural_network.MLPClassifier(**shared | {"max_iter": 1}, solver="lbfgs", warm_start=True).fit(x, iris.y)
    start = initial_layers(jax.random.key(0), (4, 4, 3))
    theirs.coefs_, theirs.intercepts_ = (
        [np.array(part, float) for part in parts] for parts in zip(*start, strict=True)
    )
    theirs.loss_curve_, theirs.best_loss_, theirs._no_improvement_count, theirs.t_ = [], np.inf, 0, 0
    theirs.set_params(**shared, **settings).fit(x, iris.y)
    np.testing.assert_allclose(ours.loss_curve_, theirs.loss_curve_, rtol=1e-3)


def test_an_adaptive_step_shrinks_until_a_wild_one_settles(iris):
    settings = {"solver": "sgd", "learning_rate_init": 3.0, "momentum": 0, "batch_size": 10, "alpha": 0.5}
    constant, adaptive = (
        estimators.MLPClassifier(4, "tanh", learning_rate=rule, n_iter_no_change=3, random_state=0, **settings)
        for rule in ("constant", "adaptive")
    )
    assert adaptive.fit(iris.x, iris.y).loss_ < 0.6 * constant.fit(iris.x, iris.y).loss_


@pytest.mark.parametrize("name", ["LogisticRegression", "Perceptron"])
def test_coefficients_that_are_set_or_edited_are_the_ones_that_predict(iris, name):
    ours, theirs = (getattr(module, name)().fit(iris.x, iris.y) for module in (estimators, linear_model))
    by_hand = getattr(estimators, name)()
    by_hand.classes_ = theirs.classes_
    for estimator in (ours, theirs, by_hand):
        estimator.coef_, estimator.intercept_ = np.arange(12.0).reshape(3, 4) % 5, np.array([3.0, 0, -2])
        estimator.coef_[0, 1] = -1
    for estimator in (ours, by_hand):
        np.testing.assert_allclose(estimator.decision_function(iris.x), theirs.decision_function(iris.x))
        np.testing.assert_array_equal(estimator.predict(iris.x), theirs.predict(iris.x))
    if name == "LogisticRegression":
        np.testing.assert_allclose(ours.predict_proba(iris.x), theirs.predict_proba(iris.x))


def test_a_networks_edited_weights_are_the_ones_that_predict(iris):
    network = estimators.MLPClassifier(3, "tanh", max_iter=5).fit(iris.x, iris.y)
    network.coefs_[0][2:] = 0
    logits = np.tanh(iris.x @ network.coefs_[0] + network.intercepts_[0]) @ network.coefs_[1] + network.intercepts_[1]
    np.testing.assert_allclose(network.predict_proba(iris.x), softmax(logits, axis=1), atol=1e-5)


def test_values_that_scikit_learn_takes_mean_the_same(iris):
    x, y = np.random.default_rng(0).normal(size=(60, 3)), np.arange(60) % 2
    ours, theirs = (m.KNeighborsClassifier(weights=None).fit(x, y) for m in (estimators, neighbors))
    np.testing.assert_allclose(ours.predict_proba(x + 1), theirs.predict_proba(x + 1))
    ours, theirs = (m.LogisticRegression(tol=1e-9).fit(x, y, sample_weight=0.1) for m in (estimators, linear_model))
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-5)
    patient = estimators.MLPClassifier(2, tol=10, max_iter=60, n_iter_no_change=np.inf)
    assert patient.fit(x, y).n_iter_ == 60 > patient.set_params(n_iter_no_change=5).fit(x, y).n_iter_
    unused = {"learning_rate_init": 0.5, "momentum": 0.3, "validation_fraction": 0.4}
    assert estimators.MLPClassifier(3, solver="lbfgs", **unused).fit(iris.x, iris.y).score(iris.x, iris.y) > 0.6


@pytest.mark.parametrize(
    ("name", "setting"),
    [("LogisticRegression", "dual"), ("Perceptron", "early_stopping"), ("MLPClassifier", "warm_start")],
)
def test_other_values_are_refused_by_name(iris, name, setting):
    with pytest.raises(ValueError, match=f"{setting}=False, not True"):
        getattr(estimators, name)(**{setting: True}).fit(iris.x, iris.y)


def test_the_perceptron_stops_when_its_mistakes_stall_unless_tol_is_none():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(6_000, 4)), rng.integers(2, size=6_000)
    assert 5 < estimators.Perceptron().fit(x, y).n_iter_ < 40
    with pytest.warns(match="had not converged after 100"):
        estimators.Perceptron(tol=None).fit(x, y)
