"""`LogisticRegression` and `Perceptron`."""

from typing import Any, ClassVar, Self

import numpy as np

from jclf.errors import InputError
from jclf.estimators.base import Adapter, ProbabilityAdapter
from jclf.models import perceptron
from jclf.models.logistic import Logistic, shares_from
from jclf.training.examples import Labels, Probabilities
from jclf.training.scaling import unscaled_layer

SOLVERS = ("auto", "lbfgs", "liblinear", "newton-cg", "newton-cholesky", "newton-cd", "sag", "saga")
PATIENCE_ROWS = 30_000


class Linear(Adapter):
    def decision_function(self, X: Any) -> np.ndarray:
        scores = self._scores(self._rows(X))
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def _scores(self, rows: np.ndarray) -> np.ndarray:
        # einsum, unlike BLAS, gives a row the same bits whatever rows are beside it.
        return np.einsum("rf,of->ro", rows, np.atleast_2d(self.coef_), dtype=np.float64) + self.intercept_

    def _answers(self, rows: np.ndarray) -> tuple[Labels, Probabilities]:
        probabilities = shares_from(self._scores(rows))
        return probabilities.argmax(axis=1), probabilities

    def _keep(self, kernel: np.ndarray, bias: np.ndarray) -> Self:
        kernel, self.intercept_ = unscaled_layer(self.model_.params, kernel, bias)
        self.coef_ = np.ascontiguousarray(kernel.T)
        return self


class LogisticRegression(Linear, ProbabilityAdapter):
    """scikit-learn's objective, with the penalty on unscaled coefficients, solved to convergence."""

    only: ClassVar = {
        "penalty": ("l2", "l1", "elasticnet", None, "deprecated"),
        "solver": SOLVERS,
        "dual": (False, "deprecated"),
        "intercept_scaling": (1, "deprecated"),
        "warm_start": (False,),
    }

    def __init__(
        self,
        penalty: str | None = "deprecated",
        *,
        C: Any = 1.0,
        alpha: float = 1.0,
        l1_ratio: float | None = 0.0,
        fit_intercept: bool = True,
        class_weight: Any = None,
        solver: str = "lbfgs",
        max_iter: int = 1000,
        tol: float = 1e-5,
        random_state: Any = None,
        n_jobs: int | None = None,
        dual: Any = False,
        intercept_scaling: Any = 1,
        verbose: int = 0,
        warm_start: bool = False,
    ) -> None:
        self.penalty, self.C, self.l1_ratio, self.fit_intercept = penalty, C, l1_ratio, fit_intercept
        self.alpha = alpha  # scikit-learn 1.10 calls 1 / C this
        self.class_weight, self.solver, self.max_iter, self.tol = class_weight, solver, max_iter, tol
        self.random_state, self.n_jobs, self.verbose = random_state, n_jobs, verbose
        self.dual, self.intercept_scaling, self.warm_start = dual, intercept_scaling, warm_start

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        data, c = self._dataset(X, y, sample_weight), 1 if self.C == "deprecated" else self.C
        if self.alpha != 1 and c != 1:
            raise InputError("Set either alpha or C, which is 1 / alpha, but not both.")
        l1_share = {"l1": 1, "l2": 0}.get(self.penalty or "", self.l1_ratio or 0)
        if not (c > 0 and 0 <= l1_share <= 1):
            raise InputError(f"C must be above 0 and l1_ratio from 0 to 1, not {self.C!r} and {self.l1_ratio!r}.")
        strength = 0 if self.penalty is None else self.alpha / c
        candidate = Logistic(
            l2=strength * (1 - l1_share),
            l1=strength * l1_share,
            intercept="penalised" if self.fit_intercept and self.solver == "liblinear" else bool(self.fit_intercept),
            epochs=self.max_iter,
            tolerance=Logistic.tolerance if strength * l1_share else self.tol,
            scale="none",
            class_weight=self._class_weight(self.class_weight),
        )
        self._fit(data, candidate)
        self.n_iter_ = np.array([self.model_.history.epochs])
        return self._keep(self.model_.params["coefficients"][:-1], self.model_.params["coefficients"][-1])


class Perceptron(Linear):
    """Rosenblatt's rule, on features that it standardises itself."""

    only: ClassVar = {
        "penalty": (None,),
        "fit_intercept": (True,),
        "shuffle": (True,),
        "early_stopping": (False,),
        "warm_start": (False,),
    }

    def __init__(
        self,
        *,
        eta0: float = 1.0,
        max_iter: int = 100,
        class_weight: Any = None,
        random_state: Any = 0,
        scale: str = "standard",
        penalty: Any = None,
        alpha: float = 0.0001,
        l1_ratio: float = 0.15,
        fit_intercept: bool = True,
        tol: float | None = 0.001,
        shuffle: bool = True,
        verbose: int = 0,
        n_jobs: int | None = None,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 5,
        warm_start: bool = False,
    ) -> None:
        self.penalty, self.alpha, self.l1_ratio, self.fit_intercept = penalty, alpha, l1_ratio, fit_intercept
        self.tol, self.shuffle, self.verbose, self.n_jobs, self.warm_start = tol, shuffle, verbose, n_jobs, warm_start
        self.early_stopping, self.validation_fraction = early_stopping, validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.eta0, self.max_iter, self.class_weight = eta0, max_iter, class_weight
        self.random_state, self.scale = random_state, scale

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        data = self._dataset(X, y, sample_weight)
        class_weight = self._class_weight(self.class_weight)
        candidate = perceptron.Perceptron(self.eta0, self.max_iter, scale=self.scale, class_weight=class_weight)
        if self.tol is not None and self.n_iter_no_change < np.inf:
            # On a few separable rows the mistakes can stall for many epochs and still reach 0, and waiting is cheap.
            patience = max(self.n_iter_no_change, PATIENCE_ROWS // len(data))
            candidate = candidate.with_settings(patience=patience, tolerance=max(0, self.tol))
        self._fit(data, candidate, self.random_state)
        self.n_iter_ = self.model_.history.epochs
        return self._keep(self.model_.params["kernel"], self.model_.params["bias"])
