"""Shapley values for the 1,000 rows and 20 columns of the German credit table, from a committee of networks.

Everyone explains the same model against the same 32 background rows. Accuracy is measured on the first rows, against
64 times jclf's sampling. `shap` gets the model without its reader, and the least work that is about as accurate.
"""

from functools import partial
from typing import Any

import numpy as np

import jclf
from experiments.benchmarks.harness import Call, Work
from jclf.data.encoding import encode
from jclf.readers.builtin.downloads import data_dir

CHECKED, ROOM = 30, 1.1


def _prepared() -> tuple[jclf.Dataset, jclf.Model, Any]:
    data = jclf.load((data_dir() / "suite" / "credit-g.csv.gz").resolve(strict=True))
    model = jclf.fit(data, jclf.Committee(jclf.AnnealedMLP(cycles=3, scale="robust")))
    truth = model.explain(data.subset(slice(CHECKED)), of=data.classes[1], orders=64).to_numpy()[:, :-1]
    return data, model, lambda shares: float(np.sqrt(np.mean((shares[:CHECKED] - truth) ** 2)))


def by_jclf() -> Call:
    data, model, error = _prepared()
    return lambda: error(model.explain(data, of=data.classes[1]).to_numpy()[:, :-1])


def by_shap(method: str) -> Call:
    import shap

    data, model, error = _prepared()
    ours = error(model.explain(data.subset(slice(CHECKED)), of=data.classes[1]).to_numpy()[:, :-1])

    def predict(x: np.ndarray) -> np.ndarray:
        return model.answers(encode(model.encoding, x))[1][:, 1]

    def explain(x: np.ndarray, work: int) -> np.ndarray:
        np.random.seed(0)
        if method == "kernel":
            return shap.KernelExplainer(predict, model.background).shap_values(
                x, nsamples=41 * work, l1_reg=0, silent=True
            )
        return shap.PermutationExplainer(predict, model.background, seed=0)(x, max_evals=41 * work, silent=True).values

    work = next(work for work in range(1, 100) if error(explain(data.x[:CHECKED], work)) <= ROOM * ours)
    return lambda: error(explain(data.x, work))


WORKS = {
    "explain": Work(
        "Explaining 1,000 rows of 20 columns",
        {"jclf": by_jclf, **{f"shap, {method}": partial(by_shap, method) for method in ("permutation", "kernel")}},
        lambda ours, theirs: (ours <= 1.5 * theirs, f"error of a share {ours:.5f} against {theirs:.5f}"),
        target=1,
    )
}
