"""The report: one HTML file with no scripts and no outside links."""

import base64
import os
import textwrap
from collections.abc import Callable, Iterable
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pandas as pd

from jclf.data.arrays import as_frame
from jclf.data.dataset import Dataset
from jclf.data.schema import UNSEEN
from jclf.engine.records import environment
from jclf.report import charts, sentences
from jclf.report.paragraph import methods, references
from jclf.report.pictures import as_image, explained_picture, picture_of, png_bytes
from jclf.report.tables import TIE_RULE, kept_by_lasso, network_errors, odds_ratios, ranking, stopped_networks
from jclf.report.text import cells
from jclf.scores.metrics import NAMES
from jclf.selection.picking import plain_names
from jclf.selection.results import Results
from jclf.training.workers import in_parallel

MISTAKES_SHOWN, MISTAKE_COLUMNS = 12, 6
MAPS_SHOWN, PRETRAINED_MAPS_SHOWN = 10, 4


def to_html(results: Results, command: str | None = None) -> str:
    """The whole study as a page. `command` is shown as the way to reproduce it."""
    data, best, final, names = (
        results.data,
        results.best,
        results.final,
        plain_names(results.labels | results.validation.labels),
    )
    confusion, predictions = final.confusion(best.candidate), final.predictions(best.candidate)
    pairs = confusion.stack().rename("rows").to_frame().query("rows > 0")
    pairs = pairs[[true != predicted for true, predicted in pairs.index]].nlargest(20, "rows")
    odds, lasso, ranked = odds_ratios(results), kept_by_lasso(results), ranking(results)
    by_class = {"recall": "caught (recall)", "precision": "flags right (precision)", "roc_auc": "ROC AUC"}
    paragraph = methods(results)
    # Drawing needs Python's lock and training does not, so the model is refitted meanwhile.
    tasks: list[Callable[[], Any]] = [
        lambda: (_embedded(charts.ranking_charts(results)), _embedded(charts.tuning_charts(results))),
        lambda: (list(charts.learned_charts(results)), _maps(results, predictions) if data.schema.image_shape else []),
    ]
    (ranking_charts, tuning_charts), (learned_charts, maps) = in_parallel(lambda task: task(), tasks)
    has_networks = {"MLP", "AnnealedMLP", "Network"} & set(results.runs.kind)
    template = files("jclf.report").joinpath("report.html.jinja").read_text("utf-8")
    page = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined).from_string(template)
    return page.render(
        data=data,
        title=Path(data.name).name if os.path.exists(data.name) else data.name,  # noqa: PTH110 - it never raises
        best=best,
        names=names,
        metric=NAMES[best.metric],
        opening=sentences.opening(results),
        about_the_model=sentences.about_the_model(results, names),
        about_the_sets=sentences.about_the_sets(results),
        point=None if results.recall is None else results.operating_point(),
        guess=final.baseline(best.metric),
        confusion=confusion if len(confusion) <= charts.MOST_CONFUSION_CLASSES else None,
        confused_pairs=cells(pairs),
        per_class=cells(final.per_class(best.candidate).rename(columns=by_class)),
        learned_charts=_embedded(learned_charts),
        maps=maps,
        odds=odds and (cells(odds[0]), odds[1]),
        lasso=lasso and (names[lasso[0]], cells(lasso[1])),
        findings=results.findings,
        mistakes=_mistakes(predictions, final.scored),
        mistake_columns=data.features[:MISTAKE_COLUMNS],
        ranking_charts=ranking_charts,
        notes=[*data.notes, *results.notes],
        seeds=results.seeds,
        splits=len(results.validation.splits),
        tie_rule=TIE_RULE,
        ranking=cells(ranked.rename(index=names)),
        labels=[("name here", "label in runs.csv"), *((names[own], own) for own in ranked.index if own in names)],
        methods=paragraph,
        references=references(paragraph),
        command=command,
        environment=environment(),
        about_networks=stopped_networks(results) if has_networks else "",
        networks=cells(network_errors(results.full_runs, best.metric)) if has_networks else None,
        tuning_charts=tuning_charts,
    )


def _embedded(some: Iterable[charts.Chart]) -> list[tuple[str, str]]:
    return [(chart.title, _data_uri("image/svg+xml", charts.render(chart, "svg"))) for chart in some]


def _maps(results: Results, predictions: pd.DataFrame) -> list[dict[str, Any]]:
    """For images that were predicted rightly, with the classes taking turns."""
    model, data = results.refit(), results.final.scored
    right = predictions[predictions.true == predictions.predicted].drop_duplicates("row")
    right = right.iloc[np.argsort(right.groupby("true").cumcount().to_numpy(), kind="stable")]
    rows = right.row.to_numpy()[: PRETRAINED_MAPS_SHOWN if model.uses_pretrained else MAPS_SHOWN]
    if not len(rows):
        return []
    images, maps = data.subset(rows).as_queries(model.schema), []
    for row, (label, shares) in enumerate(zip(model.predict(images), model.explain(images).to_numpy(), strict=True)):
        tinted = explained_picture(data.schema, images, row, shares)
        maps.append(
            {"picture": _data_uri("image/png", png_bytes(tinted)), "label": label, "name": images.row_names[row]}
        )
    return maps


def _mistakes(predictions: pd.DataFrame, data: Dataset) -> list[dict[str, Any]]:
    wrong = predictions[predictions.true != predictions.predicted].drop_duplicates("row")
    mistakes = wrong.nlargest(MISTAKES_SHOWN, "p_predicted").to_dict("records")
    own = data.subset(np.array([mistake["row"] for mistake in mistakes], int))
    if data.schema.image_shape:
        pictures = (png_bytes(as_image(picture_of(data.schema, own, row))) for row in range(len(own)))
        return [
            mistake | {"picture": _data_uri("image/png", png)} for mistake, png in zip(mistakes, pictures, strict=True)
        ]
    shown = as_frame(data.schema, own.x, data.features[:MISTAKE_COLUMNS])
    shown = shown.assign(**{name: texts for name, texts in own.texts.items() if name in shown})
    for name in shown:
        if data.schema.columns[place := data.schema.places[name][0]].levels is not None:
            shown[name] = shown[name].astype(object).mask(own.x[:, place] == UNSEEN, "(new)")
    rows = (list(map(_cell, row)) for row in shown.itertuples(index=False))
    return [mistake | {"cells": row} for mistake, row in zip(mistakes, rows, strict=True)]


def _cell(value: Any) -> str:
    if pd.isna(value):
        return ""
    return f"{value:.6g}" if isinstance(value, float) else textwrap.shorten(str(value), 200)


def _data_uri(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
