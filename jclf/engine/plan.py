"""The runs that a sweep asks for, and the limits on them."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from jclf.data.dataset import Dataset
from jclf.data.wording import numbered
from jclf.engine.records import Run, RunKey, digest, split_key
from jclf.engine.splits import Split, make_splits
from jclf.errors import InputError
from jclf.models.built_in import BuiltIn
from jclf.models.settings import is_plain
from jclf.models.trainable import Trainable
from jclf.training.examples import Shape
from jclf.training.identity import UNKNOWN

MAX_GRID = 20_000
MAX_RUNS = 200_000
MAX_PREDICTIONS = 2_000_000_000
"""Held-out probabilities kept, over all runs: 8 GB."""


@dataclass(frozen=True)
class Plan:
    data: Dataset
    candidates: list[BuiltIn]
    """Each has been `identified`."""
    seeds: list[int]
    splits: list[Split]
    paired: bool = False
    score_train: bool = True
    score_epochs: bool = False
    rivals: tuple[BuiltIn, ...] = ()
    """Those of the candidates that are only there to be compared with, and cannot win."""
    behaviours: Mapping[BuiltIn, str] = field(default_factory=dict)
    """Identities for candidates whose code cannot be traced: see `same_code`."""
    choices: Mapping[BuiltIn, str] = field(default_factory=dict)
    """For a blend whose weights were chosen on these splits, a digest of that choice, to tell its runs apart."""
    train_sample: int | None = None
    """See `Job.train_sample`."""

    @cached_property
    def labels(self) -> dict[BuiltIn, str]:
        return dict(zip(self.candidates, numbered(map(repr, self.candidates)), strict=True))

    @cached_property
    def trained(self) -> dict[BuiltIn, set[int]]:
        """The candidates that take training, each with any seeds that a committee needs of it."""
        trained: dict[BuiltIn, set[int]] = {candidate: set() for candidate in self.candidates if not candidate.parts}
        for member, seed in (part for candidate in self.candidates for part in candidate.parts):
            trained.setdefault(member, set()).add(seed)
        return trained

    @cached_property
    def identities(self) -> dict[BuiltIn, str]:
        return {
            candidate: f"{UNKNOWN}{place}" if candidate.identity.startswith(UNKNOWN) else candidate.identity
            for place, candidate in enumerate(self.trained)
        } | dict(self.behaviours)

    @cached_property
    def candidate_keys(self) -> dict[BuiltIn, str]:
        """Kind, settings and the identity of any code, as JSON."""
        # A store knows its images by their small copies, but pretrained features see the files.
        files = [own.files for own in (self.data, self.data.test) if own is not None]
        images = digest(self.data.schema.from_larger_files, *(own["checksum"] for own in files if own is not None))

        def key(candidate: BuiltIn) -> str:
            identity = "".join(self.identities[member] for member, _ in candidate.singles)
            identity += self.choices.get(candidate, "") + images * (candidate.form.features != "pixels")
            return json.dumps(candidate.to_json() | ({"identity": identity} if identity else {}), sort_keys=True)

        return {candidate: key(candidate) for candidate in (*self.candidates, *self.trained)}

    @cached_property
    def resolved(self) -> dict[BuiltIn, dict[str, Any]]:
        """For each candidate, the settings that follow from the data."""
        shape, filled_in = Shape.of(self.data), {}
        for candidate in self.candidate_keys:
            given, used = candidate.settings, candidate.resolved(shape).settings
            filled_in[candidate] = {name: v for name, v in used.items() if v is not given[name] and is_plain(v)}
        return filled_in

    @cached_property
    def split_keys(self) -> list[str]:
        return [split_key(split) for split in self.splits]

    @property
    def on_test(self) -> bool:
        return self.splits[0].held_out is None

    def on_other_splits(self, candidates: list[BuiltIn], cv: Any, data: Dataset) -> "Plan":
        rivals = tuple(rival for rival in self.rivals if rival in candidates)
        plan = replace(self, data=data, candidates=candidates, splits=make_splits(data, cv), paired=False)
        plan = replace(plan, rivals=rivals, choices={})
        plan.check_size()
        plan.check_candidates()
        return plan

    def seeds_on(self, split: int) -> list[int]:
        return [self.seeds[split]] if self.paired else self.seeds

    def seeds_of(self, candidate: BuiltIn, split: int) -> list[int]:
        """The seeds that it must be trained with."""
        own = self.seeds_on(split) if candidate in self._listed else []
        return list(dict.fromkeys([*own, *sorted(self.trained[candidate])])) if candidate.uses_seed else [0]

    @cached_property
    def _listed(self) -> set[BuiltIn]:
        return set(self.candidates)

    def key(self, candidate: BuiltIn, seed: int, split: int) -> RunKey:
        """A model that ignores its seed is trained once, and that run stands for every seed."""
        return RunKey(self.candidate_keys[candidate], seed if candidate.uses_seed else 0, self.split_keys[split])

    def can_reuse(self, run: Run) -> bool:
        """Whether a saved run is of one of these candidates, and has all the scores that are asked for."""
        if run.key.candidate not in self._by_key:
            return False
        if self._by_key[run.key.candidate].parts:
            return True
        by_epoch = self.score_epochs and isinstance(self._by_key[run.key.candidate], Trainable)
        is_sampled = "train_sample" in run.resolved and self.train_sample is None
        lacks = (self.score_train and (np.isnan(run.train_error) or is_sampled)) or (
            by_epoch and np.isnan(run.history.curves[:, 3]).all()
        )
        return not lacks or run.history.status == "diverged"

    @cached_property
    def _by_key(self) -> dict[str, BuiltIn]:
        return {key: candidate for candidate, key in self.candidate_keys.items()}

    def check_size(self) -> None:
        data, shape = self.data, Shape.of(self.data)
        if self.paired and len(self.seeds) != len(self.splits):
            raise InputError(f"paired=True takes a seed per split, not {len(self.seeds)} for {len(self.splits)}.")
        seeds, way_out = len(self.seeds_on(0)), "Use fewer candidates, seeds or folds, or sweep the grid in parts."
        if (runs := len(self.candidates) * seeds * len(self.splits)) > MAX_RUNS or len(self.candidates) > MAX_GRID:
            raise InputError(
                f"The sweep has {len(self.candidates):,} candidates and {runs:,} runs, and the limits are "
                f"{MAX_GRID:,} and {MAX_RUNS:,}. {way_out}"
            )
        held_out = sum(len(data.test or () if split.held_out is None else split.held_out) for split in self.splits)
        kept = held_out * shape.classes * sum(seeds if candidate.uses_seed else 1 for candidate in self.candidates)
        if kept > MAX_PREDICTIONS:
            raise InputError(f"The sweep keeps {kept:,} probabilities, and the limit is {MAX_PREDICTIONS:,}. {way_out}")

    def check_candidates(self) -> None:
        shape, train_rows = Shape.of(self.data), min(len(split.train) for split in self.splits)
        for candidate in self.candidates:
            candidate.check(shape, train_rows)
