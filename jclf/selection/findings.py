"""Plain statements of what is wrong with a result, each with its evidence."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Int

from jclf.data.wording import counted
from jclf.models.candidate import FAILED, Labels, Probabilities
from jclf.selection.headline import Headline
from jclf.selection.metrics import NAMES, shown
from jclf.selection.scoreboard import Scoreboard

SIGNAL = 3.3
"""Standard deviations. It is more than the usual 2 because the ranking comes from the best of many candidates."""


class Finding(NamedTuple):
    kind: str
    message: str

    def __str__(self) -> str:
        return f"[{self.kind}] {self.message}"


def result_findings(best: Headline, board: Scoreboard, runs: pd.DataFrame, has_threshold: bool) -> Iterator[Finding]:
    score, guess = best.score, board.baseline(best.metric)
    if shown(best.metric, score).high >= guess and not _ranks_better_than_chance(board, best):
        rival = {"error": "the commonest class", "balanced_error": "one class"}.get(best.metric, "the class shares")
        yield Finding(
            "chance",
            f"The winner is not shown to beat always guessing {rival}: its {NAMES[best.metric]} is "
            f"{score.value:.3f} ({score.low:.3f} to {score.high:.3f}), "
            f"and guessing gets {shown(best.metric, guess):.3f}.",
        )
    elif not has_threshold:
        yield from _imbalance(best, board)
    train_error = board.train_error(best.candidate)
    if best.interval[0] - train_error > 0.1 and not best.candidate.memorises:
        yield Finding(
            "overfit",
            f"The winner's error is {train_error:.3f} on the rows it was trained on but {best.error:.3f} on "
            "others. More rows, a smaller model or a larger penalty may help.",
        )
    if len(failed := runs[runs.status.isin(FAILED)]):
        counts = " and ".join(f"{count:,} {status}" for status, count in failed.status.value_counts().items())
        yield Finding(
            "failed_runs",
            f"Of {counted(len(runs), 'run')}, {counts}, among them {failed.model.iloc[0]}. A candidate that "
            "ever diverged, or always collapsed to one class, is passed over.",
        )


def _ranks_better_than_chance(board: Scoreboard, best: Headline) -> bool:
    """A rare class may never be the likeliest, and yet its rows be ranked first. The error would not show that."""
    candidate = best.candidate if board.on_test else board.plan.candidates[board.winner("log_loss")]
    truth, units = board.scored.y[board.rows], board.units
    return rank_evidence(truth, board.mean_probabilities(candidate), units) > SIGNAL


def rank_evidence(truth: Labels, probabilities: Probabilities, units: Int[np.ndarray, " rows"]) -> float:
    """How highly the rows rank for their own class, in standard deviations above what shuffled labels would give."""
    ranks = pd.DataFrame(probabilities).rank().to_numpy() - (len(truth) + 1) / 2
    shares = np.bincount(truth, minlength=ranks.shape[1]) / len(truth)
    ranks = ranks - (ranks @ shares)[:, None]
    own, variance = ranks[np.arange(len(truth)), truth], np.sum(ranks**2 @ shares)
    if not variance or not np.ptp(own):
        return np.inf if own.sum() > 0 else 0.0
    # Rows of one unit rise and fall together, and so count for less.
    design_effect = np.sum(np.bincount(units, own - own.mean()) ** 2) / np.sum((own - own.mean()) ** 2)
    return float(own.sum() / np.sqrt(variance * max(1, design_effect)))


def _imbalance(best: Headline, board: Scoreboard) -> Iterator[Finding]:
    runs = board.runs_of(best.candidate)
    truth, predicted = (np.concatenate([getattr(run, name) for run in runs]) for name in ("truth", "predicted"))
    sizes = np.bincount(truth)
    recall = np.bincount(truth, truth == predicted) / np.maximum(sizes, 1)
    missed = np.flatnonzero((sizes > 0) & (sizes < sizes.max() / 4) & (recall < 0.5))
    # A few rows in many classes are the business of `rare_class`.
    if sizes[missed].sum() >= 0.01 * len(truth) or (len(missed) and len(sizes) == 2):
        worst, labels = missed[sizes[missed].argmax()], board.scored.classes.tolist()
        others = f", and under half of {counted(len(missed) - 1, 'other rare one')}" if len(missed) > 1 else ""
        advice = (
            " If rare classes matter, pass --metric balanced_error or --recall."
            if best.metric != "balanced_error"
            else ""
        )
        yield Finding(
            "imbalance",
            f"The winner finds only {recall[worst]:.0%} of the rare class {labels[worst]!r}, which is "
            f"{sizes[worst] / len(truth):.1%} of the rows{others}.{advice}",
        )
