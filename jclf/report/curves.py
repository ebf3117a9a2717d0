"""Validation, learning and loss curves."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from jclf.errors import InputError
from jclf.report.axes import axes_or_new, literal


def plot_validation_curve(curve: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Draw `Results.validation_curve(setting)`. Bands are ± one standard deviation over seeds and splits."""
    return _plot_bands(curve, curve.columns[1], axes_or_new(ax))


def plot_learning_curve(curve: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Draw `Results.learning_curve()`. Bands are ± one standard deviation over seeds and splits."""
    ax = _plot_bands(curve, "train_rows", axes_or_new(ax))
    ax.set_xlabel("training rows")
    return ax


def plot_loss_curves(curves: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Draw `Results.loss_curves(model)`: a line for each seed and split."""
    ax = axes_or_new(ax)
    for _, run in curves.groupby(["seed", "split"]):
        ax.plot(run.epoch.to_numpy(), run.train_loss.to_numpy(), color="C0", linewidth=1, alpha=0.6)
        if run.validation_loss.notna().any():
            ax.plot(run.epoch.to_numpy(), run.validation_loss.to_numpy(), color="C1", linewidth=1, alpha=0.6)
    names = ["training", "validation"][: 1 + curves.validation_loss.notna().any()]
    ax.legend([Line2D([], [], color=f"C{i}") for i in range(len(names))], names, frameon=False)
    ax.set(xlabel="epoch", ylabel="mean loss", ylim=(0, None))
    return ax


def plot_error_curves(curves: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Draw the held-out error in `Results.loss_curves(model)`: a faint line for each seed and split, and their mean."""
    if "held_out_error" not in curves:
        raise InputError("Held-out error by epoch needs a sweep with score_epochs=True.")
    ax = axes_or_new(ax)
    # A run that has stopped keeps its last error, or the mean would jump as runs drop out.
    errors = curves.pivot(index="epoch", columns=["seed", "split"], values="held_out_error").ffill()
    ax.plot(errors.index, errors.to_numpy(), color="C0", linewidth=0.8, alpha=0.25)
    ax.plot(errors.index, errors.mean(axis=1).to_numpy(), color="C0", label="mean over seeds and splits")
    ax.legend(frameon=False)
    ax.set(xlabel="epoch", ylabel="held-out error", ylim=(0, None))
    return ax


def _plot_bands(curve: pd.DataFrame, setting: str, ax: Axes) -> Axes:
    values = list(dict.fromkeys(curve[setting]))
    numeric = pd.api.types.is_numeric_dtype(pd.Series(values)) and not pd.isna(values).any()
    # A wide range of fractions, such as penalties, reads best at equal spacing.
    spaced = not numeric or (min(values) < 1 and max(values) > 50 * min(values))
    places = {value: place for place, value in enumerate(sorted(values) if numeric else values)}
    for colour, (name, series) in enumerate(curve.groupby("series", sort=False)):
        x = np.array([places[value] if spaced else value for value in series[setting]], float)
        order, marker = x.argsort(), "o" if len(x) <= 12 else ""
        for column, style in (
            ("error", {"label": literal(name)}),
            ("train_error", {"linestyle": "--", "linewidth": 1}),
        ):
            mean, sd = series[column].to_numpy()[order], series[f"{column}_sd"].fillna(0).to_numpy()[order]
            ax.plot(x[order], mean, color=f"C{colour}", marker=marker, markersize=3, **style)
            ax.fill_between(x[order], np.maximum(mean - sd, 0), mean + sd, color=f"C{colour}", alpha=0.12, linewidth=0)
    if spaced:
        ax.set_xticks(list(places.values()), [literal(value, 14) for value in places])
    else:
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    ax.plot([], [], color="grey", linestyle="--", linewidth=1, label="on training rows")
    ax.legend(frameon=False, fontsize="small")
    ax.set(xlabel=setting, ylabel="error", ylim=(0, 1.25 * ax.get_ylim()[1]))
    return ax
