"""Logistic regression on MNIST, with C = 1. The peers stop at their default tolerance, and jclf must match them."""

import time
from functools import partial
from importlib import import_module

import numpy as np

from experiments.benchmarks.harness import Call, Timed, Work
from experiments.benchmarks.inputs import mnist_floats


def solve(module: str, **settings: str) -> Call:
    x, y, _, _ = mnist_floats()
    model = import_module(module).LogisticRegression(C=1.0, max_iter=5_000, **settings)

    def call() -> Timed:
        began = time.perf_counter()
        model.fit(x, y)
        seconds = time.perf_counter() - began
        scores = (x @ model.coef_.T.astype(np.float32) + model.intercept_).astype(float)
        loss = np.logaddexp.reduce(scores, axis=1) - scores[np.arange(len(y)), y]
        return Timed(seconds, (loss.sum() + np.sum(model.coef_.astype(float) ** 2) / 2) / len(y))

    return call


THEIRS = "sklearn.linear_model"
WORKS = {
    "logistic": Work(
        "Logistic regression on MNIST",
        {  # intelex 2026.2 cannot make this estimator under scikit-learn 1.10.
            "jclf": partial(solve, "jclf.estimators"),
            "scikit-learn": partial(solve, THEIRS),
            "scikit-learn, newton-cg": partial(solve, THEIRS, solver="newton-cg"),
        },
        lambda ours, theirs: (ours <= theirs * (1 + 1e-4), f"objective {ours:.6f} against {theirs:.6f}"),
        target=4,
    )
}
