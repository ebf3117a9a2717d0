"""Rows that are copies, or near-copies, of one another. On both sides of a split they would flatter the error."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int, Num

from jclf.data.dependence.consequence import SAMPLED_ROWS, Points, nearest_rows, points_of, split_or_whole
from jclf.data.dependence.guess import Codes, Guess, Rows, to_turn_off
from jclf.data.dependence.sets import can_be_folded, first_rows, linked, scrambled, share_of_odd_pairs


class Copies(NamedTuple):
    codes: Codes
    guess: Guess


def find_copies(rows: Rows, identical: Codes) -> Copies | None:
    """Identical rows that are neither a common value nor what chance gives when features take few values."""
    if identical.max() + 1 == len(rows) or _is_full_design(rows.x[first_rows(identical)]):
        return None
    common = _common_values(rows, identical)
    others = np.flatnonzero(~common)
    # Oversampling copies one class only, so each class is tested by itself too.
    parts = [others, *(others[rows.y[others] == label] for label in np.unique(rows.y[others]))]
    if not any(_too_many_twins(rows.x, part, identical[part]) for part in parts):
        return None
    codes = np.where(common, len(rows) + np.arange(len(rows)), identical)
    order = scrambled(identical, rows.y)
    return checked("copies", rows, codes, order, points_of(rows, order), "chance would give far fewer")


def find_near_copies(rows: Rows, identical: Codes, copies: Codes | None) -> Copies | None:
    """Rows with a partner far closer than any other row, as after rounding. The result includes any exact `copies`."""
    order = scrambled(identical, rows.y)
    points, distinct = points_of(rows, order), np.sort(first_rows(identical[order]))
    if (near := _heap_of_close_pairs(points[distinct])) is None:
        return None
    by_value = np.empty(len(near), np.intp)
    by_value[identical[order[distinct]]] = near
    codes = by_value[identical]
    # Rows that only equal each other stay apart unless they were found to be copies.
    is_copy = np.zeros(len(rows), bool) if copies is None else np.bincount(copies)[copies] > 1
    alone = ~is_copy & ((np.bincount(near)[codes] == 1) | _common_values(rows, identical))
    codes = np.where(alone, len(rows) + np.arange(len(rows)), codes)
    if not can_be_folded(codes, rows.y):
        return None
    return checked("near_copies", rows, codes, order, points, "they are far closer than any other rows")


def checked(
    kind: str, rows: Rows, codes: Codes, order: Int[np.ndarray, " rows"], points: Points, evidence: str
) -> Copies | None:
    """Twins that tell no more than other neighbours are just alike, if they differ in class or lie in crowds."""
    readings = split_or_whole(points, rows.y[order], codes[order])
    matters = readings.differ(sureness=3)
    repeats = np.delete(np.arange(len(rows)), first_rows(codes))
    if not len(repeats):
        return None
    if not matters and (share_of_odd_pairs(codes, rows.y) > 0.05 or _lie_in_crowds(points, codes[order])):
        return None
    original = np.argmax(codes == codes[repeats[0]])
    suspected = (
        f"{len(repeats):,} of the {len(rows):,} rows repeat the features of an earlier one"
        f"{', exactly or nearly' * (kind == 'near_copies')} (row {rows.names[repeats[0]]} repeats row "
        f"{rows.names[original]}), and look like copies"
    )
    evidence += f", and {readings}" if matters else ""
    flag = to_turn_off(kind, "If they are separate cases")
    return Copies(codes, Guess(kind, suspected, evidence, "Copies were kept in one fold.", flag, matters))


def _lie_in_crowds(points: Points, codes: Codes) -> bool:
    """Rows repeat naturally where others are close too, whereas copying takes any row."""
    first = np.sort(first_rows(codes))
    repeated = np.bincount(codes)[codes[first]] > 1
    twins, singles = first[repeated][:200], first[~repeated][:300]
    if not len(singles):
        return False
    room, others = (nearest_rows(points[rows], points, codes[rows], codes)[0] for rows in (twins, singles))
    roomier = np.mean(np.sign(room[:, None].round(9) - others.round(9)))  # Mann and Whitney's test
    return bool(roomier < -2.5 * np.sqrt((1 / len(twins) + 1 / len(singles)) / 3))


def _is_full_design(distinct: Num[np.ndarray, "rows columns"]) -> bool:
    """Whether the rows are every combination of some columns' values, as in a truth table or a factorial experiment.

    Then new rows can only be repeats too. The other columns follow from those.
    """
    factors = sorted((np.unique(column, return_inverse=True)[1] for column in distinct.T[:100]), key=np.max)
    cells, count, used = np.zeros(len(distinct), np.intp), 1, 0
    for codes in factors:
        levels = int(codes.max()) + 1
        if levels > 1 and count * levels <= len(distinct) and len(np.unique(cells * levels + codes)) == count * levels:
            cells, count, used = cells * levels + codes, count * levels, used + 1
    return used > 1 and count == len(distinct)


def _common_values(rows: Rows, identical: Codes) -> Bool[np.ndarray, " rows"]:
    """Rows like those of customers who did nothing, which new data will hold too.

    Copying treats its originals alike, whereas a common value occurs far more often than other rows of its class. It
    also differs in its labels, or is made of stock cells: blanks, zeros, or a column's lowest or commonest value.
    """
    first, sizes = first_rows(identical), np.bincount(identical)
    labels = np.full(len(sizes), rows.y.max())
    np.minimum.at(labels, identical, rows.y)
    usual = np.zeros(len(sizes))
    for label in np.unique(labels):
        usual[labels == label] = np.median(sizes[labels == label])
    outsized = np.flatnonzero(sizes > usual + 3 * np.sqrt(usual))
    if not len(outsized):
        return np.zeros(len(rows), bool)

    stock_cells = np.zeros(len(outsized))
    for column in rows.x[first].T:
        values, counts = np.unique(column, return_counts=True)
        stock = [0, values[0], *values[counts == max(2, counts.max())]]
        stock_cells += np.isin(column[outsized], stock) | np.isnan(column[outsized])
    mixed = np.bincount(identical, rows.y != labels[identical])[outsized] > 0
    return np.isin(identical, outsized[mixed | (stock_cells > rows.x.shape[1] / 2)])


def _too_many_twins(x: Num[np.ndarray, "rows columns"], rows: np.ndarray, identical: Codes) -> bool:
    """Compare the rows that have no twin with how many there would be if the columns were independent.

    A row's values then recur with probability p = Π (share of the value), and it stays alone with (1 − p)ⁿ⁻¹.
    """
    count = len(rows)
    alone = np.count_nonzero(np.bincount(identical) == 1)
    if alone == count:
        return False
    recurs = np.ones(count)
    for column in x.T:
        _, codes, sizes = np.unique(column[rows], return_inverse=True, return_counts=True)
        recurs *= sizes[codes] / count
        if recurs.max() * count**2 < 0.01:
            return True
    stays_alone = (1 - recurs) ** (count - 1)
    expected, spread = stays_alone.sum(), np.sqrt(np.sum(stays_alone * (1 - stays_alone)))
    four_times_the_odds = (count - alone) * expected > 4 * (count - expected) * alone
    return bool(four_times_the_odds and expected - alone > 3 * spread)


def _heap_of_close_pairs(points: Points) -> Codes | None:
    """Codes that are equal for near-copies among distinct points, or None if there are none to speak of.

    Measure a row's distances against that of its 32nd neighbour. In real data, pairs get rarer as they get
    closer. Near-copies show as a heap of close pairs with an empty stretch beyond it.
    """
    from scipy.spatial import KDTree

    neighbours = min(32, len(points) // 5)
    if neighbours < 4:
        return None
    tree = KDTree(points)

    def closeness(queries: Points, slack: float = 0) -> tuple[np.ndarray, np.ndarray]:
        distances, found = tree.query(queries, neighbours + 1, eps=slack, workers=-1)
        return distances[:, 1:] / np.maximum(distances[:, -1:], 1e-300), found[:, 1:]

    ratios, _ = closeness(points[:SAMPLED_ROWS])
    for limit in 0.25 / 2.0 ** np.arange(12):
        close, beyond = np.count_nonzero(ratios < limit), np.count_nonzero((limit <= ratios) & (ratios < 2 * limit))
        if close > 3 * beyond and np.count_nonzero(ratios[:, 0] < limit) >= max(10, len(ratios) / 25):
            # On many rows an exact search takes minutes. This one still finds all within a third of the furthest.
            ratios, found = closeness(points, slack=2 if len(points) > 20_000 else 0)
            return linked(len(points), np.nonzero(ratios < limit)[0], found[ratios < limit])
    return None
