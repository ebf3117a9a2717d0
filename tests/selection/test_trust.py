"""The headline, comparisons and findings."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.dummy import DummyClassifier
from sklearn.metrics import balanced_accuracy_score, log_loss

import jclf
from jclf.scores import bootstrap

QUICK = [jclf.Logistic(), jclf.KNN(9)]


def kinds(data, candidates=QUICK, **options):
    return dict(jclf.sweep(data, candidates, **options).findings)


def signal(rows=300, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(rows, 3)), columns=list("abc"))
    return frame, np.where(frame.a + frame.b + rng.normal(0, 0.5, rows) > 0, "yes", "no")


def test_on_noise_the_headline_is_chance_and_the_best_score_is_not():
    candidates = jclf.grid(jclf.KNN, k=range(1, 31), weights=["uniform", "distance"])
    noise = (jclf.Dataset(np.random.default_rng(seed).normal(size=(100, 5)), np.arange(100) % 2) for seed in range(40))
    bests = [jclf.sweep(data, candidates, score_train=False).best for data in noise]
    assert np.mean([best.error for best in bests]) == pytest.approx(0.5, abs=0.025)
    assert np.mean([best.uncorrected for best in bests]) < 0.45
    assert np.mean([best.interval[0] <= 0.5 <= best.interval[1] for best in bests]) >= 0.9


def test_one_candidates_interval_is_binomial_and_groups_widen_it():
    losses = (np.arange(2000) < 400)[None].astype(float)
    rows = bootstrap.fixed(bootstrap.resample(losses, np.ones(2000), np.arange(2000)), 0)
    np.testing.assert_allclose(rows[1:], stats.binomtest(400, 2000).proportion_ci(), atol=0.003)
    groups = bootstrap.fixed(bootstrap.resample(losses, np.ones(2000), np.arange(2000) // 20), 0)
    np.testing.assert_allclose(groups[1:], stats.binomtest(20, 100).proportion_ci(), atol=0.02)


def test_an_interval_from_ten_units_covers_the_truth():
    rng, units = np.random.default_rng(0), np.arange(500) // 50
    losses = (rng.random((300, 500)) < rng.beta(3, 7, (300, 10))[:, units]).astype(float)
    resamples = bootstrap.resample(losses, np.ones(500), units)
    assert np.mean([low < 0.3 < high for _, low, high in (bootstrap.fixed(resamples, n) for n in range(300))]) > 0.92


def test_a_large_group_counts_by_its_rows_however_many_candidates_there_are():
    units = np.r_[np.arange(100) // 5, np.full(100, 20)]
    losses = np.tile((units == 20) & (np.arange(200) % 2 == 0), (2, 1)).astype(float)
    resamples = bootstrap.resample(losses, np.ones(200), units)
    assert bootstrap.corrected(resamples, resamples, np.arange(2)).value == pytest.approx(0.25)


@pytest.mark.parametrize("metric", ["error", "balanced_error", "log_loss"])
def test_guessing_on_a_test_set_knows_only_the_training_rows(metric):
    x, y, test_y = np.arange(90.0), np.repeat([0, 1, 2], [50, 20, 20]), np.repeat([0, 1], [5, 15])
    board = jclf.sweep(jclf.Dataset(x, y, test=(np.arange(20) + 0.5, test_y)), jclf.KNN(1)).board
    dummy = DummyClassifier().fit(x, y)
    theirs = {
        "error": 1 - dummy.score(test_y, test_y),
        "balanced_error": 1 - balanced_accuracy_score(test_y, dummy.predict(test_y)),
        "log_loss": log_loss(test_y, dummy.predict_proba(test_y), labels=[0, 1, 2]),
    }
    assert board.baseline(metric) == pytest.approx(theirs[metric])


def test_no_errors_is_not_certainty():
    best = jclf.sweep(jclf.Dataset(np.r_[0:20, 100:120], [0] * 20 + [1] * 20), jclf.KNN(1)).best
    assert (best.error, best.interval[0]) == (0, pytest.approx(0, abs=1e-12))
    assert best.interval[1] == pytest.approx(stats.binomtest(0, 40).proportion_ci(method="wilson").high)


def test_the_headline_averages_the_seeds_and_picks_none():
    results = jclf.sweep(jclf.Dataset(*signal()), jclf.MLP(2, solver="gd", epochs=3), seeds=4, cv=3)
    by_seed = results.runs.groupby("seed").error.mean()
    assert results.best.error == pytest.approx(by_seed.mean())
    assert by_seed.min() < results.best.error - 0.01


def test_comparisons_tell_apart_only_what_differs():
    poor = jclf.Logistic(threshold=0.99)
    results = jclf.sweep(jclf.Dataset(*signal()), [jclf.KNN(25), poor, jclf.Logistic(l2=1.0), jclf.Logistic(l2=1.1)])
    assert results.compare().tied.to_dict() == {
        "KNN(k=25)": True,
        repr(poor): False,
        "Logistic()": True,
        "Logistic(l2=1.1)": True,
    }
    assert results.smallest == "Logistic()"
    gap, errors = results.difference(poor, "Logistic()"), results.summary().error
    assert 0 < gap.low < gap.value == pytest.approx(errors[repr(poor)] - errors["Logistic()"])


def test_the_metric_decides_the_winner():
    frame, _ = signal(600)
    y = frame.a + np.random.default_rng(1).normal(size=600) > 2
    candidates = jclf.grid(jclf.Logistic, class_weight=[None, "balanced"])
    winners = [
        jclf.sweep(jclf.Dataset(frame, y), candidates, metric=m).best.candidate
        for m in ("error", "balanced_error", "log_loss")
    ]
    assert winners == [candidates[0], candidates[1], candidates[0]]


def test_clean_data_has_no_findings(iris):
    assert kinds(jclf.Dataset(*signal())) == {}
    assert kinds(jclf.with_test_split(jclf.Dataset(*signal()))) == {}
    assert kinds(jclf.load("digits"), jclf.KNN(3)) == {}


def test_noise_that_is_memorised_is_chance_and_overfit():
    data = jclf.Dataset(np.random.default_rng(0).normal(size=(100, 60)), np.arange(100) % 2)
    assert set(kinds(data, jclf.Logistic())) == {"chance", "overfit"}


@pytest.mark.parametrize(
    "leak", [lambda y: np.where(y == "yes", "sí", "no"), lambda y: (y == "yes") * 5 + np.linspace(0, 1, 300)]
)
def test_a_column_that_gives_the_answer_is_named(leak):
    frame, y = signal()
    assert "'later'" in kinds(jclf.Dataset(frame.assign(later=leak(y)), y))["target_leak"]


@pytest.mark.parametrize(("name", "by_subject"), [("PacienteID", False), ("code", True)])
def test_a_subject_column_is_suspected_until_it_is_given_as_groups(name, by_subject):
    frame, y = signal()
    who = np.arange(300) // 5
    frame, y = frame.assign(**{name: [f"s{number}" for number in who]}), y[who] if by_subject else y
    assert f"'{name}'" in kinds(jclf.Dataset(frame, y))["possible_groups"]
    assert "possible_groups" not in kinds(jclf.Dataset(frame, y, groups=name))


def test_test_rows_seen_in_training_are_reported_and_kept_out_of_the_headline():
    frame, y = signal()
    mixed = jclf.sweep(jclf.Dataset(frame[:200], y[:200], test=(frame[150:], y[150:])), jclf.KNN(1))
    clean = jclf.sweep(jclf.Dataset(frame[:200], y[:200], test=(frame[200:], y[200:])), jclf.KNN(1))
    assert dict(mixed.findings)["test_overlap"].startswith("50 of the 150 test rows")
    assert mixed.best.error == pytest.approx(clean.best.error)
    assert mixed.runs.error.item() < clean.best.error


def test_findings_on_real_tables(real_data):
    assert kinds(jclf.load(real_data("tables/penguins.csv"), "species")) == {}
    titanic = pd.read_csv(real_data("tables/titanic.csv"))
    assert "target_leak" not in kinds(jclf.load(titanic, "Survived"))
    leaky = titanic.assign(alive=titanic.Survived.map({0: "no", 1: "yes"}))
    assert "'alive'" in kinds(jclf.load(leaky, "Survived"))["target_leak"]


def test_expressions_are_chance_and_poses_are_not(real_data):
    real_data("cmu_faces")
    assert "chance" in kinds(jclf.load("faces:expression"))
    assert not {"chance", "target_leak"} & set(kinds(jclf.load("faces:pose")))


def test_the_person_to_recognise_is_trained_on_while_the_others_are_held_out_whole(real_data):
    real_data("cmu_faces")
    data = jclf.load("faces:subject")
    results = jclf.sweep(data, jclf.Logistic())
    an2i = set(data.groups[data.classes[data.y] == "an2i"])
    assert all(set(data.groups[s.train]) & set(data.groups[s.held_out]) == an2i for s in results.plan.splits)
    assert results.best.error < 0.02


def test_subjects_shared_with_the_test_file_are_kept_out_of_the_headline():
    frame, y = signal()
    table = frame.assign(who=[f"s{row // 10}" for row in range(300)], y=y)
    results = jclf.sweep(jclf.load(table[:205], groups="who", test=table[205:]), jclf.Logistic())
    assert dict(results.findings)["test_overlap"].startswith("5 of the 95 test rows")
    assert results.best.rows == 90
