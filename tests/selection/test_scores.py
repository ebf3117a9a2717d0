"""Scores, thresholds, ties and tables mean what they say."""

import warnings

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score, balanced_accuracy_score, roc_auc_score
from sklearn.model_selection import LeaveOneOut
from typer.testing import CliRunner

import jclf
from experiments.simulated_tables import table
from jclf import report
from jclf.cli.app import app
from jclf.report.tables import ranking


@pytest.fixture(params=range(3))
def rng(request):
    return np.random.default_rng(request.param)


def clinics(rng, rows):
    clinic = np.arange(rows) % 5
    ill = rng.random(rows) < 0.15 + 0.16 * clinic
    return jclf.Dataset(rng.normal(size=(rows, 2)) + np.outer(ill, [0.45, 0]), ill, groups=clinic)


def test_sites_that_differ_in_their_class_shares_are_ranked_within_folds(rng):
    data, fresh = clinics(rng, 4000), clinics(rng, 20_000)
    results = jclf.sweep(data, jclf.Logistic(), metric="roc_auc")
    folds = [fold for _, fold in results.predictions().groupby(data.groups[results.predictions().row])]
    areas, pairs = [roc_auc_score(f.true, f.p_True) for f in folds], [f.true.sum() * (~f.true).sum() for f in folds]
    scores, area = results.refit().predict_proba(fresh)[:, 1], results.best.score.value
    assert area == pytest.approx(np.average(areas, weights=pairs))
    assert area == pytest.approx(roc_auc_score(fresh.y, scores), abs=0.04)
    assert (results.per_class().roc_auc[True], results.findings) == (pytest.approx(area), [])
    assert np.trapezoid(*report.plot_roc(results).lines[0].get_xydata().T[::-1]) == pytest.approx(area, abs=0.02)
    precision = jclf.sweep(data, jclf.Logistic(), metric="average_precision").best.score.value
    assert precision == pytest.approx(average_precision_score(fresh.y, scores), abs=0.05)


def test_noise_in_groups_of_one_class_ranks_at_a_half():
    groups = np.arange(240) // 10
    noise = (np.random.default_rng(seed).normal(size=(240, 3)) for seed in range(20))
    sweeps = [jclf.sweep(jclf.Dataset(x, groups < 12, groups=groups), jclf.Logistic(), metric="roc_auc") for x in noise]
    assert np.mean([results.best.score.value for results in sweeps]) == pytest.approx(0.5, abs=0.03)


def test_leave_one_out_can_only_rank_across_splits_and_says_so(rng):
    x = rng.normal(size=(40, 2))
    results = jclf.sweep(jclf.Dataset(x, x[:, 0] > 0), jclf.Logistic(), cv=LeaveOneOut(), metric="roc_auc")
    assert (results.best.score.value > 0.95, [note.kind for note in results.notes]) == (True, ["ranking"])


@pytest.mark.parametrize("by_site", [True, False])
def test_a_column_that_is_constant_within_each_split_can_matter_most(rng, by_site):
    site = np.arange(300 if by_site else 60) % 5
    frame = pd.DataFrame({"leaf": rng.normal(size=len(site)), "altitude": 200 + 400 * site, "site": site})
    frame["y"] = 2 * (site - 2) + frame.leaf + rng.normal(size=len(site)) > 0
    data = jclf.load(frame, groups="site") if by_site else jclf.load(frame, drop=["site"])
    importance = jclf.sweep(data, jclf.Logistic(), cv=None if by_site else LeaveOneOut()).importance()
    assert (importance.index[0], importance.importance.iloc[0] > 0.2) == ("altitude", True)


def fraud(rng, rows=600):
    rare = rng.permutation(rows) < rows / 20
    frame = pd.DataFrame({"noise": rng.normal(size=rows), "signal": rng.normal(size=rows) + 1.2 * rare})
    return frame.assign(shop=rng.choice(list("abcdefgh"), rows), status=np.where(rare, "fraud", "legit"))


