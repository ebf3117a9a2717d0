"""A second grid, on a table, which was fixed only after tuning. Its first call includes the imports."""

import warnings
from itertools import product

import numpy as np

import jclf
from experiments.benchmarks.harness import Call, Work
from experiments.benchmarks.networks import errors_agree
from jclf.data.encoding import encode, fit_encoding
from jclf.readers.builtin.downloads import data_dir

SIZES, ACTIVATIONS, SEEDS, EPOCHS, BATCH, TRAIN_ROWS = (4, 8, 12, 16, 32), ("tanh", "relu"), 6, 20, 128, 26_000


def _arrays() -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    data = jclf.load((data_dir() / "tables" / "adult.data").resolve(strict=True))
    x = encode(fit_encoding(data.schema, data.x), data.x).astype(np.float32)
    x = (x - x[:TRAIN_ROWS].mean(axis=0)) / np.maximum(x[:TRAIN_ROWS].std(axis=0), 0.5)
    return x[:TRAIN_ROWS], data.y[:TRAIN_ROWS], x[TRAIN_ROWS:], data.y[TRAIN_ROWS:]


def with_jclf() -> Call:
    x, y, *test = _arrays()

    def call() -> np.ndarray:
        l2 = 1e-4 * TRAIN_ROWS / BATCH  # scikit-learn's default, which it charges to every batch
        base = jclf.MLP(solver="adam", batch_size=BATCH, learning_rate=0.001, epochs=EPOCHS, l2=l2, scale="none")
        networks = jclf.grid(base, hidden=SIZES, activation=ACTIVATIONS, patience=None)
        results = jclf.sweep(
            jclf.Dataset(x, y, test=tuple(test)), networks, seeds=SEEDS, score_train=False, progress=False
        )
        return results.error_table()[list(ACTIVATIONS)].to_numpy().ravel()

    return call


def _error(arrays: tuple, size: int, activation: str, seed: int) -> float:
    from sklearn.neural_network import MLPClassifier

    warnings.simplefilter("ignore")
    settings = {"batch_size": BATCH, "max_iter": EPOCHS, "n_iter_no_change": EPOCHS, "random_state": seed}
    return 1 - MLPClassifier((size,), activation, **settings).fit(*arrays[:2]).score(*arrays[2:])


def with_sklearn() -> Call:
    arrays = _arrays()

    def call() -> np.ndarray:
        from sklearn.utils.parallel import Parallel, delayed

        errors = Parallel(2)(delayed(_error)(arrays, *run) for run in product(SIZES, ACTIVATIONS, range(SEEDS)))
        return np.reshape(errors, (-1, SEEDS)).mean(axis=1)

    return call


WORKS = {
    "census": Work(
        "60 networks on the census table",
        {"jclf": with_jclf, "scikit-learn": with_sklearn},
        errors_agree,
        target=8,
        first_call_target=5,
    )
}
