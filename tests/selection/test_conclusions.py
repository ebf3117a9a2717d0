"""Ties, chance and imbalance mean what they say, and default preprocessing survives odd cells."""

import numpy as np
import pandas as pd
import pytest

import jclf
from jclf.selection.findings import rank_evidence

QUICK = [jclf.Logistic(), jclf.KNN(15)]


@pytest.fixture(params=range(3))
def rng(request):
    return np.random.default_rng(request.param)


def rare_class(rng):
    y = rng.permutation(400) < 20
    return jclf.Dataset(rng.normal(size=(400, 4)) + np.outer(y, [1.4, 0, 0, 0]), y)


def telling(rng, rows=400):
    y = rng.integers(2, size=rows)
    return pd.DataFrame({"a": rng.normal(size=rows) + 3.2 * y, "b": rng.normal(size=rows), "y": y})


def error(table):
    return jclf.sweep(jclf.load(table), QUICK).best.error


@pytest.mark.parametrize("seeds", [[0, 1], [2, 3], [4, 5]])
def test_a_network_that_is_worse_on_both_of_two_seeds_is_not_tied(seeds):
    tiny, fair = jclf.grid(jclf.MLP, hidden=[2, 12], epochs=60)
    results = jclf.sweep(jclf.load("digits"), [tiny, fair], seeds=seeds, cv=jclf.Holdout(0.4))
    assert results.runs.query("hidden == 2").error.min() > results.runs.query("hidden == 12").error.max() + 0.1
    assert results.compare().tied.tolist() == [True, False]
    assert results.smallest == repr(fair)


def test_a_rare_class_with_signal_is_imbalance_and_not_chance(rng):
    findings = dict(jclf.sweep(rare_class(rng), QUICK).findings)
    assert set(findings) == {"imbalance"}
    assert "rare class True" in findings["imbalance"]


def test_the_default_grid_weighs_classes_for_balanced_error():
    bests = [jclf.sweep(rare_class(np.random.default_rng(n)), metric="balanced_error").best for n in range(3)]
    models = [part for best in bests for part, _ in best.candidate.parts or [(best.candidate, 0)]]
    assert {model.class_weight for model in models} == {"balanced"}
    assert np.mean([best.score.value for best in bests]) == pytest.approx(0.26, abs=0.06)


def test_a_rare_class_without_signal_is_chance(rng):
    data = jclf.Dataset(rng.normal(size=(400, 4)), np.arange(400) < 20)
    assert set(dict(jclf.sweep(data, QUICK).findings)) == {"chance"}


@pytest.mark.parametrize("rows_each", [1, 5])
def test_the_evidence_of_ranks_is_standard_normal_on_noise(rng, rows_each):
    units = np.arange(200).repeat(rows_each)
    truth = rng.choice(3, 200, p=[0.6, 0.3, 0.1])[units]
    evidence = [rank_evidence(truth, rng.dirichlet([1, 1, 1], 200)[units], units) for _ in range(300)]
    assert (np.mean(evidence), np.std(evidence)) == pytest.approx((0, 1), abs=0.15)


def test_rows_of_weight_zero_are_as_if_absent(rng):
    table, weights = telling(rng), rng.integers(2, size=400)
    table["y"] = np.where(weights, table.y, 1 - table.y)
    candidates = [*QUICK, jclf.MLP(2, epochs=10)]
    weighted = jclf.sweep(jclf.Dataset(table, "y", weights=weights), candidates)
    absent = jclf.sweep(jclf.Dataset(table[weights > 0], "y"), candidates)
    pd.testing.assert_frame_equal(weighted.runs, absent.runs)
    assert (repr(weighted.best), weighted.findings) == (repr(absent.best), absent.findings)
    test = jclf.Dataset(table[200:], "y", weights=weights[200:])
    best = jclf.sweep(jclf.Dataset(table[:200], "y", weights=weights[:200], test=test), QUICK).best
    assert (best.rows, best.error < 0.15) == (weights[200:].sum(), True)


