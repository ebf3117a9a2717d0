"""The one figure to quote from a sweep."""

from dataclasses import dataclass

from jclf.models.candidate import Candidate
from jclf.selection.bootstrap import Estimate


@dataclass(frozen=True, repr=False)
class Headline:
    model: str
    candidate: Candidate
    error: float
    """On the test set if there is one; otherwise cross-validated, and corrected for having been chosen."""
    interval: tuple[float, float]
    uncorrected: float
    """The winner's error on the rows that chose it, which is optimistic."""
    baseline: float
    """The error of always guessing the commonest class."""
    metric: str
    score: Estimate
    """As `error` and `interval`, for the metric that chose the winner."""
    on_test: bool
    rows: int
    among: int

    @property
    def method(self) -> str:
        if self.on_test:
            return f"on {self.rows:,} test rows that played no part in the choice"
        correction = f", corrected for being the best of {self.among}" if self.among > 1 else ""
        return f"on {self.rows:,} held-out rows{correction}"

    def __repr__(self) -> str:
        low, high = self.interval
        text = f"Best: {self.model}\nError {self.error:.3f} (95% interval {low:.3f} to {high:.3f}) {self.method}."
        if self.metric != "error":
            value, low, high = self.score
            text += f"\nChosen by {self.metric.replace('_', ' ')}: {value:.3f} ({low:.3f} to {high:.3f})."
        return text
