"""Run the jobs of a plan that are not done yet, on every core, device and host."""

import queue
import threading
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, nullcontext
from typing import NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh

from jclf.engine import hosts
from jclf.engine.bundles import evaluate
from jclf.engine.plan import Plan
from jclf.engine.records import Run, RunKey, environment, trainer
from jclf.engine.schedule import FoldKey, Pending, Room, pending_jobs
from jclf.engine.store import Store
from jclf.errors import InputError
from jclf.models.built_in import BuiltIn
from jclf.models.mixture import Mixture
from jclf.training import devices
from jclf.training.examples import Encoded, Examples, Labels, Probabilities
from jclf.training.grouping import grouped
from jclf.training.job import Context, Job, Outcome, spread_over
from jclf.training.progress import Progress
from jclf.training.workers import in_parallel, stop_if_cancelled


class Fold(NamedTuple):
    train: Examples
    queries: Encoded
    truth: Labels


def run_plan(
    plan: Plan,
    store: Store | None,
    progress: bool,
    known: Mapping[RunKey, Run] | None = None,
    first_splits: int | None = None,
) -> dict[RunKey, Run]:
    """The plan's runs. Those that are `known` or in the store are reused, and the others are stored as they finish."""
    with store or nullcontext():
        saved = [run for run in (store.runs() if store else ()) if plan.can_reuse(run)]
        done, lock = {run.key: run for run in hosts.pooled(saved)} | dict(known or {}), threading.Lock()

        def keep(runs: list[Run]) -> None:
            with lock:
                if store and runs:
                    store.add(runs)
                done.update((run.key, run) for run in runs)

        _train_missing(plan, done, keep, progress, first_splits)
        mixtures = [each for each in plan.candidates if isinstance(each, Mixture) and each.is_settled]
        for split in range(len(plan.splits))[:first_splits]:
            keep([mixed_run(plan, done, each, split) for each in mixtures if plan.key(each, 0, split) not in done])
    return done


def mixed_run(
    plan: Plan, done: Mapping[RunKey, Run], mixture: Mixture, split: int, shares: Probabilities | None = None
) -> Run:
    """The run of a committee or a blend is made of its parts'. They keep too little to give it a training error."""
    parts = [done[plan.key(member, seed, split)] for member, seed in mixture.parts]
    history = mixture.joint_history([run.history for run in parts])
    shares = mixture.joint_probabilities([run.probabilities for run in parts]) if shares is None else shares
    outcome = Outcome(history, None, shares.argmax(axis=1), shares)
    return _record(plan.key(mixture, 0, split), outcome, parts[0].truth, plan, mixture)


def _train_missing(
    plan: Plan, done: dict[RunKey, Run], keep: Callable[[list[Run]], None], progress: bool, first_splits: int | None
) -> None:
    meshes = devices.worker_meshes(len(plan.seeds_on(0)))
    workers, count = hosts.agreed(len(meshes)), jax.process_count()
    free_bytes = hosts.agreed(devices.free_bytes(meshes[0]) >> 20) << 20
    room = Room(workers * count, hosts.agreed(meshes[0].size), free_bytes)
    jobs = list(pending_jobs(plan, done, room, first_splits))
    # Hosts take a job for each worker, pool their runs, and take the next. One host takes them all at once.
    size = max(1, len(jobs)) if count == 1 else count * workers
    shares = [jobs[start : start + size][jax.process_index() :: count] for start in range(0, len(jobs), size)]
    own = [job for share in shares for job in share]

    bar = Progress(sum(job.effort for job in own), shown=progress and bool(own) and hosts.is_writer())
    shared = _Workers(plan, own, meshes, bar)
    unpooled: list[Run] = []
    finish = keep if count == 1 else unpooled.extend

    def run_alike(alike: list[Pending]) -> None:
        in_parallel(lambda job: finish(shared.run(job)), alike, None if alike[0].beside_devices else len(meshes))

    with closing(bar):
        for share in shares:
            in_parallel(run_alike, grouped(share, lambda job: job.beside_devices), at_once=2)
            keep(hosts.pooled(unpooled))
            unpooled.clear()


