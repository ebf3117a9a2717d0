"""Have new rows drifted from the training rows? Both are asked the same questions, such as "is the age from 20 to 38?".

A column has drifted if the share that answer yes has moved by enough to matter, and by more than chance.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int, Num

from jclf.data.schema import UNSEEN, Column, Schema
from jclf.data.wording import Note

TAILS = np.array([0, 0.01, 0.03, 0.1, 0.25, 0.4, 0.5])
"""A number is asked whether it is below, above or between the quantiles that leave these shares at each end."""
RANGES = 3 * len(TAILS)
FALSE_ALARMS = 0.03
"""The most that unchanged samples may get a warning, over all the columns and questions together."""
SMALLEST_CHANGE = 0.15
"""Cohen's h. It takes a share of 50% to 57.5%, or one of 1% to 3%."""
MOST_CELLS, MOST_ROWS = 500_000, 5_000
Measures = Float[np.ndarray, "rows measures"]


class Census(NamedTuple):
    """How the training rows answered. The last question is whether the cell is blank."""

    lows: Float[np.ndarray, "ranges measures"]
    highs: Float[np.ndarray, "ranges measures"]
    counts: Int[np.ndarray, "ranges+1 measures"]
    rows: Int[np.ndarray, ""]
    redundancy: Float[np.ndarray, " measures"]
    """How many rows tell as much as one independent row would. Over 1 where the rows of a subject are alike."""


