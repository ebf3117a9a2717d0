"""The figures of the report: which there are, and how they become files."""

import io
import os
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from jclf.data.archive import write_atomically
from jclf.data.queries import Queries
from jclf.errors import InputError
from jclf.fitted.model import Model
from jclf.models.trainable import Trainable
from jclf.report.curves import plot_error_curves, plot_learning_curve, plot_loss_curves, plot_validation_curve
from jclf.report.diagnostics import plot_calibration, plot_importance, plot_precision_recall, plot_roc
from jclf.report.explanations import plot_effects
from jclf.report.grids import plot_confusion
from jclf.selection.picking import plain_names
from jclf.selection.results import Results
from jclf.training.workers import in_parallel

MOST_CONFUSION_CLASSES = 40
EFFECTS_SHOWN, EFFECT_ROWS, EFFECT_CELLS = 6, 100, 50_000
CURVES = {
    "hidden": ("MLP", "Networks by size"),
    "cycles": ("AnnealedMLP", "Annealed networks by training length"),
    "k": ("KNN", "Neighbours by k"),
    "l2": ("Logistic", "Logistic regression by penalty"),
}
MOST_SHUFFLED_COLUMNS = 100
FORMATS: dict[str, dict] = {"pdf": {"CreationDate": None}, "svg": {"Date": None}, "png": {}}
"""With the metadata that makes a file the same every time."""


class Chart(NamedTuple):
    name: str
    title: str
    draw: Callable
    size: tuple[float, float] = (5.2, 3.7)


def save_figures(results: Results, folder: str | os.PathLike[str], format: str = "pdf") -> None:
    """Write each figure of the report, and the confusion table, as a file of its own: "pdf", "svg" or "png"."""
    contents = figure_files(results, format)
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name, content in contents.items():
        write_atomically(Path(folder, name), content)


def figure_files(results: Results, format: str) -> dict[str, bytes]:
    if format not in FORMATS:
        raise InputError(f"Figures can be {', '.join(FORMATS)}, not {format!r}.")
    figures = [*learned_charts(results), *ranking_charts(results), *tuning_charts(results)]
    if len(confusion := results.final.confusion(results.best.candidate)) <= MOST_CONFUSION_CLASSES:
        side = 3 + 0.27 * len(confusion)
        figures.append(Chart("confusion", "", partial(plot_confusion, confusion), (side + 0.9, side)))
    return {f"{chart.name}.{format}": render(chart, format) for chart in figures}


def ranking_charts(results: Results) -> Iterator[Chart]:
    roc = "ROC curve: catching more means more false alarms. An area of 1 is perfect, and 0.5 is chance."
    yield Chart("roc", roc, partial(plot_roc, results))
    precision = "Precision against recall: the more it catches, the more of its flags are wrong."
    yield Chart("precision-recall", precision, partial(plot_precision_recall, results))
    calibration = "Can its probabilities be believed? On the dotted line, they come true as often as they say."
    yield Chart("calibration", calibration, partial(plot_calibration, results))


def learned_charts(results: Results) -> Iterator[Chart]:
    """For a table: which columns matter, and what the first few do."""
    data = results.data
    if data.schema.image_shape:
        return
    model, rows = results.refit(), np.random.default_rng(0).permutation(data.units.rows)
    if 1 < len(data.features) <= MOST_SHUFFLED_COLUMNS:
        importance = results.importance()
        title = "Which columns matter: how much worse it does on held-out rows when one is shuffled."
        yield Chart("importance", title, partial(plot_importance, importance))
        columns = importance.index.tolist()
    else:
        columns = _most_correlated(model, data.x[rows[: 10 * EFFECT_ROWS]])
    some = rows[: int(np.clip(EFFECT_CELLS // data.schema.width, 10, EFFECT_ROWS))]
    sample = Queries(data.x[some], None, some)
    is_blank = np.isnan(sample.x).all(axis=0) | np.isnan(np.asarray(model.background)).all(axis=0)
    varied = [name for name in columns if not is_blank[data.schema.places[name][0]]]
    tables = in_parallel(partial(model.effects, sample), varied[:EFFECTS_SHOWN])
    tables = [table if results.positive is None else table.iloc[:, [results.positive]] for table in tables]
    # All on one scale, so that a weak effect looks weak.
    top = 1.05 * max((table.to_numpy().max() for table in tables), default=1) or 1
    for place, table in enumerate(tables, 1):
        what = "of adding a word to" if table.index.name in data.texts else "of"
        yield Chart(f"effect-{place}", f"The effect {what} {table.index.name}.", partial(plot_effects, table, top=top))


def _most_correlated(model: Model, x: np.ndarray) -> list[str]:
    """For a table too wide to shuffle column by column: the columns that go most with its probabilities."""
    shares = model.predict_proba(Queries(x, None, np.arange(len(x))))
    centred = np.nan_to_num(x - pd.DataFrame(x).mean().to_numpy())
    strength = np.abs((shares - shares.mean(axis=0)).T @ centred).max(axis=0) / (
        np.linalg.norm(centred, axis=0) + 1e-300
    )
    return list(dict.fromkeys(model.schema.columns[place].name for place in np.argsort(-strength, kind="stable")))


def tuning_charts(results: Results) -> Iterator[Chart]:
    chooser = results.validation
    for setting, (kind, title) in CURVES.items():
        own = chooser.runs[chooser.runs.kind == kind]
        if len(own) and own[setting].nunique() > 1:
            curve = chooser.validation_curve(setting)
            of_kind = [name for name, (its_kind, _) in curve.attrs["series"].items() if its_kind == kind]
            yield Chart(f"by-{setting}", title, partial(plot_validation_curve, curve[curve.series.isin(of_kind)]))
    if len(results.runs) > len(results.full_runs):
        curve = results.learning_curve()
        yield Chart(
            "by-rows",
            "The winner by training rows",
            partial(plot_learning_curve, curve[curve.series == results.best.model]),
        )
    networks = [label for label in chooser.summary().index if isinstance(chooser.candidate(label), Trainable)]
    if networks:
        curves, name = chooser.loss_curves(networks[0]), plain_names(chooser.labels)[networks[0]]
        yield Chart("loss", f"Training: {name}", partial(plot_loss_curves, curves))
        if "held_out_error" in curves:
            yield Chart("by-epoch", f"Held-out error: {name}", partial(plot_error_curves, curves))


def render(chart: Chart, format: str) -> bytes:
    figure, buffer = Figure(figsize=chart.size, layout="constrained"), io.BytesIO()
    chart.draw(ax=figure.add_subplot())
    # In SVG the viewer draws the text, with its own fonts, so a glyph that matplotlib lacks does not matter.
    settings: Any = {"svg.fonttype": "none", "svg.hashsalt": "jclf", "pdf.fonttype": 42}
    with matplotlib.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        ConstrainedLayoutEngine().execute(figure)  # Left to `savefig`, it would be done twice.
        figure.set_layout_engine(None)
        figure.savefig(buffer, format=format, dpi=200, metadata=FORMATS[format])
    return buffer.getvalue()
