"""`Results`: the runs of a sweep, and the views of them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jclf.data.dataset import Dataset
from jclf.data.display import Display, Shown
from jclf.data.wording import Note
from jclf.engine.jobs import run_plan
from jclf.engine.plan import Plan
from jclf.engine.records import Run, RunKey
from jclf.engine.same_code import unchanged
from jclf.engine.splits import Split, default_cv
from jclf.engine.store import Store
from jclf.errors import InputError
from jclf.fitted.answers import Decision, Sets
from jclf.fitted.model import Model
from jclf.models.blend import Blend
from jclf.models.built_in import BuiltIn
from jclf.scores.bootstrap import Estimate
from jclf.scores.metrics import RANKINGS, class_table, confusion_table, shown, shown_difference
from jclf.selection import retraining, views
from jclf.selection.blending import with_blends_chosen
from jclf.selection.comparison import comparison
from jclf.selection.data_findings import data_findings
from jclf.selection.findings import Finding, notes_on_stopping, ranking_notes, result_findings, threshold_findings
from jclf.selection.headline import Headline, about_a_blend, expected_scores
from jclf.selection.importance import importance, with_one_seed
from jclf.selection.picking import picked
from jclf.selection.racing import Stopped
from jclf.selection.runs import find_candidate, runs_table
from jclf.selection.scoreboard import Scoreboard
from jclf.selection.threshold import OperatingPoint, chosen_threshold, loss_at, operating_point
from jclf.training.examples import Shape
from jclf.training.memo import Memo

Which = Any
"""A candidate, its label, or None for the winner."""


@dataclass(frozen=True, repr=False, eq=False)
class Results(Shown):
    """What `sweep` returns.

    Where a view takes a `model`, give a candidate or its label. The default is the winner.

    Where the data has a test set, choosing must not look at it and the final score must. So the first use of
    `best` trains what is missing: the candidates on a validation split, or the winner for the test set.
    """

    plan: Plan
    records: Mapping[RunKey, Run]
    metric: str
    positive: int | None
    """The index of the class that rankings and thresholds are about. None for a mean over several classes."""
    recall: float | None
    store: Store | None
    progress: bool
    coverage: float | None = None
    _stopped: Stopped | None = None
    _pick: BuiltIn | None = None
    """A candidate that stands in for the winner: see `about`."""
    _chosen_on: "Results | None" = None
    """For the winner's runs on the test set: the results that chose it."""
    _shuffled: "Results | None" = None
    """Where a sequence was held out in blocks: the winner's runs on shuffled rows."""
    _validation: "Results | None" = None
    """For runs on the test set: those that had to come first, to choose a blend."""

    @property
    def data(self) -> Dataset:
        """The data that was swept."""
        return self.plan.data

    @property
    def candidates(self) -> list[BuiltIn]:
        """Those that ran to the end, with any blend as it was chosen."""
        return self.plan.candidates

    @property
    def seeds(self) -> list[int]:
        """The seeds that were used."""
        return self.plan.seeds

    @property
    def splits(self) -> list[Split]:
        """Without those that a learning curve trained on fewer rows."""
        return [split for split in self.plan.splits if split.share == 1]

    @property
    def on_test(self) -> bool:
        """Whether these runs were scored on the test set."""
        return self.board.on_test

    @property
    def scored(self) -> Dataset:
        """The data that the row numbers of `predictions` refer to."""
        return self.board.scored

    def baseline(self, metric: str = "error") -> float:
        """The score of guessing."""
        return shown(metric, self.board.baseline(metric))

    @property
    def labels(self) -> dict[BuiltIn, str]:
        """Each candidate's name in the tables, whether or not it was stopped."""
        return self.plan.labels | (self._stopped.board.plan.labels if self._stopped else {})

    @property
    def stopped(self) -> pd.DataFrame:
        """The candidates that were stopped early: their score and gap to the leader then, and the `rows` so far."""
        stopped = (self._validation or self)._stopped
        return (
            stopped.table.copy()
            if stopped
            else pd.DataFrame(columns=[self.metric, "difference", "low", "high", "rows"])
        )

    @cached_property
    def runs(self) -> pd.DataFrame:
        """A row per candidate, seed and split: scores, status, settings, device and versions."""
        if not self._stopped:
            return runs_table(self.plan, self.records, self.metric, self.positive)
        everyone, early = replace(self.plan, candidates=list(self.labels)), self._stopped.board.plan
        runs = runs_table(
            everyone, self.records, self.metric, self.positive, dict.fromkeys(early.candidates, len(early.splits))
        )
        return runs.assign(stopped=runs.model.isin(early.labels.values()))

    @property
    def full_runs(self) -> pd.DataFrame:
        """`runs` without those that a learning curve trained on fewer rows."""
        return self.runs[self.runs.split < len(self.splits)]

    def summary(self) -> pd.DataFrame:
        """A row per candidate, best first: mean scores, the error's spread over seeds, and failed runs."""
        shape = Shape.of(self.data)
        sizes = {label: candidate.complexity(shape) for candidate, label in self.labels.items()}
        ranked = None
        if self.metric in RANKINGS and not self.full_runs[self.metric].isna().all():
            ranked = dict(zip(self.plan.labels.values(), 1 - self.board.resamples(self.metric)[0].overall, strict=True))
            ranked |= self.stopped[self.metric].to_dict()
        table = self._with_winning_blend_first(views.summary(self.full_runs, self.metric, sizes, ranked))
        # A committee has seeds of its own and is trained once, so its spread is not 0 but unknown.
        table.loc[[label for candidate, label in self.labels.items() if candidate.parts], "seed_sd"] = np.nan
        if self._stopped:  # Their scores are from fewer rows, so they come last.
            table = table.assign(stopped=table.index.isin(self.stopped.index)).sort_values("stopped", kind="stable")
        return table

    def _with_winning_blend_first(self, table: pd.DataFrame) -> pd.DataFrame:
        """With its head start, it can win without the best score."""
        if not self.plan.choices or (winner := self.labels[self._winner]) not in table.index:
            return table
        return table.loc[[winner, *table.index.drop(winner)]]

    def error_table(self, value: str = "error") -> pd.DataFrame:
        """The networks' mean of a column of `runs`, by hidden size (down) and activation (across)."""
        return views.error_table(self.full_runs, value)

    def table(self, rows: str, columns: str, value: str = "error") -> pd.DataFrame:
        """The mean of a column of `runs` over any two settings. `report.to_latex` adds its spread over seeds."""
        having = [label for candidate, label in self.labels.items() if {rows, columns} <= candidate.settings.keys()]
        if not having:
            raise InputError(f"No candidate in this sweep has both of the settings {rows!r} and {columns!r}.")
        runs = self.full_runs[self.full_runs.model.isin(having)]
        names = dict.fromkeys(name for label in having for name in self.candidate(label).settings)
        return views.table_by(runs, rows, columns, names, value)

    def validation_curve(self, setting: str) -> pd.DataFrame:
        """Training and held-out error against a setting, with a `series` for each choice of the others."""
        return self._with_chance(views.validation_curve(self.full_runs, self.labels, setting, self.metric))

    def learning_curve(self) -> pd.DataFrame:
        """Training and held-out error against the training rows, for a sweep with `train_sizes`."""
        return self._with_chance(views.learning_curve(self.runs, [s.share for s in self.plan.splits], self.metric))

    def _with_chance(self, curve: pd.DataFrame) -> pd.DataFrame:
        curve.attrs["chance"] = self.baseline(self.metric)
        return curve

    def loss_curves(self, model: Which = None) -> pd.DataFrame:
        """By seed, split and epoch: the losses, what an objective logged and, with `score_epochs`, held-out error."""
        candidate = self.candidate(model)
        curves = {cell[:2]: run.history.frame() for cell, run in self._runs_by_cell(candidate)}
        return pd.concat(curves, names=["seed", "split"]).reset_index()

    def predictions(self, model: Which = None, seed: int | None = None) -> pd.DataFrame:
        """A row per held-out row: its position, name and ids, its true and predicted class, and the probabilities."""
        rows, truth, predicted, probabilities, _ = self._held_out(model, seed)
        return views.predictions(self.scored, self.data.classes, rows, truth, predicted, probabilities)

    def confusion(self, model: Which = None, seed: int | None = None) -> pd.DataFrame:
        """Held-out counts over all splits, for one seed: by default the first."""
        _, truth, predicted, *_ = self._held_out(model, seed)
        classes = self.data.classes
        return confusion_table(classes[truth], classes[predicted], classes)

    def per_class(self, model: Which = None, seed: int | None = None) -> pd.DataFrame:
        """Held-out precision, recall and ROC AUC of each class."""
        _, truth, predicted, probabilities, folds = self._held_out(model, seed)
        return class_table(truth, predicted, probabilities, folds, self.data.classes)

    @cached_property
    def validation(self) -> "Results":
        """The runs that choose the winner: these, unless they were scored on the test set."""
        if self._validation:
            return self._validation
        if self.on_test and (len(self.labels) > 1 or self.recall or self.coverage):
            return self._train_more(self.candidates, default_cv(self.data))
        return self

    @cached_property
    def final(self) -> "Results":
        """The runs that score the winner: these, unless there is a test set that they have not used."""
        if self.data.test is not None and not self.on_test:
            return replace(self._train_more([self.candidate()], None), _chosen_on=self)
        return self

    def about(self, model: Which) -> "Results":
        """The same sweep, with another model in the winner's place in `best`, `refit`, the views and the report.

        Besides a candidate or its label, it takes "simplest", a name from the report, or a kind such as "logistic".
        """
        if model is None:
            return self
        if (
            pick := picked(self.validation.board, self.validation.labels, self.metric, model, self.smallest)
        ) == self.candidate():
            return self
        validation = None if self.validation is self else self.validation
        return replace(self, _pick=None if pick == self._winner else pick, _validation=validation, _shuffled=None)

    def with_shuffled(self, cv: Any) -> "Results":
        """These results, with the winner also trained as if the rows were no sequence. `sweep` calls this."""
        if (self.runs.status == "diverged").groupby(self.runs.model).any().all():
            return self
        data = self.data.replace(no_guess=(*self.data.no_guess, "sequence", "near_copies"))
        winner: Any = self._winner  # A blend's weights have seen these rows, so they are chosen again.
        shuffled = self._train_more([Blend(winner.members) if winner in self.plan.choices else winner], cv, data)
        return self if (shuffled.runs.status == "diverged").any() else replace(self, _shuffled=shuffled)

    def _train_more(self, candidates: list[BuiltIn], cv: Any, data: Dataset | None = None) -> "Results":
        plan = self.plan.on_other_splits(list(map(self._unchanged, candidates)), cv, data or self.data)
        plan, records = with_blends_chosen(plan, run_plan(plan, self.store, self.progress), self.store, self.metric)
        return replace(self, plan=plan, records=records, _chosen_on=None, _validation=None, _pick=None, _stopped=None)

    def _unchanged(self, candidate: BuiltIn) -> BuiltIn:
        """All training after the sweep takes its candidate from here."""
        return unchanged(self.plan, self.records, candidate)

    @cached_property
    def best(self) -> Headline:
        """The winner, with an error that is fair despite its having been chosen, and a 95% interval."""
        board, chooser, candidate = self.final.board, self.validation.board, self.candidate()
        error, score = (self._estimate(metric) for metric in ("error", self.metric))
        uncorrected = chooser.resamples("error")[0].overall[self.candidates.index(candidate)]
        if self.recall is not None:
            _, truth, predicted, *_ = self.validation._held_out(candidate, None)
            uncorrected = np.mean(truth != predicted)
        return Headline(
            model=self.labels[candidate],
            candidate=candidate.as_given,
            in_place_of=self.labels[self._winner] if self._pick else None,
            error=error.value,
            interval=(error.low, error.high),
            uncorrected=float(uncorrected),
            baseline=board.baseline("error"),
            metric=self.metric,
            score=shown(self.metric, score),
            on_test=board.on_test,
            rows=len(board.rows),
            among=len(self.validation.labels) - len(self.plan.rivals),
            positive=self.data.classes.tolist()[self.positive]
            if self.positive is not None and self.metric in RANKINGS
            else None,
            at_threshold=self.recall is not None,
            shuffled=self._shuffled.best.score if self._shuffled else None,
            **about_a_blend(candidate, chooser, self.metric),
        )

    def _estimate(self, metric: str) -> Estimate:
        """The loss to expect of the model that `refit` gives, with its threshold if it has one."""
        if self.recall is not None and (loss := loss_at(self.operating_point(), metric)):
            return loss
        board = self.final.board
        index = board.plan.candidates.index(self.candidate())
        if self._pick is None or board.on_test:
            return board.estimate(metric, index if board.on_test else None, self.metric)
        return board.estimate_of_a_pick(metric, index, self.metric)

    def difference(self, a: Which, b: Which = None) -> Estimate:
        """a's score minus b's on the same held-out rows, with a 95% interval over rows and seeds."""
        gap = self.board.difference(self.metric, self._place(a), self._place(b))
        return shown_difference(self.metric, gap)

    def compare(self) -> pd.DataFrame:
        """The candidates against the winner, best first. One is `tied` if the interval of its difference holds 0."""
        return self.validation._with_winning_blend_first(comparison(self.validation.board, self.metric))

    @cached_property
    def smallest(self) -> str:
        """The label of the smallest candidate that is tied with the winner."""
        table = self.compare()
        return str(table[table.tied & ~table.rival].complexity.idxmin())

    @cached_property
    def findings(self) -> list[Finding]:
        """Reasons to doubt the result or the data. Clean data has none."""
        found = list(result_findings(self.best, self.final.board, self.runs))
        if self.recall is not None:
            found += threshold_findings(self.validation.board, self.candidate(), self.operating_point())
        return [*found, *(remark for remark in self._about_data if isinstance(remark, Finding))]

    @property
    def notes(self) -> list[Note]:
        """What was done to keep the error fair, where it was too little to be a finding."""
        return [
            *(remark for remark in self._about_data if isinstance(remark, Note)),
            *ranking_notes(self.validation.board, self.metric),
            *notes_on_stopping(self.stopped),
        ]

    @cached_property
    def _about_data(self) -> list[Finding | Note]:
        return list(data_findings(self.data, self.validation.plan.splits))

    def refit(self, model: Which = None) -> Model:
        """Train on all the rows, apart from any test set, with the first seed.

        Made-up rows are left out, unless your own splits trained on them.
        """
        candidate = self._unchanged(self.candidate(model))
        is_winner = "_winner" in vars(self) and candidate == self.candidate()  # Finding the winner might train more.
        return replace(
            self._memo.get(("refit", candidate), lambda: self._refit(candidate)),
            decision=self._decision(candidate),
            sets=self._sets(candidate),
            positive=self.positive,
            expected=self.expected if is_winner or model is None else {},
            subjects=self.data.groups_column or self.data.units.subjects,
        )

    def _refit(self, candidate: BuiltIn) -> Model:
        return retraining.on_all_rows(self.data, self.final.splits, candidate, self.seeds[0])

    @cached_property
    def expected(self) -> dict[str, Estimate]:
        """What to expect of the winner on new rows: its error and metric, its rates, and those of any sets."""
        candidate, point = self.candidate(), self.recall and self.operating_point()
        held_out = self.final.board.pooled(candidate)
        return expected_scores(self.best, held_out, self.positive, point or None, self._sets(candidate))

    def _sets(self, candidate: BuiltIn) -> Sets | None:
        if self.coverage is None:
            return None
        board = (self._chosen_on or self).validation.board
        held_out = board.pooled(self.candidates[self._place(candidate)])
        labels = held_out.labels(self._decision(candidate))
        return Sets.calibrated(self.coverage, held_out.truth, labels, held_out.probabilities, len(board.rows))

    def operating_point(self, model: Which = None) -> OperatingPoint:
        """With `recall`: the threshold, and the sensitivity, specificity and precision to expect of it."""
        if (decision := self._decision(model)) is None:
            raise InputError("A threshold needs a sweep with a recall to aim for, such as recall=0.9.")
        candidate = self.candidate(model)
        return self._memo.get(("rates", candidate), lambda: self._rates_at(decision, candidate))

    @cached_property
    def _memo(self) -> Memo:
        """For what a report asks for several times."""
        return Memo()

    def _rates_at(self, decision: Decision, candidate: BuiltIn) -> OperatingPoint:
        board = (self.final if candidate in self.final.candidates else self).board
        index = board.plan.candidates.index(candidate)
        if board.on_test:
            return operating_point(board, index, decision.threshold, None, None)
        chosen_by = self.metric if candidate == self._winner else None
        return operating_point(board, index, decision.threshold, self.recall, chosen_by)

    def _decision(self, model: Which) -> Decision | None:
        if self.recall is None or self.positive is None:
            return None
        chooser = (self._chosen_on or self).validation
        index = chooser._place(self.candidate(model))
        return Decision(self.positive, chosen_threshold(chooser.board, index, self.recall))

    def importance(self, model: Which = None) -> pd.DataFrame:
        """How much the metric worsens on held-out rows when each source column is shuffled, most important first.

        It trains the model again on some splits, since a sweep keeps predictions and not models.
        """
        if self.data.schema.image_shape:
            raise InputError("Importance is for the columns of a table. For images, model.explain gives a map.")
        candidate = self.candidate(model)
        return self._memo.get(("importance", candidate), lambda: self._importance(candidate)).copy()

    def _importance(self, candidate: BuiltIn) -> pd.DataFrame:
        same, data = with_one_seed(self._unchanged(candidate)), self.data
        trained = retraining.on_each_split(data, self.splits, same, self.seeds[0])
        return importance(trained, data.x[data.units.rows], self.metric, self.positive)

    def candidate(self, model: Which = None) -> BuiltIn:
        """The candidate that has this label."""
        return (self._pick or self._winner) if model is None else find_candidate(self.labels, self.data, model)

    @cached_property
    def board(self) -> Scoreboard:
        return Scoreboard(self.plan, self.records, self.positive)

    @cached_property
    def _winner(self) -> BuiltIn:
        return self.candidates[self.validation.board.winner(self.metric)]

    def _runs_by_cell(self, candidate: BuiltIn) -> Iterator[tuple[tuple, Run]]:
        board = self._stopped.board if self._stopped and candidate not in self.candidates else self.board
        return zip(board.cells, board.runs_of(candidate), strict=True)

    def _place(self, model: Which) -> int:
        """Among the candidates that can be compared on all the rows."""
        return self.board.places([self.candidate(model)])[0]

    def _held_out(self, model: Which, seed: int | None) -> list[np.ndarray]:
        seed, candidate = self.seeds[0] if seed is None else seed, self.candidate(model)
        picked = [(rows, run) for (own, _, rows), run in self._runs_by_cell(candidate) if own == seed]
        if not picked:
            raise InputError(f"Seed {seed} is not in this sweep, whose seeds are {self.seeds}.")
        if any(run.history.status == "diverged" for _, run in picked):
            raise InputError(f"{candidate} diverged with seed {seed}, so it has no predictions.")
        parts = zip(*((rows, run.truth, run.predicted, run.probabilities) for rows, run in picked), strict=True)
        rows, truth, predicted, probabilities = map(np.concatenate, parts)
        decision = self._decision(candidate)
        folds = np.repeat(np.arange(len(picked)), [len(rows) for rows, _ in picked])
        return [rows, truth, predicted if decision is None else decision.labels(probabilities), probabilities, folds]

    def __dir__(self) -> list[str]:
        """Autocomplete offers what the manual lists, and not the workings."""
        workings = ("board", "plan", "store", "records", "progress", "with_shuffled")
        return [name for name in super().__dir__() if name not in workings]

    def _display(self) -> Display:
        """Looking at results never starts more training."""
        parts: Display = [f"{self.data.name}: {len(self.labels)} candidates, {len(self.runs):,} runs."]
        if "best" in vars(self) or (self.data.test is None and not self.summary().failed.all()):
            point = [] if self.recall is None else [self.operating_point()]
            parts += map(str, (self.best, *point, *self.findings))
        elif self.data.test is not None:
            parts.append("Use .best for a winner that is chosen on validation rows and scored on the test set.")
        return [*parts, self.summary().head(15)]
