"""The one figure to quote from a sweep."""

from dataclasses import dataclass, field
from typing import Any

from jclf.fitted.answers import Decision, Sets
from jclf.fitted.evaluation import Answered
from jclf.models.blend import Blend
from jclf.models.built_in import BuiltIn
from jclf.models.candidate import Candidate
from jclf.scores.bootstrap import Estimate
from jclf.scores.metrics import NAMES, shown
from jclf.selection.scoreboard import HeldOut, Scoreboard
from jclf.selection.threshold import OperatingPoint


@dataclass(frozen=True, repr=False)
class Headline:
    """What `Results.best` is.

    Attributes:
        model: The winner's label.
        interval: The 95% interval of `error`.
    """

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
    positive: Any = None
    """For a ranking metric, the class that it is about. None for the mean over classes."""
    at_threshold: bool = False
    """Whether the errors are those of a threshold that was chosen for a recall."""
    shuffled: Estimate | None = None
    """If a sequence was held out in blocks: the winner's `score` when its rows are shuffled instead."""
    members: dict[str, float] = field(default_factory=dict)
    """If the winner is a blend: the label and the share of each member."""
    single: str | None = None
    """If the winner is a blend: the label of the best candidate that is not."""
    single_score: float | None = None
    """That one's corrected score, on the rows that chose it."""

    in_place_of: str | None = None
    """The winner, if this model was picked in its place."""

    @property
    def noun(self) -> str:
        return "model" if self.in_place_of else "winner"

    @property
    def beside_the_blend(self) -> str:
        if self.single is None:
            return ""
        where = " on validation rows" * self.on_test
        return f"The best single model is {self.single}, with {NAMES[self.metric]} {self.single_score:.3f}{where}."

    @property
    def two_questions(self) -> str:
        """For a sequence, what each of its two scores is the answer to."""
        if self.shuffled is None:
            return ""
        value, low, high = self.shuffled
        return (
            f"The {self.score.value:.3f} is for another stretch of the series, or other subjects: whole blocks were "
            f"held out. For new rows from among these ones, the {NAMES[self.metric]} is {value:.3f} ({low:.3f} to "
            f"{high:.3f}): the rows were shuffled."
        )

    @property
    def title(self) -> str:
        """The metric's name, to open a sentence."""
        name = NAMES[self.metric]
        return name[0].upper() + name[1:] + ("" if self.positive is None else f" (class {self.positive!r})")

    @property
    def method(self) -> str:
        if self.on_test:
            return f"on {self.rows:,} test rows that played no part in the choice"
        how = "picked from" if self.in_place_of else "the best of"
        correction = f", corrected for being {how} {self.among}" if self.among > 1 else ""
        return f"on {self.rows:,} held-out rows{correction}"

    def __repr__(self) -> str:
        value, low, high = self.score
        name = f"Picked in place of {self.in_place_of}" if self.in_place_of else "Best"
        text = f"{name}: {self.model}\n{self.title} {value:.3f} (95% interval {low:.3f} to {high:.3f}) {self.method}."
        lines, where = [text, self.beside_the_blend, self.two_questions], " at the chosen threshold" * self.at_threshold
        if self.metric != "error":
            lines.append(f"Error {self.error:.3f} ({self.interval[0]:.3f} to {self.interval[1]:.3f}){where}.")
        return "\n".join(filter(None, lines))


def about_a_blend(winner: BuiltIn, chooser: Scoreboard, metric: str) -> dict[str, Any]:
    """The fields of a `Headline` that only a blend has."""
    if not isinstance(winner, Blend):
        return {}
    labels = chooser.plan.labels
    members = {labels.get(member) or repr(member): share for member, share in winner.shares.items()}
    if not len(chooser.singles):
        return {"members": members}
    single, loss = chooser.best_single(metric)
    return {"members": members, "single": labels[chooser.plan.candidates[single]], "single_score": shown(metric, loss)}


def expected_scores(
    best: Headline, held_out: HeldOut, positive: int | None, point: OperatingPoint | None, sets: Sets | None
) -> dict[str, Estimate]:
    """The headline, and the rates that go with it."""
    labels = held_out.labels(Decision(positive, point.threshold) if point and positive is not None else None)
    possible = None if sets is None else sets.possible(labels, held_out.probabilities)
    repeats = len(labels) / best.rows
    rates = Answered(held_out.truth, labels, held_out.probabilities, held_out.units, possible, repeats).rates(positive)
    price = 0 if best.on_test else max(0, best.error - best.uncorrected)
    for name in rates.keys() & {"sensitivity", "specificity", "precision"}:  # They too were chosen on these rows.
        value, low, high = rates[name]
        rates[name] = Estimate(max(value - price, 0), max(low - price, 0), high)
    return (
        {"error": Estimate(best.error, *best.interval), best.metric: best.score}
        | rates
        | (point.rates if point else {})
    )
