"""From neighbours to vote shares, for every k in one pass.

Identical training rows are one *point*. Where k falls in the middle of a point's rows, they share the votes
that are left, so it never matters which of them came first.
"""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int, Real

from jclf.core.search import Neighbours


class Voters(NamedTuple):
    sizes: Int[np.ndarray, " points"]
    """How many rows each point stands for."""
    ballots: Float[np.ndarray, "points classes"]
    """The vote of a point's average row."""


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
    edge, reach = _tie_breaker(indices, voters), max(ks)
    if voters.sizes.max() > 1:  # a point votes once for each of its rows
        taken = rows_taken(voters.sizes[indices], reach).ravel()
        indices, strength = (part.repeat(taken).reshape(-1, reach) for part in (indices, strength))

    votes = np.zeros_like(edge)
    for place in range(reach):
        ballot = voters.ballots.take(indices[:, place], axis=0)
        votes += ballot * strength[:, place, None] if by_distance else ballot
        if place + 1 in ks:
            yield place + 1, votes, np.argmax(votes * edge, axis=1)


def rows_taken(sizes: Int[np.ndarray, "queries points"], k: int) -> Int[np.ndarray, "queries points"]:
    """How many rows of each point, nearest first, are among the nearest k."""
    return np.clip(k - (np.cumsum(sizes, axis=1) - sizes), 0, sizes)


def _tie_breaker(indices: Int[np.ndarray, "queries k"], voters: Voters) -> Float[np.ndarray, "queries classes"]:
    """Factors just above 1, too small to overturn a real lead, and larger for classes met sooner."""
    classes, reach = voters.ballots.shape[1], indices.shape[1]
    present = voters.ballots > 0
    first_met = np.full((len(indices), classes), reach)
    for place in reversed(range(reach)):
        np.copyto(first_met, place, where=present.take(indices[:, place], axis=0))
    # Classes met at the same point go by their size, then by their votes point by point: never by name.
    profiles = np.column_stack([np.round(voters.sizes @ voters.ballots, 6), voters.ballots.T])
    # The big-endian bytes of numbers that are not negative sort as the numbers do.
    standing = np.argsort(sorted(range(classes), key=lambda c: profiles[c].astype(">f8").tobytes(), reverse=True))
    return 1 + 1e-9 / (1 + first_met + standing / classes)
