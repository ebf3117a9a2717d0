"""Blends: their weights, their honest score, and their life as a model."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from sklearn.dummy import DummyClassifier

import jclf
from jclf import report
from jclf.selection import blending
from jclf.selection.importance import with_one_seed
from jclf.training import loop

SINGLES = [jclf.Logistic(), *jclf.grid(jclf.KNN, k=[1, 3, 10, 30]), jclf.MLP(3, epochs=30)]


def bent(seed, rows=400):
    """Partly linear and partly not, so that no one kind of model is best."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 6))
    return jclf.Dataset(x, x[:, 2:].sum(axis=1) + 3 * x[:, 0] * x[:, 1] + rng.normal(size=rows) > 0)


@pytest.fixture(scope="module")
def results():
    return jclf.sweep(bent(0), [*SINGLES[:5], jclf.Blend()], seeds=2)


def shares_of(results, model):
    return results.predictions(model).sort_values("row").filter(regex="^p_(True|False)$").to_numpy()


@pytest.mark.parametrize("seed", range(5))
def test_the_greedy_weights_come_near_the_best_of_a_brute_force(seed):
    residuals = np.random.default_rng(seed).normal(size=(3, 50)) * [[1], [1.3], [2]]
    mixes = [np.array(counts) / 30 for counts in product(range(31), repeat=3) if sum(counts) == 30]
    weights = blending.greedy_weights(residuals @ residuals.T)
    assert weights.sum() == pytest.approx(1)
    assert np.sum((weights @ residuals) ** 2) < 1.02 * min(np.sum((mix @ residuals) ** 2) for mix in mixes)
    assert np.count_nonzero(blending.greedy_weights(np.eye(20))) == 4


def test_a_rows_label_has_no_say_in_its_own_weights(results):
    parts, blend = blending._parts(results.plan), results.candidate(jclf.Blend())
    pool, expected = np.array([shares_of(results, model) for model in SINGLES[:5]]), np.zeros((400, 2))
    for part in set(parts):
        others = (pool - np.eye(2)[results.data.y])[:, parts != part].reshape(5, -1)
        expected[parts == part] = np.tensordot(blending.greedy_weights(others @ others.T), pool[:, parts == part], 1)
    np.testing.assert_allclose(shares_of(results, blend), expected, atol=1e-6)
    fitted_to_all = sum(share * shares_of(results, member) for member, share in blend.shares.items())
    assert np.abs(fitted_to_all - expected).max() > 0.01


def test_the_winner_names_its_members_and_the_best_single_model(results):
    best = results.best
    assert isinstance(best.candidate, jclf.Blend)
    assert results.summary().index[0] == results.compare().index[0] == best.model
    alone = jclf.sweep(bent(0), SINGLES[:5]).best
    assert (best.single, best.single_score) == (alone.model, pytest.approx(alone.error))
    assert f"The best single model is {alone.model}" in str(best)
    assert f"The best single model is {alone.candidate.plain_name}" in report.to_html(results)
    assert f"the best was k-nearest neighbours (k = {alone.candidate.k}," in report.methods(results)
    assert sum(best.members.values()) == pytest.approx(1)


def test_it_refits_saves_and_differentiates_as_the_weighted_mean(iris, tmp_path):
    network = jclf.MLP(3, epochs=20)
    blend = jclf.Blend([jclf.Logistic(), network, jclf.Committee(network, 2)], [2, 1, 1])
    one, two, three = (
        jclf.fit(iris, c, seed=s).predict_proba(iris) for c, s in [(jclf.Logistic(), 0), (network, 0), (network, 1)]
    )
    jclf.fit(iris, blend).save(tmp_path / "model.npz")
    model = jclf.load_model(tmp_path)
    assert model.candidate == blend
    for found in (model.predict_proba(iris), model.apply(iris.x)):
        np.testing.assert_allclose(found, one / 2 + 3 * two / 8 + three / 8, atol=1e-5)


def test_a_chosen_blend_is_chosen_again_when_it_is_swept_again(results):
    for candidates in (results.candidates, results.best.candidate):
        again = jclf.sweep(bent(0), candidates)
        np.testing.assert_array_equal(shares_of(again, jclf.Blend()), shares_of(results, None))


def test_a_fixed_blend_never_gets_the_saved_runs_of_a_chosen_one(tmp_path):
    chosen = jclf.sweep(bent(0), [*SINGLES[:5], jclf.Blend()], out=tmp_path).best.candidate
    fixed = jclf.Blend(chosen.members, chosen.weights)
    np.testing.assert_array_equal(*(shares_of(jclf.sweep(bent(0), fixed, out=out), None) for out in (tmp_path, None)))
    assert (jclf.read_runs(tmp_path).kind == "Blend").sum() == 10


@pytest.mark.parametrize("cv", [None, 3])
def test_a_test_set_has_no_say_in_the_weights_or_the_threshold(cv):
    data, test, models = bent(0), bent(1, 100), []
    for labels in (test.y, 1 - test.y):
        results = jclf.sweep(data.with_test((test.x, labels > 0)), [*SINGLES[:5], jclf.Blend()], cv=cv, recall=0.8)
        models.append(model := results.refit())
        assert results.best.error == pytest.approx(np.mean(model.predict(test.x) != labels))
    assert isinstance(models[0].candidate, jclf.Blend)
    assert (models[0].candidate, models[0].decision) == (models[1].candidate, models[1].decision)


