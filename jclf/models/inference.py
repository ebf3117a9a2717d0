"""Standard errors and tests for an unpenalised logistic regression, as R's `glm` and `multinom` give them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from jclf.data.encoding import Encoding
from jclf.data.schema import Schema
from jclf.data.wording import counted, listing
from jclf.errors import InputError
from jclf.models.candidate import Params
from jclf.models.scaling import Scaling
from jclf.models.terms import reference_columns, term_names, to_user_units


@dataclass(frozen=True, repr=False)
class Summary:
    table: pd.DataFrame
    """A row per term or, with several classes, per class and term. Empty if there is a `problem`."""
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
    # The first class is the reference, with a score of 0, as in R's glm and multinom.
    scores = np.pad(x @ against_the_first(p), ((0, 0), (1, 0)))
    logs = scores - np.logaddexp.reduce(scores, axis=1, keepdims=True)
    totals, others = np.bincount(y, weights), scores.shape[1] - 1
    deviances = -2 * np.array([weights @ logs[np.arange(len(y)), y], weights @ np.log(totals[y] / totals.sum())])
    fitted, targets = np.exp(logs[:, 1:]), np.eye(others + 1)[y, 1:]
    variances = -fitted[:, :, None] * fitted[:, None, :]
    variances[:, range(others), range(others)] = -fitted * np.expm1(logs[:, 1:])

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
    blocks = [[whitened.T @ (variances[:, a, b, None] * whitened) for b in range(others)] for a in range(others)]
    values, vectors = np.linalg.eigh(np.block(blocks))
    root = np.kron(np.eye(others), basis) @ vectors / np.sqrt(np.maximum(values, 1e-30))
    separable, separating = _separation(x, y, others) if values[0] < 1e-6 else (False, np.zeros(x.shape[1], bool))
    covariance, sandwich = root @ root.T, not np.allclose(weights, counts)
    if sandwich and not separable:
        # Class weights are no observations. H⁻¹ (Σ gᵢgᵢᵀ) H⁻¹ uses the spread of the rows' gradients instead,
        # each enlarged by its leverage (HC3), without which a rare class gets errors that are too small.
        per_count, by_class = weights / counts, x @ root.reshape(others, x.shape[1], -1)
        leverage = per_count[:, None, None] * variances @ np.einsum("ari,bri->rab", by_class, by_class)
        residuals = np.linalg.solve((1 + 1e-9) * np.eye(others) - leverage, (targets - fitted)[:, :, None])
        gradients = (np.sqrt(counts) * per_count)[:, None] * (residuals * x[:, None, :]).reshape(len(x), -1)
        influence = gradients @ covariance
        covariance = influence.T @ influence
    return {
        "covariance": covariance,
        "sandwich": np.array(sandwich),
        "deviances": deviances,
        "collinear": collinear,
        "separable": np.array(separable),
        "separating": separating,
    }


def against_the_first(p: Float[np.ndarray, "terms outputs"]) -> Float[np.ndarray, "terms other_classes"]:
    return p if p.shape[1] == 1 else p[:, 1:] - p[:, :1]


def _separation(x: np.ndarray, y: np.ndarray, others: int) -> tuple[bool, Bool[np.ndarray, " terms"]]:
    """Whether some scores put no row behind another class, and at least one ahead; and the terms that they use."""
    from scipy.optimize import linprog

    nothing = np.zeros(x.shape[1], bool)
    if others > 1 and x.size * others**2 > 2_000_000:
        return True, nothing  # The exact test would take minutes, so the vanishing information must do.
    largest, classes = np.abs(x).max(axis=0), np.eye(others + 1)[:, 1:]
    row, rival = np.nonzero(np.arange(others + 1) != y[:, None])
    signs, scaled = classes[y[row]] - classes[rival], x[row] / np.where(largest > 0, largest, 1)
    rows = (signs[:, :, None] * scaled[:, None, :]).reshape(len(row), -1)
    rows = np.unique(rows / np.linalg.norm(rows, axis=1, keepdims=True), axis=0)
    exact = {"primal_feasibility_tolerance": 1e-10, "presolve": False}
    best = linprog(-rows.sum(axis=0), A_ub=-rows, b_ub=np.zeros(len(rows)), bounds=(-1, 1), options=exact)
    if not best.success or -best.fun <= 1e-4:
        return False, nothing
    # Name few terms: the scores with the least Σ |coefficient| that separate the same rows. Intercepts are free.
    margins, cost = (rows @ best.x > 1e-7).astype(float), np.append(np.ones(x.shape[1] - 1), 1e-6)
    sparse = linprog(np.tile(cost, 2 * others), A_ub=np.hstack([-rows, rows]), b_ub=-margins)
    direction = np.abs(np.subtract(*np.split(sparse.x, 2)) if sparse.success else best.x).reshape(others, -1)
    return True, direction.max(axis=0) > 1e-6 * direction.max()


def coefficients(params: Params, columns: Sequence[str]) -> pd.DataFrame:
    """In the user's units: a row per term, with the intercept last, and a column per output."""
    convert = to_user_units(Scaling.of(params), params["terms"])
    return pd.DataFrame(convert @ params["coefficients"], index=term_names(params["terms"], columns))


def summarise(params: Params, encoding: Encoding, schema: Schema, classes: np.ndarray) -> Summary:
    """Wald tests and 95% intervals."""
    from scipy.sparse import block_diag
    from scipy.special import ndtr, ndtri

    if "covariance" not in params:
        raise InputError("A summary needs Logistic(l2=0) with an intercept, fitted by Newton's method.")
    by_class = coefficients(params | {"coefficients": against_the_first(params["coefficients"])}, encoding.names)
    estimate = (
        by_class[0]
        if len(classes) == 2
        else by_class.set_axis(classes[1:], axis=1).unstack().rename_axis(["class", "term"])
    )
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
            f"These terms are constant or collinear: {', '.join(by_class.index[params['collinear']])}. "
            "Their effects cannot be told apart, so there are no p-values. Leave one of them out."
        )
        return Summary(pd.DataFrame(), deviance, null_deviance, problem)

    convert = to_user_units(Scaling.of(params), params["terms"])
    convert = block_diag([convert] * by_class.shape[1])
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
    other, *modelled = classes.tolist()
    yield f"The coefficients are log-odds of {listing(modelled)} against {other!r}."
    if references := _reference_levels(encoding, schema):
        yield f"Reference levels: {', '.join(references[source] for source in sorted(references))}."
    if "rows" in params:
        used, left_out = params["rows"].tolist()
        yield f"Fitted on {counted(used, 'row')}" + (f"; left out {left_out:,} with blanks." if left_out else ".")
    if params.get("sandwich"):
        yield "The standard errors are sandwich (HC3) errors, because the classes are weighted."
