"""Divide a plan into jobs. A job is a bundle of candidates, with some seeds, on one split or a few."""

import math
from collections.abc import Container, Iterator, Sequence
from typing import Any, NamedTuple

from jclf.engine.bundles import all_bundles
from jclf.engine.plan import Plan
from jclf.engine.records import RunKey
from jclf.models.built_in import BuiltIn
from jclf.models.trainable import Trainable
from jclf.training import devices, programs
from jclf.training.examples import Form, Shape
from jclf.training.grouping import grouped
from jclf.training.workers import is_serial

BUNDLES_IN_A_WAVE = programs.KEPT // 2
"""A wave of bundles goes through every split before the next begins, so that their programs are still kept."""
MOST_FOLDS = 10
"""More at once would gain little, and an interruption would lose more."""


class Room(NamedTuple):
    """What there is to run jobs on."""

    workers: int
    """On all the hosts together."""
    devices: int
    """For each worker."""
    free_bytes: int
    """On each device."""


class FoldKey(NamedTuple):
    """Jobs that agree on this share their encoded rows, which are kept until the last of them is done."""

    split: int
    form: Form
    wave: int
    beside_devices: bool


class Pending(NamedTuple):
    """A job whose rows are yet to be prepared."""

    splits: list[int]
    bundle: list[BuiltIn]
    seeds: list[int]
    wave: int
    beside_devices: bool
    """Whether it runs on the host while an accelerator does other jobs."""

    @property
    def folds(self) -> list[FoldKey]:
        return [FoldKey(split, self.bundle[0].form, self.wave, self.beside_devices) for split in self.splits]

    @property
    def effort(self) -> int:
        """Its share of the progress bar."""
        return len(self.splits) * (len(self.bundle) * len(self.seeds) if self.bundle[0].uses_seed else 1)

    def halves(self) -> list["Pending"]:
        """The same work as two smaller jobs, or none if it is a single run."""
        for name in ("splits", "seeds", "bundle"):
            if len(whole := getattr(self, name)) > 1:
                halves: list[Any] = _chunks(whole, math.ceil(len(whole) / 2))
                return [self._replace(**{name: half}) for half in halves]
        return []


def pending_jobs(plan: Plan, done: Container[RunKey], room: Room, first_splits: int | None = None) -> Iterator[Pending]:
    """Bundles are formed from the whole grid, so a resumed sweep repeats an unbroken one bit for bit."""
    shape = Shape.of(plan.data)
    bundles = all_bundles(plan.trained, shape)
    bundles.sort(key=lambda bundle: not bundle[0].uses_seed)  # the slowest to compile go first
    seeded = sum(bundle[0].uses_seed for bundle in bundles)
    jobs_per_worker = max(1, seeded) * len(plan.splits) / room.workers

    # A fold's rows are on the device twice, alone and stacked with the others. They get half its memory.
    fold_bytes = 2 * 4 * shape.rows * max(bundle[0].inputs(shape) for bundle in bundles)
    most_folds = min(MOST_FOLDS, room.free_bytes // 2 // fold_bytes, int(jobs_per_worker))
    folds_at_once = max(1, most_folds) if devices.on_accelerator() else 1

    starts = range(0, max(1, seeded), BUNDLES_IN_A_WAVE)
    for wave, (first, last) in enumerate(zip(starts, [*starts[1:], None], strict=True)):
        for splits in _chunks(range(len(plan.splits))[:first_splits], folds_at_once):
            turns: list[tuple[int, Pending]] = []
            for bundle in bundles[first:last]:
                beside_devices = devices.on_accelerator() and bundle[0].trains_on_host(shape)
                whole = Pending(splits, bundle, [], wave, beside_devices)
                turns += enumerate(_parts(whole, plan, done, room, jobs_per_worker))
            # Different bundles side by side compile in parallel; the same bundle twice would only wait.
            yield from (job for _, job in sorted(turns, key=lambda pair: pair[0]))


def _parts(
    whole: Pending, plan: Plan, done: Container[RunKey], room: Room, jobs_per_worker: float
) -> Iterator[Pending]:
    """A bundle's missing runs on some splits, in as few jobs as suit the hardware."""
    bundle: list[Any] = whole.bundle
    first, shape, runs_at_once = bundle[0], Shape.of(plan.data), 1
    can_be_mapped = isinstance(first, Trainable) and not (is_serial() or first.convolves(shape))
    if can_be_mapped and (devices.on_accelerator() or (len(bundle) == 1 and first.maps_over_seeds(shape))):
        runs_at_once = max(1, room.free_bytes // 2 // max(1, first.working_bytes(bundle, shape)))

    jobs = []
    for split in whole.splits:
        needed = {candidate: plan.seeds_of(candidate, split) for candidate in bundle}
        seeds = list(dict.fromkeys(seed for own in needed.values() for seed in own))
        # Seeds share a vmap, but not so many that a worker is left idle.
        parts = max(math.ceil(1 / jobs_per_worker), math.ceil(len(seeds) / room.devices / runs_at_once))
        for chunk in _chunks(seeds, room.devices * math.ceil(len(seeds) / parts / room.devices)):
            missing = [(c, s) for c in bundle for s in chunk if s in needed[c] and plan.key(c, s, split) not in done]
            if missing:
                candidates, wanted = (list(dict.fromkeys(part)) for part in zip(*missing, strict=True))
                jobs.append(whole._replace(splits=[split], bundle=candidates, seeds=wanted))

    for alike in grouped(jobs, lambda job: (tuple(job.bundle), tuple(job.seeds))):
        folds = max(1, runs_at_once // math.ceil(len(alike[0].seeds) / room.devices))
        yield from (alike[0]._replace(splits=splits) for splits in _chunks([job.splits[0] for job in alike], folds))


def _chunks[T](items: Sequence[T], size: int) -> list[list[T]]:
    return [list(items[start : start + size]) for start in range(0, len(items), size)]
