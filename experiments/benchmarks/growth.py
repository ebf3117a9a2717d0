"""Time and memory as the work grows tenfold."""

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import jclf
from experiments.benchmarks.harness import Call, Contender
from jclf.readers.builtin.downloads import data_dir


def synthetic(seeds: int = 2, rows: int = 20_000, features: int = 100) -> Call:
    x = np.random.default_rng(0).standard_normal((rows, features), np.float32)
    data = jclf.Dataset(x, x[:, :5].argmax(axis=1))
    networks = jclf.grid(jclf.MLP, hidden=[5, 10, 20], activation=["logistic", "arctan"], solver="adam", epochs=10)
    return _sweeping(data, networks, seeds=seeds, cv=jclf.Holdout())


def mnist_networks(seeds: int) -> Call:
    networks = jclf.grid(
        jclf.MLP, hidden=[3, 6, 10, 15, 20], activation=["logistic", "arctan"], solver="adam", epochs=1
    )
    return _sweeping(jclf.load("mnist"), networks, seeds=seeds)


def adult(times: int, model: str | None = None) -> Call:
    """The census table repeated, with a different last digit on each copy's sampling weight."""
    lines = (data_dir() / "tables" / "adult.data").read_text().strip().splitlines()
    rows = [line.split(", ") for line in lines]
    scratch = tempfile.TemporaryDirectory()
    text = "\n".join(", ".join([*row[:2], f"{row[2]}{copy}", *row[3:]]) for copy in range(times) for row in rows)
    Path(scratch.name, "adult.csv").write_text(text)
    if model is None:
        return lambda: len(jclf.load(Path(scratch.name, "adult.csv")))
    networks = jclf.grid(jclf.MLP, hidden=[3, 10, 30], epochs=20, patience=None)
    candidates = networks if model == "mlp" else [jclf.Logistic()]
    return _sweeping(jclf.load(Path(scratch.name, "adult.csv")), candidates, cv=jclf.Holdout())


def _sweeping(data: "jclf.Dataset", candidates: list, **options: Any) -> Call:
    sweep = jclf.sweep
    return lambda: len(sweep(data, candidates, progress=False, **options).runs)


GROWTH: dict[str, tuple[Contender, Contender]] = {
    "Seeds, 2 to 20": (synthetic, partial(synthetic, seeds=20)),
    "Rows, 20,000 to 200,000": (synthetic, partial(synthetic, rows=200_000)),
    "Features, 100 to 1,000": (synthetic, partial(synthetic, features=1_000)),
    "MNIST networks, 100 to 1,000, one epoch": (partial(mnist_networks, 10), partial(mnist_networks, 100)),
    "adult.data x 10: loading": (partial(adult, 1), partial(adult, 10)),
    "adult.data x 10: logistic regression": (partial(adult, 1, "logistic"), partial(adult, 10, "logistic")),
    "adult.data x 10: networks": (partial(adult, 1, "mlp"), partial(adult, 10, "mlp")),
}
