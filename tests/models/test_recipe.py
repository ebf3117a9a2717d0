"""Robust inputs, the annealed network, committees and rivals."""

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.preprocessing import RobustScaler

import jclf
from jclf.core.annealing import _cos_of_turns, unsmoothed
from jclf.report.tables import ranking
from jclf.training import loop
from jclf.training.shuffle import coin_flips

DEEP = jclf.AnnealedMLP((16, 16), "relu", periodic=True, dropout=0.1, scale="robust", epochs=30)


@pytest.fixture(scope="module")
def table():
    """The class is high at both ends of a skewed column, which no straight line can follow."""
    rng = np.random.default_rng(0)
    z = rng.normal(size=600)
    frame = pd.DataFrame({"town": rng.choice(list("abc"), 600), "income": np.exp(3 * z), "age": rng.normal(40, 9, 600)})
    return frame.assign(age=frame.age.mask(frame.index < 20), y=np.abs(z) > 0.7)


def test_squashing_and_ramps_are_their_formulas_on_the_training_rows():
    x, new = np.split(np.random.default_rng(0).normal(5, 3, size=(281, 1)), [81])
    model = jclf.fit(jclf.Dataset(x, np.arange(81) % 2), jclf.Logistic(scale="ramps"))
    z, knots = RobustScaler().fit(x).transform(new), np.sort(x[:, 0])[::10]
    ramps = [np.interp(new[:, 0], knots[i : i + 2], [0, 1]) for i in range(8)]
    np.testing.assert_allclose(model.encoded(new), np.column_stack([z / np.sqrt(1 + (z / 3) ** 2), *ramps]))
    assert model.coefficients().index[1] == f"x0 from {knots[0]:.6g} to {knots[1]:.6g}"


def test_ramps_make_logistic_regression_an_additive_model(table):
    errors = jclf.sweep(jclf.load(table), jclf.grid(jclf.Logistic, scale=["auto", "ramps"])).summary().error
    assert errors["Logistic(scale=ramps)"] < 0.06 < 0.3 < errors["Logistic()"]


def test_one_run_serves_every_length(table, monkeypatch):
    data, networks, runs, run = jclf.load(table), jclf.grid(DEEP, cycles=[1, 2, 3, 4]), [], loop.run
    monkeypatch.setattr(loop, "run", lambda *arguments: runs.append(arguments[3]) or run(*arguments))
    together = jclf.sweep(data, networks, cv=jclf.Holdout())
    assert runs == [[2, 6, 14, 30]]
    alone = jclf.sweep(data, networks[1], cv=jclf.Holdout())
    pd.testing.assert_frame_equal(together.predictions(networks[1]), alone.predictions())
    assert together.runs.error.iloc[-1] < 0.1


def test_the_cheap_parts_of_the_recipe_are_what_they_stand_for():
    turns = np.linspace(-3, 3, 999)
    np.testing.assert_allclose(_cos_of_turns(turns), np.cos(2 * np.pi * turns), atol=0.021)
    flips = np.array([coin_flips(key, 0.1, (50, 40)) for key in jax.random.split(jax.random.key(0), 200)], float)
    assert flips.mean() == pytest.approx(0.1, abs=0.002)
    assert np.abs(np.corrcoef(flips.reshape(200, -1)) - np.eye(200)).max() < 0.13
    truth = np.array([[0.9, 0.08, 0.02]])
    np.testing.assert_allclose(jax.nn.softmax(unsmoothed(np.log(0.9 * truth + 0.1 / 3), 0.1)), truth, atol=1e-6)


def test_a_committee_averages_runs_that_the_sweep_already_has(table, tmp_path):
    committee = jclf.Committee(DEEP, size=3)
    results = jclf.sweep(jclf.load(table), [DEEP, committee], seeds=2, cv=2, out=tmp_path)
    assert jclf.read_runs(tmp_path).kind.value_counts().to_dict() == {"AnnealedMLP": 6, "Committee": 2}
    alone = jclf.sweep(jclf.load(table), DEEP, seeds=3, cv=2)
    mean = np.mean([alone.predictions(seed=seed).p_true for seed in range(3)], axis=0)
    np.testing.assert_allclose(results.predictions(committee).p_true, mean, atol=1e-4)


def test_a_committee_of_unlike_members_saves_reloads_and_differentiates(table, tmp_path):
    data, members = jclf.load(table), [DEEP, jclf.Logistic(scale="ramps"), jclf.MLP(2, jax.numpy.sin, epochs=5)]
    jclf.fit(data, jclf.Committee(members, size=2)).save(tmp_path / "m.npz")
    with pytest.raises(jclf.InputError, match="activation="):
        jclf.load_model(tmp_path / "m.npz", activation=jax.numpy.cos)
    model = jclf.load_model(tmp_path / "m.npz", activation=jax.numpy.sin)
    parts = [(0, 0), (0, 1), (1, 0), (2, 0), (2, 1)]
    mean = np.mean([jclf.fit(data, members[index], seed=seed).predict_proba(table) for index, seed in parts], axis=0)
    np.testing.assert_allclose(model.predict_proba(table), mean, atol=1e-6)
    np.testing.assert_allclose(model.apply(data.x), mean, atol=1e-3)
    slopes = jax.grad(lambda x: model.apply(x)[:, 1].sum())(data.x)
    up, down = (model.predict_proba(table.assign(age=table.age + step))[:, 1] for step in (0.01, -0.01))
    np.testing.assert_allclose(slopes[:, 2], (up - down) / 0.02, atol=5e-3)


def test_rivals_are_ranked_but_cannot_win(table):
    data = jclf.load(table)
    results = jclf.sweep(data, [jclf.Logistic(), jclf.Logistic(l2=9)], rivals=True)
    assert repr(results.best) == repr(jclf.sweep(data, [jclf.Logistic(), jclf.Logistic(l2=9)]).best)
    rivals = results.compare().query("rival")
    assert (len(rivals), (rivals.high < -0.2).all(), results.smallest.startswith("Logistic")) == (2, True, True)
    assert ranking(results)["ties with best"].tolist()[:2] == ["(rival)"] * 2