def test_on_noise_the_blend_scores_as_chance_though_its_members_were_picked():
    candidates, blends, singles = [*jclf.grid(jclf.KNN, k=range(1, 21)), jclf.Blend()], [], []
    for seed in range(25):
        data = jclf.Dataset(np.random.default_rng(seed).normal(size=(80, 4)), np.arange(80) % 2)
        results = jclf.sweep(data, candidates, score_train=False)
        blends.append(results.best.error)
        singles.append(results.summary().error.min())
    assert np.mean(singles) < 0.46 < np.mean(blends) < 0.54


def test_it_does_not_displace_a_single_model_that_makes_no_error():
    y = np.arange(100) % 2
    data = jclf.Dataset(np.random.default_rng(0).normal(size=(100, 2)) + 9 * y[:, None], y)
    assert jclf.sweep(data, [*SINGLES[:5], jclf.Blend()]).best.candidate == jclf.Logistic()


def test_rivals_and_diverged_candidates_are_no_members_and_other_splits_work():
    wild = jclf.MLP(3, "relu", solver="gd", learning_rate=1e6, epochs=20)
    options = {"cv": jclf.Holdout(0.3, repeats=2), "train_sizes": [0.5], "seeds": [4, 5], "rivals": True}
    results = jclf.sweep(bent(2, 200), [*SINGLES, wild, jclf.Blend()], **options)
    assert set(results.candidate(jclf.Blend()).members) <= set(SINGLES)
    assert not results.runs.query("kind == 'Blend'").error.isna().any()


def test_balanced_error_weighs_the_choice_too():
    rng = np.random.default_rng(0)
    y = rng.random(600) < 0.1
    data = jclf.Dataset(rng.normal(size=(600, 2)) + y[:, None], y)
    pair = [jclf.Logistic(), jclf.Logistic(class_weight="balanced")]
    for metric, heavier in zip(("error", "balanced_error"), pair, strict=True):
        assert jclf.sweep(data, jclf.Blend(pair), metric=metric).best.candidate.members[0] == heavier


def test_what_cannot_work_is_refused(iris):
    with pytest.raises(jclf.InputError, match="there are none"):
        jclf.sweep(iris, jclf.Blend())
    with pytest.raises(jclf.InputError, match="Sweep it"):
        jclf.fit(iris, jclf.Blend(SINGLES))
    with pytest.raises(jclf.InputError, match="a weight above 0 for each"):
        jclf.Blend(SINGLES, [1, 2])
    with pytest.raises(jclf.InputError, match="pickle"):
        jclf.fit(iris, jclf.Blend([jclf.Logistic(), DummyClassifier()], [1, 1])).to_bytes()


def test_neighbours_on_summed_ramps_are_those_on_the_ramps_themselves():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.lognormal(size=(220, 3))).assign(kind=rng.choice(list("abc"), 220), same=1.0)
    frame.iloc[:9, 0] = np.nan
    data = jclf.Dataset(frame[:200], rng.integers(2, size=200))
    model = jclf.fit(data, jclf.KNN(5, metric="manhattan", scale="ramps"))
    rows, queries = model.encoded(data), model.encoded(frame[200:])
    assert model.params["points"].shape[1] < rows.shape[1] / 3
    distances = np.abs(queries[:, None] - rows).sum(axis=2)
    np.testing.assert_allclose(model.neighbours(frame[200:]).distances, np.sort(distances)[:, :5])


def test_a_chosen_blend_that_was_saved_is_weighed_again_too(results, tmp_path):
    results.refit().save(tmp_path / "model.npz")
    loaded = jclf.load_model(tmp_path).candidate
    again, anew = (jclf.sweep(bent(0), blend) for blend in (loaded, jclf.Blend(loaded.members)))
    np.testing.assert_array_equal(shares_of(again, None), shares_of(anew, None))


def test_on_a_sequence_the_shuffled_score_has_weights_of_its_own():
    rng = np.random.default_rng(0)
    series = lfilter([1], [1, -0.97], rng.normal(size=(600, 6)), axis=0)
    results = jclf.sweep(jclf.Dataset(series[:, :5], series[:, 0] + series[:, 5] > 0), jclf.Blend(SINGLES[:5]))
    assert results.best.shuffled.value < results.best.error - 0.05


def test_members_that_share_a_run_are_those_trained_alone(iris, monkeypatch):
    annealed = jclf.grid(jclf.AnnealedMLP, hidden=4, cycles=[3, 1], epochs=15)
    packed = jclf.grid(jclf.MLP, hidden=[5, 2], activation=["arctan", "logistic"], learning_rate=0.1, epochs=9)
    members, runs, run = [*packed, jclf.KNN(), *annealed], [], loop.run
    alone = np.array([jclf.fit(iris, member).predict_proba(iris) for member in members])
    monkeypatch.setattr(loop, "run", lambda *arguments: runs.append(1) or run(*arguments))
    together = jclf.fit(iris, jclf.Blend(members, range(1, 8))).predict_proba(iris)
    np.testing.assert_allclose(together, np.average(alone, axis=0, weights=range(1, 8)), atol=1e-5)
    assert len(runs) == 2


def test_importance_trains_one_seed_of_each_network_and_keeps_their_shares():
    network = jclf.MLP(8, "tanh", epochs=60)
    blend = jclf.Blend([jclf.Committee(network, size=3), jclf.Logistic()], [3, 1])
    assert with_one_seed(blend).parts == [(network, 0), (jclf.Logistic(), 0)]
    assert with_one_seed(blend).votes == pytest.approx([0.75, 0.25])
    x = np.random.default_rng(0).normal(size=(400, 4))
    table = jclf.sweep(jclf.Dataset(x, x[:, 1] * x[:, 3] > 0), blend).importance()
    assert set(table.index[:2]) == {"x1", "x3"}
    assert table.importance.iloc[1] > 0.3 > 0.05 > table.importance.iloc[2]
