import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, KFold, StratifiedKFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jclf
from jclf.fast import packing

NETWORKS = jclf.grid(
    jclf.MLP,
    hidden=[2, 5],
    activation=["logistic", "arctan"],
    solver="adam",
    batch_size=16,
    epochs=12,
    learning_rate=0.03,
)
ONE_OF_EACH = [jclf.Logistic(), jclf.KNN(), NETWORKS[-1]]


def test_there_is_a_row_per_candidate_seed_and_split_and_twice_the_same(iris):
    runs = jclf.sweep(iris, ONE_OF_EACH, seeds=2, cv=3).runs
    assert len(runs) == len(runs.drop_duplicates(["model", "seed", "split"])) == 18
    assert {"train_error", "error", "status", "hidden", "k", "device", "versions"} <= set(runs)
    assert runs[runs.kind == "MLP"].log_loss.nunique() == 6
    pd.testing.assert_frame_equal(runs, jclf.sweep(iris, ONE_OF_EACH, seeds=2, cv=3).runs, check_exact=True)


def test_a_network_is_the_same_alone_as_in_a_sweep(iris):
    results = jclf.sweep(iris, NETWORKS, seeds=[3, 8], cv=4)
    train, held_out, _ = results.plan.splits[0]
    assert len(train) < len(results.plan.splits[3].train)  # so this fold was padded
    alone = jclf.fit(iris.subset(train), NETWORKS[3], seed=8).predict_proba(iris.subset(held_out))
    in_sweep = results.predictions(NETWORKS[3], seed=8).p_true[: len(held_out)]
    np.testing.assert_allclose(in_sweep, alone[np.arange(len(held_out)), iris.y[held_out]], atol=1e-5)


def test_chunks_and_the_accelerators_wide_vmap_give_the_same_records(iris, monkeypatch):
    expected = jclf.sweep(iris, NETWORKS, seeds=3, cv=2).runs
    monkeypatch.setenv("JCLF_ACCELERATOR_PATH", "1")
    monkeypatch.setattr(packing, "BUNDLE_BYTES", 25_000)
    assert len(jclf.MLP.bundles(NETWORKS, jclf.training.examples.Shape.of(iris))) > 1
    pd.testing.assert_frame_equal(jclf.sweep(iris, NETWORKS, seeds=3, cv=2).runs, expected, rtol=1e-4)


def test_folds_seeds_steps_and_penalties_share_programs(iris, compiled):
    def run(cv, seeds, **settings):
        networks = [jclf.grid(network, **settings)[0] for network in NETWORKS]
        jclf.sweep(iris, [*networks, jclf.Logistic(l2=settings["l2"])], seeds=seeds, cv=cv)

    run(jclf.Folds(4), 2, l2=0.1)
    assert [compiled().count(name) for name in ("advance", "newton")] == [1, 1]
    before = len(compiled())
    run(jclf.Folds(4, seed=1), [5, 6, 7], l2=3.0, learning_rate=0.2, epochs=7)
    assert len(compiled()) == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cv": 151}, "151 folds need at least 151 .* there are 1[45]"),
        ({"cv": 1}, "at least 2 folds"),
        ({"cv": [([0, 1, 60], [1, 2])]}, "1 rows on both sides"),
        ({"seeds": 0}, "seeds must be"),
        ({"seeds": 10**9}, "limit"),
        ({"seeds": 100_000}, "500,000 runs"),
        ({"metric": "accuracy"}, "Unknown metric"),
        ({"candidates": []}, "no candidates"),
        ({"candidates": [NETWORKS]}, "Unpack a grid"),
        ({"candidates": jclf.MLP(10**8)}, "limit is 20,000,000"),
        ({"candidates": jclf.Logistic(degree=200)}, "limit"),
    ],
)
def test_bad_requests_are_refused_before_anything_compiles(iris, compiled, options, message):
    with pytest.raises(jclf.InputError, match=message):
        jclf.sweep(iris, **{"candidates": jclf.MLP()} | options)
    assert compiled() == []


def test_scores_are_scikit_learns_with_scaling_inside_each_split(iris):
    folds = StratifiedKFold(4, shuffle=True, random_state=0)
    results = jclf.sweep(iris, jclf.Logistic(), cv=folds)
    pipeline = make_pipeline(StandardScaler(), LogisticRegression(tol=1e-10, max_iter=1000))
    scoring = ["accuracy", "balanced_accuracy", "neg_log_loss"]
    theirs = cross_validate(pipeline, iris.x, iris.y, cv=folds, scoring=scoring, return_train_score=True)
    np.testing.assert_allclose(1 - results.runs.error, theirs["test_accuracy"])
    np.testing.assert_allclose(1 - results.runs.train_error, theirs["train_accuracy"])
    np.testing.assert_allclose(1 - results.runs.balanced_error, theirs["test_balanced_accuracy"])
    np.testing.assert_allclose(-results.runs.log_loss, theirs["test_neg_log_loss"], atol=1e-5)


