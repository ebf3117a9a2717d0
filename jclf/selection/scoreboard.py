"""Every candidate's held-out losses side by side, row by row: what choosing and comparing work from."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jclf.engine.plan import Plan
from jclf.engine.records import Run, RunKey
from jclf.errors import InputError
from jclf.fitted.answers import Decision
from jclf.models.blend import Blend
from jclf.models.built_in import BuiltIn
from jclf.scores import bootstrap
from jclf.scores.bootstrap import Estimate, Resamples
from jclf.scores.metrics import NAMES, RANKINGS, baseline, never_too_sure, ranking_resamples, row_weights
from jclf.scores.ranking import Folds, ranking_scores
from jclf.selection.runs import run_losses
from jclf.training.examples import Labels, Probabilities, Shape


class HeldOut(NamedTuple):
    """One seed's predictions for the rows that count."""

    truth: Labels
    probabilities: Probabilities
    units: Int[np.ndarray, " rows"]
    folds: Folds
    predicted: Labels

    def labels(self, decision: Decision | None) -> Labels:
        return self.predicted if decision is None else decision.labels(self.probabilities)


class Scoreboard:
    """A row's loss is its mean over seeds and repeats, so no seed is ever picked for its score.

    Test rows that are made up, or repeat a training row or subject, are left out, unless that would leave nothing.
    """

    def __init__(self, plan: Plan, runs: Mapping[RunKey, Run], positive: int | None) -> None:
        self.plan, self.runs, self.positive = plan, runs, positive
        self.on_test = plan.on_test
        self.scored = plan.data.test if self.on_test and plan.data.test else plan.data
        self.cells = [
            (seed, index, self.scored.counted_rows if split.held_out is None else split.held_out)
            for index, split in enumerate(plan.splits)
            if split.share == 1
            for seed in plan.seeds_on(index)
        ]
        self.times = np.bincount(np.concatenate([rows for *_, rows in self.cells]), minlength=len(self.scored))
        fair = ~(plan.data.overlap.seen | plan.data.overlap.made_up) if self.on_test else True
        scored = self.times > 0
        self.rows = np.flatnonzero(scored & fair if (scored & fair).any() else scored)
        self._resamples: dict[str, tuple[Resamples, np.ndarray]] = {}

    def places(self, candidates: Sequence[BuiltIn]) -> list[int]:
        """Of those that were not stopped."""
        if not (found := [self.plan.candidates.index(each) for each in candidates if each in self.plan.candidates]):
            raise InputError(
                f"{candidates[0]} was stopped early, as it was far behind. For it to run in full, pass race=False."
            )
        return found

    def runs_of(self, candidate: BuiltIn) -> list[Run]:
        return [self.runs[self.plan.key(candidate, seed, split)] for seed, split, _ in self.cells]

    def train_error(self, candidate: BuiltIn) -> float:
        """The mean over its runs. A committee has none of its own, so its members' stands in."""
        cells = [(c, s, split) for seed, split, _ in self.cells for c, s in candidate.parts or [(candidate, seed)]]
        return float(np.mean([self.runs[self.plan.key(*cell)].train_error for cell in cells]))

    @cached_property
    def units(self) -> Int[np.ndarray, " rows"]:
        """Equal for the scored rows that depend on each other."""
        return bootstrap.renumbered(self.scored.units.codes[self.rows])

    @cached_property
    def folds(self) -> Folds:
        """For each scored row, the first split that held it out."""
        folds = np.zeros(len(self.scored), int)
        for _, split, rows in reversed(self.cells):
            folds[rows] = split
        return folds[self.rows]

    def mean_probabilities(self, candidate: BuiltIn) -> Probabilities:
        totals = np.zeros((len(self.scored), len(self.scored.classes)))
        for (_, _, rows), run in zip(self.cells, self.runs_of(candidate), strict=True):
            totals[rows] += run.probabilities
        return totals[self.rows] / self.times[self.rows, None]

    def by_seed(self, candidate: BuiltIn) -> list[HeldOut]:
        """For each seed that makes a difference."""
        unit_of, parts = np.full(len(self.scored), -1), {}  # type: ignore[var-annotated]
        unit_of[self.rows] = self.units
        for (seed, split, rows), run in zip(self.cells, self.runs_of(candidate), strict=True):
            counted = unit_of[rows] >= 0
            own = parts.setdefault(seed if candidate.uses_seed and not self.plan.paired else 0, {})
            fold = np.full(np.count_nonzero(counted), split)
            own[split] = (
                run.truth[counted],
                run.probabilities[counted],
                unit_of[rows][counted],
                fold,
                run.predicted[counted],
            )
        return [HeldOut(*map(np.concatenate, zip(*own.values(), strict=True))) for own in parts.values()]

    def pooled(self, candidate: BuiltIn) -> HeldOut:
        """Those of all its seeds, end to end."""
        return HeldOut(*map(np.concatenate, zip(*self.by_seed(candidate), strict=True)))

    def _ranking_resamples(self, metric: str) -> tuple[Resamples, Float[np.ndarray, "candidates seeds"]]:
        """A ranking is no mean over rows, so each seed's predictions are scored, and then those are averaged."""
        count, candidates = self.units.max() + 1, self.plan.candidates

        def losses(times: np.ndarray) -> Float[np.ndarray, "candidates seeds resamples"]:
            by_unit, result = (
                np.ascontiguousarray(times.T, np.float32),
                np.empty((len(candidates), len(self.plan.seeds), len(times))),
            )
            for index, candidate in enumerate(candidates):
                seeds = self.by_seed(candidate)
                result[index] = [
                    1 - ranking_scores(metric, y, p, self.positive, units, by_unit, folds)
                    for y, p, units, folds, _ in seeds
                ]
            return result

        by_seed = losses(np.ones((1, count)))[:, :, 0]
        if np.isnan(by_seed).all():
            raise InputError(f"{NAMES[metric]} needs held-out rows both of the positive class and of another.")
        draws = bootstrap.draws(count, ranking_resamples(self.scored.y[self.rows], self.positive))
        parts = [(losses(t), losses(t == 0), (t == 0).sum(axis=1)) for t in draws]
        drawn, left_out = (np.concatenate([part[i].mean(axis=1).T for part in parts]) for i in (0, 1))
        usable = np.isfinite(drawn + left_out)[:, self.eligible].all(axis=1)
        weight = np.concatenate([part[2] for part in parts]) * usable
        return Resamples(by_seed.mean(axis=1), drawn, left_out, weight, count), by_seed

    def resamples(self, metric: str) -> tuple[Resamples, Float[np.ndarray, "candidates seeds"]]:
        """The bootstrap of a metric, and each candidate's mean loss for each seed."""
        if metric not in self._resamples and metric in RANKINGS:
            self._resamples[metric] = self._ranking_resamples(metric)
        if metric not in self._resamples:
            candidates, seeds = (self.plan.candidates, {seed: place for place, seed in enumerate(self.plan.seeds)})
            weights = np.zeros(len(self.scored))
            weights[self.rows] = row_weights(metric, self.scored.y[self.rows])
            totals, by_seed = np.zeros((len(candidates), len(weights))), np.zeros((2, len(candidates), len(seeds)))
            for index, candidate in enumerate(candidates):
                for (seed, _, rows), run in zip(self.cells, self.runs_of(candidate), strict=True):
                    losses = run_losses(metric, run)
                    totals[index, rows] += losses
                    by_seed[:, index, seeds[seed]] += (losses * weights[rows]).sum(), weights[rows].sum()
            times = self.times[self.rows]
            drawn = bootstrap.resample(totals[:, self.rows] / times, weights[self.rows] * times, self.units)
            self._resamples[metric] = drawn, by_seed[0] / by_seed[1]
        return self._resamples[metric]

    @cached_property
    def eligible(self) -> Int[np.ndarray, " candidates"]:
        """The candidates that may win, smallest first: no rival, and none that ever diverged or always collapsed."""
        shape, candidates = Shape.of(self.plan.data), self.plan.candidates
        statuses = [{run.history.status for run in self.runs_of(candidate)} for candidate in candidates]
        finite = [
            index
            for index, seen in enumerate(statuses)
            if "diverged" not in seen and candidates[index] not in self.plan.rivals
        ]
        if not finite:
            raise InputError("Every candidate diverged, so there is no winner. Lower the learning rate.")
        sound = [index for index in finite if statuses[index] != {"collapsed"}] or finite
        # A blend that picked one member is that member, with one of its seeds.
        repeats = [each for each in self.plan.choices if isinstance(each, Blend) and len(each.members) == 1]
        sound = [index for index in sound if candidates[index] not in repeats] or sound
        return np.array(sorted(sound, key=lambda index: candidates[index].complexity(shape)))

    @cached_property
    def singles(self) -> Int[np.ndarray, " candidates"]:
        """The `eligible` candidates that are no blend."""
        return np.array([index for index in self.eligible if not isinstance(self.plan.candidates[index], Blend)], int)

    def for_choosing(self, metric: str) -> Resamples:
        """The best of many scores owes some of its lead to luck, whereas a blend's choices are already paid for.

        So a blend gets a head start. Since a mean of models also varies less, that is twice the luck.
        """
        scores, blends = self.resamples(metric)[0], [each in self.plan.choices for each in self.plan.candidates]
        if not any(blends) or not len(self.singles):
            return scores
        head_start = 2 * bootstrap.luck(scores, self.singles) * np.array(blends)
        return scores._replace(overall=scores.overall - head_start, drawn=scores.drawn - head_start[None, :])

    def winner(self, metric: str) -> int:
        return bootstrap.winner(self.for_choosing(metric), self.eligible)

    def best_single(self, metric: str) -> tuple[int, float]:
        """The winner if there were no blend, and its loss when that is corrected for the choice."""
        scores = self.resamples(metric)[0]
        return bootstrap.winner(scores, self.singles), bootstrap.corrected(scores, scores, self.singles).value

    def estimate(self, metric: str, candidate: int | None, chosen_by: str) -> Estimate:
        """The loss of a candidate named in advance or, for None, of whichever wins here."""
        scores = self.resamples(metric)[0]
        if candidate is None and len(self.eligible) > 1:
            estimate = bootstrap.corrected(self.for_choosing(chosen_by), scores, self.eligible)
        else:
            estimate = bootstrap.fixed(scores, self.winner(chosen_by) if candidate is None else candidate)
        return never_too_sure(metric, estimate, self.scored.y[self.rows], self.positive)

    def estimate_of_a_pick(self, metric: str, candidate: int, chosen_by: str) -> Estimate:
        """One that was picked from the ranking pays the price of choosing, as the best single model would."""
        scores, own = self.resamples(metric)[0], self.estimate(metric, candidate, chosen_by)
        by, among = self.resamples(chosen_by)[0], self.singles if len(self.singles) else self.eligible
        price = max(0, bootstrap.corrected(by, scores, among).value - scores.overall[bootstrap.winner(by, among)])
        return Estimate(own.value + price, own.low, min(own.high + price, np.inf if metric == "log_loss" else 1))

    def difference(self, metric: str, a: int, b: int) -> Estimate:
        resamples, by_seed = self.resamples(metric)
        return bootstrap.difference(resamples, a, b, by_seed[a] - by_seed[b])

    def behind(self, metric: str, a: int, b: int) -> Estimate:
        """As `difference`, with an interval over the rows alone."""
        return bootstrap.difference(self.resamples(metric)[0], a, b, by_seed=np.zeros(1))

    def behind_winner(self, metric: str, candidates: Sequence[int]) -> dict[int, Estimate]:
        """How far each candidate trails the winner in these runs. It ties if its interval holds 0.

        Candidates are tested from the worst up, and the first that ties ends the testing: the intervals of those ahead
        of it are stretched to 0. That allows for their number, and no candidate ties while a better one does not.
        """
        winner = self.winner(metric)
        gaps = {index: self.behind(metric, index, winner) for index in candidates}
        reach = max(gaps[index].value for index in self.eligible if gaps[index].low <= 1e-12) + 1e-12
        for index in (index for index in self.eligible if gaps[index].value <= reach):
            gaps[index] = gaps[index]._replace(low=min(gaps[index].low, 0.0), high=max(gaps[index].high, 0.0))
        return gaps

    def baseline(self, metric: str) -> float:
        truth = self.scored.y[self.rows]
        return baseline(
            metric, truth, self.plan.data.y[self.plan.splits[0].train] if self.on_test else truth, self.positive
        )
