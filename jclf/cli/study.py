"""`jclf sweep`: from data to a ranking, a report and a saved model."""

import dataclasses
import json
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jclf.cli.process import emit, note
from jclf.data.dataset import Dataset
from jclf.data.tables.labels import match_labels
from jclf.data.wording import Note, counted, listing
from jclf.engine import hosts
from jclf.engine.splits import make_splits
from jclf.engine.store import Store, data_digest
from jclf.errors import InputError
from jclf.fitted.evaluation import without_nan
from jclf.fitted.model_file import MODEL_FILE
from jclf.models.built_in import BuiltIn
from jclf.pretrained.features import with_pretrained
from jclf.report.sentences import about_the_model, about_the_sets, opening
from jclf.report.tables import TIE_RULE, network_errors, ranking, stopped_networks
from jclf.report.text import to_csv, to_terminal
from jclf.scores.metrics import NAMES
from jclf.selection.defaults import default_candidates, default_kinds, default_seeds, is_small
from jclf.selection.images import noted, with_pretrained_if_useful
from jclf.selection.picking import KEYWORDS, named
from jclf.selection.results import Results
from jclf.selection.sweep import checked_aim, make_plan, sweep
from jclf.training.examples import Shape

FLAGS = {"packing": "--no-packing"}


class Request(NamedTuple):
    grid: dict[str, Any]
    training: dict[str, Any]
    class_weight: str | None
    seeds: int | None
    folds: int | None
    metric: Any
    positive: str | None
    recall: float | None
    coverage: float | None
    save: str | None
    rivals: bool
    figures: str | None
    out: Path | None
    command: str


def run_study(data: Dataset, request: Request, as_json: bool) -> None:
    metric, _ = checked_aim(data, request.metric, request.positive, request.recall, request.coverage)
    request = request._replace(metric=metric)
    if request.figures not in (None, "pdf", "svg", "png"):
        raise InputError(f"--figures takes pdf, svg or png, not {request.figures!r}.")
    data = _with_features(data, request)
    candidates = _candidates(data, request)
    reach = list(_reach_of_flags(request, candidates))
    seeds = default_seeds(data) if request.seeds is None else request.seeds
    plan = make_plan(data, candidates, seeds, request.folds, request.metric)  # a refusal should leave no folder behind
    if request.save not in (None, *KEYWORDS):
        named(plan.labels, "blend" if request.save.lower().startswith("blend") else request.save)
    folder = request.out or _default_folder(data)
    store = (
        Store(folder, data, outputs=("report.html", "runs.csv", "predictions.csv", MODEL_FILE))
        if hosts.is_writer()
        else None
    )
    if store:
        note(f"Read {data!r}.")
        for sentence in (*data.notes, *reach):
            note(sentence)
        if not request.grid["kinds"] and "knn" not in default_kinds(data):
            note("KNN is left out, as it would be slow on data this large. To include it, name it in --model.")

    chose_models = any(given for name, given in request.grid.items() if name != "features")
    is_default = not (chose_models or request.training) and request.save in (None, *KEYWORDS)
    with store or nullcontext():
        results = sweep(
            data,
            candidates,
            seeds=seeds,
            cv=request.folds,
            metric=request.metric,
            positive=request.positive,
            recall=request.recall,
            coverage=request.coverage,
            rivals=request.rivals,
            race=is_default and not is_small(Shape.of(data)),
            out=store,
        )
        saved = results.about(request.save)
        _ = results.best, saved.best  # With a test set these train more, so every host takes part.
        hosts.part()
        if not store:
            return
        from jclf.report.charts import figure_files  # matplotlib is slow, and bad input should not wait
        from jclf.report.html import to_html

        with warnings.catch_warnings(record=True) as caught:
            page, model = to_html(saved, request.command), saved.refit()
        for remark in dict.fromkeys([*results.notes, *(f"Warning: {warning.message}" for warning in caught)]):
            note(remark)
        outputs = {
            "runs.csv": to_csv(results.runs).encode(),
            "predictions.csv": to_csv(
                saved.final.predictions(saved.candidate()).sort_values("row", kind="stable")
            ).encode(),
            MODEL_FILE: model.to_bytes(),
            "report.html": page.encode(),
        }
        if request.figures:
            outputs |= {f"figure-{name}": file for name, file in figure_files(saved, request.figures).items()}
        if earlier := store.publish(outputs):
            note(f"Replaced the outputs of an earlier sweep. They are kept in {earlier}.")
    text = json.dumps(_as_json(results, saved, folder), indent=2) if as_json else _as_text(saved)
    emit(f"{text}\n".encode(sys.stdout.encoding, "backslashreplace"))
    note(f"Wrote {folder / 'report.html'}, runs.csv, predictions.csv and {MODEL_FILE}.")


