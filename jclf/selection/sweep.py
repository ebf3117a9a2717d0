"""The central operation: candidates x seeds x splits."""

import contextlib
import numbers
import os
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from jclf.data.dataset import Dataset
from jclf.errors import InputError
from jclf.models.candidate import MAX_GRID, Candidate
from jclf.models.examples import Shape
from jclf.selection import hosts
from jclf.selection.defaults import default_candidates
from jclf.selection.engine import Plan, run_plan
from jclf.selection.metrics import METRICS
from jclf.selection.model import require_dataset
from jclf.selection.results import Results
from jclf.selection.splits import make_splits, with_train_sizes
from jclf.selection.store import Store

MAX_RUNS = 200_000
MAX_PREDICTIONS = 2_000_000_000
"""Held-out probabilities kept, over all runs: 8 GB."""


def sweep(
    data: Dataset,
    candidates: Candidate | Iterable[Candidate] | None = None,
    *,
    seeds: int | Iterable[int] = 1,
    cv: Any = None,
    metric: str = "error",
    out: str | os.PathLike[str] | Store | None = None,
    train_sizes: Sequence[float] = (),
    paired: bool = False,
    score_train: bool = True,
    progress: bool = True,
) -> Results:
    """Train every candidate with every seed on every split, and keep the held-out predictions.

    Args:
        candidates: By default, logistic regression, KNN and networks over a grid that suits the data.
        seeds: How many, counting from 0; or the seeds themselves.
        cv: A number of stratified folds, `Folds`, `Holdout`, a scikit-learn splitter, or (train, held-out)
            pairs of row numbers. By default the data's own test set, or else 5 folds.
        metric: What `Results.best` is chosen by: "error", "balanced_error" or "log_loss".
        out: A folder in which finished runs are saved. Runs that are already there are not trained again.
        train_sizes: Also train on these shares (or numbers) of each split's rows, for a learning curve.
        paired: Run the first seed on the first split only, the second on the second, and so on.
        score_train: False leaves out the training error, which for KNN takes a search of its own.
        progress: Show on standard error how far it has got, when the sweep takes more than a moment.
    """
    plan = make_plan(data, candidates, seeds, cv, metric, train_sizes, paired, score_train)
    store = None if out is None or not hosts.is_writer() else out if isinstance(out, Store) else Store(out, data)
    with store or contextlib.nullcontext():
        wanted = set(plan.candidate_keys.values())
        saved = [
            run
            for run in (store.runs() if store else ())
            if run.key.candidate in wanted
            and not (score_train and np.isnan(run.train_error) and run.history.status != "diverged")
        ]
        done = {run.key: run for run in hosts.pooled(saved)}
        run_plan(plan, done, store.add if store else lambda _: None, progress)
    again = partial(sweep, data, seeds=plan.seeds, metric=metric, out=store, score_train=score_train, progress=progress)
    return Results(plan, done, metric, again)


def make_plan(
    data: Dataset,
    candidates: Any,
    seeds: Any,
    cv: Any,
    metric: str,
    train_sizes: Sequence[float] = (),
    paired: bool = False,
    score_train: bool = True,
) -> Plan:
    """Check a request, before anything is compiled or written."""
    require_dataset(data)
    if metric not in METRICS:
        raise InputError(f"Unknown metric {metric!r}. Use one of: {', '.join(METRICS)}.")
    splits = make_splits(data, cv)
    if len(train_sizes):
        splits = with_train_sizes(data, splits, train_sizes)
    train_rows = min(len(split.train) for split in splits)
    if candidates is None:
        candidates = default_candidates(data, train_rows, metric=metric)
    plan = Plan(data, _candidate_list(candidates), _seed_list(seeds), splits, paired, score_train)
    _check(plan, train_rows)
    return plan


def _candidate_list(candidates: Any) -> list[Candidate]:
    given = list(candidates) if isinstance(candidates, Iterable) else [candidates]
    if not given:
        raise InputError("There are no candidates to train.")
    for candidate in given:
        if not isinstance(candidate, Candidate):
            hint = " Unpack a grid with *." if isinstance(candidate, list) else ""
            raise InputError(f"A candidate is a model such as jclf.Logistic(), not {candidate!r}.{hint}")
    return list(dict.fromkeys(given))


def _seed_list(seeds: Any) -> list[int]:
    if isinstance(seeds, numbers.Integral) and int(seeds) > MAX_RUNS:
        raise InputError(f"{seeds:,} seeds are over the limit of {MAX_RUNS:,} runs. Use fewer.")
    given = list(range(seeds) if isinstance(seeds, numbers.Integral) else seeds if isinstance(seeds, Iterable) else ())
    if not given or not all(isinstance(seed, numbers.Integral) and 0 <= int(seed) < 2**31 for seed in given):
        raise InputError(f"seeds must be a count of at least 1, or whole numbers from 0 to 2³¹ − 1, not {seeds!r}.")
    return list(dict.fromkeys(map(int, given)))


def _check(plan: Plan, train_rows: int) -> None:
    data, shape = plan.data, Shape.of(plan.data)
    if plan.paired and len(plan.seeds) != len(plan.splits):
        raise InputError(f"paired=True takes a seed per split, not {len(plan.seeds)} for {len(plan.splits)}.")
    seeds, way_out = len(plan.seeds_on(0)), "Use fewer candidates, seeds or folds, or sweep the grid in parts."
    if (runs := len(plan.candidates) * seeds * len(plan.splits)) > MAX_RUNS or len(plan.candidates) > MAX_GRID:
        raise InputError(
            f"The sweep has {len(plan.candidates):,} candidates and {runs:,} runs, and the limits are "
            f"{MAX_GRID:,} and {MAX_RUNS:,}. {way_out}"
        )
    held_out = sum(len(data.test or () if split.held_out is None else split.held_out) for split in plan.splits)
    kept = held_out * shape.classes * sum(seeds if candidate.uses_seed else 1 for candidate in plan.candidates)
    if kept > MAX_PREDICTIONS:
        raise InputError(f"The sweep keeps {kept:,} probabilities, and the limit is {MAX_PREDICTIONS:,}. {way_out}")
    for candidate in plan.candidates:
        candidate.check(shape, train_rows)
