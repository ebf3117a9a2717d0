"""The report: one HTML file with no scripts and no outside links."""

import base64
import io
import os
import textwrap
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from jclf.data.archive import write_atomically
from jclf.data.dataset import Dataset
from jclf.engine.records import environment
from jclf.errors import InputError
from jclf.models.trainable import Trainable
from jclf.report.curves import plot_error_curves, plot_learning_curve, plot_loss_curves, plot_validation_curve
from jclf.report.diagnostics import plot_calibration, plot_importance, plot_precision_recall, plot_roc
from jclf.report.grids import plot_confusion
from jclf.report.paragraph import methods
from jclf.report.tables import TIE_RULE, in_plain_words, kept_by_lasso, network_errors, odds_ratios, ranking
from jclf.report.text import cells
from jclf.selection.metrics import NAMES
from jclf.selection.results import Results

MOST_CONFUSION_CLASSES = 40
MISTAKES_SHOWN = 12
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


def to_html(results: Results, command: str | None = None) -> str:
    """The whole study as a page. `command` is shown as the way to reproduce it."""
    data, best, final = results.data, results.best, results.final
    confusion = final.confusion(best.candidate)
    pairs = confusion.stack().rename("rows").to_frame().query("rows > 0")
    pairs = pairs[[true != predicted for true, predicted in pairs.index]].nlargest(20, "rows")
    odds, lasso = odds_ratios(results), kept_by_lasso(results)
    template = files("jclf.report").joinpath("report.html.jinja").read_text("utf-8")
    page = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined).from_string(template)
    return page.render(
        data=data,
        best=best,
        plain_words=in_plain_words(results),
        findings=results.findings,
        notes=[*data.notes, *results.notes],
        seeds=results.seeds,
        splits=len(results.validation.splits),
        tie_rule=TIE_RULE,
        ranking=cells(ranking(results)),
        networks=cells(network_errors(results.full_runs, best.metric))
        if {"MLP", "AnnealedMLP", "Network"} & set(results.runs.kind)
        else None,
        curves=_embedded(_curves(results)),
        winner_figures=_embedded(_winner_figures(results)),
        point=None if results.recall is None else results.operating_point(),
        odds=odds and (cells(odds[0]), odds[1]),
        lasso=lasso and (lasso[0], cells(lasso[1])),
        methods=methods(results),
        metric=NAMES[best.metric],
        guess=final.baseline(best.metric),
        confusion=confusion if len(confusion) <= MOST_CONFUSION_CLASSES else None,
        confused_pairs=cells(pairs),
        per_class=cells(final.per_class(best.candidate).rename(columns={"roc_auc": "ROC AUC"})),
        mistakes=_mistakes(final.predictions(best.candidate), final.scored),
        command=command,
        environment=environment(),
    )


def save_figures(results: Results, folder: str | os.PathLike[str], format: str = "pdf") -> None:
    """Write each figure of the report, and the confusion table, as a file of its own: "pdf", "svg" or "png"."""
    contents = figure_files(results, format)
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name, content in contents.items():
        write_atomically(Path(folder, name), content)


def figure_files(results: Results, format: str) -> dict[str, bytes]:
    if format not in FORMATS:
        raise InputError(f"Figures can be {', '.join(FORMATS)}, not {format!r}.")
    figures = [*_winner_figures(results), *_curves(results)]
    if len(confusion := results.final.confusion(results.best.candidate)) <= MOST_CONFUSION_CLASSES:
        side = 3 + 0.27 * len(confusion)
        figures.append(Chart("confusion", "", partial(plot_confusion, confusion), (side + 0.9, side)))
    return {f"{chart.name}.{format}": _render(chart, format) for chart in figures}


def _winner_figures(results: Results) -> Iterator[Chart]:
    yield Chart("roc", "ROC curve", partial(plot_roc, results))
    yield Chart("precision-recall", "Precision against recall", partial(plot_precision_recall, results))
    yield Chart("calibration", "Can its probabilities be believed?", partial(plot_calibration, results))
    if not results.data.schema.image_shape and 1 < len(results.data.features) <= MOST_SHUFFLED_COLUMNS:
        yield Chart(
            "importance", "Which columns matter, on held-out rows", partial(plot_importance, results.importance())
        )


def _curves(results: Results) -> Iterator[Chart]:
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
        curves = chooser.loss_curves(networks[0])
        yield Chart("loss", f"Training of {networks[0]}", partial(plot_loss_curves, curves))
        if "held_out_error" in curves:
            yield Chart("by-epoch", f"Held-out error of {networks[0]}", partial(plot_error_curves, curves))


def _render(chart: Chart, format: str) -> bytes:
    figure, buffer = Figure(figsize=chart.size, layout="constrained"), io.BytesIO()
    chart.draw(ax=figure.add_subplot())
    # In SVG the viewer draws the text, with its own fonts, so a glyph that matplotlib lacks does not matter.
    settings: Any = {"svg.fonttype": "none", "svg.hashsalt": "jclf", "pdf.fonttype": 42}
    with matplotlib.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figure.savefig(buffer, format=format, dpi=200, metadata=FORMATS[format])
    return buffer.getvalue()


def _embedded(charts: Iterator[Chart]) -> list[tuple[str, str]]:
    return [(chart.title, _data_uri("image/svg+xml", _render(chart, "svg"))) for chart in charts]


def _mistakes(predictions: pd.DataFrame, data: Dataset) -> list[dict[str, Any]]:
    wrong = predictions[predictions.true != predictions.predicted].drop_duplicates("row")
    mistakes = wrong.nlargest(MISTAKES_SHOWN, "p_predicted").to_dict("records")
    for mistake in mistakes:
        row = data.x[mistake["row"]]
        mistake["picture"] = _picture(row, data) if data.schema.image_shape else None
        mistake["features"] = [_cell(data, name, mistake["row"]) for name in list(data.schema.places)[:8]]
    return mistakes


def _cell(data: Dataset, name: str, row: int) -> str:
    if name in data.texts:
        return textwrap.shorten(data.texts[name][row], 200)
    place = data.schema.places[name][0]
    column, value = data.schema.columns[place], data.x[row, place]
    if np.isnan(value):
        return ""
    if not column.levels:
        return f"{value:.6g}"
    return column.levels[int(value)] if value >= 0 else "(new)"


def _picture(pixels: np.ndarray, data: Dataset) -> str:
    from PIL import Image

    shades = (pixels - float(pixels.min())) / (float(np.ptp(pixels)) or 1)
    buffer = io.BytesIO()
    Image.fromarray((255 * shades).astype(np.uint8).reshape(data.schema.image_shape or ())).save(buffer, "PNG")
    return _data_uri("image/png", buffer.getvalue())


def _data_uri(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