def _with_features(data: Dataset, request: Request) -> Dataset:
    features, kinds = request.grid["features"], request.grid["kinds"]
    if unknown := set(features) - {"pixels", "pretrained"}:
        raise InputError(f"--features takes pixels, pretrained or both with a comma, not {min(unknown)!r}.")
    if features and not data.schema.image_shape:
        raise InputError("--features would have no effect: it is for images, and this data is a table.")
    if "pretrained" in features:
        return with_pretrained(data, progress=True)
    if features:
        return noted(data, Note("pixels_only", "As asked, only pixels are used, also to look for copies."))
    return with_pretrained_if_useful(data, not kinds or bool({"logistic", "knn"} & {*kinds}), progress=True)


def _candidates(data: Dataset, request: Request) -> list[BuiltIn]:
    train_rows = min(len(split.train) for split in make_splits(data, request.folds))
    weights = _class_weight(request.class_weight, data)
    grid = request.grid | {"class_weight": weights, "metric": request.metric}
    return default_candidates(data, train_rows, training=request.training, **grid)


def _reach_of_flags(request: Request, candidates: list[BuiltIn]) -> Iterator[str]:
    """Say which models a flag reached, where it might be taken to reach others. Refuse one that reached none."""
    given, kinds = request.grid | request.training, {candidate.kind for candidate in candidates}
    for kind, names in {"MLP": ("hidden", "activation", *request.training), "KNN": ("k",)}.items():
        names = tuple(name for name in names if name in request.training or given[name])
        flags = ", ".join(FLAGS.get(name, f"--{name.replace('_', '-')}") for name in names)
        if flags and kind not in kinds:
            raise InputError(f"{flags} would have no effect: only the models of --model {kind.lower()} take that.")
        if flags and kind == "MLP" and (others := sorted(kinds - {kind})):
            reached = counted(sum(candidate.kind == kind for candidate in candidates), "MLP network")
            yield f"{flags} reached the {reached}, and not the other models ({', '.join(others)})."


def _class_weight(text: str | None, data: Dataset) -> Any:
    if text in (None, "balanced", "none"):
        return {None: "auto", "none": None}.get(text, text)
    pairs = re.findall(r"\s*(.+?)=(\d*\.?\d+)\s*(?:,|$)", text or "")
    codes = match_labels(data.classes, np.array([label for label, _ in pairs], object))
    if not pairs or (codes < 0).any() or not re.search(r"=\d*\.?\d+\s*$", text or ""):
        known = listing(data.classes.tolist())
        raise InputError(f"--class-weight takes 'balanced', 'none' or LABEL=WEIGHT pairs for {known}, not {text!r}.")
    return {data.classes[code].item(): float(weight) for code, (_, weight) in zip(codes, pairs, strict=True)}


def _default_folder(data: Dataset) -> Path:
    """Named after the content too, so that an edited file gets a folder of its own."""
    stem = re.sub(r"\W+", "-", Path(data.name).stem).strip("-")[:60]
    return Path("jclf-results") / f"{stem}-{data_digest(data)[:6]}"


def _as_text(results: Results) -> str:
    best, parts = results.best, []
    if {"MLP", "AnnealedMLP"} & set(results.runs.kind):
        title = f"Networks: {NAMES[best.metric]}, mean ± sd over {counted(len(results.seeds), 'seed')}"
        title += stopped_networks(results)
        parts.append(f"{title}\n{to_terminal(network_errors(results.runs, best.metric))}")
    parts += [f"{to_terminal(ranking(results, top=5))}\n{TIE_RULE}", str(best)]
    parts[-1] = "\n".join([parts[-1], *about_the_model(results, {label: label for label in results.labels.values()})])
    parts.append(f"{opening(results)} {about_the_sets(results)}".strip())
    if results.recall is not None:
        parts.append(str(results.operating_point()))
    if results.findings:
        parts.append("\n".join(map(str, results.findings)))
    return "\n\n".join(parts)


def _as_json(results: Results, saved: Results, folder: Path) -> dict[str, Any]:
    data, best = results.data, results.best
    return {
        "rows": len(data),
        "test_rows": len(data.test or ()),
        "target": data.schema.target,
        "classes": data.classes.tolist(),
        "features": list(data.features),
        "notes": [*data.notes, *results.notes],
        "best": {
            "model": best.model,
            "error": best.error,
            "interval": best.interval,
            "uncorrected": best.uncorrected,
            "on_test": best.on_test,
            "metric": best.metric,
            "score": best.score.value,
            "score_interval": best.score[1:],
            "shuffled": best.shuffled,
            "members": best.members,
            "single": best.single,
            "single_score": best.single_score,
        },
        "threshold": None if saved.recall is None else vars(saved.operating_point()),
        "saved": {"model": saved.best.model, "expected": without_nan(saved.expected)},
        "baseline": best.baseline,
        "smallest": results.smallest,
        "guesses": [dataclasses.asdict(guess) for guess in data.guesses],
        "findings": [finding._asdict() for finding in results.findings],
        "ranking": results.compare().reset_index().to_dict("records"),
        "stopped": results.stopped.reset_index().to_dict("records"),
        "out": str(folder),
    }
