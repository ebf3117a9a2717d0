"""The runs that a sweep asks for, and the limits on them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jclf.data.dataset import Dataset
from jclf.engine.records import Run, RunKey, candidate_key, split_key
from jclf.engine.splits import Split
from jclf.errors import InputError
from jclf.models.candidate import Candidate
from jclf.models.examples import Shape
from jclf.models.grid import MAX_GRID
from jclf.models.trainable import Trainable

MAX_RUNS = 200_000
MAX_PREDICTIONS = 2_000_000_000
"""Held-out probabilities kept, over all runs: 8 GB."""


@dataclass(frozen=True)
class Plan:
    data: Dataset
    candidates: list[Candidate]
    seeds: list[int]
    splits: list[Split]
    paired: bool = False
    score_train: bool = True
    score_epochs: bool = False
    rivals: tuple[Candidate, ...] = ()
    """Those of the candidates that are only there to be compared with, and cannot win."""

    @cached_property
    def trained(self) -> dict[Candidate, set[int]]:
        """The candidates that take training, each with any seeds that a committee needs of it."""
        trained: dict[Candidate, set[int]] = {candidate: set() for candidate in self.candidates if not candidate.parts}
        for member, seed in (part for candidate in self.candidates for part in candidate.parts):
            trained.setdefault(member, set()).add(seed)
        return trained

    @cached_property
    def candidate_keys(self) -> dict[Candidate, str]:
        return {candidate: candidate_key(candidate) for candidate in (*self.candidates, *self.trained)}

    @cached_property
    def split_keys(self) -> list[str]:
        return [split_key(split) for split in self.splits]

    def seeds_on(self, split: int) -> list[int]:
        return [self.seeds[split]] if self.paired else self.seeds

    def seeds_of(self, candidate: Candidate, split: int) -> list[int]:
        """The seeds that it must be trained with."""
        own = self.seeds_on(split) if candidate in self._listed else []
        return list(dict.fromkeys([*own, *sorted(self.trained[candidate])])) if candidate.uses_seed else [0]

    @cached_property
    def _listed(self) -> set[Candidate]:
        return set(self.candidates)

    def key(self, candidate: Candidate, seed: int, split: int) -> RunKey:
        """A model that ignores its seed is trained once, and that run stands for every seed."""
        return RunKey(self.candidate_keys[candidate], seed if candidate.uses_seed else 0, self.split_keys[split])

    def can_reuse(self, run: Run) -> bool:
        """Whether a saved run is of one of these candidates, and has all the scores that are asked for."""
        if run.key.candidate not in self._by_key:
            return False
        if self._by_key[run.key.candidate].parts:
            return True
        by_epoch = self.score_epochs and isinstance(self._by_key[run.key.candidate], Trainable)
        lacks = (self.score_train and np.isnan(run.train_error)) or (
            by_epoch and np.isnan(run.history.curves[:, 3]).all()
        )
        return not lacks or run.history.status == "diverged"

    @cached_property
    def _by_key(self) -> dict[str, Candidate]:
        return {key: candidate for candidate, key in self.candidate_keys.items()}

    def check(self) -> None:
        """Refuse what cannot work, before anything is compiled or written."""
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
        train_rows = min(len(split.train) for split in self.splits)
        for candidate in self.candidates:
            candidate.check(shape, train_rows)
