"""Values far beyond the rest of their column. One would swamp the column's scale, yet it may be the truest signal.

So they are pulled in, which keeps their order. Only a value that repeats, as the code −9999 does, is set apart.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Num

GAP = 10
"""An extreme value lies beyond an empty stretch this many times as wide as the values on the other side of it."""
FEWEST_REPEATS = 3


class Tails(NamedTuple):
    """Where a column's ordinary values end. None for a side that has no extreme value."""

    source: int
    low: float | None
    high: float | None
    scale: float
    """Half the range of the ordinary values."""

    def beyond(self, values: np.ndarray) -> list[np.ndarray]:
        """Which values are extreme, for each side that has any."""
        return [side(values, edge) for side, edge in ((np.less, self.low), (np.greater, self.high)) if edge is not None]

    def codes(self, values: np.ndarray) -> tuple[float, ...]:
        """The values that repeat, and make up a good part of their tail."""
        found = []
        for extreme in self.beyond(values):
            distinct, counts = np.unique(values[extreme], return_counts=True)
            found += distinct[counts >= max(FEWEST_REPEATS, counts.sum() / 5)].tolist()
        return tuple(found)


def find_tails(x: Num[np.ndarray, "rows columns"], numeric: list[int]) -> Iterator[Tails]:
    """For those of the numeric columns that have extreme values."""
    step = max(1, 200_000 // len(x))
    for sources in (numeric[start : start + step] for start in range(0, len(numeric) if len(x) >= 20 else 0, step)):
        rising = np.sort(x[:, sources].T.astype(np.float64, order="C"))
        lows, highs = -_upper_edges(np.sort(-rising)), _upper_edges(rising)
        for index in np.flatnonzero(np.isfinite(lows) | np.isfinite(highs)):
            values, low, high = rising[index], lows[index], highs[index]
            scale = np.ptp(values[(low <= values) & (values <= high)] / 2)
            edges = [float(edge) if np.isfinite(edge) else None for edge in (low, high)]
            yield Tails(sources[index], edges[0], edges[1], float(scale))


def _upper_edges(rising: Float[np.ndarray, "columns rows"]) -> Float[np.ndarray, " columns"]:
    """The value before the first wide gap among the highest tenth of the distinct values, or infinity.

    Widths leave out the lowest tenth, which may be extreme too. Blanks come last.
    """
    rank = np.pad(np.cumsum(rising[:, 1:] > rising[:, :-1], axis=1), ((0, 0), (1, 0)))
    distinct, known = rank[:, -1:] + 1, np.count_nonzero(~np.isnan(rising), axis=1, keepdims=True)
    floor = np.take_along_axis(rising, (rank >= distinct // 10).argmax(axis=1, keepdims=True), axis=1)
    below, above = rising[:, :-1], rising[:, 1:]
    with np.errstate(over="ignore"):
        gap = (above > below + GAP * (below - floor)) & (rank[:, 1:] >= distinct - np.maximum(1, distinct // 10))
    # What a third of the rows do is not extreme.
    gap &= (known - np.arange(1, rising.shape[1]) < known / 3) & (known >= 20) & (distinct >= 3)
    return np.where(gap.any(axis=1), below[np.arange(len(below)), gap.argmax(axis=1)], np.inf)


def pulled_in(xp: Any, tails: tuple[Tails, ...], x: Any) -> Any:
    """A value at a distance d beyond the edge moves to scale · log(1 + log(1 + d / scale)) beyond it."""
    lows, highs, scales = (np.full((1, x.shape[1]), value, x.dtype) for value in (-np.inf, np.inf, 1))
    for source, low, high, scale in tails:
        lows[0, source], highs[0, source] = -np.inf if low is None else low, np.inf if high is None else high
        scales[0, source] = scale
    ordinary = xp.clip(x, lows, highs)
    distance = xp.minimum(xp.abs(x - ordinary) / scales, 1e30)
    return ordinary + xp.sign(x - ordinary) * scales * xp.log1p(xp.log1p(distance))
