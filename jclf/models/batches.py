"""A split's rows as the training loop takes them: scaled, weighted, padded, and placed on the devices."""

from typing import Any, NamedTuple

import numpy as np
from jax.sharding import Mesh
from jaxtyping import Float, Real

from jclf.core.devices import aligned_zeros, replicate
from jclf.core.losses import Batch
from jclf.data.dependence.folds import holdout
from jclf.models.examples import Examples, once_per_split
from jclf.models.scaling import scaling_for


class Layout(NamedTuple):
    """Jobs that agree on all of this share one copy of the rows."""

    scale: str
    class_weight: Any
    validation_fraction: float | None
    """The share set aside for early stopping."""
    shape: tuple[int, int]
    """The rows and columns to pad to, so that folds share a compiled program."""
    as_bytes: bool
    """Leave byte images unscaled, for the loop to scale batch by batch."""


class Batches(NamedTuple):
    x: Real[np.ndarray, "capacity features"]
    """All the rows, on the host."""
    data: Batch
    validation: Batch | None
    rows: int
    """How many rows of `data` are real."""
    total_weight: float


def padded_batch(x: Float[np.ndarray, "capacity features"], y: np.ndarray, weights: np.ndarray) -> Batch:
    """Labels and weights padded to the length of `x`, with the weights made to sum to 1."""
    padding = (0, len(x) - len(y))
    shares = np.pad(weights / weights.sum(), padding).astype(np.result_type(x, np.float32))
    return Batch(x, np.pad(y, padding).astype(np.int32), shares)


@once_per_split
def batches_for(train: Examples, layout: Layout, mesh: Mesh) -> Batches:
    x, weights = _padded_rows(train, layout.scale, layout.shape, layout.as_bytes), train.weights(layout.class_weight)
    if layout.validation_fraction is None:
        return Batches(x, replicate(padded_batch(x, train.y, weights), mesh), None, len(train), weights.sum())

    def part(rows: np.ndarray, share: float) -> Batch:
        # Repeated rows pad it, where zeros would distort batch statistics.
        room = max(len(rows), round(share * len(x)) + train.shape.classes)
        return replicate(padded_batch(x[np.resize(rows, room)], train.y[rows], weights[rows]), mesh)

    share = layout.validation_fraction
    learn, watch = holdout(train.y, train.units, share, seed=0)
    return Batches(x, part(learn, 1 - share), part(watch, share), len(learn), weights[learn].sum())


@once_per_split
def _padded_rows(train: Examples, scale: str, shape: tuple[int, int], as_bytes: bool) -> np.ndarray:
    if not as_bytes:
        return scaling_for(train, scale).apply(train.x, shape=shape)
    padded = aligned_zeros(shape, np.uint8)
    padded[: len(train), : train.x.shape[1]] = train.x
    return padded
