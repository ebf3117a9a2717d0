import re
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
import typer
from scipy.special import expit

import jclf
from experiments import common
from experiments.benchmarks.__main__ import replace_records
from jclf.core.layers import initial_layers

STUDIES = {
    "mnist": "mnist",
    "faces": "cmu_faces",
    "walle": None,
    "saturation": "mnist",
    "calibration": "suite",
    "later": "suite",
    "tables": "suite",
    "defaults": "more",
}


@pytest.mark.parametrize("study", STUDIES)
def test_a_quick_run_writes_records_from_which_its_tables_are_remade(study, real_data, process_env, tmp_path):
    needed = [real_data(STUDIES[study])] if STUDIES[study] else []
    command = [sys.executable, "-m", f"experiments.{study}", "--quick", "--out", tmp_path]
    command += needed if study == "tables" else []
    done = subprocess.run(command, env=process_env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    page = tmp_path / study / "README.md"
    written = page.read_bytes()
    page.unlink()
    shutil.rmtree(tmp_path / study / "store", ignore_errors=True)
    import_module(f"experiments.{study}").tabulate(tmp_path / study)
    assert page.read_bytes() == written


@pytest.mark.parametrize("study", STUDIES)
def test_the_published_tables_and_verdicts_follow_from_the_published_records(study, tmp_path, monkeypatch):
    copy = shutil.copytree(
        common.PUBLISHED, tmp_path / "results", ignore=shutil.ignore_patterns("store", "*.md", "*.tex")
    )
    monkeypatch.setattr("experiments.claims.PUBLISHED", copy.resolve())
    import_module(f"experiments.{study}").tabulate(copy / study)
    for name in ("README.md", f"{study}/README.md", f"{study}/tables.tex"):
        assert (copy / name).read_text("utf-8") == (common.PUBLISHED / name).read_text("utf-8")


def test_all_19_tables_of_the_paper_have_a_counterpart():
    pages = "".join((common.PUBLISHED / study / "README.md").read_text("utf-8") for study in ("mnist", "faces"))
    assert re.findall(r"## Table (\d+)\.", pages) == [str(number) for number in range(1, 20)]


def test_a_quick_run_cannot_overwrite_the_published_results():
    with pytest.raises(jclf.InputError, match="must not overwrite"):
        common.study_folder("mnist", common.PUBLISHED, quick=True)


def test_a_verdict_changes_with_the_records(tmp_path):
    folder = Path(
        shutil.copytree(common.PUBLISHED / "faces", tmp_path / "faces", ignore=shutil.ignore_patterns("store"))
    )

    def verdict():
        claims = import_module("experiments.claims").faces_claims(folder)
        return next(claim.holds for claim in claims if claim[0].startswith("Expression: error is very small"))

    assert not verdict()
    runs = pd.read_csv(folder / "runs.csv")
    runs.assign(error=0.01).to_csv(folder / "runs.csv", index=False)
    assert verdict()


@pytest.mark.parametrize("seed", range(5))
def test_the_an2i_runs_collapse_exactly_where_a_float64_loop_does(real_data, seed):
    real_data("cmu_faces")
    data = jclf.load("faces:subject").subset(np.random.default_rng(seed).permutation(624)[:436])
    (kernel, bias), last = initial_layers(jax.random.key(seed), (3840, 1, 1), 0.5)
    x, v, c = data.x / 255, last.kernel.item(), last.bias.item()
    sums, gram = x @ kernel[:, 0] + bias, x @ x.T + 1
    for _ in range(100_000):
        hidden = expit(sums)
        residuals = expit(v * hidden + c) - data.y
        sums -= gram @ (0.001 * residuals * v * hidden * expit(-sums))
        v, c = v - 0.001 * residuals @ hidden, c - 0.001 * residuals.sum()
    runs = pd.read_csv(common.PUBLISHED / "faces" / "runs.csv")
    ours = runs.query("task == 'subject' and activation == 'logistic' and seed == @seed").train_error.item()
    assert np.mean((v * expit(sums) + c > 0) != data.y) == pytest.approx(ours, abs=1e-5)


def test_the_digit_study_runs_on_other_data_outside_the_published_results(tmp_path, process_env):
    command = [sys.executable, "-m", "experiments.mnist", "--data", "waste", "--hidden", "2", "--seeds", "1"]
    done = subprocess.run(command, env=process_env, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    runs = pd.read_csv(tmp_path / "own-results" / "waste" / "runs.csv").query("kind == 'MLP'")
    assert (set(runs.hidden), set(runs.seed), runs.error.median() < 0.15) == ({2}, {0}, True)


def test_the_textbook_study_gives_the_same_errors_with_either_gradient(capsys):
    import_module("experiments.textbook").main((10,))
    _, by_autodiff, _, by_hand, _, gap = map(float, capsys.readouterr().out.splitlines()[1].replace("±", "").split())
    assert by_autodiff == pytest.approx(by_hand, abs=0.002)
    assert by_hand < 0.06
    assert gap < 1e-6


def test_the_device_check_compares_two_processes(monkeypatch, process_env):
    monkeypatch.setenv("PYTHONPATH", process_env["PYTHONPATH"])
    row = import_module("experiments.devices").compare("L-BFGS networks in 5 folds", quick=True)
    assert row["agrees"] == "yes"
    assert row["largest gap"] < 1e-4


def test_a_benchmark_replaces_only_its_own_records_and_only_from_the_same_machine(tmp_path):
    path, machine = tmp_path / "records.csv", {"hardware": "2 cores", "versions": "jax 0.12.2"}
    pd.DataFrame({"work": ["c", "b", "b", "a"], "later_s": [1, 2, 3, 4]} | machine).to_csv(path, index=False)
    again = pd.DataFrame({"work": ["b", "new"], "later_s": [5, 6]} | machine)

    replace_records(path, again)
    with pytest.raises(typer.BadParameter, match="this hardware"):
        replace_records(path, again.assign(hardware="8 cores", later_s=7))

    kept = pd.read_csv(path)
    assert list(zip(kept.work, kept.later_s, strict=True)) == [("c", 1), ("b", 5), ("a", 4), ("new", 6)]
