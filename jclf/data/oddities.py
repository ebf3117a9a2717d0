"""Values that would mislead a model: wild cells, columns that vary only by rounding, and the unheard-of."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from jaxtyping import Bool, Float, Num

from jclf.data.schema import Schema
from jclf.data.wording import counted

WILD_GAP = 10
"""A wild cell lies beyond an empty stretch this many times as wide as the values on the other side of it."""
_MOST_UNNAMED_COLUMNS = 256


def has_measurements(schema: Schema) -> bool:
    """False for images and for wide arrays, such as spectra, in which no single column carries much."""
    narrow = bool(schema.source_columns) or schema.width <= _MOST_UNNAMED_COLUMNS
    return narrow and not schema.image_shape and not schema.byte_valued


def fences(values: Float[np.ndarray, " rows"]) -> tuple[float, float]:
    """The bounds outside which a value is wild, such as a slip of 999999 or a code of −9999. Infinite if none is."""
    known = values[~np.isnan(values)].astype(np.float64)
    distinct = np.unique(known)
    if len(known) < 20 or len(distinct) < 3:
        return -np.inf, np.inf
    low, high = -_upper_fence(-distinct[::-1]), _upper_fence(distinct)
    # What a third of the rows do is not wild.
    return (low if np.mean(known < low) < 1 / 3 else -np.inf), (high if np.mean(known > high) < 1 / 3 else np.inf)


def _upper_fence(distinct: Float[np.ndarray, " values"]) -> float:
    """Look for the first wide gap among the highest tenth. Widths leave out the lowest, which may be wild too."""
    tenth = len(distinct) // 10
    top = distinct[-max(1, tenth) - 1 :]
    with np.errstate(over="ignore"):
        reach = top[:-1] + WILD_GAP * (top[:-1] - distinct[tenth])
    beyond = top[1:] > reach
    return float(reach[beyond.argmax()]) if beyond.any() else np.inf


def only_rounding_varies(
    x: Num[np.ndarray, "rows columns"], low: np.ndarray, high: np.ndarray
) -> Bool[np.ndarray, " columns"]:
    """True for columns like 0.3 and 0.1 + 0.2, and for constant ones. `low` and `high` are their extremes."""
    size = np.maximum(np.abs(low), np.abs(high))
    constant = high - low <= size * (5e-7 if x.dtype == np.float32 else 1e-13)
    with np.errstate(over="ignore"):
        once_float32 = (low.astype(np.float32) == high) | (high.astype(np.float32) == low)
    constant |= once_float32 & (low % 1 != 0) & (high % 1 != 0)
    # What is left of 0.1 + 0.2 − 0.3 is a few whole bits. A real measurement that small would not be.
    for column in np.flatnonzero(~constant & (size < 1e-12)):
        constant[column] = not np.nansum(x[:, column] * 2.0**64 % 1)
    return constant


def notes_on_training_rows(
    schema: Schema, x: Num[np.ndarray, "rows columns"], row_names: np.ndarray, row_word: str = "row"
) -> Iterator[str]:
    """What default preprocessing is going to do about blanks, wild cells and rounding."""
    if not has_measurements(schema):
        return
    blanks = np.isnan(x).sum(axis=0)
    if blanks.any():
        most_first = np.argsort(-blanks, kind="stable")[: np.count_nonzero(blanks)]
        counts = [f"{blanks[index]:,} in {schema.columns[index].name!r}" for index in most_first]
        more = f" and some in {counted(len(counts) - 8, 'more column')}" if len(counts) > 8 else ""
        yield f"Blank cells: {', '.join(counts[:8])}{more}. Models fill them in, and learn from where they are."
    low, high = np.fmin.reduce(x).astype(np.float64), np.fmax.reduce(x).astype(np.float64)
    rounding = only_rounding_varies(x, low, high) & (low < high)
    for index, column in enumerate(schema.columns):
        if rounding[index]:
            yield f"{column.name!r} varies only by rounding, so it counts as constant."
        elif column.levels is None:
            values = x[:, index]
            lowest, highest = fences(values)
            if len(wild := np.flatnonzero((values < lowest) | (values > highest))):
                cells = ", ".join(f"{values[row]:.10g} in {row_word} {row_names[row]}" for row in wild[:12])
                yield (
                    f"{column.name!r} has {counted(len(wild), 'cell')} far from all the others: {cells}"
                    f"{' and more' * (len(wild) > 12)}. By default, models take such cells as blank."
                )


def notes_on_new_rows(schema: Schema, x: Num[np.ndarray, "rows columns"]) -> Iterator[str]:
    """Name the columns that lie far outside their training range, as they would after a change of units."""
    for column, values in zip(schema.columns, x.T, strict=False):
        low, high = column.reading.low, column.reading.high
        if low is None or high is None or low == high:
            continue
        far = (values < low - 3 * (high - low)) | (values > high + 3 * (high - low))
        if (shrunk := (values > 0) & (values < low / 20)).mean() > 0.5:
            far |= shrunk
        if far.any():
            yield (
                f"{column.name!r} has {counted(far.sum(), 'value')} far outside its training range of {low:.6g} to "
                f"{high:.6g}, such as {values[far.argmax()]:.6g}. Check its units."
            )
