"""Rows that SMOTE has made up. Each lies on the segment between two real rows of its class, and gives them away.

Real rows line up too: in tables of counts and ratios, along a spectrum, or with the severity of an illness. So lining
up only raises the suspicion, and a row is left out on the proof of `_proven`.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Num

from jclf.data.dependence.consequence import SAMPLED_ROWS, Points, sketch
from jclf.data.dependence.guess import Codes, Guess, Rows, to_turn_off
from jclf.data.dependence.sets import first_rows, scrambled
from jclf.data.wording import some_rows

NEIGHBOURS = 25
_TESTED_ROWS = 100
_MOST_CLASSES = 50


class MadeUp(NamedTuple):
    rows: Bool[np.ndarray, " rows"]
    guess: Guess


class _Segments(NamedTuple):
    """For each of some rows, the segment between two others that passes closest to it."""

    ends: Int[np.ndarray, "rows 2"]
    along: Float[np.ndarray, " rows"]
    """How far along it the row lies, from 0 to 1."""
    miss: Float[np.ndarray, " rows"]
    """How far from it, where 1 is the most that rounding explains."""
    length: Float[np.ndarray, " rows"]
    """In the same unit."""
    clearance: Float[np.ndarray, " rows"]
    """How far most of the nearest other rows keep from its line, in the same unit."""


class _Cloud(NamedTuple):
    """The rows of a class. SMOTE picks neighbours on the columns as it got them, which may have been scaled or not."""

    scaled: Points
    unscaled: Points

    @classmethod
    def of(cls, x: np.ndarray) -> "_Cloud":
        dimensions = 48 if len(x) <= 3_000 else 12  # More keep neighbours truer, but make their search slow.
        return cls(*(sketch(x, x[:SAMPLED_ROWS], scaled, dimensions) for scaled in (True, False)))


def find_made_up(rows: Rows, identical: Codes) -> MadeUp | None:
    if rows.x.dtype.kind != "f" or rows.y.max() >= _MOST_CLASSES:
        return None
    order = scrambled(identical, rows.y)
    distinct = order[np.sort(first_rows(identical[order]))]
    # Interpolating leaves fractions. Categories, and columns that were rounded again afterwards, are off the line.
    fractional = (rows.x[distinct[:2_000]] % 1 > 0).any(axis=0) & ~np.isnan(rows.x.min(axis=0))
    classes = [distinct[rows.y[distinct] == label] for label in np.flatnonzero(np.bincount(rows.y[distinct]) >= 15)]
    if fractional.sum() < 2 or len(classes) < 2:
        return None

    def values(members: np.ndarray) -> np.ndarray:
        return rows.x[members] if fractional.all() else rows.x[np.ix_(members, fractional)]

    clouds, everyone = [_Cloud.of(values(members)) for members in classes], [np.arange(len(own)) for own in classes]
    shares = [_lie_between(c, own[:_TESTED_ROWS], own, 1e-5).mean() for c, own in zip(clouds, everyone, strict=True)]
    # Nobody oversamples the largest class, so it shows how honest rows of this table behave.
    largest_clean = max((len(own) for own, share in zip(classes, shares, strict=True) if share < 0.05), default=0)
    made = np.zeros(len(distinct), bool)
    for members, own, share in zip(classes, clouds, shares, strict=True):
        if share >= 0.15 and 0.8 * len(members) <= largest_clean:
            made[identical[members[_proven(values(members).astype(np.float64), own)]]] = True
    if not made.any():
        return None
    made = made[identical]
    suspected = f"{made.sum():,} of the {len(rows):,} rows ({some_rows(rows.names[made])}) look made up by SMOTE"
    evidence = "to its last digit, each lies between two other rows of its class, on segments that run every way"
    action = (
        "They were left out. Some may have been missed, so the error may still be too low: sweep the original rows if "
        "you have them."
    )
    return MadeUp(made, Guess("made_up", suspected, evidence, action, to_turn_off("made_up", "If they are real"), True))


def _proven(x: Num[np.ndarray, "rows columns"], cloud: _Cloud) -> Int[np.ndarray, " made"]:
    """The rows of one class that only interpolation explains."""
    # A row's two ends may be crowded out of its neighbours by other made rows, until those are gone.
    real = np.arange(len(x))
    while len(real) > 2 and (between := _lie_between(cloud, real, real, 1e-4)).any():
        real = real[~between]
    suspects = np.delete(np.arange(len(x)), real)
    if len(real) < 5 or len(suspects) < 10:
        return suspects[:0]

    in_digits = x / _last_digits(x)
    segments = _closest_segments(in_digits, cloud, suspects, real)
    on_line = segments.miss <= 1
    count = int(on_line.sum())
    near_misses = int(np.count_nonzero(segments.miss <= 3)) - count
    # Rows that merely follow a line or a curve miss it by all sorts of amounts, and their neighbours follow it too.
    if count < max(10, len(suspects) / 2, 4 * near_misses) or np.median(segments.clearance[on_line]) < 3:
        return suspects[:0]

    ends, along, length = segments.ends[on_line], segments.along[on_line], segments.length[on_line]
    edges, corners = len(np.unique(np.sort(ends, axis=1), axis=0)), len(np.unique(ends))
    # SMOTE spreads its rows over a web, and so fills no segment before it has branched. Rays and paths do not.
    is_a_web = edges > 1.2 * corners or (count < 1.6 * edges and corners < 1.85 * edges)
    # It stops anywhere along a segment, and moves in every column. A grid, or a column stuck at its floor, does not.
    at_simple_fractions = np.abs(12 * along - np.round(12 * along)) < np.minimum(12 / length, 0.1)
    moving_columns = (np.abs(np.subtract(*in_digits[ends.T])) > 1).sum(axis=1)
    if not is_a_web or at_simple_fractions.mean() > 0.5 or np.mean(moving_columns < 2) > 0.1:
        return suspects[:0]
    return suspects[on_line]


def _last_digits(x: Float[np.ndarray, "rows columns"]) -> Float[np.ndarray, " columns"]:
    """What the last digit of each column's largest value is worth. Past six digits, float32 may have rounded it."""
    with np.errstate(divide="ignore"):
        powers = np.nan_to_num(np.floor(np.log10(np.abs(x))), neginf=0).clip(-300, 300)
    leading, digits = x / 10**powers, np.full(x.shape[1], 6)
    for count in range(5, 0, -1):
        digits[(np.abs(leading - leading.round(count - 1)) < 1e-6).all(axis=0)] = count
    return 10 ** (np.where(x == 0, -300, powers).max(axis=0) + 1 - digits)


