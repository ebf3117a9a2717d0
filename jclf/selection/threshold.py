"""Choose the probability from which a row counts as positive, so as to find a given share of the positives."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from jclf.errors import InputError
from jclf.fitted.answers import rows_needed
from jclf.scores import bootstrap
from jclf.scores.bootstrap import Estimate
from jclf.selection.scoreboard import Scoreboard

RESAMPLES = 400
REFIT_WIDENING = 1.1
"""The threshold is set on the folds' models and used with the refitted one, whose scores lie a little differently."""


@dataclass(frozen=True, repr=False)
class OperatingPoint:
    """A threshold, and what to expect of it on new rows, each with a 95% interval."""

    positive: Any
    threshold: float
    sensitivity: Estimate
    specificity: Estimate
    precision: Estimate
    error: Estimate
    """The share of rows on the wrong side of the threshold."""

    @property
    def rates(self) -> dict[str, Estimate]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Estimate)}

    def __repr__(self) -> str:
        rates = ", ".join(
            f"{name} {value:.3f} ({low:.3f} to {high:.3f})" for name, (value, low, high) in self.rates.items()
        )
        return f"Predicting class {self.positive!r} from a probability of {self.threshold:.3g}, expect {rates}."


def threshold_for(
    recall: float, scores_of_positives: Float[np.ndarray, " positives"], count: int | np.integer
) -> float:
    """Of `count` positives, the k-th lowest score leaves k / (count + 1) of new ones below it, on average."""
    place = ((1 - recall) * (count + 1) - 1) / max(1, count - 1)
    return float(np.quantile(scores_of_positives, np.clip(place, 0, 1)))


def chosen_threshold(board: Scoreboard, candidate: int, recall: float) -> float:
    is_positive, scores, _ = _pooled(board, candidate)
    count = np.count_nonzero(board.scored.y[board.rows] == board.positive)
    require_positives(recall, count)
    return threshold_for(recall, scores[is_positive], count)


def require_positives(recall: float, count: int | np.integer) -> None:
    if count < (needed := rows_needed(recall)):
        raise InputError(
            f"A threshold for a recall of {recall:g} takes at least {needed} held-out rows of the positive class, and "
            f"there are {count}. Ask for less."
        )


def operating_point(
    board: Scoreboard, candidate: int, threshold: float, recall: float | None, chosen_by: str | None
) -> OperatingPoint:
    """The rates at a threshold. With `recall`, these rows chose it; with `chosen_by`, they chose the candidate too.

    Each resample then makes those choices again on the rows drawn, and is scored on the rows left out.
    """
    times = np.concatenate(list(bootstrap.draws(board.units.max() + 1, RESAMPLES)))
    winners = np.full(RESAMPLES, candidate)
    if chosen_by is not None:
        winners = bootstrap.winners(board.for_choosing(chosen_by), board.eligible)[:RESAMPLES]
    pooled, counts = {index: _pooled(board, index) for index in {candidate, *winners.tolist()}}, []
    positives = np.count_nonzero(board.scored.y[board.rows] == board.positive)
    for drawn, winner in zip(times, winners, strict=False):
        is_positive, scores, units = pooled[winner]
        weights, own = drawn[units], threshold
        if recall is not None:
            seen = scores[is_positive].repeat(weights[is_positive].astype(int))
            own, weights = threshold_for(recall, seen, positives) if len(seen) else threshold, weights == 0
        counts.append(_counts(is_positive, scores >= own, weights))

    is_positive, scores, units = pooled[candidate]
    flagged = scores >= threshold
    overall = _counts(is_positive, flagged, np.full(len(scores), len(board.rows) / len(scores)))
    values, samples = _rates(overall if recall is None else np.sum(counts, axis=0)), _rates(np.transpose(counts))
    # Whichever candidate wins, its threshold is set for this sensitivity. Only the luck of the positives is in doubt.
    as_drawn = _rates(np.transpose([_counts(is_positive, flagged, drawn[units]) for drawn in times]))
    widening, wholes = 1 if recall is None else REFIT_WIDENING, _parts(overall)[1]
    samples[0] = (values[0] + widening * (as_drawn[0] - _rates(overall)[0])).clip(0, 1)
    wholes[0] /= widening**2
    estimates = (
        bootstrap.at_least_binomial(bootstrap.from_samples(value, own), max(1, rows))
        for value, own, rows in zip(values, samples, wholes, strict=True)
    )
    return OperatingPoint(board.scored.classes.tolist()[board.positive or 0], threshold, *estimates)


def _pooled(board: Scoreboard, candidate: int) -> tuple[Bool[np.ndarray, " predictions"], np.ndarray, np.ndarray]:
    """Over all seeds: whether each prediction is for a positive row, its probability of that, and the row's unit."""
    truth, probabilities, units, *_ = board.pooled(board.plan.candidates[candidate])
    return truth == board.positive, probabilities[:, board.positive], units


def _counts(is_positive: np.ndarray, flagged: np.ndarray, weights: np.ndarray) -> Float[np.ndarray, " 4"]:
    return np.bincount(2 * is_positive + flagged, weights, minlength=4)


def _parts(counts: np.ndarray) -> tuple[list, list]:
    """The numerators and denominators of sensitivity, specificity, precision and error."""
    cleared, false_alarms, missed, found = counts
    wholes = [found + missed, cleared + false_alarms, found + false_alarms, counts.sum(axis=0)]
    return [found, cleared, found, missed + false_alarms], wholes


def _rates(counts: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return np.nan_to_num(np.divide(*_parts(counts))) if counts.ndim == 1 else np.divide(*_parts(counts))


def flags_every_row(board: Scoreboard, candidate: int, threshold: float) -> bool:
    return bool((_pooled(board, candidate)[1] >= threshold).all())


def loss_at(point: OperatingPoint, metric: str) -> Estimate | None:
    """The metrics that a threshold changes."""
    if metric != "balanced_error":
        return point.error if metric == "error" else None
    value = 1 - (point.sensitivity.value + point.specificity.value) / 2
    _, above, below = np.hypot(*(np.subtract(rate, rate.value) for rate in (point.sensitivity, point.specificity))) / 2
    return Estimate(value, float(max(0, value - below)), float(min(1, value + above)))
