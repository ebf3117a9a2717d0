"""The central operation: candidates x seeds x splits."""

import numbers
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jclf.data.dataset import Dataset
from jclf.data.positive import default_positive
from jclf.data.tables.labels import code_of
from jclf.engine import hosts
from jclf.engine.jobs import run_plan
from jclf.engine.plan import MAX_RUNS, Plan
from jclf.engine.same_code import for_a_store
from jclf.engine.splits import Folds, Holdout, default_cv, make_splits, with_train_sizes
from jclf.engine.store import Store
from jclf.errors import InputError
from jclf.fitted.answers import require_rows
from jclf.fitted.model import require_dataset
from jclf.models.blend import Blend
from jclf.models.built_in import BuiltIn
from jclf.models.own import as_built_in
from jclf.models.scikit import is_estimator
from jclf.pretrained.features import with_pretrained
from jclf.scores.metrics import NAMES
from jclf.selection.blending import unsettled_blends, with_blends_chosen
from jclf.selection.defaults import default_candidates, default_rivals, is_small
from jclf.selection.images import with_pretrained_if_useful
from jclf.selection.racing import SCORED_TRAINING_ROWS, first_look
from jclf.selection.results import Results
from jclf.selection.threshold import require_positives
from jclf.training.examples import Shape
from jclf.training.grouping import grouped
from jclf.training.identity import afresh


def sweep(
    data: Dataset,
    candidates: Any = None,
    *,
    seeds: int | Iterable[int] = 1,
    cv: Any = None,
    metric: str | None = None,
    positive: Any = None,
    recall: float | None = None,
    coverage: float | None = None,
    out: str | os.PathLike[str] | Store | None = None,
    train_sizes: Sequence[float] = (),
    paired: bool = False,
    score_train: bool = True,
    score_epochs: bool = False,
    rivals: bool = False,
    race: bool | None = None,
    progress: bool = True,
) -> Results:
    """Train every candidate with every seed on every split, and keep the held-out predictions.

    Args:
        candidates: Models of jclf or scikit-learn. By default, a grid that suits the data.
        seeds: How many, counting from 0; or the seeds themselves.
        cv: A number of stratified folds, `Folds`, `Holdout`, a scikit-learn splitter, or (train, held-out)
            pairs of row numbers. By default the data's own test set, or else 5 folds.
        metric: What `Results.best` is chosen by: "error", "balanced_error", "log_loss", "roc_auc" or
            "average_precision". By default "error" or, with `recall`, "roc_auc".
        positive: The class that those last two and `recall` are about. Of two, by default the rarer,
            unless their order is declared or their labels are like 0 and 1.
        recall: Choose a threshold that finds this share of the positive rows. `Results.refit` keeps it.
        coverage: Give the model sets of classes that hold the true one this often: see `Model.possible`.
        out: A folder in which finished runs are saved. Runs that are already there are not trained again.
        train_sizes: Also train on these shares (or numbers) of each split's rows, for a learning curve.
        paired: Run the first seed on the first split only, the second on the second, and so on.
        score_train: False leaves out the training error, which for KNN takes a search of its own.
        score_epochs: Also record each network's held-out error after every epoch, for `Results.loss_curves`.
        rivals: Also run scikit-learn's forest and boosted trees, to compare with. They cannot win.
        race: Stop candidates that the first folds show to be far behind: see `Results.stopped`. By default that is
            done only for jclf's own grid, on data that is not small.
        progress: Show on standard error how far it has got, when the sweep takes more than a moment.
    """
    metric, positive_code = checked_aim(data, metric, positive, recall, coverage)
    candidates = None if candidates is None else _candidate_list(candidates)
    if any(candidate.form.features != "pixels" for candidate in candidates or ()):
        data = with_pretrained(data, progress)
    data = with_pretrained_if_useful(data, for_the_grid=candidates is None, progress=progress)
    if race and (paired or len(train_sizes)):
        raise InputError("race=True compares the first folds, so it cannot go with paired or train_sizes.")
    if race is None:
        race = candidates is None and not (is_small(Shape.of(data)) or paired or len(train_sizes))
    plan = make_plan(data, candidates, seeds, cv, metric, train_sizes, paired, score_train, score_epochs, rivals)
    plan = replace(plan, train_sample=SCORED_TRAINING_ROWS) if race else plan
    plan = plan if out is None else for_a_store(plan)
    store = None if out is None or not hosts.is_writer() else out if isinstance(out, Store) else Store(out, data)

    def run(plan: Plan, is_last: bool = True) -> Results:
        known, stopped = None, None
        if race and not plan.on_test and (len(plan.splits) > 1 or not is_last):
            plan, known, stopped = first_look(plan, store, progress, metric, positive_code)
        settled, records = with_blends_chosen(plan, run_plan(plan, store, progress, known), store, metric)
        return Results(settled, records, metric, positive_code, recall, store, progress, coverage, stopped)

    if plan.on_test and unsettled_blends(plan):  # A blend must have its weights before it meets the test set.
        validation = run(plan.on_other_splits(plan.candidates, default_cv(data), data), is_last=False)
        plan = replace(plan, candidates=validation.candidates, behaviours=validation.plan.behaviours)
        return replace(run(plan), _validation=validation)
    results = run(plan)
    return results.with_shuffled(cv) if _holds_out_blocks(data, cv) else results


