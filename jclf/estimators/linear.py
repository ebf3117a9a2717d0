"""`LogisticRegression` and `Perceptron`."""

from typing import Any, Self

import numpy as np

from jclf.errors import InputError
from jclf.estimators.base import Adapter, ProbabilityAdapter
from jclf.models import perceptron
from jclf.models.logistic import Logistic
from jclf.models.scaling import unscaled_layer

SAME_OPTIMUM = ("lbfgs", "newton-cg", "newton-cholesky", "sag", "saga")


class Linear(Adapter):
    def decision_function(self, X: Any) -> np.ndarray:
        rows = self._rows(X)
        scores = self.model_.candidate.scores(self.model_.params, rows)  # type: ignore[attr-defined]
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def _keep(self, kernel: np.ndarray, bias: np.ndarray) -> Self:
        kernel, self.intercept_ = unscaled_layer(self.model_.params, kernel, bias)
        self.coef_ = kernel.T
        return self


class LogisticRegression(Linear, ProbabilityAdapter):
    """scikit-learn's objective, with the penalty on unscaled coefficients, solved to convergence."""

    def __init__(
        self,
        penalty: str | None = "l2",
        *,
        C: float = 1.0,
        alpha: float = 1.0,
        class_weight: Any = None,
        solver: str = "lbfgs",
        max_iter: int = 1000,
        tol: float = 1e-5,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.penalty, self.C, self.class_weight, self.solver = penalty, C, class_weight, solver
        self.alpha = alpha  # scikit-learn 1.10 calls 1 / C this
        self.max_iter, self.tol, self.random_state, self.n_jobs = max_iter, tol, random_state, n_jobs

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        if self.penalty not in ("l2", None) or self.solver not in SAME_OPTIMUM or not self.C > 0:
            raise InputError(f"Use penalty 'l2' or None, C above 0, and a solver among {', '.join(SAME_OPTIMUM)}.")
        if self.alpha != 1 and self.C != 1:
            raise InputError("Set either alpha or C, which is 1 / alpha, but not both.")
        data = self._dataset(X, y, sample_weight)
        candidate = Logistic(
            l2=0 if self.penalty is None else self.alpha if self.C == 1 else 1 / self.C,
            epochs=self.max_iter,
            tolerance=self.tol,
            scale="none",
            class_weight=self._class_weight(self.class_weight),
        )
        self._fit(data, candidate)
        self.n_iter_ = np.array([self.model_.history.epochs])
        return self._keep(self.model_.params["coefficients"][:-1], self.model_.params["coefficients"][-1])


class Perceptron(Linear):
    """Rosenblatt's rule, on features that it standardises itself."""

    def __init__(
        self,
        *,
        eta0: float = 1.0,
        max_iter: int = 100,
        class_weight: Any = None,
        random_state: Any = 0,
        scale: str = "standard",
    ) -> None:
        self.eta0, self.max_iter, self.class_weight = eta0, max_iter, class_weight
        self.random_state, self.scale = random_state, scale

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        data = self._dataset(X, y, sample_weight)
        class_weight = self._class_weight(self.class_weight)
        candidate = perceptron.Perceptron(self.eta0, self.max_iter, scale=self.scale, class_weight=class_weight)
        self._fit(data, candidate, self.random_state)
        self.n_iter_ = self.model_.history.epochs
        return self._keep(self.model_.params["kernel"], self.model_.params["bias"])