@pytest.mark.parametrize("candidate", [jclf.Logistic(), jclf.KNN(30)])
def test_with_few_positives_the_telling_column_still_ranks_first(rng, candidate):
    importance = jclf.sweep(jclf.load(fraud(rng)), candidate).importance()
    assert (importance.importance.idxmax(), importance.index[0]) == ("signal", "signal")
    assert importance.attrs["metric"] == "roc_auc"


@pytest.mark.parametrize(
    ("rare", "common", "positive"),
    [
        ("fraud", "legit", "fraud"),
        ("sick", "fine", "sick"),
        (2, 4, 2),
        (0, 1, 1),
        (-1, 1, 1),
        (False, True, True),
        ("No", "Sí", "Sí"),
        ("tested_negative", "tested_positive", "tested_positive"),
        ("not spam", "spam", "spam"),
        ("non-event", "event", "event"),
    ],
)
def test_the_positive_class_is_the_rarer_unless_the_labels_are_plain(rare, common, positive):
    x, y = np.random.default_rng(0).normal(size=60), [rare] * 15 + [common] * 45

    def chosen(labels, **options):
        return jclf.sweep(jclf.Dataset(x, labels), jclf.KNN(5), metric="roc_auc", **options).best.positive

    assert (chosen(y), chosen(y, positive=common)) == (positive, common)
    assert chosen(pd.Categorical(y, [rare, common])) == common


def test_the_threshold_and_the_model_both_come_from_the_real_rows(rng):
    def real(rows):
        y = rng.permutation(rows) < rows / 10
        return rng.normal(size=(rows, 5)) + np.outer(y, [1.8, 0, 0, 0, 0]), y

    (x, y), test = real(1000), real(4000)
    rare = x[y]
    near = np.linalg.norm(rare[:, None] - rare, axis=2).argsort()[:, 1:6]
    start = rng.integers(100, size=800)
    made = rare[start] + rng.random((800, 1)) * (rare[near[start, rng.integers(5, size=800)]] - rare[start])
    clean, padded = jclf.Dataset(x, y, test=test), jclf.Dataset(np.r_[x, made], np.r_[y, [True] * 800], test=test)
    one, other = (jclf.sweep(data, jclf.Logistic(), recall=0.8).operating_point() for data in (clean, padded))
    assert other.specificity.value == pytest.approx(one.specificity.value, abs=0.03)


def test_a_threshold_that_flags_every_row_is_a_finding(rng):
    data = jclf.load(fraud(rng))
    assert "every row is called 'fraud'" in dict(jclf.sweep(data, jclf.KNN(5), recall=0.9).findings)["threshold"]
    assert "threshold" not in dict(jclf.sweep(data, jclf.Logistic(), recall=0.9).findings)


@pytest.mark.parametrize("metric", [None, "error", "balanced_error"])
def test_with_a_recall_the_headline_is_the_saved_models(rng, metric):
    train, test = fraud(rng, 1000), fraud(rng, 2000)
    results = jclf.sweep(jclf.load(train, test=test), jclf.Logistic(), recall=0.9, metric=metric)
    predicted = results.refit().predict(test)
    assert results.best.error == pytest.approx(np.mean(predicted != test.status))
    if metric == "balanced_error":
        assert results.best.score.value == pytest.approx(1 - balanced_accuracy_score(test.status, predicted))
    folded = jclf.sweep(jclf.load(train), jclf.Logistic(), recall=0.9, metric=metric)
    assert (folded.best.error, *folded.best.interval) == folded.operating_point().error
    assert "train error" not in ranking(folded)


def test_the_sensitivitys_interval_covers_without_being_twice_as_wide():
    def draw(rng, rows):
        y = np.arange(rows) % 2
        return jclf.Dataset(rng.normal(size=(rows, 5)) + np.outer(y, [1.7, 0, 0, 0, 0]), y)

    fresh, covered, widths = draw(np.random.default_rng(999), 20_000), [], []
    for seed in range(200):
        results = jclf.sweep(draw(np.random.default_rng(seed), 300), jclf.Logistic(), recall=0.9, score_train=False)
        _, low, high = results.operating_point().sensitivity
        covered.append(low <= results.refit().predict(fresh)[fresh.y == 1].mean() <= high)
        widths.append(high - low)
    assert 0.93 <= np.mean(covered) <= 0.98
    assert np.mean(widths) < 0.14


