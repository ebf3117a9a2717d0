"""The terms of a linear or polynomial score, and the way back from scaled features to the user's units."""

import itertools
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import DTypeLike

from jclf.data.encoding import BLANK, CODE, Encoding
from jclf.training.devices import aligned_zeros
from jclf.training.examples import Encoded
from jclf.training.scaling import Scaling, row_blocks

Terms = Int[np.ndarray, "terms degree"]
"""Each row lists the columns that a term multiplies together, filled up with −1. The intercept is implied."""


def reference_columns(encoding: Encoding) -> list[int]:
    """The first indicator of each category that has several."""
    sources, widths = encoding.sources, Counter(encoding.sources)
    firsts = [i for i, source in enumerate(sources) if i == 0 or sources[i - 1] != source]
    return [i for i in firsts if encoding.levels[i] not in (None, BLANK, CODE) and widths[sources[i]] > 1]


def terms_up_to(degree: int, encoding: Encoding, reference_levels: bool) -> Terms:
    """With `reference_levels`, each category's first level is left to the intercept, as in R."""
    sources, indicator = encoding.sources, encoding.indicator
    references = reference_columns(encoding) if reference_levels else []
    columns = [i for i in range(len(sources)) if i not in references]
    terms = [
        (*term, *[-1] * (degree - power))
        for power in range(1, degree + 1)
        for term in itertools.combinations_with_replacement(columns, power)
        # An indicator times a column from the same source is zero, or a multiple of the indicator.
        if not any(indicator[b] and sources[a] == sources[b] for a, b in itertools.pairwise(term))
    ]
    return np.array(terms, np.int32).reshape(-1, degree)


def design(
    x: Encoded, scaling: Scaling, terms: Terms, dtype: DTypeLike, shape: tuple[int, int] | None = None
) -> Float[np.ndarray, "rows columns"]:
    """The terms' values, any padding, and a last column of ones."""
    shape = shape or (len(x), len(terms) + 1)
    if terms.shape == (x.shape[1], 1):
        matrix = scaling.apply(x, dtype, shape)
    else:
        matrix = aligned_zeros(shape, dtype)
        for rows in row_blocks(matrix[: len(x)]):
            factors = np.pad(scaling.apply(x[rows], np.float64), ((0, 0), (0, 1)), constant_values=1)
            matrix[rows, : len(terms)] = factors[:, terms].prod(axis=2)
    matrix[:, -1] = 1
    return matrix


def to_user_units(scaling: Scaling, terms: Terms) -> Any:
    """The sparse matrix that turns coefficients of scaled terms into those of raw ones, intercept last."""
    from scipy.sparse import coo_array

    products = [tuple(column for column in term if column >= 0) for term in terms.tolist()] + [()]
    place = {product: index for index, product in enumerate(products)}
    entries = []
    for index, product in enumerate(products):
        # Π stretch · (x − centre), multiplied out: each factor gives either its x or its −centre.
        for takes_x in itertools.product([True, False], repeat=len(product)):
            factors = np.where(takes_x, 1, -scaling.centre[list(product)]) * scaling.stretch[list(product)]
            entries.append((factors.prod(), place[tuple(itertools.compress(product, takes_x))], index))
    values, rows, columns = zip(*entries, strict=True)
    return coo_array((values, (rows, columns)), shape=(len(products),) * 2).tocsr()


def term_names(terms: Terms, columns: Sequence[str]) -> list[str]:
    powers = (Counter(column for column in term if column >= 0) for term in terms.tolist())
    names = [" * ".join(columns[c] + (f"^{n}" if n > 1 else "") for c, n in term.items()) for term in powers]
    return [*names, "(intercept)"]
