"""From probabilities to an answer: a class at a threshold, and the classes that are not ruled out."""

from typing import Any, NamedTuple

import numpy as np

from jclf.errors import InputError
from jclf.training.examples import Labels, Probabilities


class Decision(NamedTuple):
    """Predict the class `positive` from this probability up, and otherwise the likeliest of the others."""

    positive: int
    threshold: float

    def labels(self, probabilities: Probabilities, xp: Any = np) -> Labels:
        is_positive = np.arange(probabilities.shape[1])[None, :] == self.positive
        others = xp.where(is_positive, -1, probabilities).argmax(axis=1)
        return xp.where(_reaches(probabilities[:, self.positive], self.threshold), self.positive, others)


class Sets(NamedTuple):
    """Conformal sets (Sadinle, Lei and Wasserman, 2019): the predicted class, and any other that reaches `floor`."""

    coverage: float
    floor: float

    @classmethod
    def calibrated(cls, coverage: float, truth: Labels, predicted: Labels, shares: Probabilities, rows: int) -> "Sets":
        """Of `rows` held-out rows, the k-th lowest score leaves k / (rows + 1) of new ones below it, on average.

        There may be several predictions for each row, from different seeds.
        """
        require_rows(coverage, rows)
        scores = np.sort(np.where(truth == predicted, 1, shares[np.arange(len(truth)), truth]))
        missed = int((1 - coverage) * (rows + 1) + 1e-9)
        return cls(coverage, float(scores[(missed - 1) * len(scores) // rows]))

    def possible(self, predicted: Labels, probabilities: Probabilities) -> np.ndarray:
        return _reaches(probabilities, self.floor) | (predicted[:, None] == np.arange(probabilities.shape[1])[None, :])


def _reaches(probabilities: np.ndarray, level: float) -> np.ndarray:
    """In float32, as a sweep keeps its probabilities, so that a vote share equal to the level stays equal."""
    return probabilities.astype(np.float32) >= np.float32(level)


def rows_needed(share: float) -> int:
    """The fewest scores whose lowest leaves this share of new ones above it, on average."""
    return int(np.ceil(share / (1 - share) - 1e-9))


def require_rows(coverage: float, rows: int) -> None:
    if rows < (needed := rows_needed(coverage)):
        raise InputError(
            f"Sets with a coverage of {coverage:g} take at least {needed} held-out rows, and there are {rows}. "
            "Ask for less."
        )
