"""Plots of a trained model over one or two features."""

import itertools
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.transforms import Bbox

from jclf.data.dataset import Dataset
from jclf.data.wording import counted
from jclf.errors import InputError
from jclf.fitted.model import Model
from jclf.report.axes import axes_or_new, legend_above, literal

MOST_POINTS = 4_000


def plot_sigmoid(model: Model, data: Dataset, ax: Axes | None = None) -> Axes:
    """The probability of the second class along the only feature, over the data, and where the decision flips."""
    _require_numeric(data, 1, "plot_sigmoid")
    if len(model.classes) != 2:
        raise InputError(f"plot_sigmoid needs 2 classes, and there are {len(model.classes)}.")
    ax, shown = axes_or_new(ax), data.subset(_sample(data))
    x = np.linspace(*_span(data.x[:, 0]), 4_000)
    labels, probabilities = model.predict_with_proba(_rows(data, x[:, None]))
    jitter = np.random.default_rng(0).uniform(-0.03, 0.03, len(shown))
    ax.scatter(shown.x[:, 0], shown.y + jitter, s=6, c=_colours(2)[shown.y], alpha=0.35, linewidths=0)
    ax.plot(x, probabilities[:, 1], color="black", label="fitted probability")
    for boundary in ((x[1:] + x[:-1]) / 2)[labels[1:] != labels[:-1]][:4]:
        ax.axvline(boundary, color="grey", linestyle=":", label=f"boundary at {boundary:.3g}")
    ax.set(xlabel=literal(data.features[0]), ylabel=literal(f"probability of {model.classes[1]}"))
    return legend_above(ax)


def plot_regions(model: Model, data: Dataset, ax: Axes | None = None, resolution: int = 400) -> Axes:
    """The predicted class over the plane of two features, with each class named where its rows are."""
    _require_numeric(data, 2, "plot_regions")
    ax, colours = axes_or_new(ax, (10, 8) if len(model.classes) > 10 else (6.4, 4.8)), _colours(len(model.classes))
    extent = (*_span(data.x[:, 0]), *_span(data.x[:, 1]))
    plane = np.stack(np.meshgrid(np.linspace(*extent[:2], resolution), np.linspace(*extent[2:], resolution)), -1)
    regions = pd.Index(model.classes).get_indexer(model.predict(_rows(data, plane.reshape(-1, 2))))
    picture = colours[regions].reshape(resolution, resolution, 3)
    ax.imshow(picture, extent=extent, origin="lower", aspect="auto", alpha=0.3)
    shown = data.subset(_sample(data))
    ax.scatter(shown.x[:, 0], shown.x[:, 1], s=5, c=colours[shown.y], linewidths=0)
    ax.set(xlabel=literal(data.features[0]), ylabel=literal(data.features[1]))
    medians = pd.DataFrame(data.x).groupby(data.y).median()
    _name_apart(ax, [literal(data.classes[code], 24) for code in medians.index], medians.to_numpy())
    return ax


def _name_apart(ax: Axes, names: list[str], places: np.ndarray) -> None:
    """Put each name at its place or, if that would cover another name, at the nearest free spot, with a line to it."""
    backing = {"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 0.8}
    offsets = sorted(itertools.product(range(-90, 91, 15), range(-72, 73, 12)), key=lambda offset: np.hypot(*offset))
    points, frame, taken = 72 / ax.figure.dpi, ax.bbox.frozen(), list[Bbox]()
    for name, place in zip(names, places, strict=True):
        centre, half = ax.transData.transform(place), np.array([2.6 * len(name) + 3, 6]) / points
        boxes = ((offset, Bbox([(at := centre + np.divide(offset, points)) - half, at + half])) for offset in offsets)
        free = (
            pair for pair in boxes if not pair[1].count_overlaps(taken) and frame.count_contains(pair[1].corners()) == 4
        )
        offset, box = next(free, ((0, 0), Bbox([centre - half, centre + half])))
        taken.append(box)
        line = {"arrowstyle": "-", "linewidth": 0.5, "shrinkA": 0, "shrinkB": 0} if any(offset) else None
        ax.annotate(
            name,
            tuple(place),
            offset,
            textcoords="offset points",
            ha="center",
            va="center",
            fontsize=8,
            bbox=backing,
            arrowprops=line,
        )


def plot_neighbours(model: Model, data: Dataset, query: Any, ax: Axes | None = None) -> Axes:
    """One query among the rows that a KNN model was trained on, with its neighbours and their votes."""
    _require_numeric(data, 2, "plot_neighbours")
    point = np.asarray(query, float).reshape(1, -1)
    if point.shape[1] != 2:
        raise InputError(f"The query has {point.shape[1]} values, and the data has 2 features.")
    ax, colours = axes_or_new(ax), _colours(len(model.classes))
    rows, shares = model.neighbours(_rows(data, point)).indices[0], model.predict_proba(_rows(data, point))[0]
    ax.scatter(data.x[:, 0], data.x[:, 1], s=8, c=colours[data.y], alpha=0.25, linewidths=0)
    for row in rows:
        ax.plot(*np.stack([point[0], data.x[row]]).T, color="grey", linewidth=0.5, zorder=1)
    for code in np.argsort(-shares)[: np.count_nonzero(shares)]:
        label = literal(f"{model.classes[code]} {shares[code]:.0%}")
        ax.scatter(
            *data.x[rows[data.y[rows] == code]].T, color=colours[code], edgecolors="black", label=label, zorder=2
        )
    ax.scatter(point[:, 0], point[:, 1], marker="*", s=160, color="black", label="query", zorder=3)
    reach = 1.8 * np.abs(data.x[rows] - point).max(axis=0)
    limits = np.stack([point[0] - reach, point[0] + reach], axis=1) + np.outer(reach == 0, [-1, 1])
    ax.set(xlim=limits[0], ylim=limits[1], xlabel=literal(data.features[0]), ylabel=literal(data.features[1]))
    return legend_above(ax)


def _require_numeric(data: Dataset, count: int, plot: str) -> None:
    numeric = sum(column.levels is None for column in data.schema.columns)
    if (numeric, data.x.shape[1]) != (count, count):
        raise InputError(
            f"{plot} takes {counted(count, 'numeric feature')}, and the data has {numeric}"
            + (f" among its {data.x.shape[1]} features." if numeric < data.x.shape[1] else ".")
        )


def _rows(data: Dataset, values: np.ndarray) -> Dataset:
    return data.replace(x=values, y=np.zeros(len(values), np.int32), row_names=np.arange(len(values)), test=None)


def _sample(data: Dataset) -> np.ndarray:
    return np.random.default_rng(0).permutation(len(data))[:MOST_POINTS]


def _span(values: np.ndarray) -> tuple[float, float]:
    low, high = float(np.nanmin(values)), float(np.nanmax(values))
    margin = 0.04 * (high - low) or 1
    return low - margin, high + margin


def _colours(count: int) -> np.ndarray:
    strong = [
        colormaps[name](np.arange(10) * step)[:, :3] for name, step in (("tab10", 1), ("tab20b", 2), ("Dark2", 1))
    ]
    return np.resize(np.concatenate(strong)[:28], (count, 3))
