"""Rows that resemble the ones next to them, as in a time series or a file with several lines for each subject.

Shuffled folds would test each such row on a model that has seen its neighbours. Whole blocks are held out instead.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int, Num

from jclf.data.dependence.copies import Codes
from jclf.data.schema import Schema

DEPENDENT = 0.5
"""Rows count as dependent when neighbours differ by less than this share of what distant rows do."""
_MOST_COLUMNS = 32


class Order(NamedTuple):
    name: str | None
    """The column that puts the rows in this order, or None for the order of the file."""
    ratio: float
    """How much neighbours differ, as a share of what distant rows do."""
    sequences: list[Int[np.ndarray, " rows"]]
    """The rows in order. A class that comes in a single stretch has a sequence to itself, or no fold could learn it."""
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


def find_order(
    schema: Schema, x: Num[np.ndarray, "rows columns"], y: Codes, timelines: Mapping[str, np.ndarray]
) -> Order | None:
    """The order, among that of the file and those of its dates and serial numbers, in which rows depend most."""
    if len(x) < 30 or not (columns := _measured_columns(schema, x)):
        return None
    ranks = pd.DataFrame(x[:, columns]).rank(pct=True).fillna(0.5).to_numpy()
    is_date = np.array([bool(schema.columns) and schema.columns[c].reading.kind == "date" for c in columns])
    orders: list[Order] = []
    for name, moments in [(None, np.arange(len(x))), *timelines.items()]:
        rows = np.argsort(moments, kind="stable")
        if name is not None and (np.diff(rows) == 1).all() and orders and not is_date.any():
            orders[0] = orders[0]._replace(name=name, moments=moments)
        elif (ratio := _dependence(ranks[rows], y[rows], is_date)) is not None:
            orders.append(Order(name, ratio, _sequences(rows, y), ranks, moments))
    return min(orders, key=lambda order: (order.ratio, order.name is None), default=None)


def _measured_columns(schema: Schema, x: Num[np.ndarray, "rows columns"]) -> list[int]:
    """Some of the columns with over ten values. Those with fewer come in runs in any table that is laid out tidily."""
    numeric = [c for c in range(x.shape[1]) if not schema.columns or schema.columns[c].levels is None]
    found: list[int] = []
    for column in np.random.default_rng(0).permutation(numeric).tolist():
        if len(found) < _MOST_COLUMNS and len(np.unique(x[:: 1 + len(x) // 5_000, column])) > 10:
            found.append(column)
    return found


def _dependence(ranks: Float[np.ndarray, "rows columns"], y: Codes, is_date: np.ndarray) -> float | None:
    """The gap between neighbours over that between distant rows, if it shows the rows to be dependent.

    Rows are compared within their class, so that sorting by class has no effect.
    """
    lag = int(np.clip(len(y) // 20, 8, 50))
    by_class = [ranks[y == label] for label in np.flatnonzero(np.bincount(y) > 2 * lag)]
    if not by_class:
        return None
    steps = np.concatenate([np.diff(rows, axis=0) for rows in by_class])
    far = np.concatenate([np.abs(rows[lag:] - rows[:-lag]) for rows in by_class]).mean(axis=0)
    ratios = np.divide(np.abs(steps).mean(axis=0), far, out=np.ones_like(far), where=far > 0)

    # A column that the file is sorted by, or that rises with such a column, changes slowly and proves nothing.
    one_way = np.abs(np.sign(steps).sum(axis=0)) >= 0.8 * np.count_nonzero(steps, axis=0)
    position, centred = np.arange(len(y)) - (len(y) - 1) / 2, ranks - ranks.mean(axis=0)
    trending = np.abs(position @ centred) > 0.98 * np.linalg.norm(position) * np.linalg.norm(centred, axis=0)
    free = ~(one_way | trending)

    evidence = []  # each a ratio, and the limit under which it counts
    if free.any():
        typical = np.median(ratios[free])
        nearer, distant = (_gap_to_nearer_side(by_class, free, step) for step in (1, lag))
        evidence += [(typical, DEPENDENT), (nearer / (distant or 1), DEPENDENT)]
    if _come_in_runs(y):
        # Neighbours share their labels too, so weaker likeness, or one drifting column, is enough to leak them.
        evidence.append((ratios[free | is_date].min(initial=1), 0.3))
        evidence += [(typical, 0.8)] if free.all() else []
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
