"""Shapley values (Shapley, 1953; Štrumbelj and Kononenko, 2014): each player's fair share of a prediction.

Start from a background row, and put in the real row's values one player at a time. A player's share is what that
adds to the probability, on average over the orders and the background rows. So the shares add up to the
prediction, less its mean over the background. A player is a source column, or a patch of an image.
"""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Num

from jclf.training.examples import Labels, Probabilities
from jclf.training.workers import in_parallel

EXACT_PLAYERS = 8
CELLS_AT_ONCE = 1_000_000


class Game(NamedTuple):
    """The mixtures of a row and the background that are tried, and how their probabilities make up the shares."""

    present: Bool[np.ndarray, "mixtures players"]
    """Which players have the row's own values."""
    against: Int[np.ndarray, " mixtures"]
    """The background row that gives the others."""
    shares: Callable[[Float[np.ndarray, "rows mixtures"], np.ndarray, np.ndarray], Float[np.ndarray, "rows players"]]
    """From the probabilities of the mixtures, of the background rows and of the rows themselves."""


def exact_game(players: int, backgrounds: int) -> Game:
    """Every set S of players. It comes right before a player in |S|! (players − |S| − 1)! of all the orders."""
    sets = np.array(list(itertools.product([False, True], repeat=players)))
    sizes = sets.sum(axis=1, keepdims=True)
    chance = np.array([1 / players / math.comb(players - 1, size) for size in range(players)] + [0])
    weights = np.where(sets, chance[sizes - 1], -chance[sizes])

    def shares(mixed: np.ndarray, start: np.ndarray, end: np.ndarray) -> np.ndarray:
        by_set = mixed.reshape(len(end), -1, backgrounds).mean(axis=2)
        return np.column_stack([start.mean(axis=1), by_set, end]) @ weights

    return Game(sets[1:-1].repeat(backgrounds, axis=0), np.tile(np.arange(backgrounds), len(sets) - 2), shares)


def sampled_game(players: int, backgrounds: int, orders: int) -> Game:
    """Each background row gets `orders` of its own. Each is also walked backward, which is exact for pairs."""
    drawn = np.random.default_rng(0).random((backgrounds * orders, players)).argsort(axis=1)
    turns = np.vstack([drawn, players - 1 - drawn])  # for each walk and player, when that player comes in
    against = np.arange(len(turns)) % backgrounds

    def shares(mixed: np.ndarray, start: np.ndarray, end: np.ndarray) -> np.ndarray:
        along = mixed.reshape(len(end), len(turns), players - 1)
        ends = np.broadcast_to(end[:, None, None], (*along.shape[:2], 1))
        gains = np.diff(along, axis=2, prepend=start[:, against, None], append=ends)
        return np.take_along_axis(gains, turns[None], axis=2).mean(axis=1)

    present = turns[:, None, :] < np.arange(1, players)[None, :, None]
    return Game(present.reshape(-1, players), against.repeat(players - 1), shares)


def shapley_values(
    predict: Callable[[np.ndarray], Probabilities],
    x: Num[np.ndarray, "rows columns"],
    classes: Labels,
    background: Num[np.ndarray, "backgrounds columns"],
    owners: Int[np.ndarray, " columns"],
    orders: int,
) -> tuple[Float[np.ndarray, "rows players"], Float[np.ndarray, " rows"]]:
    """Each row's shares in the probability of one class, and its baseline. `owners` has each column's player."""
    players, backgrounds = owners.max() + 1, len(background)
    game = exact_game(players, backgrounds) if players <= EXACT_PLAYERS else sampled_game(players, backgrounds, orders)
    start, end = predict(background)[:, classes].T, predict(x)[np.arange(len(x)), classes]
    at_once = max(1, CELLS_AT_ONCE // x.shape[1])
    step = max(1, at_once // max(1, len(game.against)))

    def shares_of(first: int) -> np.ndarray:
        rows = slice(first, first + step)
        own, mixed = x[rows], np.empty((len(x[rows]), len(game.against)))
        for some in (slice(place, place + at_once) for place in range(0, len(game.against), at_once)):
            mixtures = np.where(game.present[some][:, owners], own[:, None, :], background[game.against[some]])
            by_class = predict(mixtures.reshape(-1, x.shape[1])).reshape(*mixtures.shape[:2], -1)
            mixed[:, some] = by_class[np.arange(len(own)), :, classes[rows]]
        return game.shares(mixed, start[rows], end[rows])

    return np.concatenate(in_parallel(shares_of, range(0, len(x), step))), start.mean(axis=1, dtype=float)
