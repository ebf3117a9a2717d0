"""ROC AUC and average precision, for many resamples of the rows at once.

Both depend only on how many positive and negative rows score at least as high as each positive one. Those counts are
linear in how often each unit was drawn, so one sparse product serves all the resamples.

A fold that is rich in positives is scored by a model that saw few of them, so across such folds the scores run against
the truth. Unless the folds have about the same class shares, rows are therefore ranked only within their own.
"""

import numpy as np
from jaxtyping import Bool, Float, Int

from jclf.training.examples import Labels, Probabilities

Flags = Bool[np.ndarray, " rows"]
Folds = Int[np.ndarray, " rows"]


def ranking_scores(
    metric: str,
    truth: Labels,
    probabilities: Probabilities,
    positive: int | None,
    units: Int[np.ndarray, " rows"],
    times: Float[np.ndarray, "units resamples"],
    folds: Folds | None = None,
) -> Float[np.ndarray, " resamples"]:
    """For the `positive` class against the rest or, with None, the mean over classes. NaN where a side has no row."""
    folds, score = (
        np.zeros(len(truth), int) if folds is None else folds,
        _roc_auc if metric == "roc_auc" else _precision,
    )
    classes = np.unique(truth) if positive is None else [positive]
    with np.errstate(invalid="ignore"):
        scores = np.array([score(truth == c, probabilities[:, c], units, times, folds) for c in classes])
        return np.nansum(scores, axis=0) / np.isfinite(scores).sum(axis=0)


def can_rank_within(folds: Folds, is_positive: Flags) -> bool:
    """Not where most of a side has none of the other in its fold, as under leave-one-out."""
    positives, negatives = np.bincount(folds, is_positive), np.bincount(folds, ~is_positive)
    mixed = (positives > 0) & (negatives > 0)
    return bool(2 * positives[mixed].sum() >= positives.sum() and 2 * negatives[mixed].sum() >= negatives.sum())


def comparable_scores(is_positive: Flags, scores: np.ndarray, folds: Folds) -> Float[np.ndarray, " rows"]:
    """Scores that mean the same in every fold: the share of the fold's negatives that each row beats."""
    parts = _parts(folds, is_positive)
    if len(parts) == 1:
        return scores
    places = np.empty(len(scores))
    for rows in parts:
        negatives = rows if is_positive[rows].all() else rows[~is_positive[rows]]
        others = np.sort(scores[negatives])
        beaten = np.searchsorted(others, scores[rows], "left") + np.searchsorted(others, scores[rows], "right")
        places[rows] = beaten / (2 * len(others))
    return np.where(np.isnan(scores), np.nan, places)


def _parts(folds: Folds, is_positive: Flags) -> list[Int[np.ndarray, " some"]]:
    """The sets of rows whose scores can be compared."""
    parts = [np.flatnonzero(folds == fold) for fold in np.unique(folds)]
    odds = [is_positive[rows].sum() / max(1, np.count_nonzero(~is_positive[rows])) for rows in parts]
    stratified = max(odds) < 1.25 * min(odds)
    return [np.arange(len(folds))] if stratified or not can_rank_within(folds, is_positive) else parts


def _roc_auc(is_positive: Flags, scores: np.ndarray, units: np.ndarray, times: np.ndarray, folds: Folds) -> np.ndarray:
    """Of the pairs of a positive and a negative row from one fold, the share that is in the right order."""
    wrong = pairs = np.zeros(times.shape[1])
    for rows in _parts(folds, is_positive):
        positive, negative = rows[is_positive[rows]], rows[~is_positive[rows]]
        steps = np.unique(-scores[positive])
        positives, negatives = (_by_step(steps, scores[side], units[side], times) for side in (positive, negative))
        if np.isin(-scores[negative], steps).any():  # A tie counts half.
            negatives = (negatives + _by_step(steps, scores[negative], units[negative], times, "right")) / 2
        wrong = wrong + (positives * negatives.cumsum(axis=0)).sum(axis=0)
        pairs = pairs + positives.sum(axis=0) * negatives.sum(axis=0)
    return 1 - wrong / pairs


def _precision(
    is_positive: Flags, scores: np.ndarray, units: np.ndarray, times: np.ndarray, folds: Folds
) -> np.ndarray:
    """The mean precision at the positives. Within a fold that has few of them it would come out too high."""
    scores = comparable_scores(is_positive, scores, folds)
    steps = np.unique(-scores[is_positive])
    positives, negatives = (_by_step(steps, scores[side], units[side], times) for side in (is_positive, ~is_positive))
    found = positives.cumsum(axis=0)
    precision = found / np.maximum(found + negatives.cumsum(axis=0), 1)
    return (positives * precision).sum(axis=0) / positives.sum(axis=0)


def _by_step(
    steps: np.ndarray, scores: np.ndarray, units: np.ndarray, times: np.ndarray, side: str = "left"
) -> Float[np.ndarray, "steps+1 resamples"]:
    """How many rows are first reached at each of the positives' negated scores. The last is for those below all."""
    from scipy.sparse import csr_array

    reached_at = np.searchsorted(steps, -scores, side)  # type: ignore[call-overload]
    counts = csr_array((np.ones(len(scores), times.dtype), (reached_at, units)), (len(steps) + 1, len(times)))
    return (counts @ times).astype(float)
