"""Scores of predictions. Held-out rows count equally: weights affect training only."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from jclf.errors import InputError
from jclf.scores import bootstrap
from jclf.scores.bootstrap import Estimate, Resamples
from jclf.scores.ranking import Folds, ranking_scores
from jclf.training.examples import Labels, Probabilities

NAMES = {
    "error": "error",
    "balanced_error": "balanced error",
    "log_loss": "log loss",
    "roc_auc": "ROC AUC",
    "average_precision": "average precision",
}
RANKINGS = ("roc_auc", "average_precision")
"""For these, higher is better. Inside jclf every metric is a loss, so they are kept as 1 − score until `shown`."""
SMALLEST_PROBABILITY = 1e-15
"""Vote shares can be exactly 0, and one such row would make the log loss infinite."""


def shown(metric: str, loss: Any) -> Any:
    """A loss, or an `Estimate` of one, as the metric itself. It is its own inverse."""
    if metric not in RANKINGS:
        return loss
    return Estimate(1 - loss.value, 1 - loss.high, 1 - loss.low) if isinstance(loss, Estimate) else 1 - loss


def shown_difference(metric: str, gap: Estimate) -> Estimate:
    return Estimate(0.0 - gap.value, 0.0 - gap.high, 0.0 - gap.low) if metric in RANKINGS else gap


def loss_of(
    metric: str,
    truth: Labels,
    predicted: Labels,
    probabilities: Probabilities,
    positive: int | None,
    folds: Folds | None = None,
) -> float:
    if metric in RANKINGS:
        one_unit = np.zeros(len(truth), int), np.ones((1, 1))
        return float(1 - ranking_scores(metric, truth, probabilities, positive, *one_unit, folds)[0])
    return float(np.average(row_losses(metric, truth, predicted, probabilities), weights=row_weights(metric, truth)))


def estimate_of(
    metric: str,
    truth: Labels,
    predicted: Labels,
    probabilities: Probabilities,
    units: Int[np.ndarray, " rows"],
    positive: int | None,
) -> Estimate:
    """The loss of one model on rows that did not choose it, with its interval."""
    units = bootstrap.renumbered(units)
    if metric in RANKINGS:
        count = units.max() + 1
        draws = chain([np.ones((1, count))], bootstrap.draws(count, ranking_resamples(truth, positive)))
        by_unit = (np.ascontiguousarray(times.T, np.float32) for times in draws)
        losses = 1 - np.concatenate([ranking_scores(metric, truth, probabilities, positive, units, t) for t in by_unit])
        resamples = Resamples(losses[:1], losses[1:, None], np.empty(0), np.empty(0), count)
    else:
        losses = row_losses(metric, truth, predicted, probabilities)
        resamples = bootstrap.resample(losses[None], row_weights(metric, truth), units)
    return never_too_sure(metric, bootstrap.fixed(resamples, 0), truth, positive)


def ranking_resamples(truth: Labels, positive: int | None) -> int:
    """Each takes a pass over the scores, so many scores get fewer."""
    return 200 if len(truth) * (1 if positive is not None else truth.max() + 1) > 20_000 else bootstrap.RESAMPLES


def never_too_sure(metric: str, estimate: Estimate, truth: Labels, positive: int | None) -> Estimate:
    """A rate's interval is at least Wilson's. A ranking is as sure as a rate on a few times its smaller side."""
    if metric == "log_loss" or np.isnan(estimate.value):
        return estimate
    side = len(truth) / 2 if positive is None else np.count_nonzero(truth == positive)
    rows = 4 * side * (1 - side / len(truth)) if metric in RANKINGS else len(truth)
    return bootstrap.at_least_binomial(estimate, max(1, rows))


def row_losses(
    metric: str, truth: Labels, predicted: Labels, probabilities: Probabilities
) -> Float[np.ndarray, " rows"]:
    if metric == "log_loss":
        of_truth = probabilities[np.arange(len(truth)), truth]
        return -np.log(np.maximum(of_truth, SMALLEST_PROBABILITY), dtype=np.float64)
    return (predicted != truth).astype(np.float64)


def row_weights(metric: str, truth: Labels) -> Float[np.ndarray, " rows"]:
    """But for rankings, a metric is a weighted mean of row losses. Balanced error gives every class the same total."""
    return (1 / np.maximum(np.bincount(truth), 1)).take(truth) if metric == "balanced_error" else np.ones(len(truth))


def baseline(metric: str, truth: Labels, known: Labels, positive: int | None = None) -> float:
    """The loss on `truth` of always guessing the commonest class of `known` or, for log loss, its class shares."""
    if metric in RANKINGS:
        return loss_of(metric, truth, truth, np.zeros((len(truth), max(truth.max(), positive or 0) + 1)), positive)
    counts = np.bincount(known, minlength=truth.max() + 1)
    commonest = counts == counts.max()  # a tie is shared, so that no label's name decides it
    guess = counts / len(known) if metric == "log_loss" else commonest / commonest.sum()
    losses = -np.log(np.maximum(guess, SMALLEST_PROBABILITY)) if metric == "log_loss" else 1 - guess
    return float(np.average(losses[truth], weights=row_weights(metric, truth)))


def confusion_table(truth: Any, predicted: Any, classes: Sequence[Any] | np.ndarray | None = None) -> pd.DataFrame:
    """Counts with the true class down the side and the predicted class across the top."""
    truth, predicted = np.asarray(truth), np.asarray(predicted)
    if truth.shape != predicted.shape:
        raise InputError(f"There are {len(truth)} true labels and {len(predicted)} predictions.")
    labels = pd.Index(np.union1d(truth, predicted) if classes is None else classes)
    rows, columns = labels.get_indexer(truth), labels.get_indexer(predicted)
    if np.any(rows < 0) or np.any(columns < 0):
        raise InputError(f"Some labels are not among the classes {labels.tolist()}.")
    counts = np.bincount(rows * len(labels) + columns, minlength=len(labels) ** 2).reshape(len(labels), -1)
    return pd.DataFrame(counts, index=labels.rename("true"), columns=labels.rename("predicted"))


def class_table(
    truth: Labels, predicted: Labels, probabilities: Probabilities, folds: Folds, classes: np.ndarray
) -> pd.DataFrame:
    """Rows, precision, recall and one-against-the-rest ROC AUC of each class."""
    codes = np.arange(len(classes))
    rows, flagged, right = (
        np.bincount(own, minlength=len(codes)) for own in (truth, predicted, truth[truth == predicted])
    )
    with np.errstate(invalid="ignore"):
        precision, recall = right / flagged, right / rows
    areas = [1 - loss_of("roc_auc", truth, predicted, probabilities, code, folds) for code in codes.tolist()]
    table = {"rows": rows, "precision": precision, "recall": recall, "roc_auc": areas}
    return pd.DataFrame(table, index=pd.Index(classes, name="class"))