class _Workers:
    """What the threads share: free devices, the encoded folds in use, and the progress bar."""

    def __init__(self, plan: Plan, jobs: Sequence[Pending], meshes: list[Mesh], progress: Progress) -> None:
        self.plan, self.progress = plan, progress
        self.lock = threading.Lock()
        self.meshes: queue.SimpleQueue = queue.SimpleQueue()
        for mesh in meshes:
            self.meshes.put(mesh)
        self.folds: dict[FoldKey, Fold] = {}
        self.jobs_left = Counter(key for job in jobs for key in job.folds)
        self.capacity = max(len(split.train) for split in plan.splits)

    def run(self, pending: Pending) -> list[Run]:
        shown = 0.0

        def tick(share: float) -> None:
            nonlocal shown
            stop_if_cancelled()
            self.progress.advance(max(0.0, share - shown) * pending.effort)
            shown = max(shown, share)

        tick(0)
        mesh = devices.host_mesh() if pending.beside_devices else self.meshes.get()
        try:
            with devices.by_default_on(mesh):
                runs = self._within_memory(pending, Context(mesh, tick))
        finally:
            if not pending.beside_devices:
                self.meshes.put(mesh)
        with self.lock:
            for key in pending.folds:
                self.jobs_left[key] -= 1
                if not self.jobs_left[key]:
                    del self.folds[key]
        tick(1)
        return runs

    def _within_memory(self, pending: Pending, context: Context) -> list[Run]:
        """A job that runs out of memory is done in two halves, and so on down to a single run."""
        try:
            return self._evaluate(pending, context)
        except Exception as error:
            if not devices.is_out_of_memory(error):
                raise
        # Out here the error is gone, and with it the arrays of the failed attempt.
        if not (halves := pending.halves()):
            raise InputError(
                f"{pending.bundle[0]} does not fit in memory. Use a smaller model or batch, or fewer rows."
            )
        return [run for half in halves for run in self._within_memory(half, context)]

    def _evaluate(self, pending: Pending, context: Context) -> list[Run]:
        plan, folds = self.plan, [self._fold(key) for key in pending.folds]
        jobs = [
            Job(*fold, pending.seeds, plan.score_train, plan.score_epochs, context, plan.train_sample) for fold in folds
        ]
        by_split = evaluate(pending.bundle, jobs)
        return [
            _record(plan.key(candidate, seed, split), outcome, fold.truth, plan, candidate, fold.train)
            for split, fold, outcomes in zip(pending.splits, folds, by_split, strict=True)
            for candidate, seed, outcome in outcomes
        ]

    def _fold(self, key: FoldKey) -> Fold:
        with self.lock:
            if key not in self.folds:
                split, data = self.plan.splits[key.split], self.plan.data
                train = Examples(data, split.train, self.capacity, key.form)
                held_out = split.held_out_of(data)
                self.folds[key] = Fold(train, train.encoded(held_out), held_out.y.astype(np.int16))
            return self.folds[key]


def _record(
    key: RunKey, outcome: Outcome, truth: Labels, plan: Plan, candidate: BuiltIn, train: Examples | None = None
) -> Run:
    history, on_train, predicted, probabilities = outcome
    train_error = np.nan
    if train is not None and on_train is not None and history.status != "diverged":
        train_error = np.mean(on_train != train.y[spread_over(len(train), len(on_train))])
    answers = predicted.astype(np.int16, copy=False), np.ascontiguousarray(probabilities, np.float32)
    label, resolved = plan.labels.get(candidate) or repr(candidate), plan.resolved[candidate]
    if train is not None and on_train is not None and len(on_train) < len(train):
        resolved = resolved | {"train_sample": len(on_train)}
    return Run(
        key, history.for_record(), float(train_error), truth, *answers, *environment(), trainer(), label, resolved
    )
