"""Standard errors and tests for an unpenalised binary logistic regression, as R's `glm` gives them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from jclf.data.encoding import Encoding
from jclf.data.schema import Schema
from jclf.data.tables.table import counted, listing
from jclf.errors import InputError
from jclf.models.candidate import Params
from jclf.models.scaling import Scaling
from jclf.models.terms import reference_columns, term_names, to_user_units


@dataclass(frozen=True, repr=False)
class Summary:
    table: pd.DataFrame
    """A row per term. Empty if there is a `problem`."""
    deviance: float
    null_deviance: float
    problem: str | None = None
    """Why no estimates can be given: the classes are separable, or terms are collinear."""
    notes: tuple[str, ...] = ()
    """The class that is modelled, the reference levels, the rows that were used and the kind of standard errors."""

    def __repr__(self) -> str:
        if self.problem:
            return self.problem
        table = self.table.to_string(float_format="{:.6g}".format)
        deviances = f"Deviance {self.deviance:.8g}; with the intercept alone, {self.null_deviance:.8g}."
        return "\n".join([table, "", *self.notes, deviances])


def diagnose(
    x: Float[np.ndarray, "rows terms"],
    y: Int[np.ndarray, " rows"],
    counts: np.ndarray,
    weights: np.ndarray,
    p: np.ndarray,
) -> Params:
    """What a summary needs from the training rows.

    `counts` are the rows' own weights, which count as numbers of observations. `weights` include those of the classes.
    """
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
    covariance, sandwich = root @ root.T, not np.allclose(weights, counts)
    if sandwich:
        # Class weights are no observations. H⁻¹ (Σ gᵢgᵢᵀ) H⁻¹ uses the spread of the rows' gradients instead,
        # each enlarged by its leverage (HC3), without which a rare class gets errors that are too small.
        fitted, per_count = np.exp(scores - softplus), weights / counts
        leverage = per_count * fitted * (1 - fitted) * np.sum((x @ root) ** 2, axis=1)
        gradients = (np.sqrt(counts) * per_count * (y - fitted) / np.maximum(1 - leverage, 1e-9))[:, None] * x
        influence = gradients @ covariance
        covariance = influence.T @ influence
    separating = _separating_terms((2 * y - 1)[:, None] * x) if values[0] < 1e-6 else np.zeros(x.shape[1], bool)
    return {
        "covariance": covariance,
        "sandwich": np.array(sandwich),
        "deviances": deviances,
        "collinear": collinear,
        "separable": np.array(separating.any()),
        "separating": separating,
    }


def _separating_terms(signed: Float[np.ndarray, "rows terms"]) -> Bool[np.ndarray, " terms"]:
    """The terms of a score that puts no row on its wrong side, and at least one on its right side, if there is one."""
    from scipy.optimize import linprog

    largest = np.abs(signed).max(axis=0)
    rows = signed / np.where(largest > 0, largest, 1)
    rows = np.unique(rows / np.linalg.norm(rows, axis=1, keepdims=True), axis=0)
    exact = {"primal_feasibility_tolerance": 1e-10, "presolve": False}
    best = linprog(-rows.sum(axis=0), A_ub=-rows, b_ub=np.zeros(len(rows)), bounds=(-1, 1), options=exact)
    if not best.success or -best.fun <= 1e-4:
        return np.zeros(signed.shape[1], bool)
    # Name few terms: the score with the least Σ |coefficient| that separates the same rows. The intercept is free.
    margins, cost = (rows @ best.x > 1e-7).astype(float), np.append(np.ones(rows.shape[1] - 1), 1e-6)
    sparse = linprog(np.tile(cost, 2), A_ub=np.hstack([-rows, rows]), b_ub=-margins)
    direction = np.abs(np.subtract(*np.split(sparse.x, 2)) if sparse.success else best.x)
    return direction > 1e-6 * direction.max()


def coefficients(params: Params, columns: Sequence[str]) -> pd.DataFrame:
    """In the user's units: a row per term, with the intercept last, and a column per output."""
    convert = to_user_units(Scaling.of(params), params["terms"])
    return pd.DataFrame(convert @ params["coefficients"], index=term_names(params["terms"], columns))


