"""What a model learned, and why it gave an answer. Both need only its probabilities."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Num

from jclf.data.arrays import spelt_out
from jclf.data.extremes import find_tails
from jclf.data.names import match_name, suggestion
from jclf.data.schema import Schema
from jclf.data.wording import listing, set_apart
from jclf.errors import InputError
from jclf.fitted.shapley import CELLS_AT_ONCE, shapley_values
from jclf.training.examples import Labels, Probabilities

Predict = Callable[[np.ndarray], Probabilities]
Rows = Num[np.ndarray, "rows columns"]
MOST_VALUES, MOST_WORDS = 32, 100
MOST_MIXTURES = 20_000
"""For one row and order. A table so wide that it would take more uses fewer background rows."""


def explain_table(predict: Predict, schema: Schema, x: Rows, classes: Labels, background: Rows, orders: int) -> Any:
    owners = pd.factorize(np.array([column.name for column in schema.columns], object))[0]
    background = background[: max(4, MOST_MIXTURES // (2 * len(schema.places)))]
    shares, baseline = shapley_values(predict, x, classes, background, owners, orders)
    return pd.DataFrame(shares, columns=set_apart(schema.places, ["baseline"])).assign(baseline=baseline)


def effects(predict: Predict, schema: Schema, x: Rows, column: str, known: Rows) -> pd.DataFrame:
    """Partial dependence (Friedman, 2001): give every row one value, and average the probabilities.

    The values to try are taken from the rows `known`.
    """
    if schema.image_shape:
        raise InputError("Effects are for the columns of a table. For images, explain gives a map.")
    if (name := match_name(str(column), list(schema.places))) is None:
        names = list(schema.places)
        raise InputError(
            f"The model has no column {column!r}.{suggestion(str(column), names)} It has {listing(names)}."
        )
    places, own = np.array(schema.places[name]), schema.columns[schema.places[name][0]]
    if own.word is None:
        values = _values_to_try(known[:, places[0]], own.levels)
        places, index = places.repeat(len(values)), spelt_out(own, values)
    else:
        places = places[:MOST_WORDS]  # They are in order of frequency.
        values, index = np.ones(len(places)), [schema.columns[place].word for place in places]
    if not len(values):
        raise InputError(f"{name!r} is blank in all the rows, so there is no value to try.")

    totals: Any = 0.0
    step = max(1, CELLS_AT_ONCE // (len(values) * x.shape[1]))
    for first in range(0, len(x), step):
        changed = np.tile(x[first : first + step].astype(float), (len(values), 1, 1))
        changed[np.arange(len(values)), :, places] = values[:, None]
        by_class = predict(changed.reshape(-1, x.shape[1])).reshape(*changed.shape[:2], -1)
        totals += by_class.sum(axis=1, dtype=float)
    return pd.DataFrame(np.divide(totals, len(x)), index=pd.Index(list(index), name=name))


def _values_to_try(values: Float[np.ndarray, " rows"], levels: tuple[str, ...] | None) -> np.ndarray:
    """The categories or, of very many, the commonest. For a number, quantiles that leave out extremes and codes."""
    if levels is not None:
        sizes = np.bincount(values[values >= 0].astype(int), minlength=len(levels))
        return np.sort(np.argsort(-sizes, kind="stable")[:MOST_VALUES]).astype(float)
    values = values[~np.isnan(values)].astype(float)
    for tails in find_tails(values[:, None], [0]) if len(values) else ():
        values = values[~np.any(tails.beyond(values), axis=0)]
    if len(np.unique(values)) <= MOST_VALUES:
        return np.unique(values)
    return np.unique(np.quantile(values, np.linspace(0.01, 0.99, MOST_VALUES), method="nearest"))
