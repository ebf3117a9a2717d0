"""ROC AUC and average precision, for many resamples of the rows at once.

Both depend only on how many positive and negative rows score at least as high as each positive one. Those counts are
linear in how often each unit was drawn, so one sparse product serves all the resamples.
"""

import numpy as np
from jaxtyping import Bool, Float, Int

from jclf.models.candidate import Labels, Probabilities


def ranking_scores(
    metric: str,
    truth: Labels,
    probabilities: Probabilities,
    positive: int | None,
    units: Int[np.ndarray, " rows"],
    times: Float[np.ndarray, "units resamples"],
) -> Float[np.ndarray, " resamples"]:
    """For the `positive` class against the rest or, with None, the mean over classes. NaN where a side has no row."""
    classes = np.unique(truth) if positive is None else [positive]
    scores = np.array([_one_class(metric, truth == c, probabilities[:, c], units, times) for c in classes])
    with np.errstate(invalid="ignore"):
        return np.nansum(scores, axis=0) / np.isfinite(scores).sum(axis=0)


def _one_class(
    metric: str, is_positive: Bool[np.ndarray, " rows"], scores: np.ndarray, units: np.ndarray, times: np.ndarray
) -> Float[np.ndarray, " resamples"]:
    from scipy.sparse import csr_array

    steps = np.unique(-scores[is_positive])  # the positives' scores, highest first

    def by_step(rows: np.ndarray, side: str = "left") -> Float[np.ndarray, "steps+1 resamples"]:
        """How many of these rows are first reached at each step. The last is for those below every positive."""
        reached_at = np.searchsorted(steps, -scores[rows], side)  # type: ignore[call-overload]
        shape = len(steps) + 1, len(times)
        return (csr_array((np.ones(len(reached_at), times.dtype), (reached_at, units[rows])), shape) @ times).astype(
            float
        )

    positives, negatives = by_step(is_positive), by_step(~is_positive)
    with np.errstate(invalid="ignore"):
        if metric == "average_precision":
            found = positives.cumsum(axis=0)
            precision = found / np.maximum(found + negatives.cumsum(axis=0), 1)
            return (positives * precision).sum(axis=0) / positives.sum(axis=0)
        if np.isin(-scores[~is_positive], steps).any():  # A tie counts half.
            negatives = (negatives + by_step(~is_positive, "right")) / 2
        return 1 - (positives * negatives.cumsum(axis=0)).sum(axis=0) / (positives.sum(axis=0) * negatives.sum(axis=0))
