"""Feature scaling, learned from training rows and saved among a model's parameters."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float
from numpy.typing import DTypeLike

from jclf.data.oddities import only_rounding_varies
from jclf.training.devices import aligned_zeros
from jclf.training.examples import Encoded, Examples

SCALES = ("auto", "standard", "minmax", "robust", "ramps", "none")


class Scaling(NamedTuple):
    """(x − centre) · stretch, worked out in float64 so that a large offset costs no precision."""

    centre: Float[np.ndarray, " features"]
    stretch: Float[np.ndarray, " features"]

    @classmethod
    def of(cls, params: dict[str, np.ndarray]) -> "Scaling":
        return cls(params["centre"], params["stretch"])

    def traced(self, x: Float[Array, "rows features"]) -> Float[Array, "rows features"]:
        """As `apply`, for JAX to differentiate, and so in the precision of `x`."""
        return (x - self.centre[None, :]) * self.stretch[None, :]

    def apply(self, x: Encoded, dtype: DTypeLike = np.float32, shape: tuple[int, int] | None = None) -> np.ndarray:
        """Scale `x`, padding it with zeros to `shape`."""
        scaled = aligned_zeros(shape or x.shape, dtype)
        changes = self.centre.any() or (self.stretch != 1).any()
        for rows in row_blocks(x):
            scaled[rows, : x.shape[1]] = (x[rows] - self.centre) * self.stretch if changes else x[rows]
        return scaled


def row_blocks(x: np.ndarray) -> Iterator[slice]:
    """Slices small enough that their float64 copies stay in the processor's cache."""
    step = max(1, 60_000 // x.shape[1])
    return (slice(start, min(start + step, len(x))) for start in range(0, len(x), step))


def column_means(x: Encoded, weights: Float[np.ndarray, " rows"]) -> Float[np.ndarray, " features"]:
    return np.asarray(sum(np.einsum("r,rf->f", weights[rows], x[rows]) for rows in row_blocks(x))) / weights.sum()


def fit_scaling(scale: str, train: Examples, x: Encoded, weights: Float[np.ndarray, " rows"]) -> Scaling:
    """Learn a scaling from `x`, which holds the rows of `train` in any order.

    "auto" is "standard" for tables. For images it centres each pixel but stretches all alike, because a
    corner that is almost always black would otherwise be blown up. "none" still takes byte images to 0..1.
    """
    schema, ones = train.data.schema, np.ones(x.shape[1])
    if scale == "none":
        return Scaling(0 * ones, ones / 255 if schema.image_shape and x.dtype == np.uint8 else ones)
    lowest, highest = x.min(axis=0).astype(np.float64), x.max(axis=0).astype(np.float64)
    span = np.where(only_rounding_varies(x, lowest, highest), 0, highest - lowest)
    if scale == "minmax":
        centre, spread = lowest, span
    elif scale in ("robust", "ramps"):  # The encoding has already given these columns their size.
        centre, spread = column_means(x, weights), ones
    else:
        centre = column_means(x, weights)
        squares = sum(np.einsum("r,rf->f", weights[rows], (x[rows] - centre) ** 2) for rows in row_blocks(x))
        variance = np.asarray(squares) / weights.sum()
        if scale == "auto" and schema.image_shape:
            return Scaling(centre, ones / (span.max() or 1))
        spread = np.where(train.encoding.indicator, 1, np.sqrt(variance))  # a rare category stays at 0 or 1
    # A code may be rare and yet decide the class. Standardised, its indicator is not held back by a penalty.
    if (codes := train.encoding.marks_a_code).any() and scale != "minmax":
        spread = np.where(codes, np.sqrt(np.abs(centre * (1 - centre))), spread)
    # A column that never varied in training, or only by rounding, taught nothing, so it is switched off.
    return Scaling(centre, np.divide(1, spread, out=0 * ones, where=(span > 0) & (spread > 0)))


def scaling_for(train: Examples, scale: str) -> Scaling:
    return train.memo.get(("scaling", scale), lambda: fit_scaling(scale, train, train.x, train.weights(None)))


def unscaled_layer(
    params: dict[str, np.ndarray], kernel: np.ndarray, bias: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The weights that give, on raw features, what these give on scaled ones."""
    raw = params["stretch"][:, None] * kernel
    return raw, bias - params["centre"] @ raw
