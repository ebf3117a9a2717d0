"""Numbers bent into forms that small models can use: a robust, squashed value, and ramps between quantiles.

The squashing is that of RealMLP (Holzmüller, Grinsztajn and Steinwart, 2024), and the ramps are the piecewise-linear
encoding of Gorishniy, Rubachev and Babenko (2022).
"""

from itertools import groupby, pairwise
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jclf.data.oddities import only_rounding_varies

RAMPS = 8


class Bend(NamedTuple):
    """With z = (x − start) / width: "squash" is z / √(1 + (z/3)²), and "ramp" is z clipped to 0..1."""

    kind: str = "none"
    start: float = 0.0
    width: float = 1.0


def fit_bends(values: Float[np.ndarray, " rows"], with_ramps: bool) -> list[Bend]:
    """The squashing of one column's known values, and then any ramps."""
    if (
        not len(values)
        or only_rounding_varies(values[:, None], values.min(keepdims=True), values.max(keepdims=True))[0]
    ):
        return [Bend("squash", 0.0, 1e30)]
    low, median, high = np.quantile(values, [0.25, 0.5, 0.75]).tolist()
    # A column that is mostly one value has no interquartile range.
    spread = high - low if high - low > 1e-9 * np.ptp(values) else float(np.ptp(values)) / 2
    knots = np.unique(np.quantile(values, np.linspace(0, 1, RAMPS + 1), method="nearest")).tolist()
    ramps = (
        [Bend("ramp", start, end - start) for start, end in pairwise(knots)] if with_ramps and len(knots) > 2 else []
    )
    return [Bend("squash", median, spread), *ramps]


def bent(xp: Any, bends: tuple[Bend, ...], x: Any) -> Any:
    """Apply a bend to each column, in the array library `xp`."""
    parts, first = [], 0
    for kind, alike in groupby(bends, lambda bend: bend.kind):
        _, starts, widths = (np.array([part]) for part in zip(*alike, strict=True))
        own, first = x[:, first : first + starts.size], first + starts.size
        if kind != "none":
            own = (own - starts.astype(x.dtype)) / widths.astype(x.dtype)
            own = xp.clip(own, 0, 1) if kind == "ramp" else _squashed(xp, xp.clip(own, -1e15, 1e15))
        parts.append(own)
    return xp.concatenate(parts, axis=1)


def _squashed(xp: Any, z: Any) -> Any:
    return z / xp.sqrt(1 + (z / 3) ** 2)
