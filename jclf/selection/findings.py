"""Plain statements of what is wrong with a result, each with its evidence."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Int

from jclf.data.dataset import Dataset
from jclf.data.wording import Note, counted, listing
from jclf.models.built_in import BuiltIn
from jclf.models.own import as_built_in
from jclf.scores.metrics import NAMES, RANKINGS, shown
from jclf.scores.ranking import Folds, can_rank_within
from jclf.selection.headline import Headline
from jclf.selection.scoreboard import Scoreboard
from jclf.selection.threshold import OperatingPoint, flags_every_row
from jclf.training.examples import Labels, Probabilities
from jclf.training.history import FAILED

SIGNAL = 3.3
"""Standard deviations. It is more than the usual 2 because the ranking comes from the best of many candidates."""


class Finding(NamedTuple):
    kind: str
    message: str

    def __str__(self) -> str:
        return f"[{self.kind}] {self.message}"


def result_findings(best: Headline, board: Scoreboard, runs: pd.DataFrame) -> Iterator[Finding]:
    score, guess = best.score, board.baseline(best.metric)
    like_guessing = shown(best.metric, score).high >= guess
    if like_guessing and not _ranks_better_than_chance(board, best):
        rival = {"error": "the commonest class", "balanced_error": "one class"}.get(best.metric, "the class shares")
        yield Finding(
            "chance",
            f"The {best.noun} is not shown to beat always guessing {rival}: its {NAMES[best.metric]} is "
            f"{score.value:.3f} ({score.low:.3f} to {score.high:.3f}), "
            f"and guessing gets {shown(best.metric, guess):.3f}.{_what_may_hide_signal(board.plan.data)}",
        )
    elif not best.at_threshold:
        yield from _imbalance(best, board, _what_may_hide_signal(board.plan.data) if like_guessing else "")
    winner = as_built_in(best.candidate)
    train_error = board.train_error(winner)
    # The training error knows of no threshold, so it is set against a held-out error that does not either.
    held_out = board.estimate("error", board.plan.candidates.index(winner), best.metric)
    error, low = held_out[:2] if best.at_threshold else (best.error, best.interval[0])
    if low - train_error > 0.1 and not winner.memorises:
        yield Finding(
            "overfit",
            f"The {best.noun}'s error is {train_error:.3f} on the rows it was trained on but {error:.3f} on "
            "others. More rows, a smaller model or a larger penalty may help.",
        )
    if len(failed := runs[runs.status.isin(FAILED)]):
        counts = " and ".join(f"{count:,} {status}" for status, count in failed.status.value_counts().items())
        yield Finding(
            "failed_runs",
            f"Of {counted(len(runs), 'run')}, {counts}, among them {failed.model.iloc[0]}. A candidate that "
            "ever diverged, or always collapsed to one class, is passed over.",
        )


def threshold_findings(board: Scoreboard, winner: BuiltIn, point: OperatingPoint) -> Iterator[Finding]:
    if flags_every_row(board, board.plan.candidates.index(winner), point.threshold):
        yield Finding(
            "threshold",
            f"To reach that recall the threshold fell to {point.threshold:.3g}, so every row is called "
            f"{point.positive!r} and the model decides nothing. Too many rows of that class share the lowest score: "
            "ask for a lower recall, or use a model with finer probabilities, such as a larger k.",
        )


def ranking_notes(board: Scoreboard, metric: str) -> Iterator[Note]:
    truth = board.scored.y[board.rows]
    positive = np.bincount(truth).argmax() if board.positive is None else board.positive
    if metric in RANKINGS and not can_rank_within(board.folds, truth == positive):
        yield Note(
            "ranking",
            f"Most splits hold out one class only, so the {NAMES[metric]} ranks rows across splits. That makes it too "
            "low where the signal is weak. Fewer folds would not.",
        )


def notes_on_stopping(stopped: pd.DataFrame) -> Iterator[Note]:
    if len(stopped):
        yield Note(
            "stopped",
            f"Stopped {counted(len(stopped), 'candidate')} after {stopped.rows.iloc[0]:,} held-out rows, as far behind "
            "and of no use to a blend. Their scores are from those rows alone. Kinds that you name in --model run in "
            "full (race=False in Python).",
        )


def _what_may_hide_signal(data: Dataset) -> str:
    """Whatever jclf decided by itself that could be why nothing was learned, each with its flag."""
    doubts: list[str] = [note for note in data.notes if getattr(note, "kind", None) in ("left_out", "as_categories")]
    codes, texts = [], []
    for column, values in zip(data.schema.columns if data.schema.source_columns else (), data.x.T, strict=False):
        if column.levels is not None:
            texts += [column.name] * (len(column.levels) > len(data) / 2)
        elif column.reading.kind == "number" and not (values % 1 > 0).any() and len(np.unique(values)) > 2:
            codes.append(column.name)
    if codes:
        doubts.append(
            f"Read the whole numbers of {listing(codes, 12)} as amounts. If they are codes, pass --categorical."
        )
    if texts:
        doubts.append(
            f"Read {listing(texts)} as categories, most of which occur once and so teach nothing. For free text, pass "
            "--keep without --categorical, and its words are used."
        )
    doubts += [f"{guess.suspected}. {guess.action} {guess.flag}" for guess in data.units.guesses if guess.action]
    return f" These choices of jclf could be hiding signal. {' '.join(doubts)}" if doubts else ""


def _ranks_better_than_chance(board: Scoreboard, best: Headline) -> bool:
    """A rare class may never be the likeliest, and yet its rows be ranked first. The error would not show that."""
    candidate = as_built_in(best.candidate) if board.on_test else board.plan.candidates[board.winner("log_loss")]
    truth, units = board.scored.y[board.rows], board.units
    return rank_evidence(truth, board.mean_probabilities(candidate), units, board.folds) > SIGNAL


def rank_evidence(
    truth: Labels, probabilities: Probabilities, units: Int[np.ndarray, " rows"], folds: Folds | None = None
) -> float:
    """How highly the rows rank for their own class, in standard deviations above what shuffled labels would give."""
    if folds is None or not can_rank_within(folds, truth == np.bincount(truth).argmax()):
        folds = np.zeros(len(truth), int)
    ranks = pd.DataFrame(probabilities).groupby(folds).rank().to_numpy() - (np.bincount(folds)[folds, None] + 1) / 2
    # Where nearly all rows tie, a handful would be significant. They count only as they would among untied rows.
    untied = np.mean((np.bincount(folds)[folds] ** 2 - 1) / 12) / max(np.mean(ranks**2), 1e-300)
    shares = pd.DataFrame(np.eye(ranks.shape[1])[truth]).groupby(folds).transform("mean").to_numpy()
    ranks = ranks - (ranks * shares).sum(axis=1, keepdims=True)
    own, variance = ranks[np.arange(len(truth)), truth], np.sum(ranks**2 * shares)
    if not variance or not np.ptp(own):
        return np.inf if own.sum() > 0 else 0.0
    # Rows of one unit rise and fall together, and so count for less.
    design_effect = np.sum(np.bincount(units, own - own.mean()) ** 2) / np.sum((own - own.mean()) ** 2)
    return float(own.sum() / np.sqrt(variance * untied * max(1, design_effect)))


def _imbalance(best: Headline, board: Scoreboard, doubts: str) -> Iterator[Finding]:
    runs = board.runs_of(as_built_in(best.candidate))
    truth, predicted = (np.concatenate([getattr(run, name) for run in runs]) for name in ("truth", "predicted"))
    sizes = np.bincount(truth)
    recall = np.bincount(truth, truth == predicted) / np.maximum(sizes, 1)
    was_trained_on = np.isin(np.arange(len(sizes)), board.plan.data.y)
    missed = np.flatnonzero(was_trained_on & (sizes > 0) & (sizes < sizes.max() / 4) & (recall < 0.5))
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
            f"The {best.noun} finds only {recall[worst]:.0%} of the rare class {labels[worst]!r}, which is "
            f"{sizes[worst] / len(truth):.1%} of the rows{others}.{advice}{doubts}",
        )