def test_setosa_against_the_rest_is_no_leak(iris):
    assert jclf.sweep(jclf.Dataset(iris.x, iris.y == 0), QUICK).findings == []


@pytest.mark.parametrize(("cells", "value"), [(1, 999999), (12, -9999), (60, -9999)])
def test_wild_cells_do_no_more_harm_than_blanks_and_are_named(rng, cells, value):
    clean = telling(rng, 1000)
    wild, blank = (clean.assign(a=clean.a.mask(clean.index.isin(range(7, 7 + cells)), v)) for v in (value, np.nan))
    assert error(wild) == pytest.approx(error(clean if cells < 20 else blank), abs=0.02)
    assert f"{value} in row 7" in jclf.load(wild).notes[-1]
    assert f"{value} in row 7" in jclf.Dataset(wild[["a", "b"]].to_numpy(), wild.y).notes[-1]
    if cells > 1:  # A value that repeats is a code, and its rows say nothing about the slope.
        slopes = [jclf.fit(jclf.load(table), jclf.Logistic()).coefficients().loc["a"] for table in (wild, blank)]
        np.testing.assert_allclose(*slopes, rtol=0.01)


def test_pima_with_a_slipped_glucose(real_data):
    clean = pd.read_csv(real_data("tables/pima_header.csv"))
    assert error(clean.assign(Glucose=clean.Glucose.mask(clean.index == 5, 999999))) < error(clean) + 0.02


def test_a_saved_model_keeps_its_codes_and_tails(rng, tmp_path):
    table = telling(rng)
    table.loc[:5, "a"], table.loc[6, "b"] = -9999, 1e7
    jclf.fit(jclf.load(table), jclf.Logistic()).save(tmp_path / "m.npz")
    model, new = jclf.load_model(tmp_path / "m.npz"), pd.DataFrame({"a": [-9999, 1.5], "b": [0.5, 1e7]})
    low, high = table.b.drop(6).agg(["min", "max"])
    pulled = high + (high - low) / 2 * np.log1p(np.log1p((1e7 - high) / ((high - low) / 2)))
    assert model.encoding.names == ("a", "a=-9999", "b")
    np.testing.assert_allclose(model.encoded(new), [[table.a[6:].median(), 1, 0.5], [1.5, 0, pulled]])
    np.testing.assert_allclose(model.apply(new.to_numpy()), model.predict_proba(new), atol=1e-5)


@pytest.mark.parametrize("pair", [(0.3, 0.1 + 0.2), (0, 0.1 + 0.2 - 0.3), (0.3, float(np.float32(0.3)))])
@pytest.mark.parametrize("candidate", [*QUICK, jclf.MLP(2), jclf.Logistic(scale="minmax")])
def test_a_column_that_varies_only_by_rounding_is_constant(rng, pair, candidate):
    train, new = telling(rng).assign(c=rng.choice(pair, 400)), telling(rng).assign(c=pair[0] + 0.01)
    data = jclf.load(train, "y")
    assert "only by rounding" in data.notes[-1]
    with pytest.warns(RuntimeWarning, match="'c'.*far outside"):
        assert np.mean(jclf.fit(data, candidate).predict(new) != new.y) < 0.11


def test_tiny_measurements_are_not_rounding(rng):
    table = telling(rng)
    assert error(table.assign(a=table.a * 1e-19)) == error(table)


def test_blanks_that_tell_the_class_are_learned_from_and_counted(rng):
    table = telling(rng, 1000)
    table["a"] = np.where(rng.random(1000) < np.where(table.y, 0.8, 0.1), np.nan, rng.normal(size=1000))
    assert error(table) == pytest.approx(np.mean(table.a.isna() != table.y), abs=0.01)  # about 0.15
    assert f"{table.a.isna().sum()} in 'a'" in jclf.load(table).notes[-1]
