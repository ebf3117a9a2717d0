"""The report: one HTML file with no scripts and no outside links."""

import base64
import io
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from importlib.resources import files
from typing import Any

import jinja2
import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from jclf.data.dataset import Dataset
from jclf.data.schema import Column
from jclf.engine.records import environment
from jclf.models.trainable import Trainable
from jclf.report.curves import plot_error_curves, plot_learning_curve, plot_loss_curves, plot_validation_curve
from jclf.report.tables import in_plain_words, network_errors, ranking
from jclf.report.text import cells
from jclf.selection.results import Results

MOST_CONFUSION_CLASSES = 40
MISTAKES_SHOWN = 12
CURVES = {
    "hidden": ("MLP", "Networks by size"),
    "cycles": ("AnnealedMLP", "Annealed networks by training length"),
    "k": ("KNN", "Neighbours by k"),
    "l2": ("Logistic", "Logistic regression by penalty"),
}


def to_html(results: Results, command: str | None = None) -> str:
    """The whole study as a page. `command` is shown as the way to reproduce it."""
    data, best, final = results.data, results.best, results.final
    confusion = final.confusion(best.candidate)
    pairs = confusion.stack().rename("rows").to_frame().query("rows > 0")
    pairs = pairs[[true != predicted for true, predicted in pairs.index]].nlargest(20, "rows")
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
        ranking=cells(ranking(results)),
        networks=cells(network_errors(results.full_runs)) if {"MLP", "Network"} & set(results.runs.kind) else None,
        curves=[(title, _chart(draw)) for title, draw in _curves(results)],
        confusion=confusion if len(confusion) <= MOST_CONFUSION_CLASSES else None,
        confused_pairs=cells(pairs),
        per_class=cells(final.per_class(best.candidate).rename(columns={"roc_auc": "ROC AUC"})),
        mistakes=_mistakes(final.predictions(best.candidate), final.scored),
        command=command,
        environment=environment(),
    )


def _curves(results: Results) -> Iterator[tuple[str, Callable]]:
    chooser = results.validation
    for setting, (kind, title) in CURVES.items():
        own = chooser.runs[chooser.runs.kind == kind]
        if len(own) and own[setting].nunique() > 1:
            curve = chooser.validation_curve(setting)
            yield title, partial(plot_validation_curve, curve[curve.series.str.startswith(kind)])
    if len(results.runs) > len(results.full_runs):
        curve = results.learning_curve()
        yield "The winner by training rows", partial(plot_learning_curve, curve[curve.series == results.best.model])
    networks = [label for label in chooser.summary().index if isinstance(chooser.candidate(label), Trainable)]
    if networks:
        curves = chooser.loss_curves(networks[0])
        yield f"Training of {networks[0]}", partial(plot_loss_curves, curves)
        if "held_out_error" in curves:
            yield f"Held-out error of {networks[0]}", partial(plot_error_curves, curves)


def _chart(draw: Callable) -> str:
    figure, buffer = Figure(figsize=(5.2, 3.4)), io.BytesIO()
    figure.subplots_adjust(left=0.14, right=0.98, top=0.97, bottom=0.14)
    draw(ax=figure.add_subplot())
    # The browser draws the text, with its own fonts, so a glyph that matplotlib lacks does not matter.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "jclf"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figure.savefig(buffer, format="svg", metadata={"Date": None})
    return _data_uri("image/svg+xml", buffer)


def _mistakes(predictions: pd.DataFrame, data: Dataset) -> list[dict[str, Any]]:
    wrong = predictions[predictions.true != predictions.predicted].drop_duplicates("row")
    mistakes = wrong.nlargest(MISTAKES_SHOWN, "p_predicted").to_dict("records")
    for mistake in mistakes:
        row = data.x[mistake["row"]]
        mistake["picture"] = _picture(row, data) if data.schema.image_shape else None
        mistake["features"] = list(map(_cell, data.schema.columns[:8], row))
    return mistakes


def _cell(column: Column, value: float) -> str:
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
    return _data_uri("image/png", buffer)


def _data_uri(kind: str, buffer: io.BytesIO) -> str:
    return f"data:{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"
