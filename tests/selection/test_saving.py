"""Saved models and output folders."""

import contextlib
import errno
import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jclf
from jclf.data.archive import json_array, read_json_array
from jclf.engine import jobs, records
from jclf.engine.store import Store

FORMAT_1 = Path(__file__).parents[1] / "format1"
GRID = [jclf.Logistic(), *jclf.grid(jclf.KNN, k=[1, 3])]


@pytest.fixture(scope="module")
def table():
    return pd.read_csv(FORMAT_1 / "rows.csv")


@pytest.mark.parametrize(
    "candidate",
    [
        jclf.Logistic(degree=2, class_weight={"sí": 2}),
        jclf.KNN(3, "distance"),
        jclf.MLP((3, 2), "arctan"),
        jclf.Perceptron(),
    ],
)
def test_a_reloaded_model_predicts_exactly_as_before(table, tmp_path, candidate):
    model = jclf.fit(jclf.load(table), candidate)
    model.save(tmp_path / "m.npz")
    again = jclf.load_model(tmp_path / "m.npz")
    shuffled = table[table.columns[::-1]].assign(extra=1)
    assert again.candidate == candidate
    np.testing.assert_array_equal(again.predict_proba(shuffled), model.predict_proba(table))
    np.testing.assert_array_equal(again.predict(shuffled), model.predict(table))


def test_a_users_activation_must_be_passed_again(table, tmp_path):
    model = jclf.fit(jclf.load(table), jclf.MLP(2, jnp.sin))
    model.save(tmp_path / "m.npz")
    for wrong in (None, jnp.cos):
        with pytest.raises(jclf.InputError, match="function 'sin'"):
            jclf.load_model(tmp_path / "m.npz", activation=wrong)
    np.testing.assert_array_equal(
        jclf.load_model(tmp_path / "m.npz", activation=jnp.sin).predict_proba(table), model.predict_proba(table)
    )


@pytest.mark.parametrize("kind", ["logistic", "knn", "mlp", "perceptron"])
def test_format_1_models_still_give_their_predictions(table, kind):
    expected = pd.read_csv(FORMAT_1 / "predictions.csv").query("kind == @kind")
    labels, probabilities = jclf.load_model(FORMAT_1 / f"{kind}.npz").predict_with_proba(table)
    assert labels.tolist() == expected.prediction.tolist()
    np.testing.assert_allclose(probabilities[:, 1], expected.probability, atol=1e-6)


def test_a_format_1_sweep_still_opens_and_is_not_mixed_with_new_runs(tmp_path, trained):
    folder = shutil.copytree(FORMAT_1 / "sweep", tmp_path / "sweep")
    expected = pd.read_csv(FORMAT_1 / "runs.csv")
    saved = jclf.read_runs(folder)
    np.testing.assert_allclose(sorted(saved.log_loss), sorted(expected.log_loss))
    assert sum(map(len, saved.predicted)) == expected.held_out_rows.sum()
    runs = jclf.sweep(
        jclf.load(FORMAT_1 / "rows.csv"), [jclf.Logistic(), jclf.KNN(3), jclf.MLP(2)], cv=2, out=folder
    ).runs
    assert len(trained) == len(runs) == len(saved)
    both = jclf.read_runs(folder)
    np.testing.assert_allclose(sorted(both[both.trainer.isna()].log_loss), sorted(expected.log_loss))
    np.testing.assert_allclose(sorted(both[both.trainer.notna()].log_loss), sorted(runs.log_loss))


def test_runs_of_a_jclf_that_trained_differently_are_kept_but_not_reused(iris, tmp_path, monkeypatch, trained):
    with monkeypatch.context() as patch:
        for module in (records, jobs):
            patch.setattr(module, "trainer", lambda: "another")
        jclf.sweep(iris, GRID, out=tmp_path)
    for expected in (15, 0):
        trained.clear()
        jclf.sweep(iris, GRID, out=tmp_path)
        assert len(trained) == expected
    assert jclf.read_runs(tmp_path).trainer.value_counts().tolist() == [15, 15]


def rewritten(path, change):
    arrays = dict(np.load(FORMAT_1 / "logistic.npz"))
    about = read_json_array(arrays["model"])
    change(about, arrays)
    np.savez(path, **arrays | {"model": json_array(about)})
    return path


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda about, _: about.update(format=5), "format 5.*Upgrade"),
        (lambda about, _: about.update(classes=["a", "b", "c"]), "damaged"),
        (lambda about, _: about["candidate"].update(kind="os.system"), "kind 'os.system'"),
        (lambda _, arrays: arrays.pop("params.centre"), "damaged"),
        (lambda _, arrays: arrays.update({"params.coefficients": np.zeros((2, 1))}), "damaged"),
        (lambda _, arrays: arrays.update({"params.centre": np.array([{}])}), "m.npz"),
    ],
)
def test_newer_or_inconsistent_model_files_get_a_clear_error(tmp_path, change, message):
    with pytest.raises(jclf.InputError, match=message):
        jclf.load_model(rewritten(tmp_path / "m.npz", change))


@settings(max_examples=150)
@given(position=st.floats(0, 1, exclude_max=True), byte=st.integers(0, 255), truncate=st.booleans())
def test_a_mangled_model_is_refused_or_unharmed(table, tmp_path_factory, position, byte, truncate):
    content = bytearray((FORMAT_1 / "logistic.npz").read_bytes())
    at = int(position * len(content))
    content[at] = byte
    path = tmp_path_factory.getbasetemp() / "mangled.npz"
    path.write_bytes(content[:at] if truncate else content)
    try:
        model = jclf.load_model(path)
    except jclf.InputError as error:
        assert "mangled.npz" in str(error)
    else:
        np.testing.assert_array_equal(
            model.predict_proba(table), jclf.load_model(FORMAT_1 / "logistic.npz").predict_proba(table)
        )


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != "lock"}


