"""`jclf evaluate` and `jclf export`."""

import json
import sys
from pathlib import Path
from typing import Any

from jclf.cli.process import emit, note
from jclf.data.wording import listing
from jclf.errors import InputError
from jclf.fitted.model_file import load_model
from jclf.models.own import as_built_in


def run_evaluation(folder: Path, source: str, as_json: bool, **options: Any) -> None:
    evaluation = load_model(folder).evaluate(source, **options)
    for sentence in evaluation.notes:
        note(sentence)
    text = json.dumps(evaluation.to_json(), indent=2) if as_json else str(evaluation)
    emit(f"{text}\n".encode(sys.stdout.encoding, "backslashreplace"))


def run_export(folder: Path, file: Path) -> None:
    if file.is_dir() or (file.exists() and file.suffix.lower() != ".onnx"):
        raise InputError(f"{file} exists, and is no .onnx file. Name another, such as model.onnx.")
    model = load_model(folder)
    model.to_onnx(file)
    note(f"Wrote {file}. Its classes are {listing(model.classes.tolist(), 12)}.")
    for column in model.schema.columns:
        if column.reading.kind != "number":
            note(f"Give it {column.name!r} in {'days since 1970' if column.reading.kind == 'date' else 'hours'}.")
    if as_built_in(model.candidate).holds_rows:
        note("It holds the training rows, as neighbours. For a model without them, sweep again with --save.")
