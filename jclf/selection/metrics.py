"""Scores of predictions. Held-out rows count equally: weights affect training only."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from jclf.engine.records import Run
from jclf.errors import InputError
from jclf.models.candidate import Labels, Probabilities

METRICS = ("error", "balanced_error", "log_loss")
SMALLEST_PROBABILITY = 1e-15
"""Vote shares can be exactly 0, and one such row would make the log loss infinite."""


def row_losses(metric: str, run: Run) -> Float[np.ndarray, " rows"]:
    if run.history.status == "diverged":
        return np.full(len(run.truth), np.nan)
    if metric == "log_loss":
        of_truth = run.probabilities[np.arange(len(run.truth)), run.truth]
        return -np.log(np.maximum(of_truth, SMALLEST_PROBABILITY), dtype=np.float64)
    return (run.predicted != run.truth).astype(np.float64)


def row_weights(metric: str, truth: Labels) -> Float[np.ndarray, " rows"]:
    """Each metric is a weighted mean of row losses. Balanced error gives every class the same total."""
    return (1 / np.maximum(np.bincount(truth), 1)).take(truth) if metric == "balanced_error" else np.ones(len(truth))


def baseline(metric: str, truth: Labels, known: Labels) -> float:
    """The score on `truth` of always guessing the commonest class of `known` or, for log loss, its class shares."""
    counts = np.bincount(known, minlength=truth.max() + 1)
    commonest = counts == counts.max()  # a tie is shared, so that no label's name decides it
    guess = counts / len(known) if metric == "log_loss" else commonest / commonest.sum()
    losses = -np.log(np.maximum(guess, SMALLEST_PROBABILITY)) if metric == "log_loss" else 1 - guess
    return float(np.average(losses[truth], weights=row_weights(metric, truth)))


def run_scores(run: Run) -> dict[str, Any]:
    wrong, weights = row_losses("error", run), row_weights("balanced_error", run.truth)
    return {
        "train_error": run.train_error,
        "error": wrong.sum() / len(wrong),
        "balanced_error": (wrong * weights).sum() / weights.sum(),
        "log_loss": row_losses("log_loss", run).sum() / len(wrong),
        "status": run.history.status,
        "epochs": run.history.epochs,
        "device": run.device,
        "versions": run.versions,
    }


def confusion_table(truth: Any, predicted: Any, classes: Sequence[Any] | np.ndarray | None = None) -> pd.DataFrame:
    """Counts with the true class down the side and the predicted class across the top."""
    from sklearn import metrics  # slow to import

    truth, predicted = np.asarray(truth), np.asarray(predicted)
    if truth.shape != predicted.shape:
        raise InputError(f"There are {len(truth)} true labels and {len(predicted)} predictions.")
    labels = pd.Index(np.union1d(truth, predicted) if classes is None else classes)
    rows, columns = labels.get_indexer(truth), labels.get_indexer(predicted)
    if np.any(rows < 0) or np.any(columns < 0):
        raise InputError(f"Some labels are not among the classes {labels.tolist()}.")
    counts = metrics.confusion_matrix(rows, columns, labels=np.arange(len(labels)))
    return pd.DataFrame(counts, index=labels.rename("true"), columns=labels.rename("predicted"))


def class_table(truth: Labels, predicted: Labels, probabilities: Probabilities, classes: np.ndarray) -> pd.DataFrame:
    """Rows, precision, recall and one-against-the-rest ROC AUC of each class."""
    from sklearn import metrics

    codes = np.arange(len(classes))
    precision, recall, _, rows = metrics.precision_recall_fscore_support(
        truth, predicted, labels=codes, average=None, zero_division=np.nan
    )
    areas = [
        metrics.roc_auc_score(truth == code, probabilities[:, code]) if 0 < rows[code] < len(truth) else np.nan
        for code in codes
    ]
    table = {"rows": rows.astype(int), "precision": precision, "recall": recall, "roc_auc": areas}
    return pd.DataFrame(table, index=pd.Index(classes, name="class"))
