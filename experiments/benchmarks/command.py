"""`jclf sweep`, over the models that scikit-learn has too, on the penguins, as a whole process.

The first call starts with an empty compilation cache. Every call writes to a new folder, so none resumes.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import jclf
from experiments.benchmarks.harness import Call, Work
from jclf.data.dependence.folds import assign_folds
from jclf.readers.builtin.downloads import data_dir


def _penguins() -> Path:
    return (data_dir() / "tables" / "penguins.csv").resolve(strict=True)


def _output(*arguments: object, **environment: str) -> str:
    command = [sys.executable, "-m", *map(str, arguments)]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=True).stdout


def command_jclf() -> Call:
    table, scratch = _penguins(), tempfile.TemporaryDirectory()

    def call() -> float:
        options = (
            "--target",
            "species",
            "--model",
            "logistic,knn,mlp",
            "--k",
            "1..30",
            "--seeds",
            "5",
            "--json",
            "--out",
            tempfile.mkdtemp(dir=scratch.name),
        )
        printed = _output("jclf", "sweep", table, *options, JAX_COMPILATION_CACHE_DIR=f"{scratch.name}/cache")
        return json.loads(printed)["best"]["uncorrected"]

    return call


def command_sklearn() -> Call:
    table, scratch = _penguins(), tempfile.TemporaryDirectory()
    y = jclf.load(table, "species").y
    np.save(f"{scratch.name}/folds.npy", assign_folds(y, np.arange(len(y)), 5, seed=0))
    return lambda: float(_output("experiments.benchmarks.sklearn_script", table, f"{scratch.name}/folds.npy"))


WORKS = {
    "command": Work(
        "A sweep of the penguins, whole process",
        {"jclf": command_jclf, "scikit-learn": command_sklearn},
        lambda ours, theirs: (abs(ours - theirs) <= 0.01, f"best error {ours:.4f} against {theirs:.4f}"),
        target=3,
        first_call_target=1,
    )
}