def _holds_out_blocks(data: Dataset, cv: Any) -> bool:
    """Whether the headline will come from blocks that jclf chose."""
    own_splits = cv is None or isinstance(cv, numbers.Integral | Folds | Holdout)
    return data.test is None and own_splits and data.units.order is not None


def checked_aim(
    data: Dataset, metric: str | None, positive: Any, recall: float | None, coverage: float | None
) -> tuple[str, int | None]:
    """The metric, and the index of the positive class if there is one."""
    require_dataset(data)
    metric = metric or ("error" if recall is None else "roc_auc")
    if metric not in NAMES:
        raise InputError(f"Unknown metric {metric!r}. Use one of: {', '.join(NAMES)}.")
    code = code_of(data.classes, positive) if positive is not None else default_positive(data, data.real.rows)
    if recall is not None:
        if not (isinstance(recall, numbers.Real) and 0 < recall < 1):
            raise InputError(f"recall must be a share between 0 and 1, such as 0.9, not {recall!r}.")
        if code is None:
            raise InputError(f"With {len(data.classes)} classes, a recall needs --positive (positive= in Python).")
        require_positives(recall, np.count_nonzero(data.y[data.real.rows] == code))
    if coverage is not None:
        if not (isinstance(coverage, numbers.Real) and 0 < coverage < 1):
            raise InputError(f"coverage must be a share between 0 and 1, such as 0.95, not {coverage!r}.")
        require_rows(coverage, len(data.real.rows))
    return metric, code


def make_plan(
    data: Dataset,
    candidates: Any,
    seeds: Any,
    cv: Any,
    metric: str,
    train_sizes: Sequence[float] = (),
    paired: bool = False,
    score_train: bool = True,
    score_epochs: bool = False,
    rivals: bool = False,
) -> Plan:
    """Check a request, before anything is compiled or written."""
    splits = make_splits(data, cv)
    if len(train_sizes):
        splits = with_train_sizes(data, splits, train_sizes)
    train_rows = min(len(split.train) for split in splits)
    if candidates is None:
        candidates = default_candidates(data, train_rows, metric=metric)
    own = _candidate_list(candidates)
    others = default_rivals("balanced" if metric == "balanced_error" else None) if rivals else []
    others = [rival for rival in others if rival not in own]
    plan = Plan(data, own + others, _seed_list(seeds), splits, paired, score_train, score_epochs, tuple(others))
    plan.check_size()
    shape = Shape.of(data)
    with afresh():
        plan = replace(plan, candidates=[candidate.identified(shape) for candidate in plan.candidates])
    # Candidates that are written differently and compute the same are one.
    plan = replace(plan, candidates=[alike[0] for alike in grouped(plan.candidates, plan.candidate_keys.get)])
    plan = replace(plan, candidates=list(dict.fromkeys(_with_pool(candidate, plan) for candidate in plan.candidates)))
    plan.check_candidates()
    return plan


def _with_pool(candidate: BuiltIn, plan: Plan) -> BuiltIn:
    if not isinstance(candidate, Blend) or candidate.members:
        return candidate
    if not (pool := [each for each in plan.candidates if not isinstance(each, Blend) and each not in plan.rivals]):
        raise InputError("A blend picks from the other candidates, and there are none.")
    return Blend(pool)


def _candidate_list(candidates: Any) -> list[BuiltIn]:
    several = isinstance(candidates, Iterable) and not is_estimator(candidates)
    given = [as_built_in(candidate) for candidate in (candidates if several else [candidates])]
    if not given:
        raise InputError("There are no candidates to train.")
    for candidate in given:
        if not isinstance(candidate, BuiltIn):
            hint = " Unpack a grid with *." if isinstance(candidate, list) else ""
            raise InputError(f"A candidate is a model such as jclf.Logistic(), not {candidate!r}.{hint}")
    return list(dict.fromkeys(each.unsettled() if isinstance(each, Blend) else each for each in given))


def _seed_list(seeds: Any) -> list[int]:
    if isinstance(seeds, numbers.Integral) and int(seeds) > MAX_RUNS:
        raise InputError(f"{seeds:,} seeds are over the limit of {MAX_RUNS:,} runs. Use fewer.")
    given = list(range(seeds) if isinstance(seeds, numbers.Integral) else seeds if isinstance(seeds, Iterable) else ())
    if not given or not all(isinstance(seed, numbers.Integral) and 0 <= int(seed) < 2**31 for seed in given):
        raise InputError(f"seeds must be a count of at least 1, or whole numbers from 0 to 2³¹ − 1, not {seeds!r}.")
    return list(dict.fromkeys(map(int, given)))