def summarise(params: Params, encoding: Encoding, schema: Schema, classes: np.ndarray) -> Summary:
    """Wald tests and 95% intervals."""
    from scipy.special import ndtr, ndtri

    if "covariance" not in params:
        raise InputError("A summary needs two classes and Logistic(l2=0), fitted by Newton's method.")
    estimate = coefficients(params, encoding.names)[0]
    deviance, null_deviance = params["deviances"].tolist()
    if params.get("imputed"):
        problem = "Every row of one class has a blank, so there are no p-values. Drop the columns with the most blanks."
        return Summary(pd.DataFrame(), deviance, null_deviance, problem)
    if params["separable"]:
        culprits = _culprits(params, encoding, schema)
        problem = (
            f"The classes are separable, wholly or in part{f', by {listing(culprits)}' * bool(culprits)}. The "
            "likelihood keeps rising as their coefficients grow, so there are no estimates and no p-values. For a "
            "summary, drop those columns or merge their rare levels. For predictions alone, use a penalty (l2 > 0)."
        )
        return Summary(pd.DataFrame(), deviance, null_deviance, problem)
    if params["collinear"].any():
        problem = (
            f"These terms are constant or collinear: {', '.join(estimate.index[params['collinear']])}. "
            "Their effects cannot be told apart, so there are no p-values. Leave one of them out."
        )
        return Summary(pd.DataFrame(), deviance, null_deviance, problem)

    convert = to_user_units(Scaling.of(params), params["terms"])
    error = np.sqrt(np.diag(convert @ (convert @ params["covariance"]).T))
    low, high = estimate - ndtri(0.975) * error, estimate + ndtri(0.975) * error
    table = pd.DataFrame({"coefficient": estimate, "std_error": error, "z": estimate / error})
    with np.errstate(over="ignore"):
        table = table.assign(p=2 * ndtr(-table.z.abs()), low=low, high=high)
        table = table.assign(odds_ratio=np.exp(estimate), odds_low=np.exp(low), odds_high=np.exp(high))
    return Summary(table, deviance, null_deviance, notes=tuple(_notes(params, encoding, schema, classes)))


def _reference_levels(encoding: Encoding, schema: Schema) -> dict[int, str]:
    """For each categorical column of the source, the level that its other levels are compared with."""
    references = {encoding.sources[i]: encoding.names[i] for i in reference_columns(encoding)}
    return references | {source: f"{schema.columns[source].name}={level}" for source, level in encoding.implied}


def _culprits(params: Params, encoding: Encoding, schema: Schema) -> list[str]:
    """The separating terms. When all the levels of a column move together, the cause is its reference level."""
    if "separating" not in params:  # A file of format 1.
        return []
    terms, separating = params["terms"], params["separating"][:-1]
    names, sources = np.array(term_names(terms, encoding.names)[:-1]), np.take(encoding.sources, terms[:, 0])
    culprits: list[str] = []
    for source in dict.fromkeys(sources[separating].tolist()):
        own = sources == source
        whole_category = own.sum() > 1 and separating[own].all() and terms.shape[1] == 1
        culprits += (
            [_reference_levels(encoding, schema)[source]] if whole_category else names[own & separating].tolist()
        )
    return culprits


def _notes(params: Params, encoding: Encoding, schema: Schema, classes: np.ndarray) -> Iterator[str]:
    other, modelled = classes.tolist()
    yield f"The coefficients are log-odds of {modelled!r} against {other!r}."
    if references := _reference_levels(encoding, schema):
        yield f"Reference levels: {', '.join(references[source] for source in sorted(references))}."
    if "rows" in params:
        used, left_out = params["rows"].tolist()
        yield f"Fitted on {counted(used, 'row')}" + (f"; left out {left_out:,} with blanks." if left_out else ".")
    if params.get("sandwich"):
        yield "The standard errors are sandwich (HC3) errors, because the classes are weighted."
