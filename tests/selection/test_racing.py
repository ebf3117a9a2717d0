import numpy as np
import pandas as pd
import pytest

import jclf
from jclf import report
from jclf.scores import bootstrap
from jclf.selection import defaults

GOOD, HOPELESS = jclf.Logistic(degree=2), jclf.grid(jclf.KNN, k=[1, 9])
GRID = [GOOD, jclf.Logistic(degree=2, l2=3), *HOPELESS, jclf.Blend()]


def noisy_columns(seed, rows=3000):
    """Neighbours drown in the columns that say nothing."""
    generator = np.random.default_rng(seed)
    x = generator.normal(size=(rows, 10))
    return jclf.Dataset(x, 3 * x[:, 0] * x[:, 1] > generator.logistic(size=rows) / 3, independent_rows=True)


def test_the_hopeless_stop_early_and_the_answer_stays(trained):
    data = noisy_columns(0)
    raced = jclf.sweep(data, GRID, race=True)
    assert sum(key.candidate.startswith('{"kind": "KNN"') for key in trained) == 2 * 2
    full = jclf.sweep(data, GRID)
    assert full.stopped.empty
    assert (raced.best.model, raced.best.among) == (full.best.model, 5)
    assert raced.best.error == pytest.approx(full.best.error, abs=1e-3)

    assert raced.stopped.index.tolist() == raced.summary().index[-2:].tolist() == ["KNN(k=9)", "KNN(k=1)"]
    so_far = full.predictions("KNN(k=9)")[:1200]
    pd.testing.assert_frame_equal(raced.predictions("KNN(k=9)"), so_far)
    assert raced.stopped.error.iloc[0] == pytest.approx(np.mean(so_far.true != so_far.predicted))
    assert raced.runs.groupby("stopped").split.max().tolist() == [4, 1]
    assert raced.validation_curve("k").k.tolist() == [1, 9]
    assert "stopped at 1,200 rows" in report.to_html(raced)
    for needs_all_rows in (raced.difference, raced.about):
        with pytest.raises(jclf.InputError, match="stopped early"):
            needs_all_rows("KNN(k=9)")


def test_one_that_is_far_behind_stays_if_a_blend_needs_it():
    generator = np.random.default_rng(0)
    x = generator.normal(size=(3000, 6))
    data = jclf.Dataset(x, x[:, :4].sum(axis=1) + 1.1 * np.sign(x[:, 4] * x[:, 5]) > 0, independent_rows=True)
    pair = [jclf.Logistic(), jclf.KNN(1)]
    results = jclf.sweep(data, [*pair, jclf.Blend()], race=True, metric="log_loss")
    assert results.difference(pair[1], pair[0]).low > 1
    assert results.stopped.empty


def test_nothing_stops_on_noise():
    generator = np.random.default_rng(0)
    data = jclf.Dataset(generator.normal(size=(2500, 3)), generator.integers(2, size=2500))
    assert jclf.sweep(data, GRID, race=True).stopped.empty


def test_a_resumed_race_ends_the_same_and_a_full_sweep_gets_exact_training_errors(tmp_path):
    data = noisy_columns(1)
    unbroken, exact = jclf.sweep(data, GRID, race=True), jclf.sweep(data, HOPELESS)
    jclf.sweep(data, GRID[:3], race=True, out=tmp_path)
    pd.testing.assert_frame_equal(jclf.sweep(data, GRID, race=True, out=tmp_path).runs, unbroken.runs)
    pd.testing.assert_frame_equal(jclf.sweep(data, HOPELESS, out=tmp_path).runs, exact.runs)
    pd.testing.assert_frame_equal(jclf.sweep(data, GRID, race=True, out=tmp_path).stopped, unbroken.stopped)
    assert unbroken.summary().train_error["KNN(k=9)"] == pytest.approx(
        exact.summary().train_error["KNN(k=9)"], abs=0.02
    )


def test_only_the_default_grid_on_larger_data_races_and_a_test_set_has_no_say(monkeypatch):
    monkeypatch.setattr("jclf.selection.sweep.default_candidates", lambda *_, **__: GRID)
    assert jclf.sweep(noisy_columns(0, 1500)).stopped.empty
    data, test = noisy_columns(0), noisy_columns(1, 500)
    one, other = (jclf.sweep(data.with_test((test.x, y))) for y in (test.y > 0, test.y == 0))
    pd.testing.assert_frame_equal(one.stopped, other.stopped)
    assert (len(one.stopped), one.best.among) == (2, 5)
    assert "stopped at" in report.to_html(one)


def test_a_very_wide_table_gets_no_annealed_networks():
    x = np.random.default_rng(0).normal(size=(40, 1200))
    assert "annealed" not in defaults.default_kinds(jclf.Dataset(x, np.arange(40) % 2))
    assert "annealed" in defaults.default_kinds(jclf.Dataset(x[:, :300], np.arange(40) % 2))


def test_packets_of_rows_resample_with_the_binomial_spread_even_if_the_rows_are_sorted():
    wrong = np.arange(200_000) < 20_000
    _, low, high = bootstrap.fixed(bootstrap.resample(wrong[None], np.ones(len(wrong)), np.arange(len(wrong))), 0)
    assert high - low == pytest.approx(3.92 * np.sqrt(0.1 * 0.9 / len(wrong)), rel=0.1)
