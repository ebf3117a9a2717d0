"""What a model is given to train on in a sweep, and what it gives back."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jax.sharding import Mesh

from jclf.training.examples import Encoded, Examples, Labels, Probabilities
from jclf.training.history import History


class Context(NamedTuple):
    """Where to compute, and whom to tell what share is done."""

    mesh: Mesh
    tick: Callable[[float], None] = lambda _: None


class Job(NamedTuple):
    train: Examples
    queries: Encoded
    truth: Labels
    """The queries' labels, only for scoring them after each epoch."""
    seeds: Sequence[int]
    score_train: bool
    score_epochs: bool
    context: Context
    train_sample: int | None = None
    """If set, a model that is slow to ask may label only this many training rows, `spread_over` them all."""


def spread_over(rows: int, most: int | None) -> slice | np.ndarray:
    return slice(None) if most is None or most >= rows else np.sort(np.random.default_rng(0).permutation(rows)[:most])


class Outcome(NamedTuple):
    """One candidate and seed, trained and asked about the held-out rows."""

    history: History
    train_predicted: Labels | None
    predicted: Labels
    probabilities: Probabilities
