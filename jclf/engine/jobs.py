"""Turn a plan into jobs, and run those that are not done yet. A job is a bundle of candidates and seeds on a split."""

import math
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
from jclf.engine.store import Store
from jclf.models.candidate import Candidate, Context, Job, Labels, Outcome, grouped
from jclf.models.committee import joint_history
from jclf.models.examples import Encoded, Examples, Shape


class Pending(NamedTuple):
    """A job whose rows are yet to be prepared."""

    split: int
    bundle: list[Candidate]
    seeds: list[int]

    @property
    def fold(self) -> tuple[int, str]:
        """Jobs with the same split and preparation share their encoded rows."""
        return self.split, self.bundle[0].preparation

    @property
    def effort(self) -> int:
        """Its share of the progress bar."""
        return len(self.bundle) * len(self.seeds) if self.bundle[0].uses_seed else 1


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
    workers = hosts.agreed(len(meshes))
    jobs = list(_pending_jobs(plan, done, hosts.agreed(meshes[0].size), workers * jax.process_count()))
    # Hosts take a job for each worker, pool their runs, and take the next. One host takes them all at once.
    count = jax.process_count()
    size = max(1, len(jobs)) if count == 1 else count * workers
    shares = [jobs[start : start + size][jax.process_index() :: count] for start in range(0, len(jobs), size)]
    own = [job for share in shares for job in share]

    bar = Progress(sum(job.effort for job in own), shown=progress and bool(own) and hosts.is_writer())
    shared = _Workers(plan, own, meshes, bar)
    with closing(bar), ThreadPoolExecutor(len(meshes)) as pool:
        try:
            for share in shares:
                finished = (future.result() for future in as_completed([pool.submit(shared.run, job) for job in share]))
                yield from finished if count == 1 else [hosts.pooled([run for runs in finished for run in runs])]
        finally:
            shared.cancelled.set()


def _pending_jobs(plan: Plan, done: dict[RunKey, Run], mesh_size: int, workers: int) -> Iterator[Pending]:
    """Bundles are formed from the whole grid, so a resumed sweep repeats an unbroken one bit for bit."""
    shape = Shape.of(plan.data)
    kinds = grouped(plan.trained, lambda candidate: (type(candidate), candidate.preparation))
    bundles = [bundle for kind in kinds for bundle in type(kind[0]).bundles(kind, shape)]
    bundles.sort(key=lambda bundle: not bundle[0].uses_seed)  # the slowest to compile go first

    seeded = sum(bundle[0].uses_seed for bundle in bundles) * len(plan.splits)

    for split in range(len(plan.splits)):
        jobs = []
        for bundle in bundles:
            needed = {candidate: plan.seeds_of(candidate, split) for candidate in bundle}
            seeds, width = list(dict.fromkeys(seed for own in needed.values() for seed in own)), mesh_size
            if devices.prefers_wide_vmap() or _has_tiny_steps(bundle, shape):
                # Seeds share a vmap, but not so many that a worker is left idle.
                parts = max(
                    math.ceil(workers / max(1, seeded)), math.ceil(len(seeds) / width / devices.SEEDS_PER_DEVICE)
                )
                width *= math.ceil(len(seeds) / parts / width)
            for turn, start in enumerate(range(0, len(seeds), width)):
                chunk = seeds[start : start + width]
                missing = [
                    (c, s) for c in bundle for s in chunk if s in needed[c] and plan.key(c, s, split) not in done
                ]
                if missing:
                    candidates, wanted = (list(dict.fromkeys(part)) for part in zip(*missing, strict=True))
                    jobs.append((turn, Pending(split, candidates, wanted)))
        # Different bundles side by side compile in parallel; the same bundle twice would only wait.
        yield from (job for _, job in sorted(jobs, key=lambda pair: pair[0]))


def _has_tiny_steps(bundle: Sequence[Candidate], shape: Shape) -> bool:
    return len(bundle) == 1 and bundle[0].has_tiny_steps(shape)


class _Workers:
    """What the threads share: free devices, the encoded folds in use, and the progress bar."""

    def __init__(self, plan: Plan, jobs: Sequence[Pending], meshes: list[Mesh], progress: Progress) -> None:
        self.plan, self.progress = plan, progress
        self.cancelled, self.lock = threading.Event(), threading.Lock()
        self.meshes: queue.SimpleQueue = queue.SimpleQueue()
        for mesh in meshes:
            self.meshes.put(mesh)
        self.folds: dict[tuple[int, str], Fold] = {}
        self.jobs_left = Counter(job.fold for job in jobs)
        self.capacity = max(len(split.train) for split in plan.splits)

    def run(self, pending: Pending) -> list[Run]:
        shown, plan = 0.0, self.plan

        def tick(share: float) -> None:
            nonlocal shown
            if self.cancelled.is_set():
                raise CancelledError
            self.progress.advance(max(0.0, share - shown) * pending.effort)
            shown = max(shown, share)

        tick(0)
        fold, mesh = self._fold(pending), self.meshes.get()
        try:
            job = Job(*fold, pending.seeds, plan.score_train, plan.score_epochs, Context(mesh, tick))
            with jax.default_device(mesh.devices[0]):
                outcomes = list(type(pending.bundle[0]).evaluate(pending.bundle, job))
        finally:
            self.meshes.put(mesh)
        with self.lock:
            self.jobs_left[pending.fold] -= 1
            if not self.jobs_left[pending.fold]:
                del self.folds[pending.fold]
        tick(1)
        return [_record(plan.key(c, seed, pending.split), outcome, fold) for c, seed, outcome in outcomes]

    def _fold(self, pending: Pending) -> Fold:
        with self.lock:
            if pending.fold not in self.folds:
                split, data = self.plan.splits[pending.split], self.plan.data
                train = Examples(data, split.train, self.capacity, pending.bundle[0].preparation)
                held_out = split.held_out_of(data)
                self.folds[pending.fold] = Fold(train, encode(train.encoding, held_out.x), held_out.y.astype(np.int16))
            return self.folds[pending.fold]


def _record(key: RunKey, outcome: Outcome, fold: Fold) -> Run:
    history, on_train, predicted, probabilities = outcome
    scored = on_train is not None and history.status != "diverged"
    train_error = np.count_nonzero(on_train != fold.train.y) / len(fold.train) if scored else np.nan
    answers = predicted.astype(np.int16, copy=False), np.ascontiguousarray(probabilities, np.float32)
    return Run(key, history.for_record(), float(train_error), fold.truth, *answers, *environment(), trainer())
