"""Turn candidates x seeds x splits into jobs, and run those that are not done yet."""

import queue
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import jax
import numpy as np

from jclf.core import devices
from jclf.data.dataset import Dataset
from jclf.data.encoding import encode
from jclf.models.candidate import Candidate, Context, Job, Outcome, grouped
from jclf.models.examples import Encoded, Examples, Shape
from jclf.selection import hosts
from jclf.selection.progress import Progress
from jclf.selection.records import Run, RunKey, candidate_key, environment, split_key, trainer
from jclf.selection.splits import Split


@dataclass(frozen=True)
class Plan:
    """The runs that a sweep asks for."""

    data: Dataset
    candidates: list[Candidate]
    seeds: list[int]
    splits: list[Split]
    paired: bool
    score_train: bool

    @cached_property
    def candidate_keys(self) -> dict[Candidate, str]:
        return {candidate: candidate_key(candidate) for candidate in self.candidates}

    @cached_property
    def split_keys(self) -> list[str]:
        return [split_key(split) for split in self.splits]

    def seeds_on(self, split: int) -> list[int]:
        return [self.seeds[split]] if self.paired else self.seeds

    def key(self, candidate: Candidate, seed: int, split: int) -> RunKey:
        """A model that ignores its seed is trained once, and that run stands for every seed."""
        return RunKey(self.candidate_keys[candidate], seed if candidate.uses_seed else 0, self.split_keys[split])


class Order(NamedTuple):
    """One job: a bundle of candidates and some seeds, on one split."""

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
    truth: np.ndarray


def run_plan(plan: Plan, done: dict[RunKey, Run], save: Callable[[list[Run]], None], progress: bool) -> None:
    """Add the missing runs to `done`, handing each finished job to `save`."""
    meshes, width = devices.placement(len(plan.seeds_on(0)))
    width = hosts.agreed(width)
    orders = list(_orders(plan, done, width))
    # Hosts take turns through the list and pool their runs after each round. One host needs no rounds.
    count, lanes = jax.process_count(), hosts.agreed(len(meshes))
    size = len(orders) if count == 1 else count * lanes
    rounds = [orders[start : start + size][jax.process_index() :: count] for start in range(0, len(orders), size or 1)]
    own = [order for mine in rounds for order in mine]

    bar = Progress(sum(order.effort for order in own), shown=progress and bool(own) and hosts.is_writer())
    workers = _Workers(plan, own, meshes, bar)
    with closing(bar), ThreadPoolExecutor(len(meshes)) as pool:
        try:
            for mine in rounds:
                finished = (future.result() for future in as_completed([pool.submit(workers.run, o) for o in mine]))
                for runs in finished if count == 1 else [hosts.pooled([run for job in finished for run in job])]:
                    save(runs)
                    done.update((run.key, run) for run in runs)
        finally:
            workers.cancelled.set()


def _orders(plan: Plan, done: dict[RunKey, Run], width: int) -> Iterator[Order]:
    """Bundles are formed from the whole grid, so a resumed sweep repeats an unbroken one bit for bit."""
    shape = Shape.of(plan.data)
    kinds = grouped(plan.candidates, lambda candidate: (type(candidate), candidate.preparation))
    bundles = [bundle for kind in kinds for bundle in type(kind[0]).bundles(kind, shape)]
    bundles.sort(key=lambda bundle: not bundle[0].uses_seed)  # the slowest to compile go first
    for split in range(len(plan.splits)):
        orders = []
        for bundle in bundles:
            seeds = plan.seeds_on(split) if bundle[0].uses_seed else [0]
            for turn, start in enumerate(range(0, len(seeds), width)):
                chunk = seeds[start : start + width]
                missing = [(c, seed) for c in bundle for seed in chunk if plan.key(c, seed, split) not in done]
                if missing:
                    candidates, wanted = (list(dict.fromkeys(part)) for part in zip(*missing, strict=True))
                    orders.append((turn, Order(split, candidates, wanted)))
        # Different bundles side by side compile in parallel; the same bundle twice would only wait.
        yield from (order for _, order in sorted(orders, key=lambda pair: pair[0]))


class _Workers:
    """What the threads share: free devices, the encoded folds in use, and the progress bar."""

    def __init__(self, plan: Plan, orders: Sequence[Order], meshes: list, progress: Progress) -> None:
        self.plan, self.progress = plan, progress
        self.cancelled, self.lock = threading.Event(), threading.Lock()
        self.meshes: queue.SimpleQueue = queue.SimpleQueue()
        for mesh in meshes:
            self.meshes.put(mesh)
        self.folds: dict[tuple[int, str], Fold] = {}
        self.orders_left = Counter(order.fold for order in orders)
        self.capacity = max(len(split.train) for split in plan.splits)
        self.query_capacity = max(
            len(s.held_out if s.held_out is not None else plan.data.test or ()) for s in plan.splits
        )

    def run(self, order: Order) -> list[Run]:
        shown = 0.0

        def tick(share: float) -> None:
            nonlocal shown
            if self.cancelled.is_set():
                raise CancelledError
            self.progress.advance(max(0.0, share - shown) * order.effort)
            shown = max(shown, share)

        tick(0)
        fold, mesh = self._fold(order), self.meshes.get()
        try:
            job = Job(
                fold.train, fold.queries, self.query_capacity, order.seeds, self.plan.score_train, Context(mesh, tick)
            )
            with jax.default_device(mesh.devices[0]):
                outcomes = list(type(order.bundle[0]).evaluate(order.bundle, job))
        finally:
            self.meshes.put(mesh)
        with self.lock:
            self.orders_left[order.fold] -= 1
            if not self.orders_left[order.fold]:
                del self.folds[order.fold]
        tick(1)
        return [_record(self.plan.key(c, seed, order.split), outcome, fold) for c, seed, outcome in outcomes]

    def _fold(self, order: Order) -> Fold:
        with self.lock:
            if order.fold not in self.folds:
                split, data = self.plan.splits[order.split], self.plan.data
                train = Examples(data, split.train, self.capacity, order.bundle[0].preparation)
                held_out = split.held_out_of(data)
                self.folds[order.fold] = Fold(train, encode(train.encoding, held_out.x), held_out.y.astype(np.int16))
            return self.folds[order.fold]


def _record(key: RunKey, outcome: Outcome, fold: Fold) -> Run:
    history, on_train, predicted, probabilities = outcome
    scored = on_train is not None and history.status != "diverged"
    train_error = np.count_nonzero(on_train != fold.train.y) / len(fold.train) if scored else np.nan
    answers = predicted.astype(np.int16, copy=False), np.ascontiguousarray(probabilities, np.float32)
    return Run(key, history.thinned(), float(train_error), fold.truth, *answers, *environment(), trainer())