def test_a_wider_grid_trains_only_what_is_new(iris, tmp_path, trained):
    small, large = jclf.grid(jclf.MLP, hidden=[2, 3], solver="gd", epochs=5)
    jclf.sweep(iris, [*GRID, small], cv=2, out=tmp_path)
    trained.clear()
    wider = [*GRID, jclf.KNN(7), small, large]
    resumed = jclf.sweep(iris, wider, seeds=2, cv=2, out=tmp_path).runs
    assert len(trained) == len(set(trained)) == 2 * (1 + 1 + 2)
    pd.testing.assert_frame_equal(resumed, jclf.sweep(iris, wider, seeds=2, cv=2).runs, rtol=1e-5)


def test_other_folds_in_the_same_folder_do_not_mix(iris, tmp_path):
    jclf.sweep(iris, GRID, cv=2, out=tmp_path)
    other = jclf.Folds(2, seed=1)
    pd.testing.assert_frame_equal(
        jclf.sweep(iris, GRID, cv=other, out=tmp_path).runs, jclf.sweep(iris, GRID, cv=other).runs
    )


@pytest.mark.parametrize("writes", [0, 1, 4])
def test_a_full_disk_loses_only_the_unsaved_runs(iris, tmp_path, monkeypatch, trained, writes):
    allowance, fsync = iter(range(writes)), os.fsync

    def failing(descriptor):
        if next(allowance, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")
        fsync(descriptor)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(os, "fsync", failing)
        jclf.sweep(iris, GRID, out=tmp_path)
    kept = len(jclf.read_runs(tmp_path)) if writes else 0
    trained.clear()
    resumed = jclf.sweep(iris, GRID, out=tmp_path).runs
    assert len(trained) == 15 - kept <= 15 - (writes - 1)
    pd.testing.assert_frame_equal(resumed, jclf.sweep(iris, GRID).runs, check_exact=True)


def test_a_damaged_record_is_trained_again(iris, tmp_path):
    expected = jclf.sweep(iris, GRID, out=tmp_path).runs
    next(tmp_path.rglob("runs-*.npz")).write_bytes(b"PK")
    pd.testing.assert_frame_equal(jclf.sweep(iris, GRID, out=tmp_path).runs, expected)


def test_other_data_a_second_writer_and_a_newer_format_leave_the_folder_alone(iris, tmp_path):
    jclf.sweep(iris, GRID, out=tmp_path)
    before = contents(tmp_path)
    for other in (
        iris.replace(x=iris.x + 1e-9),
        iris.replace(y=iris.y[::-1]),
        iris.replace(groups=np.arange(150) // 2),
    ):
        with pytest.raises(jclf.InputError, match="other data"):
            jclf.sweep(other, GRID, out=tmp_path)
    with Store(tmp_path, iris), pytest.raises(jclf.InputError, match="Another sweep"):
        jclf.sweep(iris, jclf.KNN(9), out=tmp_path)
    assert contents(tmp_path) == before
    manifest = tmp_path / "jclf-store" / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 4}))
    with pytest.raises(jclf.InputError, match="Upgrade"):
        jclf.sweep(iris, GRID, out=tmp_path)


def test_only_our_own_unedited_outputs_are_replaced(iris, tmp_path):
    (tmp_path / "report.html").write_text("mine")
    with Store(tmp_path, iris) as store:
        store.publish({"runs.csv": b"1"})
        store.publish({"runs.csv": b"2"})
        (tmp_path / "runs.csv").write_text("edited")
        for name in ("report.html", "runs.csv"):
            with pytest.raises(jclf.InputError, match="not written by jclf"):
                store.publish({name: b"3"})
    assert [(tmp_path / name).read_text() for name in ("report.html", "runs.csv")] == ["mine", "edited"]


@pytest.mark.parametrize("steps", range(11))
def test_outputs_belong_together_and_none_is_lost_wherever_publishing_stops(iris, tmp_path, monkeypatch, steps):
    names, allowance, move = ("runs.csv", "model.npz", "report.html"), iter(range(steps)), Path.replace

    def dying(*paths):
        if next(allowance, None) is None:
            raise KeyboardInterrupt
        return move(*paths)

    with Store(tmp_path, iris) as store:
        store.publish(dict.fromkeys(names, b"old"))
        with monkeypatch.context() as patch, contextlib.suppress(KeyboardInterrupt):
            patch.setattr(Path, "replace", dying)
            store.publish(dict.fromkeys(names, b"new"))
    assert len({(tmp_path / name).read_bytes() for name in names if (tmp_path / name).exists()}) <= 1
    with Store(tmp_path, iris, outputs=names) as store:
        store.publish(dict.fromkeys(names, b"new"))
    for name in names:
        assert (tmp_path / name).read_bytes() == b"new"
        assert b"old" in [path.read_bytes() for path in tmp_path.rglob(name)]


@dataclass(frozen=True, repr=False)
class Shares(jclf.Candidate):
    def fit(self, train, key, context):
        return jclf.Fit({"shares": np.bincount(train.y) / len(train)})

    def probabilities(self, params, x):
        return np.tile(params["shares"], (len(x), 1))

    def complexity(self, shape):
        return shape.classes


def test_a_new_kind_of_model_sweeps_and_saves(iris, tmp_path):
    results = jclf.sweep(iris, Shares(), out=tmp_path)
    assert results.best.error == pytest.approx(2 / 3, abs=0.02)
    results.refit().save(tmp_path / "m.npz")
    np.testing.assert_allclose(jclf.load_model(tmp_path / "m.npz").predict_proba(iris), 1 / 3)
