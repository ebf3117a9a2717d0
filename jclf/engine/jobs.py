"""Run the jobs of a plan that are not done yet, on every core, device and host."""

import queue
import threading
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from contextlib import closing, nullcontext
from itertools import chain
from typing import NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh

from jclf.core import devices
from jclf.data.encoding import encode
from jclf.engine import hosts
from jclf.engine.plan import Plan
from jclf.engine.progress import Progress
from jclf.engine.records import Run, RunKey, environment, trainer
from jclf.engine.schedule import FoldKey, Pending, Room, pending_jobs
from jclf.engine.store import Store
from jclf.errors import InputError
from jclf.models.candidate import Context, Job, Labels, Outcome
from jclf.models.committee import joint_history
from jclf.models.examples import Encoded, Examples


class Fold(NamedTuple):
    train: Examples
    queries: Encoded
    truth: Labels


def run_plan(plan: Plan, store: Store | None, progress: bool) -> dict[RunKey, Run]:
    """The plan's runs. Those in the store are reused, and the others are added to it as they finish."""
    with store or nullcontext():
        saved = [run for run in (store.runs() if store else ()) if plan.can_reuse(run)]
        done = {run.key: run for run in hosts.pooled(saved)}
        with closing(_new_runs(plan, done, progress)) as finished:
            for runs in chain(finished, _committee_runs(plan, done)):
                if store:
                    store.add(runs)
                done.update((run.key, run) for run in runs)
    return done


def _committee_runs(plan: Plan, done: dict[RunKey, Run]) -> Iterator[list[Run]]:
    """A committee's run is the mean of its members'. They keep too little to give it a training error."""
    for split in range(len(plan.splits)):
        runs = []
        for committee in plan.candidates:
            if committee.parts and (key := plan.key(committee, 0, split)) not in done:
                parts = [done[plan.key(member, seed, split)] for member, seed in committee.parts]
                mean, history = (
                    np.mean([run.probabilities for run in parts], axis=0),
                    joint_history([run.history for run in parts]),
                )
                answers = {"predicted": mean.argmax(axis=1).astype(np.int16), "probabilities": mean}
                runs.append(parts[0]._replace(key=key, history=history, train_error=np.nan, **answers))
        if runs:
            yield runs


def _new_runs(plan: Plan, done: dict[RunKey, Run], progress: bool) -> Generator[list[Run], None, None]:
    meshes = devices.worker_meshes(len(plan.seeds_on(0)))
    workers, count = hosts.agreed(len(meshes)), jax.process_count()
    free_bytes = hosts.agreed(devices.free_bytes(meshes[0]) >> 20) << 20
    jobs = list(pending_jobs(plan, done, Room(workers * count, hosts.agreed(meshes[0].size), free_bytes)))
    # Hosts take a job for each worker, pool their runs, and take the next. One host takes them all at once.
    size = max(1, len(jobs)) if count == 1 else count * workers
    shares = [jobs[start : start + size][jax.process_index() :: count] for start in range(0, len(jobs), size)]
    own = [job for share in shares for job in share]

    bar = Progress(sum(job.effort for job in own), shown=progress and bool(own) and hosts.is_writer())
    shared = _Workers(plan, own, meshes, bar)
    with closing(bar), ThreadPoolExecutor(len(meshes)) as pool, ThreadPoolExecutor(devices.cores()) as host_pool:
        try:
            for share in shares:
                futures = [(host_pool if job.beside_devices else pool).submit(shared.run, job) for job in share]
                finished = (future.result() for future in as_completed(futures))
                yield from finished if count == 1 else [hosts.pooled([run for runs in finished for run in runs])]
        finally:
            shared.cancelled.set()


class _Workers:
    """What the threads share: free devices, the encoded folds in use, and the progress bar."""

    def __init__(self, plan: Plan, jobs: Sequence[Pending], meshes: list[Mesh], progress: Progress) -> None:
        self.plan, self.progress = plan, progress
        self.cancelled, self.lock = threading.Event(), threading.Lock()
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
            if self.cancelled.is_set():
                raise CancelledError
            self.progress.advance(max(0.0, share - shown) * pending.effort)
            shown = max(shown, share)

        tick(0)
        mesh = devices.host_mesh() if pending.beside_devices else self.meshes.get()
        try:
            with jax.default_device(mesh.devices[0]):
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
        jobs = [Job(*fold, pending.seeds, plan.score_train, plan.score_epochs, context) for fold in folds]
        by_split = type(pending.bundle[0]).evaluate_splits(pending.bundle, jobs)
        return [
            _record(plan.key(candidate, seed, split), outcome, fold)
            for split, fold, outcomes in zip(pending.splits, folds, by_split, strict=True)
            for candidate, seed, outcome in outcomes
        ]

    def _fold(self, key: FoldKey) -> Fold:
        with self.lock:
            if key not in self.folds:
                split, data = self.plan.splits[key.split], self.plan.data
                train = Examples(data, split.train, self.capacity, key.preparation)
                held_out = split.held_out_of(data)
                self.folds[key] = Fold(train, encode(train.encoding, held_out.x), held_out.y.astype(np.int16))
            return self.folds[key]


def _record(key: RunKey, outcome: Outcome, fold: Fold) -> Run:
    history, on_train, predicted, probabilities = outcome
    scored = on_train is not None and history.status != "diverged"
    train_error = np.count_nonzero(on_train != fold.train.y) / len(fold.train) if scored else np.nan
    answers = predicted.astype(np.int16, copy=False), np.ascontiguousarray(probabilities, np.float32)
    return Run(key, history.for_record(), float(train_error), fold.truth, *answers, *environment(), trainer())
