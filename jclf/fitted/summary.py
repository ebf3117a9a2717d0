"""Standard errors and tests for an unpenalised logistic regression, as R's `glm` and `multinom` give them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from jclf.data.encoding import Encoding
from jclf.data.schema import Schema
from jclf.data.wording import counted, listing
from jclf.errors import InputError
from jclf.training.diagnosis import against_the_first
from jclf.training.scaling import Scaling
from jclf.training.terms import reference_columns, term_names, to_user_units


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


def coefficients(params: dict[str, np.ndarray], columns: Sequence[str]) -> pd.DataFrame:
    """In the user's units: a row per term, with the intercept last, and a column per output."""
    convert = to_user_units(Scaling.of(params), params["terms"])
    return pd.DataFrame(convert @ params["coefficients"], index=term_names(params["terms"], columns))


def summarise(params: dict[str, np.ndarray], encoding: Encoding, schema: Schema, classes: np.ndarray) -> Summary:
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
    if params["imputed"]:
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


def _culprits(params: dict[str, np.ndarray], encoding: Encoding, schema: Schema) -> list[str]:
    """The separating terms. When all the levels of a column move together, the cause is its reference level."""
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


def _notes(params: dict[str, np.ndarray], encoding: Encoding, schema: Schema, classes: np.ndarray) -> Iterator[str]:
    other, *modelled = classes.tolist()
    yield f"The coefficients are log-odds of {listing(modelled)} against {other!r}."
    if references := _reference_levels(encoding, schema):
        yield f"Reference levels: {', '.join(references[source] for source in sorted(references))}."
    used, left_out = params["rows"].tolist()
    if used:
        yield f"Fitted on {counted(used, 'row')}" + (f"; left out {left_out:,} with blanks." if left_out else ".")
    if params["sandwich"]:
        yield "The standard errors are sandwich (HC3) errors, because the classes are weighted."
