"""Rows that resemble the ones next to them, as in a time series or a file with several lines for each subject.

Shuffled folds would test each such row on a model that has seen its neighbours. Whole blocks are held out instead.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from jclf.data.dependence.consequence import SAMPLED_ROWS, Points, nearest_rows, split_or_whole
from jclf.data.dependence.guess import Codes, Guess, Rows, to_turn_off
from jclf.data.dependence.sets import first_rows, scrambled
from jclf.data.dependence.sorting import FEW_VALUES, unexplained_by_sorting

BLOCKS = 10
DEPENDENT = 0.5
"""Rows are suspected when neighbours differ by less than this share of what distant rows do."""
_MOST_COLUMNS = 32


class Order(NamedTuple):
    sequences: list[Int[np.ndarray, " rows"]]
    """The rows in order. A class that comes in a single stretch has a sequence to itself, or no fold could learn it."""
    columns: list[int]
    ranks: Float[np.ndarray, "rows columns"]
    moments: Float[np.ndarray, " rows"]

    def blocks(self, count: int) -> tuple[Codes, Float[np.ndarray, " rows"]]:
        """Cut each sequence into `count` blocks: each row's block, and how far along its sequence that lies, 0 to 1."""
        codes, places, used = np.empty(len(self.ranks), np.intp), np.empty(len(self.ranks)), 0
        for rows in self.sequences:
            own = min(count, len(rows))
            block = np.searchsorted(self._cuts(rows, own), np.arange(len(rows)), side="right")
            codes[rows], places[rows] = used + block, (block + 0.5) / own
            used += own
        return codes, places

    def _cuts(self, rows: Int[np.ndarray, " rows"], count: int) -> list[int]:
        """Near each even cut, take the largest jump: that is where one subject ends and the next begins."""
        jumps = np.abs(np.diff(self.ranks[rows], axis=0)).mean(axis=1) + (np.diff(self.moments[rows]) != 0)
        slack = len(rows) // count // 4
        evenly = (len(rows) * part // count for part in range(1, count))
        return [cut - slack + int(jumps[cut - 1 - slack : cut + slack].argmax()) for cut in evenly]

    @property
    def stretch(self) -> Float[np.ndarray, " columns"]:
        """Weights under which the columns that change slowly count most, as for a model that leans on neighbours."""
        steps = np.abs(np.diff(self.ranks[np.concatenate(self.sequences)], axis=0)).mean(axis=0)
        return 1 / np.maximum(steps, 0.02)


class Sequence(NamedTuple):
    order: Order | None
    """None if holding out blocks would change nothing."""
    guess: Guess


def find_sequence(rows: Rows, identical: Codes) -> Sequence | None:
    """The order, among that of the file and those of its dates and serial numbers, in which rows depend most.

    Only distinct rows are evidence, since any sorting brings identical ones together.
    """
    distinct, mixed = np.sort(first_rows(identical)), scrambled(identical, rows.y)
    mixed = mixed[np.isin(mixed, distinct)]
    if len(distinct) < 30 or not (columns := _measured_columns(rows)):
        return None
    ranks, found = _ranks(rows.x[:, columns]), []
    for name, moments in [*rows.timelines.items(), (None, np.arange(len(rows)))]:
        in_order = mixed[np.argsort(moments[mixed], kind="stable")]
        if (ratio := _likeness(rows, in_order, columns, ranks[in_order], name)) is not None:
            found.append((ratio, name, moments))
    if not found:
        return None
    ratio, name, moments = min(found, key=lambda entry: entry[0])
    order = Order(_sequences(np.argsort(moments, kind="stable"), rows.y), columns, ranks, moments)

    readings = split_or_whole((ranks * order.stretch)[mixed], rows.y[mixed], order.blocks(BLOCKS)[0][mixed])
    # Ten blocks are too few to judge the noise by, and wrongly shuffling is the worse mistake.
    matters = readings._replace(sets=np.arange(len(readings.sets))).differ(sureness=1)
    suspected = (
        f"In the order of {'the file' if name is None else repr(name)}, the rows look like a time series or like "
        "several rows for each subject"
    )
    evidence = f"neighbours differ only {ratio:.0%} as much as distant rows, and {readings}"
    action = "Whole blocks of rows were held out." if matters else None
    flag = to_turn_off("sequence", "To shuffle") if matters else "To hold out stretches, number them in --groups."
    return Sequence(order if matters else None, Guess("sequence", suspected, evidence, action, flag, matters))


def lie_among(order: Order, train: np.ndarray, new: np.ndarray) -> bool:
    """Whether new rows are as near the sequence as its rows are to their neighbours, and so are part of it."""
    both = _ranks(np.concatenate([train[:, order.columns], new[:, order.columns]])) * order.stretch
    points, others = both[: len(train)], both[len(train) :][:: 1 + len(new) // SAMPLED_ROWS]
    asked = np.arange(0, len(train), 1 + len(train) // SAMPLED_ROWS)

    def distance(queries: Points, query_sets: Codes, sets: Codes) -> float:
        return float(np.median(nearest_rows(queries, points, query_sets, sets)[0]))

    to_neighbours, to_other_blocks = (
        distance(points[asked], sets[asked], sets) for sets in (np.arange(len(train)), order.blocks(BLOCKS)[0])
    )
    from_new_rows = distance(others, np.ones(len(others), int), np.zeros(len(train), int))
    return to_other_blocks > 1.3 * to_neighbours and from_new_rows**3 < to_neighbours**2 * to_other_blocks


def _ranks(x: np.ndarray) -> Float[np.ndarray, "rows columns"]:
    return pd.DataFrame(x).rank(pct=True).fillna(0.5).to_numpy()


def _measured_columns(rows: Rows) -> list[int]:
    """Some of the columns with many values. Those with few come in runs in any table that is laid out tidily."""
    columns, sample = rows.schema.columns, np.random.default_rng(0).permutation(len(rows))[:5_000]
    numeric = [c for c in range(rows.x.shape[1]) if not columns or columns[c].levels is None]
    found: list[int] = []
    for column in np.random.default_rng(0).permutation(numeric).tolist():
        if len(found) < _MOST_COLUMNS and len(np.unique(rows.x[sample, column])) > FEW_VALUES:
            found.append(column)
    return found


def _likeness(
    rows: Rows, in_order: np.ndarray, columns: list[int], ranks: np.ndarray, name: str | None
) -> float | None:
    """As `_dependence`, on what is left of the columns once any sorting of the table is taken out."""
    y = rows.y[in_order]
    is_date = np.array([bool(rows.schema.columns) and rows.schema.columns[c].reading.kind == "date" for c in columns])
    if _dependence(ranks, y, is_date, was_sorted=False) is None:
        return None
    by_date = name is not None and name not in rows.ids
    rest, free = unexplained_by_sorting(rows.schema, rows.x[in_order], y, columns, ranks, by_date)
    kept = free | is_date
    if not kept.any():
        return None
    return _dependence(np.where(is_date, ranks, rest)[:, kept], y, is_date[kept], was_sorted=not free.all())


def _dependence(
    ranks: Float[np.ndarray, "rows columns"], y: Codes, is_date: Bool[np.ndarray, " columns"], was_sorted: bool
) -> float | None:
    """The gap between neighbours over that between distant rows, if no shuffled table would have one so small.

    Rows are compared within their class, so that sorting by class has no effect.
    """
    lag = int(np.clip(len(y) // 20, 8, 50))
    by_class = [ranks[y == label] for label in np.flatnonzero(np.bincount(y) > 2 * lag)]
    if not by_class:
        return None
    steps = np.concatenate([np.diff(rows, axis=0) for rows in by_class])
    far = np.concatenate([np.abs(rows[lag:] - rows[:-lag]) for rows in by_class]).mean(axis=0)
    ratios = np.divide(np.abs(steps).mean(axis=0), far, out=np.ones_like(far), where=far > 0)

    evidence = []  # each a ratio, and the limit under which it counts
    if not is_date.all():
        typical = np.median(ratios[~is_date])
        nearer, distant = (_gap_to_nearer_side(by_class, ~is_date, step) for step in (1, lag))
        evidence += [(typical, DEPENDENT), (nearer / distant if distant else 1, DEPENDENT)]
    if _come_in_runs(y):
        # Neighbours share their labels too, so weaker likeness, or one drifting column, is enough to leak them.
        evidence.append((ratios.min(), 0.3))
        evidence += [] if was_sorted or is_date.all() else [(typical, 0.8)]
    by_chance = 1 - 3.5 / np.sqrt(len(steps))
    return next((float(ratio) for ratio, limit in evidence if ratio < min(limit, by_chance)), None)


def _gap_to_nearer_side(by_class: list[np.ndarray], columns: np.ndarray, step: int) -> float:
    """With two rows to a subject, a row resembles only the one before it or only the one after."""
    gaps = [np.abs(rows[step:, columns] - rows[:-step, columns]).mean(axis=1) for rows in by_class]
    return float(np.concatenate([np.minimum(own[step:], own[:-step]) for own in gaps]).mean())


def _come_in_runs(y: Codes) -> bool:
    """Whether labels change far less often than they would by chance, without just being sorted."""
    changes, shares = np.count_nonzero(np.diff(y)), np.bincount(y) / len(y)
    expected = len(y) * (1 - shares @ shares)
    return bool(np.count_nonzero(shares) <= changes < min(0.65 * expected, expected - 2.5 * np.sqrt(expected)))


def _sequences(rows: Int[np.ndarray, " rows"], y: Codes) -> list[Int[np.ndarray, " rows"]]:
    labels = y[rows]
    stretches = np.bincount(labels[np.flatnonzero(np.diff(labels, prepend=-1))])
    sequence = np.where(stretches[labels] == 1, labels, -1)
    return [rows[sequence == own] for own in np.unique(sequence)]
