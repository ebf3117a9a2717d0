"""`KNeighborsClassifier`."""

from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from jclf.errors import InputError
from jclf.estimators.base import ProbabilityAdapter
from jclf.models.knn import KNN
from jclf.training.examples import Labels, Probabilities

ALIASES = {"l2": "euclidean", "l1": "manhattan", "cityblock": "manhattan"}


class KNeighborsClassifier(ProbabilityAdapter):
    """Exact neighbours on unscaled features. `algorithm`, `leaf_size` and `n_jobs` are accepted and unused."""

    only: ClassVar = {"metric_params": (None,)}

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: str | None = "uniform",
        metric: str = "minkowski",
        p: float = 2,
        algorithm: str = "auto",
        leaf_size: int = 30,
        n_jobs: int | None = None,
        metric_params: Any = None,
    ) -> None:
        self.n_neighbors, self.weights, self.metric, self.p = n_neighbors, weights, metric, p
        self.algorithm, self.leaf_size, self.n_jobs = algorithm, leaf_size, n_jobs
        self.metric_params = metric_params

    def fit(self, X: Any, y: Any) -> Self:
        if self.metric == "minkowski" and self.p not in (1, 2):
            raise InputError(f"p must be 1 or 2, not {self.p!r}.")
        metric = f"l{self.p:g}" if self.metric == "minkowski" else self.metric
        data = self._dataset(X, y)
        self._fit(data, KNN(self.n_neighbors, self.weights or "uniform", ALIASES.get(metric, metric), scale="none"))
        self.n_samples_fit_ = len(data)
        return self

    def _answers(self, rows: np.ndarray) -> tuple[Labels, Probabilities]:
        if self.n_neighbors > self.n_samples_fit_:
            raise InputError(f"{self.n_neighbors} neighbours are more than the {self.n_samples_fit_} training rows.")
        knn: Any = self.model_.candidate
        return replace(knn, k=self.n_neighbors, weights=self.weights or "uniform").predict(self.model_.params, rows)

    def kneighbors(self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True) -> Any:
        """With no X, the neighbours of each training row, itself excluded."""
        check_is_fitted(self, "model_")
        params, k = self.model_.params, (self.n_neighbors if n_neighbors is None else n_neighbors) + (X is None)
        knn: KNN = replace(self.model_.candidate, k=k)  # type: ignore[call-arg, assignment]
        if k > self.n_samples_fit_:
            raise InputError(f"{k} neighbours are more than the {self.n_samples_fit_} training rows.")
        if X is not None:
            distances, indices = knn.neighbours(params, self._rows(X))
        else:
            found = knn.neighbours(params, params["points"].repeat(params["sizes"], axis=0)[params["rows"].argsort()])
            itself = found.indices == np.arange(self.n_samples_fit_)[:, None]
            itself[:, -1] |= ~itself.any(axis=1)  # crowded out by its own copies
            distances, indices = (values[~itself].reshape(-1, k - 1) for values in found)
        return (distances, indices) if return_distance else indices