def sample_of(rows: np.ndarray, width: int) -> np.ndarray:
    """More rows would take longer, and show nothing more."""
    most = int(np.clip(MOST_CELLS // width, 1_000, MOST_ROWS))
    return rows if len(rows) <= most else rows[np.random.default_rng(0).choice(len(rows), most, replace=False)]


def census_of(schema: Schema, x: Num[np.ndarray, "rows columns"], units: Int[np.ndarray, " rows"] | None) -> Census:
    """`units` are equal for the rows that depend on each other."""
    columns, values = _measures(schema, x)
    rising, last = np.sort(values, axis=0), np.maximum(0, np.count_nonzero(~np.isnan(values), axis=0) - 1)
    places = (TAILS[:, None] * last).astype(int)
    lower, upper = np.take_along_axis(rising, places, axis=0), np.take_along_axis(rising, last - places, axis=0)
    endless = np.full_like(lower, np.inf)
    lows, highs = np.vstack([-endless, lower, lower]), np.vstack([upper, endless, upper])
    singletons = {}
    for index, column in enumerate(columns):
        if column.levels is not None:
            sizes = np.bincount(values[values[:, index] >= 0, index].astype(int), minlength=RANGES)
            commonest = np.argsort(-sizes, kind="stable")[: RANGES - 1]
            lows[:, index] = highs[:, index] = [UNSEEN, *commonest]
            singletons[index] = np.count_nonzero(sizes == 1)
    counts = np.array([yes.sum(axis=0) for yes in _answers(lows, highs, values)])
    # Left out in turn, these are the training rows whose category would be new (Good and Turing's estimate).
    counts[0, list(singletons)] = list(singletons.values())
    return Census(lows, highs, counts, np.array(len(values)), _redundancy(_answers(lows, highs, values), units))


def _redundancy(
    answers: Iterator[np.ndarray], units: Int[np.ndarray, " rows"] | None
) -> Float[np.ndarray, " measures"]:
    """The largest design effect of any question: how much more its count varies than with independent rows."""
    if units is None or len(np.unique(units)) == len(units):
        return np.ones(next(answers).shape[1])
    effects = []
    for yes in answers:
        surprise = pd.DataFrame(yes - yes.mean(axis=0))
        effects.append(((surprise.groupby(units).sum() ** 2).sum() / (surprise**2).sum()).fillna(1))
    return np.maximum(1, np.max(effects, axis=0))


def find_drift(schema: Schema, census: Census, x: Num[np.ndarray, "rows columns"]) -> pd.DataFrame:
    """A row for each column that has drifted, with the question on which it moved most."""
    columns, values = _measures(schema, sample_of(x, schema.width))
    counts = np.array([yes.sum(axis=0) for yes in _answers(census.lows, census.highs, values)])
    before, now = census.counts / census.rows, counts / len(values)
    change = 2 * np.abs(np.arcsin(np.sqrt(now)) - np.arcsin(np.sqrt(before)))
    # Fewer new categories than expected are no drift: the model knows more of them than were counted.
    change[0, (census.lows[0] == UNSEEN) & (now[0] < before[0])] = 0
    p = np.ones(counts.shape)
    # The change has a variance of about 1 / rows + 1 / new rows, so most questions need no exact test.
    if (suspect := change > max(SMALLEST_CHANGE, 2.5 * np.sqrt(1 / census.rows + 1 / len(values)))).any():
        table = census.counts, census.rows, counts, len(values)
        p[suspect] = _fisher(
            *(np.broadcast_to(np.round(n / census.redundancy), p.shape)[suspect].astype(int) for n in table)
        )
    moved = np.where(p < FALSE_ALARMS / p.size, np.abs(now - before), 0)
    moved[-1] *= 2  # More blanks leave fewer rows in every range, and it is the blanks that should be named.

    found = {}
    for index in sorted(np.flatnonzero(moved.any(axis=0)), key=lambda index: -moved[:, index].max()):
        cell = question, _ = moved[:, index].argmax(), index
        what = "blank" if question == RANGES else _in_words(columns[index], census.lows[cell], census.highs[cell])
        found[columns[index].name] = what, before[cell], now[cell], p[cell]
    table = pd.DataFrame.from_dict(found, orient="index", columns=["values", "training", "now", "p"])
    return table.rename_axis("column")


def drift_notes(drift: pd.DataFrame, most: int = 12) -> Iterator[Note]:
    for name, what, before, now, _ in drift.head(most).itertuples():
        yield Note(
            "drift", f"{name!r} has drifted: it is {what} in {now:.0%} of these rows, and {before:.0%} in training."
        )
    if len(drift) > most:
        yield Note("drift", f"So have {len(drift) - most:,} more columns.")


def _measures(schema: Schema, x: Num[np.ndarray, "rows columns"]) -> tuple[list[Column], Measures]:
    """One for each source column."""
    if schema.image_shape:
        columns, values = [Column("brightness"), Column("contrast")], np.column_stack([x.mean(axis=1), x.std(axis=1)])
    else:
        firsts = [places[0] for places in schema.places.values()]
        columns, values = [schema.columns[first] for first in firsts], x[:, firsts].astype(np.float64)
        for index, column in enumerate(columns):
            if column.word is not None:
                values[:, index] = x[:, schema.places[column.name]].sum(axis=1)
    return columns, values.astype(np.float64, copy=False)


def _answers(lows: np.ndarray, highs: np.ndarray, values: Measures) -> Iterator[Bool[np.ndarray, "rows measures"]]:
    """The ranges allow for rounding to float32, unless that is a good part of a column's span."""
    span = np.abs(highs[0] - lows[-len(TAILS)])
    for low, high in zip(lows, highs, strict=True):
        below, above = (np.minimum(2e-7 * np.abs(end), np.where(span > 0, span / 1e3, 1e-6)) for end in (low, high))
        yield (low - below <= values) & (values <= high + above)
    yield np.isnan(values)


def _fisher(before: np.ndarray, rows: np.ndarray, now: np.ndarray, new_rows: np.ndarray) -> np.ndarray:
    """Fisher's exact test, as twice the smaller tail."""
    from scipy.stats import hypergeom

    shuffled = hypergeom(rows + new_rows, before + now, new_rows)
    return np.fmin(1, 2 * np.minimum(shuffled.cdf(now), shuffled.sf(now - 1)))


def _in_words(column: Column, low: float, high: float) -> str:
    if column.levels is not None:
        return "a new category" if low == UNSEEN else repr(column.levels[int(low)])

    text = column.text_of
    if low == -np.inf or high == np.inf:
        amount = f"at most {text(high)}" if low == -np.inf else f"at least {text(low)}"
    else:
        amount = text(low) if low == high else f"from {text(low)} to {text(high)}"
    return amount if column.word is None else f"a text with {amount} known words"
