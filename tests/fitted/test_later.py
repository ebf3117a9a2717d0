"""Sets of classes, doubtful rows, drift and `evaluate`."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from typer.testing import CliRunner

import jclf
from jclf.cli.app import app

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
CLASSES = ["=bad", "good"]


def loans(rows, seed=0):
    generator = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {"months": generator.choice([6.0, 12, 24, 36, 48], rows), "<b>$x$": generator.normal(size=rows)}
    )
    frame["town"] = generator.choice(["<script>", "Lyon", "Metz"], rows)
    risk = frame.months / 12 - 3 + frame["<b>$x$"] + generator.logistic(size=rows)
    return frame.assign(outcome=np.where(risk > 0, *CLASSES))


@pytest.fixture(scope="module")
def results():
    return jclf.sweep(jclf.Dataset(loans(1000), "outcome"), [jclf.Logistic(), jclf.KNN(15)], recall=0.8, coverage=0.95)


@pytest.mark.parametrize("classes", [2, 5])
def test_sets_hold_the_true_class_as_often_as_asked(classes):
    def draw(rows):
        y = generator.integers(classes, size=rows)
        return jclf.Dataset(generator.normal(size=(rows, 5)) + 1.5 * np.eye(5)[y], y, independent_rows=True)

    generator, covered = np.random.default_rng(0), []
    for _ in range(15):
        model, fresh = jclf.sweep(draw(300), jclf.Logistic(), coverage=0.95).refit(), draw(2000)
        covered.append(model.possible(fresh).to_numpy()[np.arange(2000), fresh.y].mean())
    assert 0.94 < np.mean(covered) < 0.97


def test_sets_hold_the_prediction_and_never_learn_from_a_test_set(results):
    model, fresh = results.refit(), loans(300, 1)
    possible = model.possible(fresh)
    assert all(possible.loc[row, label] for row, label in enumerate(model.predict(fresh)))
    flipped = fresh.assign(outcome=fresh.outcome[::-1].to_numpy())
    data = (jclf.Dataset(loans(300), "outcome", test=(test, "outcome")) for test in (fresh, flipped))
    one, other = (jclf.sweep(own, jclf.Logistic(), coverage=0.9).refit().sets for own in data)
    assert one == other
    with pytest.raises(jclf.InputError, match="at least 999 held-out rows"):
        jclf.sweep(jclf.Dataset(loans(100), "outcome"), jclf.Logistic(), coverage=0.999)


def test_doubts_name_each_rows_odd_cells(results):
    rows = loans(4).assign(months=[np.nan, 12, 9000, np.nan], town=["Lyon", "Metz", "Lyon", "Nice"])
    assert results.refit().doubts(rows).tolist() == [
        "blank: months",
        "",
        "far out: months",
        "blank: months; unseen: town",
    ]


@pytest.mark.parametrize(
    ("column", "change"),
    [
        ("months", lambda values: values / 12),
        ("months", lambda values: values * 2),
        ("<b>$x$", lambda values: values * 2),
        ("months", lambda values: values.where(values.index % 3 > 0)),
        ("town", lambda values: values.str[0]),
        ("town", lambda values: values.replace("Lyon", "Metz")),
    ],
)
def test_a_changed_column_is_named_and_no_other(results, column, change):
    rows = loans(200, 1).drop(columns="outcome")
    assert results.refit().drift(rows.assign(**{column: change(rows[column])})).index.tolist() == [column]


def test_honest_rows_seldom_drift_even_with_ever_new_categories_or_in_float32():
    def draw(rows):
        frame = pd.DataFrame(generator.integers(4, size=(rows, 8)) / 10).add_prefix("x")
        return frame.assign(shop=[f"s{n}" for n in generator.zipf(1.3, rows)])

    generator = np.random.default_rng(0)
    model = jclf.fit(jclf.Dataset(draw(900), np.arange(900) % 2, keep=["shop"]), jclf.KNN())
    samples = (draw(rows).astype({"x0": np.float32}) for rows in (1, 20, 200, 1500) * 10)
    assert sum(not model.drift(sample).empty for sample in samples) <= 2


def test_evaluate_agrees_with_scikit_learn_and_sees_the_fall_in_sensitivity(results):
    model, rows = results.refit(), loans(1500, 2)
    (predicted, shares), bad = model.predict_with_proba(rows), rows.outcome == "=bad"
    found = model.evaluate(rows, by="town")
    theirs = {
        "error": 1 - metrics.accuracy_score(rows.outcome, predicted),
        "balanced_error": 1 - metrics.balanced_accuracy_score(rows.outcome, predicted),
        "log_loss": metrics.log_loss(rows.outcome, shares),
        "roc_auc": metrics.roc_auc_score(bad, shares[:, 0]),
        "average_precision": metrics.average_precision_score(bad, shares[:, 0]),
        "sensitivity": metrics.recall_score(bad, predicted == "=bad"),
        "specificity": metrics.recall_score(~bad, predicted != "=bad"),
        "precision": metrics.precision_score(bad, predicted == "=bad"),
    }
    assert {name: found.scores[name].value for name in theirs} == pytest.approx(theirs, abs=1e-5)
    assert np.ptp(found.interval) == pytest.approx(3.92 * np.sqrt(found.error * (1 - found.error) / 1500), rel=0.15)
    np.testing.assert_allclose(found.by.error, (rows.outcome != predicted).groupby(rows.town).mean())
    assert found.worse == [] == found.drift.index.tolist()
    assert "<script>" not in found._repr_html_() + model._repr_html_() + results.data._repr_html_()
    assert "sensitivity" in model.evaluate(rows.assign(months=rows.months / 12)).worse


def test_evaluate_keeps_the_sweeps_groups_and_takes_odd_labels():
    people = loans(100).assign(client=range(100))
    model = jclf.fit(jclf.Dataset(people, "outcome", groups="client"), jclf.Logistic())
    visits = pd.concat([people] * 9, ignore_index=True)
    assert np.ptp(model.evaluate(visits).interval) > 2.5 * np.ptp(
        model.evaluate(visits.drop(columns="client")).interval
    )
    odd = model.evaluate(people[:4].assign(outcome=[None, "other", *model.predict(people[2:4])]), by="client")
    assert (odd.rows, odd.error, odd.by.error.tolist()) == (3, pytest.approx(1 / 3), [1, 0, 0])
    assert model.evaluate(people.drop(columns="outcome")).error is None
    with pytest.raises(jclf.InputError, match="no column 'region'"):
        model.evaluate(people, by="region")


def test_a_pick_takes_the_winners_place_and_is_scored_on_the_test_set():
    data = jclf.with_test_split(jclf.Dataset(loans(400), "outcome"))
    results = jclf.sweep(data, [jclf.Logistic(), jclf.KNN(1)], cv=3)
    picked = results.about("Nearest neighbour")
    assert (picked.best.model, picked.best.in_place_of) == ("KNN(k=1)", results.best.model)
    assert picked.best.error == pytest.approx(picked.refit().evaluate(data.test).error)
    with pytest.raises(jclf.InputError, match="No model of this sweep is called 'tree'"):
        results.about("tree")


def test_from_the_sweep_to_a_check_on_the_command_line(tmp_path, monkeypatch):
    def run(*arguments):
        done = CliRunner().invoke(app, arguments)
        assert done.exit_code == 0, done.output
        return done

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("jclf.cli.app.start_jax", lambda hosts: None)
    loans(300).to_csv("old.csv", index=False)
    loans(200, 1).assign(months=lambda rows: rows.months / 12, branch=["a", "b"] * 100).to_csv("new.csv", index=False)
    run("sweep", "old.csv", "--model", "logistic,knn", "--k", "9", "--coverage", "0.9", "--save", "knn", "--out", "out")
    assert isinstance(jclf.load_model("out").candidate, jclf.KNN)
    page = (tmp_path / "out" / "report.html").read_text("utf-8")
    assert "<script>" not in page
    assert "<b>$x$" not in page
    parts = ("catches about", "Confusion table", "What the model learned", "It had just one class", "Methods", "Tuning")
    assert sorted(parts, key=page.index) == list(parts)

    done = run("predict", "out", "new.csv", "--explain")
    table = pd.read_csv(io.StringIO(done.stdout))
    assert "'months' has drifted" in done.stderr
    assert set(table.possible) <= {"good", "'=bad", "'=bad|good"}
    np.testing.assert_allclose(table.filter(regex="share_|baseline").sum(axis=1), table.filter(regex="^p_").max(axis=1))
    found = json.loads(run("evaluate", "out", "new.csv", "--by", "branch", "--json").stdout)
    assert (list(found["drift"]), list(found["by"])) == (["months"], ["a", "b"])
    assert f"Error {found['error']:.3f}" in done.stderr
    assert "training rows" in run("export", "out", "model.onnx").stderr
    assert CliRunner().invoke(app, ["export", "out", "old.csv"]).exit_code == 2


def test_new_subjects_are_no_drift_but_doubling_them_is():
    def visits(people):
        who = np.arange(people).repeat(10)
        x = generator.normal(3, size=(people, 4))[who] + 0.3 * generator.normal(size=(len(who), 4))
        return pd.DataFrame(x).add_prefix("x").assign(who=who, y=who % 2)

    generator = np.random.default_rng(0)
    model = jclf.fit(jclf.Dataset(visits(100), "y", groups="who"), jclf.KNN())
    assert sum(not model.drift(visits(40)).empty for _ in range(40)) <= 2
    assert model.drift(visits(40).eval("x1 = 2 * x1")).index.tolist() == ["x1"]


def test_drift_is_told_in_the_users_terms():
    frame = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=100), "stamp": 1.7e9 + np.arange(100) % 50})
    frame["size"] = np.arange(100) % 7 / 2
    model = jclf.fit(jclf.Dataset(frame, np.arange(100) % 2, keep=["day", "stamp"]), jclf.KNN())
    changed = frame.assign(day=frame.day + pd.Timedelta(days=400), stamp=1.7e9 + 60, size=np.nan)
    expected = {"size": "blank", "day": "at most 2020-04-09", "stamp": "at most 1700000049"}
    assert model.drift(changed)["values"].to_dict() == expected


def test_results_by_a_feature_follow_the_models_reading_of_it(results):
    rows = loans(4).assign(town=["Lyon", "LYON ", "Nice", None])
    assert results.refit().evaluate(rows, by="town").by.rows.to_dict() == {"(new)": 1, "Lyon": 2, "(blank)": 1}
    with pytest.raises(jclf.InputError, match="name of one column"):
        results.refit().evaluate(rows, rows.outcome)


def test_a_test_set_does_not_drift_for_having_only_known_categories():
    shops = [f"s{number}" for number in np.random.default_rng(0).zipf(1.2, 3000)]
    data = jclf.Dataset(pd.DataFrame({"shop": shops}), np.arange(3000) % 2, keep=["shop"], independent_rows=True)
    assert jclf.fit(data.subset(slice(2000)), jclf.KNN()).drift(data.subset(slice(2000, None))).empty
