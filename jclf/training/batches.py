"""A split's rows as the training loop takes them: scaled, weighted, padded, and placed on the devices."""

import math
from typing import Literal, NamedTuple

import numpy as np
from jax.sharding import Mesh
from jaxtyping import Float, Real

from jclf.core.losses import Batch
from jclf.data.dependence.folds import holdout
from jclf.training.devices import aligned_zeros, replicate, rounded_up, shared_shape
from jclf.training.examples import ClassWeight, Encoded, Examples
from jclf.training.scaling import scaling_for


class Batching(NamedTuple):
    size: int | None = None
    """None for all the rows at once."""
    scale: str = "auto"
    class_weight: ClassWeight = None
    validation_fraction: float | None = None
    """The share to set aside for early stopping."""
    padding: Literal["columns", "rows and columns", "generous"] = "columns"
    """Zeros let splits share a compiled program, and generous ones let small tables. But a user's module may mix the
    rows of a full batch, and would be misled by rows of zeros."""

    def module_width(self, train: Examples) -> int:
        """The columns that the module is made for. Generous padding beyond them gets weights of 0."""
        return train.x.shape[1] if self.padding == "generous" else train.width


class Batches(NamedTuple):
    x: Real[np.ndarray, "capacity features"]
    """All the rows, on the host."""
    data: Batch
    validation: Batch | None
    rows: int
    """How many rows of `data` are real."""
    total_weight: float
    size: int | None = None
    byte_scaling: Float[np.ndarray, "2 features"] | None = None
    """Centre and stretch, if the rows are still bytes."""

    @property
    def steps(self) -> int:
        """In an epoch."""
        return math.ceil(self.rows / (self.size or self.rows))


def padded_batch(x: Float[np.ndarray, "capacity features"], y: np.ndarray, weights: np.ndarray) -> Batch:
    """Labels and weights padded to the length of `x`, with the weights made to sum to 1."""
    padding = (0, len(x) - len(y))
    shares = np.pad(weights / weights.sum(), padding).astype(np.result_type(x, np.float32))
    return Batch(x, np.pad(y, padding).astype(np.int32), shares)


def batches_for(train: Examples, batching: Batching, mesh: Mesh) -> Batches:
    """Jobs on one split share a copy of its rows wherever they can."""
    as_bytes = train.x.dtype == np.uint8 and 4 * (batching.size or train.shape.rows) < train.shape.rows
    form = batching.scale, _padded_shape(train, batching), as_bytes
    x = train.memo.get(("rows", form), lambda: scaled_rows(train, train.x, *form))
    key = "batches", form, batching.class_weight, batching.validation_fraction, mesh
    batches = train.memo.get(key, lambda: _placed(train, x, batching, mesh))
    if as_bytes:
        scaling = np.array(scaling_for(train, batching.scale), np.float32)
        batches = batches._replace(byte_scaling=np.pad(scaling, ((0, 0), (0, x.shape[1] - train.x.shape[1]))))
    return batches._replace(size=batching.size if batching.size and batching.size < batches.rows else None)


def scaled_rows(train: Examples, x: Encoded, scale: str, shape: tuple[int, int], as_bytes: bool) -> np.ndarray:
    """Training or held-out rows, padded to `shape`. Bytes may be left for the loop to scale batch by batch."""
    if not (as_bytes and x.dtype == np.uint8):
        return scaling_for(train, scale).apply(x, shape=shape)
    padded = aligned_zeros(shape, np.uint8)
    padded[: len(x), : x.shape[1]] = x
    return padded


def _padded_shape(train: Examples, batching: Batching) -> tuple[int, int]:
    rows, columns = train.capacity, batching.module_width(train)
    if batching.padding == "generous":
        rows, columns = shared_shape(rows, train.width)
    if not batching.size or batching.size >= len(train):
        return len(train) if batching.padding == "columns" else rows, columns
    # Padding costs a loop over batches nothing. This much lets the refit share the folds' program.
    return rows if batching.validation_fraction else rounded_up(train.shape.rows, steps=8), columns


def _placed(train: Examples, x: np.ndarray, batching: Batching, mesh: Mesh) -> Batches:
    weights, share = train.weights(batching.class_weight), batching.validation_fraction
    if share is None:
        return Batches(x, replicate(padded_batch(x, train.y, weights), mesh), None, len(train), weights.sum())

    def part(rows: np.ndarray, share: float) -> Batch:
        # Repeated rows pad it, where zeros would distort batch statistics.
        room = max(len(rows), round(share * len(x)) + train.shape.classes)
        return replicate(padded_batch(x[np.resize(rows, room)], train.y[rows], weights[rows]), mesh)

    learn, watch = holdout(train.y, train.units, share, seed=0)
    return Batches(x, part(learn, 1 - share), part(watch, share), len(learn), weights[learn].sum())
