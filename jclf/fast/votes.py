"""From neighbours to vote shares, for every k in one pass.

Identical training rows are one *point*. Where k falls in the middle of a point's rows, they share the votes
that are left, so it never matters which of them came first.
"""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Real

from jclf.fast.search import Neighbours


class Voters(NamedTuple):
    """The points' ballots without their zeros. A point needs more than one slot only if its rows disagree."""

    sizes: Int[np.ndarray, " points"]
    """How many rows each point stands for."""
    choices: Int[np.ndarray, "slots points"]
    amounts: Float[np.ndarray, "slots points"]
    """What a point's average row gives to each of its choices. Spare slots give 0."""
    standing: Int[np.ndarray, " classes"]
    """The classes ranked by their size, then by their votes point by point: never by name."""


def voters_of(sizes: Int[np.ndarray, " points"], ballots: Float[np.ndarray, "points classes"]) -> Voters:
    points, classes = np.nonzero(ballots > 0)
    slots = np.arange(len(points)) - np.searchsorted(points, points)
    choices, amounts = (np.zeros((slots.max() + 1, len(sizes)), dtype) for dtype in (np.intp, np.float64))
    choices[slots, points], amounts[slots, points] = classes, ballots[points, classes]
    # The big-endian bytes of numbers that are not negative sort as the numbers do.
    profiles = np.column_stack([np.round(sizes @ ballots, 6), ballots.T])
    ranked = sorted(range(len(profiles)), key=lambda c: profiles[c].astype(">f8").tobytes(), reverse=True)
    return Voters(sizes, choices, amounts, np.argsort(ranked))


def sorted_order(x: Real[np.ndarray, "rows features"]) -> tuple[np.ndarray, np.ndarray]:
    """The rows in order of the first column, then the second and so on; and which differ from the last."""
    order, fresh = np.arange(len(x)), np.arange(len(x)) == 0
    start, width = 0, 1
    # Most rows are told apart by a few columns, so further ones are read only for rows that are still tied.
    while start < x.shape[1] and not fresh.all():
        tied = np.flatnonzero(~(fresh & np.append(fresh[1:], True)))
        columns = x[order[tied], start : start + width]
        columns = columns[:, np.any(columns != columns[0], axis=0)]
        if columns.size:
            within = np.lexsort((*columns.T[::-1], np.cumsum(fresh)[tied]))
            order[tied], columns = order[tied][within], columns[within]
            fresh[tied[1:]] |= np.any(columns[1:] != columns[:-1], axis=1)
        start, width = start + width, min(2 * width, 32)
    return order, fresh


def tally(
    neighbours: Neighbours, voters: Voters, ks: Collection[int], by_distance: bool
) -> Iterator[tuple[int, Float[np.ndarray, "queries classes"], Int[np.ndarray, " queries"]]]:
    """For each k in rising order: k, the votes so far (an array that is reused), and the winning class.

    A tied vote goes to the class with the nearer neighbour. `by_distance` weights a vote by 1 / distance, and
    rows that equal the query then take the whole vote.
    """
    distances, indices = neighbours
    strength = np.ones_like(distances)
    if by_distance:  # relative to the nearest, which cannot overflow or divide by zero
        np.divide(distances[:, :1], distances, out=strength, where=distances > 0)
    reach, classes = max(ks), len(voters.standing)
    if voters.sizes.max() > 1:  # a point votes once for each of its rows
        taken = rows_taken(voters.sizes[indices], reach).ravel()
        indices, strength = (part.repeat(taken).reshape(-1, reach) for part in (indices, strength))

    # A ballot touches one cell of the flattened votes, so only that cell can take the lead.
    points, firsts = indices[:, :reach].T, classes * np.arange(len(indices))
    cells = voters.choices.take(points, axis=1) + firsts
    amounts = voters.amounts.take(points, axis=1) * strength[:, :reach].T
    edge = _tie_breaker(cells, amounts > 0, voters.standing)
    votes, lead, leader = np.zeros_like(edge), np.zeros(len(indices)), firsts
    for place in range(reach):
        for cell, amount in zip(cells[:, place], amounts[:, place], strict=True):
            votes[cell] = total = votes[cell] + amount
            merit = total * edge[cell]
            leader, lead = np.where(merit > lead, cell, leader), np.maximum(merit, lead)
        if place + 1 in ks:
            yield place + 1, votes.reshape(-1, classes), leader - firsts


def rows_taken(sizes: Int[np.ndarray, "queries points"], k: int) -> Int[np.ndarray, "queries points"]:
    """How many rows of each point, nearest first, are among the nearest k."""
    return (k - (sizes.cumsum(axis=1) - sizes)).clip(0, sizes)


def _tie_breaker(
    cells: Int[np.ndarray, "slots k queries"], cast: Bool[np.ndarray, "slots k queries"], standing: np.ndarray
) -> Float[np.ndarray, " cells"]:
    _, reach, queries = cells.shape
    first_met = np.full(queries * len(standing), reach)
    np.minimum.at(first_met, cells.ravel(), np.where(cast, np.arange(reach)[:, None], reach).ravel())
    return tie_edge(first_met, np.tile(standing / len(standing), queries))


def tie_edge(first_met: np.ndarray, standing: np.ndarray) -> np.ndarray:
    """Factors just above 1, too small to overturn a real lead, and larger for classes met sooner."""
    return 1 + 1e-9 / (1 + first_met + standing)
