"""Stop candidates that the first folds show to be far behind, and of no use to a blend.

The test for being behind is that of Tsamardinos, Greasidou and Borboudakis (Machine Learning 107, 2018).
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from jclf.engine.bundles import all_bundles
from jclf.engine.jobs import run_plan
from jclf.engine.plan import Plan
from jclf.engine.store import Store
from jclf.models.blend import Blend
from jclf.models.built_in import BuiltIn
from jclf.models.trainable import Trainable
from jclf.scores.metrics import shown, shown_difference
from jclf.selection.blending import Records, brier_gram, greedy_weights
from jclf.selection.scoreboard import Scoreboard
from jclf.training.examples import Shape

ENOUGH_ROWS, MOST_SHARE = 1_000, 0.4
"""The one look comes once this many rows have been held out, or after this share of the splits."""
SURE = 0.995
"""The share of the resamples in which a candidate must trail the leader."""
SMALL_LOSS = 0.003
"""The most, in proportion, by which all that is stopped may raise the Brier score of a blend."""
SCORED_TRAINING_ROWS = 2_000
"""In each split. For neighbours, the error on all the training rows would take four times the held-out search."""


class Stopped(NamedTuple):
    board: Scoreboard
    """Of the stopped candidates, on the splits that they had."""
    table: pd.DataFrame


def first_look(
    plan: Plan, store: Store | None, progress: bool, metric: str, positive: int | None
) -> tuple[Plan, Records, Stopped | None]:
    """Run the first splits. It goes by those alone, whatever else is saved, so a resumed sweep decides the same."""
    sizes = np.cumsum([len(rows) for _, rows, _ in plan.splits if rows is not None])
    count = max(1, min(int(np.searchsorted(sizes, ENOUGH_ROWS)) + 1, int(MOST_SHARE * len(sizes))))
    records = run_plan(plan, store, progress, first_splits=count)
    entrants = [each for each in plan.candidates if not isinstance(each, Blend) and each not in plan.rivals]
    board = Scoreboard(replace(plan, candidates=entrants, splits=plan.splits[:count], rivals=()), records, positive)
    if not (losers := _losers(board, metric)):
        return plan, records, None

    def without_losers(each: BuiltIn) -> BuiltIn:
        return Blend([own for own in each.members if own not in losers]) if isinstance(each, Blend) else each

    stopped = Scoreboard(replace(board.plan, candidates=losers), records, positive)
    plan = replace(plan, candidates=[without_losers(each) for each in plan.candidates if each not in losers])
    return plan, records, Stopped(stopped, _table(board, metric, losers))


def _losers(board: Scoreboard, metric: str) -> list[BuiltIn]:
    scores, leader, candidates = board.resamples(metric)[0], board.winner(metric), board.plan.candidates
    gaps = scores.drawn - scores.drawn[:, [leader]]
    is_behind = np.sum(gaps > 0, axis=0) >= SURE * max(1, np.isfinite(gaps[:, leader]).sum())
    pool = [candidates[index] for index in sorted(board.eligible)]
    gram = brier_gram(board.plan, board.runs, pool, metric)

    def brier_without(losers: set[BuiltIn]) -> float:
        left = [place for place, each in enumerate(pool) if each not in losers]
        weights = greedy_weights(own := gram[np.ix_(left, left)])
        return weights @ own @ weights

    def made_of(singles: set[BuiltIn], how_many: Callable = all) -> list[int]:
        return [index for index, each in enumerate(candidates) if how_many(own in singles for own, _ in each.singles)]

    losers: set[BuiltIn] = set()
    limit, savings = (1 + SMALL_LOSS) * brier_without(losers), list(_savings(board.plan))
    for singles in sorted(savings, key=lambda singles: -np.min(scores.overall[made_of(singles)], initial=np.inf)):
        going = losers | {candidates[index] for index in made_of(singles, any)}
        if is_behind[made_of(singles)].all() and candidates[leader] not in going and brier_without(going) <= limit:
            losers = going
    return [each for each in candidates if each in losers]


def _savings(plan: Plan) -> Iterator[set[BuiltIn]]:
    """Sets of models that save time only if they all stop: a bundle, or those in it that train for longest."""
    shape = Shape.of(plan.data)
    for bundle in all_bundles(plan.trained, shape):
        lengths = {each: each.length(shape) if isinstance(each, Trainable) else 0 for each in bundle}
        for length in sorted(set(lengths.values())):
            yield {each for each in bundle if lengths[each] >= length}


def _table(board: Scoreboard, metric: str, losers: list[BuiltIn]) -> pd.DataFrame:
    rows, scores = {}, board.resamples(metric)[0].overall
    for candidate in losers:
        index = board.plan.candidates.index(candidate)
        gap = shown_difference(metric, board.behind(metric, index, board.winner(metric)))
        rows[board.plan.labels[candidate]] = shown(metric, scores[index]), *gap, len(board.rows)
    table = pd.DataFrame.from_dict(rows, orient="index", columns=[metric, "difference", "low", "high", "rows"])
    return table.sort_values("difference", key=abs, kind="stable").rename_axis("model")
