"""`Results.compare`: every candidate against the winner."""

import pandas as pd

from jclf.scores.metrics import RANKINGS, shown, shown_difference
from jclf.selection.scoreboard import Scoreboard
from jclf.training.examples import Shape


def comparison(board: Scoreboard, metric: str) -> pd.DataFrame:
    plan, shape = board.plan, Shape.of(board.plan.data)
    scores, rows = board.resamples(metric)[0].overall, {}
    compared = [*board.eligible, *map(plan.candidates.index, plan.rivals)]
    for index, gap in board.behind_winner(metric, compared).items():
        candidate = plan.candidates[index]
        rows[plan.labels[candidate]] = (
            round(shown(metric, scores[index]), 12),
            *shown_difference(metric, gap),
            gap.low <= 0 <= gap.high,
            candidate.complexity(shape),
            candidate in plan.rivals,
        )
    columns = [metric, "difference", "low", "high", "tied", "complexity", "rival"]
    table = pd.DataFrame.from_dict(rows, orient="index", columns=columns).rename_axis("model")
    return table.sort_values(metric, ascending=metric not in RANKINGS, kind="stable")
