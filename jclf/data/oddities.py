"""Values that deserve a word: blanks, extremes, columns that vary only by rounding, and the unheard-of."""

from collections.abc import Iterator, Mapping
from itertools import islice

import numpy as np
from jaxtyping import Bool, Num

from jclf.data.extremes import find_tails
from jclf.data.schema import UNSEEN, Schema
from jclf.data.wording import Note, counted, listing, some_rows

MOST_UNNAMED_COLUMNS = 256
_MOST_NOTES = 12


def has_measurements(schema: Schema) -> bool:
    """False for images and for wide arrays, such as spectra, in which no single column carries much."""
    narrow = bool(schema.source_columns) or schema.width <= MOST_UNNAMED_COLUMNS
    return narrow and not schema.image_shape and not schema.byte_valued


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
) -> Iterator[Note]:
    """What default preprocessing is going to do about blanks, rounding and extreme values."""
    if not has_measurements(schema):
        return
    names, blanks = [column.name for column in schema.columns], np.isnan(x).sum(axis=0)
    if blanks.any():
        most_first = np.argsort(-blanks, kind="stable")[: np.count_nonzero(blanks)]
        counts = [f"{blanks[index]:,} in {names[index]!r}" for index in most_first]
        more = f" and some in {counted(len(counts) - 8, 'more column')}" if len(counts) > 8 else ""
        effect = "Models fill them in, and learn from where they are."
        yield Note("blanks", f"Blank cells: {', '.join(counts[:8])}{more}. {effect}")
    low, high = np.fmin.reduce(x).astype(np.float64), np.fmax.reduce(x).astype(np.float64)
    for index in np.flatnonzero(only_rounding_varies(x, low, high) & (low < high)):
        yield Note("rounding", f"{names[index]!r} varies only by rounding, so it counts as constant.")

    found = find_tails(x, schema.numeric)
    for tails in islice(found, _MOST_NOTES):
        values = x[:, tails.source]
        extreme = np.flatnonzero(np.any(tails.beyond(values), axis=0))
        cells = ", ".join(f"{values[row]:.10g} in {row_word} {row_names[row]}" for row in extreme[:12])
        codes = " and ".join(f"{code:.10g}" for code in tails.codes(values))
        effect = f"take {codes} as a code, and learn what it means" if codes else "pull them in, keeping their order"
        yield Note(
            "extreme",
            f"{names[tails.source]!r} has {counted(len(extreme), 'cell')} far from all the others: {cells}"
            f"{' and more' * (len(extreme) > 12)}. By default, models {effect}.",
        )
    if others := [names[tails.source] for tails in found]:
        yield Note("extreme", f"So do {listing(others)}.")


def notes_on_new_rows(schema: Schema, x: Num[np.ndarray, "rows columns"], row_names: np.ndarray) -> Iterator[Note]:
    """Name what makes a prediction doubtful: empty rows and columns, and values as after a change of units."""
    if not schema.columns:
        return
    blank = np.isnan(x)
    if (empty := blank.all(axis=1)).any():
        yield Note(
            "empty_row",
            f"Every cell is blank in {some_rows(row_names[empty])}. The prediction there rests on nothing.",
        )
    if not empty.all() and (names := [schema.columns[index].name for index in np.flatnonzero(blank.all(axis=0))]):
        yield Note(
            "empty_column",
            f"Every row is blank in {listing(names)} ({some_rows(row_names)}), so the predictions do without it.",
        )
    (lows, highs), far = schema.ranges, _far_out(schema, x)
    for index in np.flatnonzero(far.any(axis=0))[:_MOST_NOTES]:
        own, text = far[:, index], schema.columns[index].text_of
        yield Note(
            "far",
            f"{schema.columns[index].name!r} has {counted(own.sum(), 'value')} far outside its training range of "
            f"{text(lows[index])} to {text(highs[index])}, such as {text(x[own.argmax(), index])} "
            f"({some_rows(row_names[own])}). Check its units.",
        )


def doubts_by_row(schema: Schema, x: Num[np.ndarray, "rows columns"], texts: Mapping[str, np.ndarray]) -> np.ndarray:
    """For each row, such as "blank: age, fare; unseen: port". It is empty if nothing is amiss."""
    doubts = np.full(len(x), "", object)
    if not schema.columns:
        return doubts
    names = np.array([column.name for column in schema.columns], object)
    is_category = np.array([column.levels is not None for column in schema.columns])
    kinds = {"blank": np.isnan(x), "unseen": (x == UNSEEN) & is_category, "far out": _far_out(schema, x)}
    for name in texts.keys() & schema.places.keys():  # A text is unseen if it has no known word.
        places, is_blank = schema.places[name], texts[name] == ""
        kinds["blank"][:, places[0]], kinds["unseen"][:, places[0]] = is_blank, ~(is_blank | x[:, places].any(axis=1))
    for row in np.flatnonzero(np.any([cells.any(axis=1) for cells in kinds.values()], axis=0)):
        doubts[row] = "; ".join(
            f"{kind}: {', '.join(names[own[row]])}" for kind, own in kinds.items() if own[row].any()
        )
    return doubts


def _far_out(schema: Schema, x: Num[np.ndarray, "rows columns"]) -> Bool[np.ndarray, "rows columns"]:
    """Three times the training range beyond it or, in most of the rows, a twentieth of its lowest value."""
    lows, highs = schema.ranges
    with np.errstate(over="ignore", invalid="ignore"):
        far = (x < lows - 3 * (highs - lows)) | (x > highs + 3 * (highs - lows))
    shrunk = (x > 0) & (x < lows / 20)
    return (far | shrunk & (shrunk.sum(axis=0) > len(x) / 2)) & (lows < highs)
