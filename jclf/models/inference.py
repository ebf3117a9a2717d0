"""Standard errors and tests for an unpenalised binary logistic regression, as R's `glm` gives them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from jclf.errors import InputError
from jclf.models.candidate import Params
from jclf.models.scaling import Scaling
from jclf.models.terms import term_names, to_user_units


@dataclass(frozen=True, repr=False)
class Summary:
    table: pd.DataFrame
    """A row per term. Empty if there is a `problem`."""
    deviance: float
    null_deviance: float
    problem: str | None = None
    """Why no estimates can be given: the classes are separable, or terms are collinear."""

    def __repr__(self) -> str:
        if self.problem:
            return self.problem
        table = self.table.to_string(float_format="{:.6g}".format)
        return f"{table}\n\nDeviance {self.deviance:.8g}; with the intercept alone, {self.null_deviance:.8g}."


def diagnose(
    x: Float[np.ndarray, "rows terms"], y: Int[np.ndarray, " rows"], weights: np.ndarray, p: np.ndarray
) -> Params:
    """What a summary needs from the training rows. Weights count as numbers of observations."""
    scores = x @ p
    softplus = np.logaddexp(0, scores)
    totals = np.bincount(y, weights)
    deviances = 2 * np.array([weights @ (softplus - y * scores), -weights @ np.log(totals[y] / totals.sum())])

    rooted = np.sqrt(weights)[:, None] * x
    norms = np.linalg.norm(rooted, axis=0)
    norms[norms == 0] = 1
    _, strengths, directions = np.linalg.svd(np.linalg.qr(rooted / norms, mode="r"))
    rank = np.count_nonzero(strengths > 1e-7 * strengths[0])
    collinear = np.abs(directions[rank:]).max(axis=0, initial=0) > 1e-4

    # In a basis where XᵀX is the identity, the information's eigenvalues are averages of σ(1 − σ).
    # Separation makes one vanish, but so can a steep fit, so a small one only calls for the exact test.
    basis = directions[:rank].T / strengths[:rank] / norms[:, None]
    whitened = rooted @ basis
    values, vectors = np.linalg.eigh(whitened.T @ (np.exp(scores - 2 * softplus)[:, None] * whitened))
    root = basis @ vectors / np.sqrt(np.maximum(values, 1e-30))
    separable = np.array(values[0] < 1e-6 and _has_separating_direction((2 * y - 1)[:, None] * whitened))
    return {"covariance": root @ root.T, "deviances": deviances, "collinear": collinear, "separable": separable}


def _has_separating_direction(signed: Float[np.ndarray, "rows terms"]) -> bool:
    """Whether some score puts no row on its wrong side, and at least one on its right side."""
    from scipy.optimize import linprog

    rows = np.unique(signed / np.linalg.norm(signed, axis=1, keepdims=True), axis=0)
    exact = {"primal_feasibility_tolerance": 1e-10, "presolve": False}
    best = linprog(-rows.sum(axis=0), A_ub=-rows, b_ub=np.zeros(len(rows)), bounds=(-1, 1), options=exact)
    return bool(best.success and -best.fun > 1e-4)


def coefficients(params: Params, columns: Sequence[str]) -> pd.DataFrame:
    """In the user's units: a row per term, with the intercept last, and a column per output."""
    convert = to_user_units(Scaling(params["centre"], params["stretch"]), params["terms"])
    return pd.DataFrame(convert @ params["coefficients"], index=term_names(params["terms"], columns))


def summarise(params: Params, columns: Sequence[str]) -> Summary:
    """Wald tests and 95% intervals."""
    from scipy.special import ndtr, ndtri

    if "covariance" not in params:
        raise InputError("A summary needs two classes and Logistic(l2=0), fitted by Newton's method.")
    estimate = coefficients(params, columns)[0]
    deviance, null_deviance = params["deviances"].tolist()
    if params["separable"]:
        problem = (
            "The classes are separable, wholly or in part: the likelihood keeps rising as some coefficients "
            "grow, so they have no estimates and no p-values. Use a penalty (l2 > 0) to get a finite fit."
        )
        return Summary(pd.DataFrame(), deviance, null_deviance, problem)
    if params["collinear"].any():
        problem = (
            f"These terms are constant or collinear: {', '.join(estimate.index[params['collinear']])}. "
            "Their effects cannot be told apart, so there are no p-values. Leave one of them out."
        )
        return Summary(pd.DataFrame(), deviance, null_deviance, problem)

    convert = to_user_units(Scaling(params["centre"], params["stretch"]), params["terms"])
    error = np.sqrt(np.diag(convert @ (convert @ params["covariance"]).T))
    low, high = estimate - ndtri(0.975) * error, estimate + ndtri(0.975) * error
    table = pd.DataFrame({"coefficient": estimate, "std_error": error, "z": estimate / error})
    with np.errstate(over="ignore"):
        table = table.assign(p=2 * ndtr(-table.z.abs()), low=low, high=high)
        table = table.assign(odds_ratio=np.exp(estimate), odds_low=np.exp(low), odds_high=np.exp(high))
    return Summary(table, deviance, null_deviance)
