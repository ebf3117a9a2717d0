"""Made-up rows that resemble the training rows. Explanations compare with them, so no real row need be saved."""

import numpy as np
from jaxtyping import Float, Num

from jclf.data.schema import Schema

ROWS, ENOUGH_ROWS = 32, 1_000


def background_of(schema: Schema, x: Num[np.ndarray, "rows columns"]) -> Float[np.ndarray, "made_up columns"]:
    """For images, their mean. For a table, each column's quantiles, in an order that keeps the correlations."""
    if schema.image_shape:
        return x.mean(axis=0, keepdims=True, dtype=np.float64)
    x = x[np.random.default_rng(0).permutation(len(x))[:ENOUGH_ROWS]] if len(x) > ENOUGH_ROWS else x
    count = int(np.clip(len(x) // 4, 1, ROWS))  # As many as there are real rows would be enough to work those out.
    by_column = np.ascontiguousarray(x.T, np.float64)
    rising = np.sort(by_column, axis=1)  # Blanks come last, and so get their share.
    middles = ((np.arange(count) + 0.5) * (len(x) - 1) / count).astype(int)
    lower, upper = rising[:, middles], rising[:, np.minimum(middles + 1, len(x) - 1)]
    is_number = np.array([[column.is_number] for column in schema.columns])
    quantiles = np.where(is_number, lower / 2 + upper / 2, lower)  # A number that only one row has stays its own.

    # A random mixture of all the rows' ranks is no row in particular, yet its columns vary together as theirs do.
    ranks = np.array([_ranks(own, values) for own, values in zip(rising, by_column, strict=True)])
    mixtures = (ranks - len(x)) @ np.random.default_rng(0).normal(size=(len(x), count))
    return np.take_along_axis(quantiles, mixtures.argsort(axis=1).argsort(axis=1), axis=1).T.copy()


def _ranks(rising: Float[np.ndarray, " rows"], values: Float[np.ndarray, " rows"]) -> np.ndarray:
    """From 0 to twice the rows, and equal for equal values."""
    return np.searchsorted(rising, values, "left") + np.searchsorted(rising, values, "right")
