"""Ranking metrics, thresholds and importance."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import jclf
from jclf.scores.ranking import ranking_scores

THEIRS = {"roc_auc": metrics.roc_auc_score, "average_precision": metrics.average_precision_score}


def patients(rows=300, seed=0):
    rng = np.random.default_rng(seed)
    ill = rng.random(rows) < 0.35
    table = {
        "id": [f"{n:05}" for n in range(rows)],
        "noise": rng.normal(size=rows),
        "marker": rng.normal(size=rows) + 1.6 * ill,
    }
    return pd.DataFrame(table).assign(
        site=np.where(rng.random(rows) < 0.3 + 0.4 * ill, "p", "q"), y=np.where(ill, "ill", "well")
    )


@pytest.mark.parametrize("metric", THEIRS)
@pytest.mark.parametrize("candidate", [jclf.Logistic(), jclf.KNN(5)])
def test_rankings_are_scikit_learns_ties_included(iris, metric, candidate):
    results = jclf.sweep(jclf.load(patients()), candidate, metric=metric, positive="ill")
    rows, (value, low, high) = results.predictions(), results.best.score
    assert (
        low < value == pytest.approx(THEIRS[metric](rows.true == "ill", rows.p_ill)) == results.summary()[metric].item()
    )
    assert value < high < 1
    several = jclf.sweep(iris, candidate, metric=metric)
    rows = several.predictions()
    by_class = [THEIRS[metric](rows.true == label, rows[f"p_{label}"]) for label in iris.classes]
    assert several.best.score.value == pytest.approx(np.mean(by_class))


@pytest.mark.parametrize("metric", THEIRS)
def test_a_resample_counts_each_unit_as_often_as_it_was_drawn(metric):
    rng = np.random.default_rng(0)
    truth, p, units, times = (
        rng.integers(2, size=90),
        rng.random((90, 2)).round(1),
        np.arange(90) // 3,
        rng.integers(3, size=(30, 4)),
    )
    expected = [THEIRS[metric](truth, p[:, 1], sample_weight=drawn[units]) for drawn in times.T]
    np.testing.assert_allclose(ranking_scores(metric, truth, p, 1, units, times.astype(float)), expected)


def test_higher_is_better_in_every_view():
    results = jclf.sweep(jclf.load(patients()), jclf.grid(jclf.KNN, k=[1, 40]), metric="roc_auc")
    assert results.best.model == results.summary().index[0] == results.compare().index[0] == "KNN(k=40)"
    gap, scores = results.difference("KNN(k=1)"), results.compare().roc_auc
    assert gap.high < 0 and gap.value == pytest.approx(scores.iloc[1] - scores.iloc[0])
    assert (results.smallest, results.findings, results.baseline("roc_auc")) == ("KNN(k=40)", [], 0.5)
    assert "ROC AUC (class 'ill') 0.8" in repr(results.best)
    assert results.validation_curve("k").columns[-2] == "roc_auc"


def test_the_corrected_auc_on_noise_is_a_half_and_the_best_is_not():
    noise = (jclf.Dataset(np.random.default_rng(seed).normal(size=(100, 5)), np.arange(100) % 2) for seed in range(30))
    sweeps = [jclf.sweep(data, jclf.grid(jclf.KNN, k=range(1, 40, 3)), metric="roc_auc") for data in noise]
    assert np.mean([results.best.score.value for results in sweeps]) == pytest.approx(0.5, abs=0.03)
    assert np.mean([results.summary().roc_auc.max() for results in sweeps]) > 0.535


def test_a_threshold_gives_the_recall_that_was_asked_for_on_fresh_rows():
    fresh, found, expected = patients(20_000, seed=999), [], []
    for seed in range(50):
        results = jclf.sweep(
            jclf.load(patients(seed=seed)), jclf.grid(jclf.Logistic, l2=[1, 30]), positive="ill", recall=0.9
        )
        flagged, ill = results.refit().predict(fresh) == "ill", fresh.y == "ill"
        found.append([flagged[ill].mean(), 1 - flagged[~ill].mean(), ill[flagged].mean(), (flagged != ill).mean()])
        expected.append(list(results.operating_point().rates.values()))
    found, (values, lows, highs) = np.array(found), np.moveaxis(expected, 2, 0)
    assert 0.88 < found[:, 0].mean() < 0.93
    np.testing.assert_allclose(values.mean(axis=0), found.mean(axis=0), atol=0.03)
    assert ((lows < found) & (found < highs)).mean(axis=0).min() >= 0.92


@pytest.mark.parametrize("cv", [None, 3])
def test_a_threshold_is_saved_and_never_chosen_on_the_test_set(tmp_path, cv):
    table, thresholds = patients(600), []
    for test in (table[300:], table[300:].assign(marker=0.0)):
        results = jclf.sweep(jclf.load(table[:300], test=test), jclf.KNN(15), positive="ill", recall=0.8, cv=cv)
        thresholds.append(results.operating_point().threshold)
        results.refit().save(tmp_path / "m.npz")
        predicted = jclf.load_model(tmp_path / "m.npz").predict(test)
        assert results.final.predictions().predicted.tolist() == predicted.tolist()
        assert results.final.predictions().id.tolist() == test.id.tolist()
        assert results.operating_point().sensitivity.value == pytest.approx(
            np.mean(predicted[test.y == "ill"] == "ill")
        )
    assert thresholds[0] == thresholds[1] < 0.5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"recall": 0.9}, "needs --positive"),
        ({"recall": 90, "positive": "setosa"}, "between 0 and 1"),
        ({"recall": 0.999, "positive": "setosa"}, "at least 999"),
        ({"positive": "rose"}, "no class 'rose'"),
    ],
)
def test_an_aim_that_cannot_be_met_is_refused(iris, options, message):
    with pytest.raises(jclf.InputError, match=message):
        jclf.sweep(iris, **options)


@pytest.mark.parametrize("metric", ["error", "roc_auc"])
def test_importance_is_by_source_column_and_on_held_out_rows(metric):
    # One neighbour leans on the noise for its training rows, so only held-out rows show that it is worthless.
    table = jclf.sweep(jclf.load(patients(900)), jclf.KNN(1), metric=metric).importance()
    assert table.index.tolist() == ["marker", "site", "noise"]
    assert abs(table.importance["noise"]) < 0.06 < 0.1 < table.importance["marker"]