def test_per_class_figures_are_scikit_learns(iris):
    results = jclf.sweep(jclf.Dataset(iris.x[:, :2], iris.y > 1), jclf.KNN(4))
    rows, table = results.predictions(), results.per_class()
    np.testing.assert_allclose(table.precision, metrics.precision_score(rows.true, rows.predicted, average=None))
    np.testing.assert_allclose(table.recall, metrics.recall_score(rows.true, rows.predicted, average=None))
    np.testing.assert_allclose(
        table.roc_auc, metrics.roc_auc_score(rows.true, np.where(rows.true, rows.p_true, 1 - rows.p_true))
    )


def test_a_confusion_table_names_both_axes():
    table = jclf.confusion_table(list("aab"), list("abb"))
    assert table.to_numpy().tolist() == [[1, 1], [0, 1]]
    assert (table.index.name, table.columns.name, list(table)) == ("true", "predicted", ["a", "b"])


def test_sorted_rows_give_folds_and_learning_sizes_with_every_class(iris):
    results = jclf.sweep(iris, jclf.Logistic(), train_sizes=[0.01, 0.1, 60])
    assert all(set(iris.y[s.train]) == set(iris.y[s.held_out]) == {0, 1, 2} for s in results.plan.splits)
    curve = results.learning_curve()
    np.testing.assert_allclose(curve.train_rows, [3, 12, 60, 120], atol=1.5)
    assert curve.error.iloc[-1] == pytest.approx(results.best.error, abs=0.002)
    assert curve.error.iloc[-1] < curve.error.iloc[1] < 0.4


def test_a_validation_curve_has_a_series_for_the_other_settings(iris):
    results = jclf.sweep(iris, [jclf.Logistic(), *jclf.grid(jclf.KNN, k=[1, 90], weights=["uniform", "distance"])])
    curve = results.validation_curve("k").set_index(["series", "k"])
    assert len(curve) == 4
    assert curve.train_error["KNN, weights=uniform", 1] == 0
    assert curve.error["KNN, weights=uniform", 90] == results.runs.query("model == 'KNN(k=90)'").error.mean()


def test_repeated_folds_hold_each_row_out_once_per_repeat(iris):
    splits = jclf.sweep(iris, jclf.KNN(), cv=jclf.Folds(3, repeats=2)).plan.splits
    assert np.bincount(np.concatenate([split.held_out for split in splits])).tolist() == [2] * 150
    assert set(splits[0].held_out) != set(splits[3].held_out)


def subjects():
    rng = np.random.default_rng(0)
    who = np.arange(40).repeat(5)
    return rng.normal(size=(40, 6))[who], (np.arange(40) % 2)[who], who, 0.05 * rng.normal(size=(200, 6))


@pytest.mark.parametrize("cv", [None, GroupKFold(5), jclf.Holdout(0.3, repeats=5)])
def test_no_subject_is_on_both_sides(cv):
    x, y, who, noise = subjects()
    results = jclf.sweep(jclf.Dataset(x + noise, y, groups=who), jclf.KNN(1), cv=cv)
    assert not any(set(who[split.train]) & set(who[split.held_out]) for split in results.plan.splits)
    assert 0.3 < results.best.error < 0.7


def test_a_splitter_that_ignores_the_groups_is_refused():
    x, y, who, noise = subjects()
    with pytest.raises(jclf.InputError, match="groups on both sides"):
        jclf.sweep(jclf.Dataset(x + noise, y, groups=who), jclf.KNN(1), cv=KFold(5, shuffle=True))


@pytest.mark.parametrize("grouped", [True, False], ids=["groups", "copies"])
def test_early_stopping_does_not_cut_a_subject_either(grouped):
    x, y, who, noise = subjects()
    data = jclf.Dataset(x + noise, y, groups=who) if grouped else jclf.Dataset(x, y)
    curve = jclf.fit(
        data, jclf.MLP(20, early_stopping=True, patience=None, epochs=80, validation_fraction=0.4)
    ).loss_curve
    assert curve.train_loss.iloc[-1] < 0.2
    assert curve.validation_loss.iloc[-1] > 0.6


def test_copies_share_a_fold():
    x, y, _, _ = subjects()
    results = jclf.sweep(jclf.Dataset(x, y), jclf.KNN(1))
    assert 0.3 < results.best.error < 0.7
    assert "duplicates" in [finding.kind for finding in results.findings]