def _closest_segments(in_digits: np.ndarray, cloud: _Cloud, asked: np.ndarray, real: np.ndarray) -> _Segments:
    ends, _, nearest = _most_opposite(cloud, asked, real)
    start = in_digits[ends[:, 0]]
    arrow = in_digits[ends[:, 1]] - start
    squares = np.maximum(np.square(arrow).sum(axis=1), 1e-300)
    # Rounding a row and its two ends moves it by a variance of at most 1/6 of a digit² in each column.
    allowance = (np.sqrt(in_digits.shape[1] - 1) + 2) / np.sqrt(6)

    def against_the_line(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        offset = in_digits[rows] - start
        along = (arrow * offset).sum(axis=1) / squares
        return along, np.linalg.norm(offset - along[:, None] * arrow, axis=1) / allowance

    along, miss = against_the_line(asked)
    clearance = np.median([against_the_line(rows)[1] for rows in nearest.T], axis=0)
    return _Segments(
        ends, along, np.where((along > 0) & (along < 1), miss, np.inf), np.sqrt(squares) / allowance, clearance
    )


def _lie_between(cloud: _Cloud, asked: np.ndarray, among: np.ndarray, chance: float) -> Bool[np.ndarray, " asked"]:
    """Whether each row has two neighbours in opposite directions.

    Rounding bends the line a little. The angle allowed is one that two neighbours meet with about this `chance`.
    """
    angle = min(0.15, chance ** (1 / (cloud.scaled.shape[1] - 1)))
    return _most_opposite(cloud, asked, among)[1] < -np.cos(angle)


def _most_opposite(cloud: _Cloud, asked: np.ndarray, among: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each row: the two neighbours that are most nearly opposite, the cosine between them, and the five nearest."""
    from scipy.spatial import KDTree

    count = min(NEIGHBOURS + 1, len(among))
    found = among[np.hstack([KDTree(view[among]).query(view[asked], count, workers=-1)[1] for view in cloud])]
    pairs, lowest = [], []
    for block in np.array_split(np.arange(len(asked)), 1 + len(asked) // 500):
        arrows = cloud.scaled[found[block]] - cloud.scaled[asked[block], None]
        arrows /= np.maximum(np.linalg.norm(arrows, axis=2, keepdims=True), 1e-300)
        cosines = (arrows @ arrows.transpose(0, 2, 1)).reshape(len(block), -1)
        places = np.column_stack(np.divmod(cosines.argmin(axis=1), found.shape[1]))
        pairs.append(np.take_along_axis(found[block], places, axis=1))
        lowest.append(cosines.min(axis=1))
    return np.concatenate(pairs), np.concatenate(lowest), found[:, :5]
