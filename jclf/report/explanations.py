"""Plots of what a model learned, and of why it gave an answer."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from jclf.errors import InputError
from jclf.report.axes import axes_or_new, legend_above, literal
from jclf.report.pictures import with_map

MOST_CURVES, MOST_BARS = 6, 15
FOR, AGAINST = "#c0392b", "#2a6fb0"


def plot_effects(table: pd.DataFrame, ax: Axes | None = None, top: float | None = None) -> Axes:
    """Draw `Model.effects(rows, column)`, up to the probability `top`. Of many classes, those that move most."""
    ax = axes_or_new(ax)
    table = table.loc[:, table.columns.isin((table.max() - table.min()).nlargest(MOST_CURVES).index)]
    values = table.index / pd.Timedelta(hours=1) if table.index.dtype.kind == "m" else table.index
    of = f"probability of class {literal(table.columns[0], 24)}" if table.shape[1] == 1 else "probability"
    if values.dtype.kind in "fM":
        for label, curve in table.items():
            ax.plot(values, curve.to_numpy(), marker="o", markersize=3, label=literal(label, 24))
        ax.set(xlabel=literal(table.index.name, 50), ylabel=of, ylim=(0, top))
        if values.dtype.kind == "f":  # Few ticks, as a column's values may have many digits.
            ax.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=not (values % 1).any()))
        ax.tick_params(axis="x", labelrotation=30 * (values.dtype.kind == "M"))
        return legend_above(ax) if table.shape[1] > 1 else ax

    table = table.iloc[np.argsort(-(table - table.median()).abs().max(axis=1).to_numpy(), kind="stable")[:MOST_BARS]]
    table = table.sort_values(table.columns[0], kind="stable")
    for label, points in table.items():
        ax.plot(points.to_numpy(), range(len(table)), "o", label=literal(label, 24), clip_on=False)
    ax.set_yticks(range(len(table)), [literal(value, 20) for value in table.index])
    ax.set(xlabel=of, ylabel=literal(table.index.name, 30), xlim=(0, top), ylim=(-0.5, len(table) - 0.5))
    ax.grid(axis="y", alpha=0.3)
    return legend_above(ax) if table.shape[1] > 1 else ax


def plot_explanation(shares: pd.Series | pd.DataFrame, ax: Axes | None = None, image: Any = None) -> Axes:
    """Draw one row of `Model.explain(rows)`: as bars or, given its `image`, as a map. Red is for, and blue against."""
    if isinstance(shares, pd.DataFrame):
        if len(shares) != 1:
            raise InputError(f"plot_explanation takes one row, such as shares.iloc[0], and not {len(shares):,}.")
        shares = shares.iloc[0]
    ax, baseline, shares = axes_or_new(ax), shares["baseline"], shares.drop("baseline")
    if image is not None:
        ax.imshow(with_map(np.asarray(image), shares.to_numpy().reshape(np.shape(image)[:2])))
        ax.set_axis_off()
        return ax
    order = np.argsort(-shares.abs().to_numpy(), kind="stable")
    bars = [(literal(name, 24), share) for name, share in shares.iloc[order[:MOST_BARS]].items()]
    bars += [("(all the others)", shares.iloc[order[MOST_BARS:]].sum())] * (len(order) > MOST_BARS)
    names, widths = zip(*bars[::-1], strict=True)
    ax.barh(range(len(bars)), widths, tick_label=names, color=[FOR if width > 0 else AGAINST for width in widths])
    ax.axvline(0, color="black", linewidth=0.8)
    ax.set_xlabel(f"share of the way from {baseline:.2f} to a probability of {baseline + shares.sum():.2f}")
    return ax
