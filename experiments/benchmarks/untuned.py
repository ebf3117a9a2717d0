"""Grids of networks that were fixed only after tuning. Their first calls include the imports."""

import warnings
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

import jclf
from experiments.benchmarks.harness import Call, Contender, Work
from experiments.benchmarks.inputs import FASHION
from experiments.benchmarks.networks import errors_agree
from jclf.data.encoding import encode, fit_encoding
from jclf.readers.builtin.downloads import data_dir

Arrays = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
ACTIVATIONS, SEEDS = ("tanh", "relu"), 6


class Grid(NamedTuple):
    arrays: Callable[[], Arrays]
    sizes: tuple[int, ...]
    epochs: int
    batch: int


def census() -> Arrays:
    data, rows = jclf.load((data_dir() / "tables" / "adult.data").resolve(strict=True)), 26_000
    x = encode(fit_encoding(data.schema, data.x), data.x).astype(np.float32)
    x = (x - x[:rows].mean(axis=0)) / np.maximum(x[:rows].std(axis=0), 0.5)
    return x[:rows], data.y[:rows], x[rows:], data.y[rows:]


def fashion() -> Arrays:
    """Centred, so that the pixels are no longer bytes in disguise."""
    data = jclf.load(FASHION.resolve(strict=True))
    assert data.test is not None
    centre = data.x.mean(axis=0, dtype=np.float32)
    return (data.x - centre) / 255, data.y, (data.test.x - centre) / 255, data.test.y


def with_jclf(grid: Grid) -> Call:
    x, y, *test = grid.arrays()

    def call() -> np.ndarray:
        l2 = 1e-4 * len(x) / grid.batch  # scikit-learn's default, which it charges to every batch
        base = jclf.MLP(solver="adam", batch_size=grid.batch, learning_rate=0.001, epochs=grid.epochs, l2=l2)
        networks = jclf.grid(base, hidden=grid.sizes, activation=ACTIVATIONS, patience=None, scale="none")
        data = jclf.Dataset(x, y, test=tuple(test))
        results = jclf.sweep(data, networks, seeds=SEEDS, score_train=False, progress=False)
        return results.error_table()[list(ACTIVATIONS)].to_numpy().ravel()

    return call


def _error(grid: Grid, arrays: Arrays, size: int, activation: str, seed: int) -> float:
    from sklearn.neural_network import MLPClassifier

    warnings.simplefilter("ignore")
    settings = {"batch_size": grid.batch, "max_iter": grid.epochs, "n_iter_no_change": grid.epochs}
    return 1 - MLPClassifier((size,), activation, random_state=seed, **settings).fit(*arrays[:2]).score(*arrays[2:])


def with_sklearn(grid: Grid) -> Call:
    arrays, runs = grid.arrays(), list(product(grid.sizes, ACTIVATIONS, range(SEEDS)))

    def call() -> np.ndarray:
        from sklearn.utils.parallel import Parallel, delayed

        errors = Parallel(2)(delayed(_error)(grid, arrays, *run) for run in runs)
        return np.reshape(errors, (-1, SEEDS)).mean(axis=1)

    return call


def _work(title: str, grid: Grid) -> Work:
    contenders: dict[str, Contender] = {"jclf": partial(with_jclf, grid), "scikit-learn": partial(with_sklearn, grid)}
    return Work(title, contenders, errors_agree, target=8, first_call_target=5)


WORKS = {
    "census": _work("60 networks on the census table", Grid(census, (4, 8, 12, 16, 32), 20, 128)),
    "fashion": _work("60 networks on Fashion-MNIST in floats", Grid(fashion, (7, 11, 14, 18, 24), 8, 160)),
}
