"""Validation, learning and loss curves."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from jclf.errors import InputError
from jclf.report.axes import axes_or_new, legend_above, literal
from jclf.scores.metrics import NAMES, RANKINGS

KINDS = {"MLP": "network", "KNN": "neighbours", "Logistic": "logistic regression", "AnnealedMLP": "annealed network"}
SETTINGS = {"hidden": "hidden units", "k": "neighbours, k", "l2": "penalty", "train_rows": "training rows"}
SCALES = {"auto": "standardised", "ramps": "piecewise-linear"}
PHRASES = {"activation": "{} units", "weights": "{} votes", "hidden": "{} units", "k": "k = {}", "scale": "{} inputs"}


def plot_validation_curve(curve: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Draw `Results.validation_curve(setting)`. Bands are ± one standard deviation over seeds and splits."""
    return _plot_bands(curve, curve.columns[1], axes_or_new(ax))


def plot_learning_curve(curve: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Draw `Results.learning_curve()`. Bands are ± one standard deviation over seeds and splits."""
    return _plot_bands(curve, "train_rows", axes_or_new(ax))


def plot_loss_curves(curves: pd.DataFrame, ax: Axes | None = None, value: str | None = None) -> Axes:
    """Draw `Results.loss_curves(model)`: a line for each seed and split, of the losses or a logged `value`."""
    ax = axes_or_new(ax)
    if value is not None:
        if value not in curves:
            raise InputError(f"These curves have no {value!r}. They have: {', '.join(curves.columns[3:])}.")
        lines = curves.pivot(index="epoch", columns=["seed", "split"], values=value)
        ax.plot(lines.index, lines.to_numpy(), color="C0", linewidth=1, alpha=0.6)
        ax.set(xlabel="epoch", ylabel=literal(value))
        return ax
    for _, run in curves.groupby(["seed", "split"]):
        ax.plot(run.epoch.to_numpy(), run.train_loss.to_numpy(), color="C0", linewidth=1, alpha=0.6)
        if run.validation_loss.notna().any():
            ax.plot(run.epoch.to_numpy(), run.validation_loss.to_numpy(), color="C1", linewidth=1, alpha=0.6)
    for colour, name in enumerate(
        ["on training rows", "on validation rows"][: 1 + curves.validation_loss.notna().any()]
    ):
        ax.plot([], [], color=f"C{colour}", label=name)
    ax.set(xlabel="epoch", ylabel="mean loss", ylim=(0, None))
    return legend_above(ax)


def plot_error_curves(curves: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Draw the held-out error in `Results.loss_curves(model)`: a faint line for each seed and split, and their mean."""
    if "held_out_error" not in curves:
        raise InputError("Held-out error by epoch needs a sweep with score_epochs=True.")
    ax = axes_or_new(ax)
    # A run that has stopped keeps its last error, or the mean would jump as runs drop out.
    errors = curves.pivot(index="epoch", columns=["seed", "split"], values="held_out_error").ffill()
    ax.plot(errors.index, errors.to_numpy(), color="C0", linewidth=0.8, alpha=0.25)
    ax.plot(errors.index, errors.mean(axis=1).to_numpy(), color="C0", label="mean over seeds and splits")
    ax.set(xlabel="epoch", ylabel="held-out error", ylim=(0, None))
    return legend_above(ax)


def _plot_bands(curve: pd.DataFrame, setting: str, ax: Axes) -> Axes:
    values = list(dict.fromkeys(curve[setting]))
    numeric = pd.api.types.is_numeric_dtype(pd.Series(values)) and not pd.isna(values).any()
    # A wide range of fractions, such as penalties, reads best at equal spacing.
    spaced = not numeric or (min(values) < 1 and max(values) > 50 * min(values))
    places = {value: place for place, value in enumerate(sorted(values) if numeric else values)}
    metric, parts = curve.columns[-2], curve.attrs.get("series", {})
    for colour, (name, series) in enumerate(curve.groupby("series", sort=False)):
        x = np.array([places[value] if spaced else value for value in series[setting]], float)
        order, marker = x.argsort(), "o" if len(x) <= 12 else ""
        styles: dict[str, dict] = {metric: {"label": literal(_in_words(*parts[name]) if name in parts else name)}}
        if metric == "error":
            styles["train_error"] = {"linestyle": "--", "linewidth": 1}
        for column, style in styles.items():
            mean, sd = series[column].to_numpy()[order], series[f"{column}_sd"].fillna(0).to_numpy()[order]
            ax.plot(x[order], mean, color=f"C{colour}", marker=marker, markersize=3, **style)
            ax.fill_between(x[order], np.maximum(mean - sd, 0), mean + sd, color=f"C{colour}", alpha=0.12, linewidth=0)
        for place, mean, failed in zip(x, series[metric], series.failed, strict=True):
            if failed:  # Where every seed diverged there is no point to stand by.
                spot, frame = ((place, 0), ("data", "axes fraction")) if np.isnan(mean) else ((place, mean), "data")
                look: dict = {"color": f"C{colour}", "fontsize": 7, "ha": "center", "textcoords": "offset points"}
                ax.annotate(f"{failed} failed", spot, (0, 5 + 8 * colour), xycoords=frame, **look)
                ax.update_datalim([(place, 0)], updatey=False)
    if spaced:
        ax.set_xticks(list(places.values()), [literal(value, 14) for value in places])
    else:
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    if metric == "error":
        ax.plot([], [], color="grey", linestyle="--", linewidth=1, label="on training rows")
    if (chance := curve.attrs.get("chance")) is not None:
        _draw_chance(ax, chance, metric)
    ax.set(xlabel=SETTINGS.get(setting, setting), ylabel=NAMES[metric])
    if metric not in RANKINGS:
        ax.set_ylim(bottom=0)
    return legend_above(ax)


def _draw_chance(ax: Axes, chance: float, metric: str) -> None:
    """Where the line would squeeze the curves flat, the legend alone gives its height."""
    low, high = ax.get_ylim()
    in_reach = chance > low - 4 * (high - low) if metric in RANKINGS else chance < 3 * high
    label = f"chance, {chance:.2f}" + ("" if in_reach else " (off the scale)")
    ax.axhline(chance, color="black", linestyle=":", linewidth=1, label=label)
    if not in_reach:
        ax.set_ylim(low, high)


def _in_words(kind: str, settings: dict[str, str]) -> str:
    """A series as, say, "arctan units, penalty 1"."""
    values = settings | ({"scale": SCALES.get(settings["scale"], settings["scale"])} if "scale" in settings else {})
    phrases = [PHRASES.get(name, f"{SETTINGS.get(name, name)} {{}}").format(value) for name, value in values.items()]
    return ", ".join(phrases if phrases and kind in KINDS else [KINDS.get(kind, kind), *phrases])
