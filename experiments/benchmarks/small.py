"""Everyday small calls through the estimators, where compiling and overhead count for more than arithmetic."""

import warnings
from functools import partial
from importlib import import_module

import numpy as np
from threadpoolctl import threadpool_limits

from experiments.benchmarks.harness import Call, Work

JOBS: dict[str, tuple[str, str, dict, str]] = {
    # title: the estimator, where scikit-learn keeps it, its settings, and what is done with it
    "RFE around logistic regression, breast cancer": ("LogisticRegression", "linear_model", {}, "eliminate"),
    "5-fold logistic regression, digits": ("LogisticRegression", "linear_model", {}, "cross-validate"),
    "5-fold KNN, digits": ("KNeighborsClassifier", "neighbors", {}, "cross-validate"),
    "A 50-unit MLPClassifier, digits": (
        "MLPClassifier",
        "neural_network",
        {"hidden_layer_sizes": (50,), "max_iter": 100},
        "fit",
    ),
    "Perceptron, digits": ("Perceptron", "linear_model", {}, "fit"),
    "One row at a time through an MLPClassifier": ("MLPClassifier", "neural_network", {"max_iter": 30}, "row by row"),
}


def job(title: str, ours: bool) -> Call:
    from sklearn import datasets, feature_selection, model_selection, preprocessing

    name, home, settings, action = JOBS[title]
    estimator = getattr(import_module("jclf.estimators" if ours else f"sklearn.{home}"), name)(**settings)
    x, y = (datasets.load_breast_cancer if action == "eliminate" else datasets.load_digits)(return_X_y=True)
    x = preprocessing.scale(x)
    warnings.simplefilter("ignore")
    if action == "cross-validate":
        return lambda: np.mean(model_selection.cross_val_score(estimator, x, y))
    if action == "row by row":
        estimator.fit(x, y)
        return lambda: np.mean([estimator.predict(x[row, None])[0] == y[row] for row in range(300)])
    if action == "eliminate":
        estimator = feature_selection.RFE(estimator)
    return lambda: estimator.fit(x, y).score(x, y)


def on_one_thread(title: str) -> Call:
    """On so little work scikit-learn can be many times faster this way, as its thread pools contend for the cores."""
    call = job(title, ours=False)
    threadpool_limits(1)  # for the rest of this contender's process
    return call


def accuracies_agree(ours: float, theirs: float) -> tuple[bool, str]:
    return ours > theirs - 0.03, f"accuracy {ours:.3f} against {theirs:.3f}"


WORKS = {
    f"small-{number}": Work(
        title,
        {
            "jclf": partial(job, title, True),
            "scikit-learn": partial(job, title, False),
            "scikit-learn on one thread": partial(on_one_thread, title),
        },
        accuracies_agree,
        target=1 / 3 if JOBS[title][-1] == "row by row" else 1,
    )
    for number, title in enumerate(JOBS, 1)
}
