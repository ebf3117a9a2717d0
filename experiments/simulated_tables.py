"""Simulated tables for judging guesses: honest ones that look like faults, and the faults themselves.

Each is a function of a random generator, and gives a DataFrame whose last column, y, is the class.
"""

from collections.abc import Callable
from itertools import product

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from sklearn.neighbors import NearestNeighbors

Generator = np.random.Generator
Family = Callable[[Generator], pd.DataFrame]


def table(x: np.ndarray, y: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(x).add_prefix("v").assign(y=np.asarray(y).astype(int))


def row_count(rng: Generator) -> int:
    return int(rng.choice([120, 300, 600, 1500]))


def noisy_class(rng: Generator, score: np.ndarray, noise: float = 0.5) -> np.ndarray:
    return (score - np.median(score)) / score.std() + rng.normal(0, noise, len(score)) > 0


def zero_inflated(rng: Generator) -> pd.DataFrame:
    """Many customers did nothing at all, and the others left some services unused."""
    rows, columns = row_count(rng), rng.integers(2, 9)
    x = rng.gamma(2, 5, (rows, columns)).round(rng.integers(0, 4)) * (rng.random((rows, columns)) > rng.uniform(0, 0.4))
    idle = rng.random(rows) < rng.uniform(0.05, 0.5)
    return table(x * ~idle[:, None], np.where(idle, rng.random(rows) < rng.choice([0.7, 0.95, 1]), x[:, 0] > 15))


def designed(rng: Generator) -> pd.DataFrame:
    """A factorial experiment in its own order, perhaps replicated, and perhaps with a column derived from two."""
    levels = [(12, 12, 12), (15, 20), (3, 4, 5, 6), (2, 2, 2, 2, 2, 2), (5, 25, 3)][rng.integers(5)]
    x = np.array(list(product(*(np.linspace(0, 1, count).round(3) for count in levels))))
    copies = int(rng.integers(1, 4))
    x = np.tile(x, (copies, 1)) if rng.random() < 0.5 else x.repeat(copies, axis=0)
    y = noisy_class(rng, np.sin(4 * x[:, 0]) + x[:, -1] ** 2, float(rng.choice([0, 0.1, 0.5])))
    return table(np.column_stack([x, x[:, 0] * x[:, 1]]) if rng.random() < 0.5 else x, y)


def severity(rng: Generator) -> pd.DataFrame:
    """The small class lies along one line."""
    rows, columns = row_count(rng), rng.integers(2, 13)
    x, ill = rng.normal(size=(rows, columns)), rng.random(rows) < rng.uniform(0.15, 0.4)
    line = rng.uniform(1, 8, (rows, 1)) * rng.normal(size=columns) + rng.choice([0, 0.002, 0.02, 0.1]) * x
    return table(np.where(ill[:, None], line, x).round(rng.choice([2, 4, 15])), ill)


def spectra(rng: Generator) -> pd.DataFrame:
    """Smooth curves. In the small class only one peak varies, in its height or in its place."""
    rows, waves = row_count(rng), np.linspace(0, 1, rng.choice([10, 40, 100]))
    rare = rng.random((rows, 1)) < 0.25
    heights = np.where(rare[:, :, None], [[[1.0], [0.5], [0.3]]], rng.uniform(0.3, 1.5, (rows, 3, 1)))
    places = np.tile([[[0.3], [0.5], [0.8]]], (rows, 1, 1))
    (heights if rng.random() < 0.5 else places)[:, 0] += rng.uniform(0, 0.3, (rows, 1)) * rare
    x = (heights * np.exp(-(((waves - places) / 0.1) ** 2))).sum(axis=1)
    return table((x + rng.choice([0, 1e-4, 1e-3]) * rng.normal(size=x.shape)).round(rng.choice([4, 15])), rare[:, 0])


def portions(rng: Generator) -> pd.DataFrame:
    """The small class is any amount of one of a few recipes, so its rows lie exactly on rays."""
    rows, recipes = row_count(rng), rng.uniform(0.1, 1, (rng.integers(2, 15), rng.integers(3, 9)))
    rare, amounts = rng.random(rows) < 0.3, rng.uniform(1, 10, (rows, 1))
    mixes = np.where(rare[:, None], rng.choice(recipes, rows), rng.uniform(0.1, 1, (rows, recipes.shape[1])))
    return table((amounts * mixes).round(rng.choice([3, 15])), rare)


def ratios(rng: Generator) -> pd.DataFrame:
    """Counts and what is derived from them. In the small class one count is nearly always 1."""
    rows = row_count(rng)
    rare = rng.random(rows) < 0.2
    height, length = np.where(rare, 1 + rng.poisson(0.2, rows), 1 + rng.poisson(9, rows)), rng.integers(5, 200, rows)
    black = np.where(rare, height * length, rng.binomial(height * length, 0.4))
    x = np.column_stack([height, length, height * length, length / height, black / (height * length), black / 3])
    return table(x.round(3), rare)


def collinear(rng: Generator) -> pd.DataFrame:
    """Columns that follow one size: closely or loosely, and straight or bent."""
    rows, columns = row_count(rng), rng.integers(2, 9)
    size = rng.normal(size=rows)
    x = np.column_stack([size, np.exp(size), size**2, np.tanh(size), np.sin(3 * size)])[
        :, rng.integers(5, size=columns)
    ]
    x = np.column_stack([size, x + rng.choice([0, 0.01, 0.05, 0.3], columns) * rng.normal(size=x.shape)])
    return table(x.round(rng.choice([2, 15])), noisy_class(rng, size))


def heavy_tailed(rng: Generator) -> pd.DataFrame:
    rows, columns = row_count(rng), rng.integers(2, 9)
    x = rng.pareto(rng.uniform(0.5, 2), (rows, columns)) * 10.0 ** rng.integers(0, 5, columns)
    return table(x.round(rng.choice([0, 2, 15])), noisy_class(rng, np.log1p(x[:, :2]).sum(axis=1)))


def whole_numbers(rng: Generator) -> pd.DataFrame:
    """Incomes and areas, which seldom repeat, and ratings that go together and often do."""
    rows = row_count(rng)
    mood = rng.normal(size=(rows, 1))
    ratings = (3 + mood + rng.normal(0, 0.7, (rows, rng.integers(2, 7)))).round().clip(1, 5)
    amounts = rng.lognormal(rng.uniform(5, 11), 0.5, (rows, rng.integers(0, 3))).round()
    x = np.column_stack([amounts, ratings])
    return table(x, noisy_class(rng, x[:, 0]))


HONEST: dict[str, list[Family]] = {
    "zero-inflated": [zero_inflated],
    "designed": [designed],
    "nearly collinear": [severity, spectra, portions, ratios, collinear],
    "heavy-tailed": [heavy_tailed, whole_numbers],
}


def weak_signal(rng: Generator, rows: int, share: float = 0.5) -> tuple[np.ndarray, np.ndarray]:
    """Rows whose class is hard or impossible to tell, so that a leak would show."""
    y = rng.permutation(rows) < share * rows
    x = rng.normal(size=(rows, rng.choice([3, 5, 10, 30])))
    x[:, 0] += rng.uniform(0, 1.5) * y
    return x * 10.0 ** rng.integers(0, 3, x.shape[1]), y


def oversampled(rng: Generator) -> pd.DataFrame:
    x, y = weak_signal(rng, row_count(rng), rng.uniform(0.1, 0.3))
    x = rng.integers(1, 6, (len(y), rng.integers(5, 9))) if rng.random() < 0.3 else x
    rows = rng.permutation(np.r_[: len(y), rng.choice(np.flatnonzero(y), len(y) - 2 * y.sum())])
    return table(x[rows], y[rows])


def pasted_again(rng: Generator) -> pd.DataFrame:
    x, y = weak_signal(rng, row_count(rng))
    rows = np.r_[: len(y), : int(len(y) * rng.uniform(0.1, 1))]
    return table(x[rows].round(3), y[rows])


def rounded_or_jittered(rng: Generator) -> pd.DataFrame:
    x, y = weak_signal(rng, row_count(rng))
    again = x[: int(len(y) * rng.uniform(0.2, 1))]
    near = again.round(3) if rng.random() < 0.5 else again + 0.005 * x.std(axis=0) * rng.normal(size=again.shape)
    return table(np.r_[x, near], np.r_[y, y[: len(near)]]).sample(frac=1, random_state=rng)


def matched_pairs(rng: Generator) -> pd.DataFrame:
    x = rng.normal(size=(row_count(rng) // 2, rng.integers(4, 12))).repeat(2, axis=0)
    return table((x + rng.normal(0, 0.03, x.shape)).round(2), np.arange(len(x)) % 2)


def series(rng: Generator) -> pd.DataFrame:
    """Slow drifts. The class follows the first, and one that is not among the features. There may be a clock."""
    rows, memory = max(300, row_count(rng)), rng.choice([0.95, 0.99])
    drifts = lfilter([1], [1, -memory], rng.normal(size=(300 + rows, rng.integers(4, 12))), axis=0)[300:]
    frame = table(drifts[:, :-1], drifts[:, 0] + drifts[:, -1] > np.median(drifts[:, 0] + drifts[:, -1]))
    clocks = [{}, {"elapsed": np.arange(rows) / 4}, {"d": np.arange(rows) // 24, "h": np.arange(rows) % 24}]
    return pd.concat([pd.DataFrame(clocks[rng.integers(3)], frame.index), frame], axis=1)


def subjects_in_turn(rng: Generator) -> pd.DataFrame:
    each = int(rng.choice([2, 4, 10]))
    x, y = weak_signal(rng, max(40, row_count(rng) // each))
    who = np.arange(len(y)).repeat(each)
    return table(x[who] + 0.25 * x.std(axis=0) * rng.normal(size=x[who].shape), y[who])


def subjects_with_ids(rng: Generator) -> pd.DataFrame:
    frame = subjects_in_turn(rng)
    each = next(count for count in (10, 4, 2) if (frame.y.groupby(frame.index // count).nunique() == 1).all())
    ids = {rng.choice(["patient_id", "Subject", "household_id", "PlotID"]): [f"S{n // each}" for n in frame.index]}
    return pd.concat([pd.DataFrame(ids), frame], axis=1).sample(frac=1, random_state=rng)


def smote(rng: Generator) -> pd.DataFrame:
    """The rows that were made up have a negative index."""
    x, y = weak_signal(rng, max(300, row_count(rng)), rng.uniform(0.05, 0.3))
    rare, count = x[y], int((len(y) - 2 * y.sum()) * rng.choice([0.5, 1]))
    seen = rare / rare.std(axis=0) if rng.random() < 0.5 else rare
    start, near = rng.integers(len(rare), size=count), NearestNeighbors(n_neighbors=5).fit(seen).kneighbors()[1]
    made = rare[start] + rng.random((count, 1)) * (rare[near[start, rng.integers(5, size=count)]] - rare[start])
    frame = table(np.r_[x, made].round(rng.choice([3, 5, 15])), np.r_[y, np.ones(count)])
    return frame.set_axis(np.r_[: len(y), -count:0]).sample(frac=1, random_state=rng)


def numbered_by_class(rng: Generator) -> pd.DataFrame:
    """Rows that were numbered while sorted by class. If they lie close together they may be shuffled afterwards."""
    frame = table(*weak_signal(rng, row_count(rng))).sort_values("y")
    largest_gap = rng.choice([1, 3, 400])
    numbers = rng.choice([0, 5126]) + rng.integers(1, largest_gap + 1, len(frame)).cumsum()
    frame.insert(0, rng.choice(["k", "ticket", "Nº muestra"]), numbers)
    return frame.sample(frac=1, random_state=rng) if largest_gap < 400 and rng.random() < 0.5 else frame


FAULTS: dict[str, list[Family]] = {
    "copies": [oversampled, pasted_again],
    "near_copies": [rounded_or_jittered, matched_pairs],
    "sequence": [series, subjects_in_turn],
    "subjects": [subjects_with_ids],
    "made_up": [smote],
    "serial": [numbered_by_class],
}
