"""Does a suspicion matter? Cheap models that answer under both readings of the data.

For rows that may belong together the model is the nearest neighbour, since no model leans harder on a row's twin.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Num

from jclf.data.dependence.guess import Codes, Rows
from jclf.data.encoding import encode, fit_encoding

Points = Float[np.ndarray, "rows dimensions"]
Mistakes = Bool[np.ndarray, " asked"]
SAMPLED_ROWS = 1_000


class Readings(NamedTuple):
    """A cheap model's mistakes on the same rows if a suspicion is ignored, and if it is heeded."""

    ignored: Mistakes
    heeded: Mistakes
    sets: Codes
    """Equal for the rows whose mistakes rise and fall together."""

    def differ(self, sureness: float) -> bool:
        """Whether the errors differ by a tenth, and by this many standard errors."""
        gaps, larger = self.heeded.astype(float) - self.ignored, max(self.heeded.mean(), self.ignored.mean())
        noise = np.linalg.norm(np.bincount(self.sets, gaps - gaps.mean())) / len(gaps)
        return bool(abs(gaps.mean()) > max(larger / 10, sureness * noise, 0.005))

    def __str__(self) -> str:
        return f"a quick model's error is {self.heeded.mean():.3f} if that is so, and {self.ignored.mean():.3f} if not"


def split_or_whole(points: Points, y: Codes, sets: Codes) -> Readings:
    """Predict rows from the nearest other row, and from the nearest outside their set. The rows come scrambled."""
    asked = np.arange(min(len(y), int(np.clip(200_000_000 // len(y), 300, 2_000))))
    every_row = np.arange(len(y))
    nearest = [nearest_rows(points[asked], points, codes[asked], codes)[1] for codes in (every_row, sets)]
    return Readings(y[nearest[0]] != y[asked], y[nearest[1]] != y[asked], sets[asked])


def nearest_rows(
    queries: Points, points: Points, query_sets: Codes, sets: Codes
) -> tuple[Float[np.ndarray, " queries"], Int[np.ndarray, " queries"]]:
    """The distance and index of each query's nearest point outside its own set."""
    lengths, step, found = np.square(points).sum(axis=1), max(1, 2_000_000 // len(points)), []
    for start in range(0, len(queries), step):
        block = slice(start, start + step)
        farness = lengths - 2 * queries[block] @ points.T
        farness[query_sets[block, None] == sets] = np.inf
        found.append(farness.argmin(axis=1))
    nearest = np.concatenate(found)
    return np.linalg.norm(queries - points[nearest], axis=1), nearest


def with_or_without(column: np.ndarray, others: Num[np.ndarray, "rows columns"], y: Codes) -> Readings:
    """A small forest's out-of-bag mistakes with a column, and without it."""
    from sklearn.ensemble import RandomForestClassifier

    rows = np.argsort(column, kind="stable")[:: 1 + len(y) // 2_000]

    def mistakes(x: np.ndarray) -> Mistakes:
        forest = RandomForestClassifier(50, max_features=0.5, oob_score=True, random_state=0)
        forest.fit(x[rows].clip(-1e30, 1e30), y[rows])
        return forest.classes_[forest.oob_decision_function_.argmax(axis=1)] != y[rows]

    ranks = np.argsort(np.argsort(column, kind="stable"))  # A forest works in float32, where long ids would merge.
    return Readings(mistakes(np.column_stack([ranks, others])), mistakes(others), np.arange(len(rows)))


def points_of(rows: Rows, order: Int[np.ndarray, " some"]) -> Points:
    """The sketch of a table's rows, in this order."""
    x = encode(fit_encoding(rows.schema, rows.x), rows.x)
    return sketch(x, x[order[:SAMPLED_ROWS]], scaled=not rows.schema.image_shape)[order]


def sketch(x: Num[np.ndarray, "rows columns"], sample: np.ndarray, scaled: bool = True, dimensions: int = 12) -> Points:
    """The rows in a few dimensions, where neighbours are quick to find. Distances and straight lines survive."""
    rising = np.sort(np.ascontiguousarray(sample.T, np.float64), axis=1)  # Quantiles are then quick to find.
    centre, spread = np.median(rising, axis=1), np.ones(x.shape[1])
    if scaled:
        tame = rising.clip(*np.quantile(rising, [0.02, 0.98], axis=1, keepdims=True))
        spread, is_flat = tame.std(axis=1), ~(tame[:, -1] > tame[:, 0])
        spread[is_flat] = np.ptp(x[:, is_flat], axis=0)
    if x.shape[1] <= dimensions:
        directions = np.eye(x.shape[1])
    else:
        directions = np.random.default_rng(0).normal(size=(x.shape[1], dimensions))
    directions /= np.where(spread > 0, spread, np.inf)[:, None]
    step = max(1, 200_000 // x.shape[1])
    points = np.concatenate([(x[start : start + step] - centre) @ directions for start in range(0, len(x), step)])
    return np.nan_to_num(points).clip(-1e100, 1e100)  # so that squares stay finite