def test_the_repeats_of_xor_are_natural():
    results = jclf.sweep(
        jclf.Dataset([[0, 0], [0, 1], [1, 0], [1, 1]] * 50, [0, 1, 1, 0] * 50), [jclf.KNN(), jclf.MLP()]
    )
    assert results.runs.error.max() == 0
    assert results.findings == []


def test_a_class_with_one_row_and_a_category_in_one_row(iris):
    frame = pd.DataFrame(iris.x).assign(site=["rare"] + ["north", "south"] * 74 + ["north"])
    results = jclf.sweep(jclf.Dataset(frame, [*iris.classes[iris.y][:-1], "loner"]), ONE_OF_EACH)
    assert np.isfinite(results.runs[["error", "log_loss"]]).all(axis=None)
    assert results.runs.error.max() < 0.3
    assert "'loner' has 1 row" in dict(results.findings)["rare_class"]


def test_the_test_set_scores_but_never_chooses(iris):
    data = jclf.with_test_split(iris, 0.3)
    candidates = jclf.grid(jclf.KNN, k=[3, 65])
    honest = jclf.sweep(data, candidates)
    assert set(honest.runs.held_out_rows) == {len(data.test)} == {45}
    assert honest.best.error == pytest.approx(honest.runs.error[0])
    # Relabel the test set so that the poor candidate is perfect on it.
    poor = np.searchsorted(data.classes, jclf.fit(data, candidates[1]).predict(data.test))
    rigged = data.replace(test=data.test.replace(y=poor))
    for cv in (None, 3):
        best = jclf.sweep(rigged, candidates, cv=cv).best
        assert (best.candidate, best.on_test) == (candidates[0], True)
        assert best.error == pytest.approx(
            np.mean(jclf.fit(data, candidates[0]).predict(data.test) != data.classes[poor])
        )


def table(rng):
    frame = pd.DataFrame(rng.normal(size=(90, 3)), columns=list("abc")).assign(site=rng.choice(list("xyz"), 90))
    y = np.digitize(frame.a + frame.b + rng.normal(0, 0.3, 90), [-0.6, 0.6])
    frame.loc[::7, "b"] = np.nan
    return frame, y


def probabilities(frame, y, train, held_out):
    candidates = [jclf.Logistic(), jclf.KNN(), jclf.MLP(4, solver="gd", epochs=60)]
    results = jclf.sweep(jclf.Dataset(frame, y), candidates, cv=[(train, held_out)])
    return np.array([results.board.runs_of(candidate)[0].probabilities for candidate in candidates])


@settings(max_examples=8)
@given(seed=st.integers(0, 999), factor=st.sampled_from([1e-6, 2.54, 1e6]))
def test_row_order_and_units_change_nothing_and_probabilities_sum_to_one(seed, factor):
    rng = np.random.default_rng(seed)
    frame, y = table(rng)
    expected = probabilities(frame, y, np.arange(60), np.arange(60, 90))
    np.testing.assert_allclose(expected.sum(axis=2), 1, atol=1e-6)
    rescaled = frame.assign(b=(frame.b + 1000) * factor)
    np.testing.assert_allclose(probabilities(rescaled, y, rng.permutation(60), np.arange(60, 90)), expected, atol=1e-4)


@settings(max_examples=8)
@given(seed=st.integers(0, 999))
def test_held_out_rows_never_influence_training(seed):
    frame, y = table(np.random.default_rng(seed))
    expected = probabilities(frame, y, np.arange(60), np.arange(60, 90))[:, 0]
    frame.loc[61:, ["a", "b"]] *= 1000
    frame.loc[61:, "site"], y[61:] = "elsewhere", 0
    np.testing.assert_allclose(probabilities(frame, y, np.arange(60), np.arange(60, 90))[:, 0], expected, atol=1e-5)


@settings(max_examples=5)
@given(seed=st.integers(0, 999))
def test_label_names_change_nothing_beyond_a_networks_start(seed):
    frame, y = table(np.random.default_rng(seed))
    candidates = [jclf.Logistic(), jclf.KNN(4), jclf.MLP(4, l2=1)]
    a, b = (
        jclf.sweep(jclf.Dataset(frame, labels), candidates, cv=3).summary().error
        for labels in (y, np.array(["z", "a", "m"])[y])
    )
    assert (a - b).abs().to_dict() == {"Logistic()": 0, "KNN(k=4)": 0, repr(candidates[2]): pytest.approx(0, abs=0.05)}


def test_the_default_grid_has_networks_that_withstand_a_noisy_table(real_data):
    results = jclf.sweep(jclf.load(real_data("tables/titanic.csv"), "Survived"), seeds=2)
    assert results.best.error <= 0.182 + 0.02  # scikit-learn's best of three, uncorrected
