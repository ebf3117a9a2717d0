"""Neighbour benchmarks. Each times fitting and searching together."""

import os
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

import jclf
from experiments.benchmarks.harness import Call, Work
from experiments.benchmarks.inputs import mnist_bytes

K = 20
Inputs = Callable[[], tuple[np.ndarray, np.ndarray]]


def byte_pixels() -> tuple[np.ndarray, np.ndarray]:
    return mnist_bytes()[::2]


def standardised_pixels() -> tuple[np.ndarray, np.ndarray]:
    points, queries = (pixels.astype(np.float32) for pixels in byte_pixels())
    mean, sd = points.mean(axis=0), points.std(axis=0)
    for pixels in (points, queries):
        pixels -= mean
        pixels /= np.where(sd > 0, sd, 1)
    return points, queries


def cloud(dimensions: int) -> tuple[np.ndarray, np.ndarray]:
    return tuple(np.random.default_rng(0).normal(size=(2, 200_000, dimensions)))  # type: ignore[return-value]


def search_jclf(inputs: Inputs) -> Call:
    (points, queries), fit, knn = inputs(), jclf.fit, jclf.KNN(K, scale="none")
    return lambda: fit(jclf.Dataset(points, np.arange(len(points)) % 2), knn).neighbours(queries).indices


def _as_floats(inputs: Inputs) -> list[np.ndarray]:
    return [rows.astype(np.float32) if rows.dtype == np.uint8 else rows for rows in inputs()]


def search_sklearn(module: str, inputs: Inputs) -> Call:
    finder = import_module(module).NearestNeighbors(n_neighbors=K, n_jobs=2)
    points, queries = _as_floats(inputs)
    return lambda: finder.fit(points).kneighbors(queries)[1]


def _faiss() -> Any:
    """Its own OpenBLAS is older than some processors, and then picks a very slow kernel."""
    if (cpu := Path("/proc/cpuinfo")).exists() and "avx512f" in cpu.read_text():
        os.environ["OPENBLAS_CORETYPE"] = "SkylakeX"
    return import_module("faiss")


def search_faiss(inputs: Inputs) -> Call:
    faiss, (points, queries) = _faiss(), _as_floats(inputs)
    return lambda: faiss.knn(queries, points, K)[1]


def one_query(library: str) -> Call:
    """The index is built beforehand, and 20 queries come one at a time."""
    points, queries = standardised_pixels()
    if library == "faiss":
        faiss = _faiss()
        return lambda: np.concatenate([faiss.knn(query[None], points, K)[1] for query in queries[:20]])
    model = jclf.fit(jclf.Dataset(points, np.arange(len(points)) % 2), jclf.KNN(K, scale="none"))
    return lambda: np.concatenate([model.neighbours(query).indices for query in queries[:20]])


def neighbours_agree(ours: np.ndarray, theirs: np.ndarray) -> tuple[bool, str]:
    """Not always 100%: peers break ties their own way, and some round in float32."""
    share = float(np.mean(np.all(np.sort(ours) == np.sort(theirs), axis=1)))
    return share > 0.99, f"same neighbours for {share:.2%}"


def _search_work(title: str, inputs: Inputs, target: float, dense: bool) -> Work:
    contenders = {
        "jclf": partial(search_jclf, inputs),
        "scikit-learn": partial(search_sklearn, "sklearn.neighbors", inputs),
    }
    if dense:
        contenders |= {
            "intelex": partial(search_sklearn, "sklearnex.neighbors", inputs),
            "faiss": partial(search_faiss, inputs),
        }
    return Work(title, dict(contenders), neighbours_agree, target, flops=2 * 10_000 * 60_000 * 784 if dense else None)


def _metal_folds() -> tuple["jclf.Dataset", list]:
    data = jclf.with_test_split(jclf.load("metals")).replace(test=None)
    return data, list(jclf.Folds(5).pairs(data))


def choose_k_jclf() -> Call:
    (data, folds), candidates = _metal_folds(), jclf.grid(jclf.KNN, k=range(1, 101), scale="minmax")
    sweep = partial(jclf.sweep, cv=folds, score_train=False, progress=False)
    return lambda: sweep(data, candidates).runs.groupby("k").error.mean().to_numpy()


def choose_k_sklearn() -> Call:
    from sklearn.model_selection import GridSearchCV
    from sklearn.neighbors import KNeighborsClassifier
    from sklearn.pipeline import Pipeline
    from sklearn.preprocessing import MinMaxScaler

    data, folds = _metal_folds()
    pipeline = Pipeline([("scale", MinMaxScaler()), ("knn", KNeighborsClassifier())])
    search = GridSearchCV(pipeline, {"knn__n_neighbors": range(1, 101)}, cv=folds, n_jobs=2, refit=False)
    return lambda: 1 - search.fit(data.x, data.y).cv_results_["mean_test_score"]


def curves_agree(ours: np.ndarray, theirs: np.ndarray) -> tuple[bool, str]:
    gap = np.abs(ours - theirs).max()
    return gap <= 0.005, f"errors within {gap:.4f} (tie rules differ)"


WORKS = {
    "bytes": _search_work("20 neighbours, MNIST bytes", byte_pixels, 4, dense=True),
    "floats": _search_work("20 neighbours, MNIST standardised", standardised_pixels, 2.5, dense=True),
    "one-query": Work(
        "20 neighbours, one query at a time",
        {name: partial(one_query, name) for name in ("jclf", "faiss")},
        neighbours_agree,
        1,
    ),
    "plane": _search_work("20 neighbours, 200,000 x 200,000 in 2-D", partial(cloud, 2), 1, dense=False),
    "space": _search_work("20 neighbours, 200,000 x 200,000 in 3-D", partial(cloud, 3), 1, dense=False),
    "choose-k": Work(
        "5 folds of k = 1..100 on the metals",
        {"jclf": choose_k_jclf, "scikit-learn": choose_k_sklearn},
        curves_agree,
        40,
    ),
}
