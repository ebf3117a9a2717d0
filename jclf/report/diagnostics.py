"""Plots of one model's held-out probabilities: ROC, precision against recall, calibration; and importance."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from jclf.report.axes import axes_or_new, legend_above, literal
from jclf.scores.metrics import NAMES, loss_of
from jclf.scores.ranking import comparable_scores
from jclf.selection.results import Results
from jclf.selection.scoreboard import HeldOut

MOST_NAMED_CLASSES = 6
CHANCE: dict[str, Any] = {"color": "grey", "linestyle": ":"}


def plot_roc(results: Results, model: Any = None, ax: Axes | None = None) -> Axes:
    """The share of a class's rows that is found, against the share of other rows flagged, as the threshold falls."""
    ax = _curves_by_class(results, model, ax, "roc_auc")
    ax.plot([0, 1], [0, 1], label="chance", **CHANCE)
    if results.recall is not None:
        point = results.operating_point(model)
        ax.plot(1 - point.specificity.value, point.sensitivity.value, "o", color="black", label="chosen threshold")
    ax.set(xlabel="false alarms (1 − specificity)", ylabel="recall (sensitivity)")
    return legend_above(ax)


def plot_precision_recall(results: Results, model: Any = None, ax: Axes | None = None) -> Axes:
    """The share of the flagged rows that is right, against the share of the class that is found."""
    ax = _curves_by_class(results, model, ax, "average_precision")
    ax.axhline(results.final.baseline("average_precision"), label="chance", **CHANCE)
    ax.set(xlabel="recall", ylabel="precision")
    return legend_above(ax)


def plot_calibration(results: Results, model: Any = None, ax: Axes | None = None) -> Axes:
    """How often a prediction comes true, against its probability: for the positive class, or else the likeliest."""
    ax, (truth, probabilities) = axes_or_new(ax), _held_out(results, model)[:2]
    of = probabilities.argmax(axis=1) if results.positive is None else np.full(len(truth), results.positive)
    scores = probabilities[np.arange(len(truth)), of].clip(0, 1)
    edges = np.quantile(scores, np.linspace(0, 1, 1 + int(np.clip(len(truth) // 30, 2, 10)))[1:-1])
    bins = np.unique(np.searchsorted(edges, scores), return_inverse=True)[1]
    observed, given = (np.bincount(bins, own) / np.bincount(bins) for own in (truth == of, scores))
    name = "the likeliest class" if results.positive is None else _class_name(results, results.positive)
    ax.plot(given, observed, marker="o", markersize=4, label=name)
    ax.plot([0, 1], [0, 1], label="perfectly calibrated", **CHANCE)
    ax.set(xlabel="predicted probability", ylabel="share that came true")
    return legend_above(ax)


def plot_importance(table: pd.DataFrame, ax: Axes | None = None, most: int = 15) -> Axes:
    """Draw `Results.importance()`. Whiskers are ± one standard deviation over shuffles."""
    top = table.head(most)
    ax = axes_or_new(ax, (6.4, 1.2 + 0.3 * len(top)))
    ax.barh(range(len(top)), top.importance.to_numpy(), xerr=top.sd.to_numpy(), ecolor="grey")
    ax.set_yticks(range(len(top)), [literal(name, 24) for name in top.index])
    ax.axvline(0, color="black", linewidth=0.8)
    ax.invert_yaxis()
    ax.locator_params(axis="x", nbins=5)
    ax.set_xlabel(f"{NAMES[table.attrs.get('metric', 'error')]} worsens by this when shuffled")
    return ax


def _curve(metric: str, is_class: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A point for each threshold, as it falls. Importing scikit-learn for this would take longer than all the plots."""
    step = np.unique(-scores, return_inverse=True)[1]
    found, false_alarms = (np.append(0, np.bincount(step, side).cumsum()) for side in (is_class, ~is_class))
    if metric == "roc_auc":
        return false_alarms / false_alarms[-1], found / found[-1]
    return found / found[-1], np.append(1, found[1:] / (found + false_alarms)[1:])


def _class_name(results: Results, code: int) -> str:
    return f"class {literal(results.data.classes[code], 24).lstrip()}"


def _held_out(results: Results, model: Any) -> HeldOut:
    """On the test set, if there is one and the model has been scored on it."""
    candidate = results.candidate(model)
    scored = results.final if candidate in results.final.candidates else results
    return scored.board.by_seed(candidate)[0]


def _curves_by_class(results: Results, model: Any, ax: Axes | None, metric: str) -> Axes:
    ax, (truth, probabilities, _, folds, predicted) = axes_or_new(ax), _held_out(results, model)
    classes = np.unique(truth).tolist() if results.positive is None else [results.positive]
    style = "default" if metric == "roc_auc" else "steps-pre"

    def area(code: int | None) -> float:
        return 1 - loss_of(metric, truth, predicted, probabilities, code, folds)

    for code in (code for code in classes if 0 < np.mean(truth == code) < 1):
        look: dict[str, Any] = {"label": f"{_class_name(results, code)}, area {area(code):.3f}"}
        if len(classes) > MOST_NAMED_CLASSES:
            label = "" if ax.lines else f"each class against the rest, mean area {area(None):.3f}"
            look = {"color": "C0", "alpha": 0.4, "linewidth": 1, "label": label}
        scores = comparable_scores(truth == code, probabilities[:, code], folds)
        ax.plot(*_curve(metric, truth == code, scores), drawstyle=style, **look)
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    return ax