@pytest.mark.parametrize("metric", ["error", "roc_auc"])
def test_ties_follow_one_rule_that_the_table_bears_out(metric):
    candidates = [*jclf.grid(jclf.KNN, k=[1, 2, 3, 5, 8, 15, 50], weights=["uniform", "distance"]), jclf.Logistic()]
    results = jclf.sweep(jclf.load("digits"), candidates, metric=metric, score_train=False)
    order = results.compare()
    assert order.tied.tolist() == ((order.low <= 0) & (order.high >= 0)).tolist() == sorted(order.tied, reverse=True)
    assert 1 < order.tied.sum() < len(order)
    for _, row in ranking(results, top=99).iloc[:-1].iterrows():
        low, high = map(float, row["minus best"].split("(")[1].strip(")").split(" to "))
        assert (low <= 0 <= high) == (row["ties with best"] == "yes")


def test_a_mean_of_the_seeds_that_survived_says_how_many_did_not(iris):
    def cliff(z):  # It overflows for the seeds whose first unit starts high.
        return jnp.where(z[..., :1].mean() > 0, jnp.nan, jnp.tanh(z))

    networks = jclf.grid(jclf.MLP, hidden=[2, 3], activation=[cliff, "tanh"], solver="gd", epochs=1, init_range=0.5)
    results = jclf.sweep(iris, networks, seeds=8, cv=jclf.Holdout())
    own = results.runs.query("hidden == 2 and activation == 'cliff'")
    failed = own.status.isin(["diverged", "collapsed"]).sum()
    assert 0 < (own.status == "diverged").sum() < 8
    for means in (results.error_table(), results.table("hidden", "activation")):
        shown = [
            repr(means),
            means._repr_html_(),
            *(f(means) for f in (report.to_latex, report.to_markdown, report.to_csv)),
        ]
        assert [text for text in shown if f"({failed} of 8 failed)" not in text] == []
        assert f"({failed} of 8 failed)" in report.plot_heat_map(means).texts[0].get_text()
        assert "failed" not in repr(means + 1)
        assert means.to_numpy().dtype == float
    curve = results.validation_curve("hidden")
    assert curve.failed.iloc[0] == failed
    assert report.plot_validation_curve(curve).texts[0].get_text() == f"{failed} failed"


@pytest.mark.parametrize(
    ("new", "words"),
    [
        ("v0,smoker\n,yes\n,no\n", ["'v0'", "rows 2, 3"]),
        ("v0,smoker\n1,Y\n0,no\n2,N\n", ["'smoker'", "'Y', 'N'", "rows 2, 4"]),
        ("v0,smoker\n1,yes\n,\n0,no\n", ["Every cell is blank in row 3"]),
        ("v0,smoker\n1,yes\n,no\n0,\n", None),
    ],
)
def test_python_and_the_command_line_warn_alike(rng, tmp_path, monkeypatch, new, words):
    monkeypatch.setattr("jclf.cli.app.start_jax", lambda hosts: None)
    frame = table(rng.normal(size=(40, 1)), np.arange(40) % 2).assign(smoker=rng.choice(["yes", "no"], 40))
    model = jclf.fit(jclf.load(frame, "y"), jclf.Logistic())
    model.save(tmp_path / "m.npz")
    (tmp_path / "new.csv").write_text(new)
    with warnings.catch_warnings(record=True, action="always") as caught:
        model.predict(tmp_path / "new.csv")
    said = CliRunner().invoke(app, ["predict", str(tmp_path / "m.npz"), str(tmp_path / "new.csv")]).stderr.splitlines()
    assert said == [str(warning.message) for warning in caught]
    assert all(word in said[0] for word in words) if words else said == []
