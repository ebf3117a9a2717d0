"""Reading a saved model. The format is described in docs/formats.md."""

import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jclf.data.encoding import Encoding, encode
from jclf.data.files import read_npz
from jclf.data.limits import check_cells
from jclf.data.schema import Schema
from jclf.errors import InputError
from jclf.models.candidate import Candidate, History
from jclf.models.perceptron import Perceptron  # noqa: F401 - so that its kind is known
from jclf.selection.files import read_json_array
from jclf.selection.model import FORMAT, Model

MODEL_FILE = "model.npz"


def load_model(path: str | os.PathLike[str], *, activation: Callable | None = None) -> Model:
    """Open a file from `Model.save`, or the output folder of `jclf sweep`.

    A file holds no code. For a network with your own activation function, pass that function again.
    """
    file = Path(path) / MODEL_FILE if Path(path).is_dir() else Path(path)
    if not file.is_file():
        raise InputError(f"There is no saved model at {file}. Make one with `jclf sweep DATA --out FOLDER`.")
    arrays = read_npz(file)
    try:
        model = _restore(arrays, file, activation)
        # One prediction proves that the arrays fit the settings and each other.
        check_cells(1, model.schema.width, str(file))
        blank = encode(model.encoding, np.zeros((1, model.schema.width)))
        if model.candidate.probabilities(model.params, blank).shape != (1, len(model.classes)):
            raise ValueError("its classes do not match its arrays")
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{file} is damaged, or is not a jclf model ({type(error).__name__}: {error}).") from error
    return model


def _restore(arrays: Mapping[str, np.ndarray], file: Path, activation: Callable | None) -> Model:
    about = read_json_array(arrays["model"])
    if about["format"] > FORMAT:
        raise InputError(f"{file} has format {about['format']}, and this jclf reads up to {FORMAT}. Upgrade jclf.")
    return Model(
        candidate=_candidate(about["candidate"], file, activation),
        params={name: arrays[f"params.{name}"] for name in about["params"]},
        history=History(about["status"], about["epochs"], arrays["curves"]),
        classes=np.array(about["classes"]),
        schema=Schema.from_json(about["schema"]),
        encoding=Encoding.from_json(about["encoding"]),
    )


def _candidate(saved: dict[str, Any], file: Path, activation: Callable | None) -> Candidate:
    kinds = {kind.__name__: kind for kind in _kinds(Candidate)}
    if saved["kind"] not in kinds:
        raise InputError(f"{file} holds a model of kind {saved['kind']!r}. Import that class before loading it.")
    kind, settings = kinds[saved["kind"]], saved["settings"]
    if not isinstance(function := settings.get("activation"), dict):
        return kind(**settings)
    candidate = kind(**settings | {"activation": activation}) if activation else None
    if candidate is None or candidate.to_json()["settings"]["activation"]["digest"] != function["digest"]:
        raise InputError(f"{file} was trained with the function {function['function']!r}. Pass it as activation=.")
    return candidate


def _kinds(base: Any) -> Iterator[type]:
    for kind in base.__subclasses__():
        yield kind
        yield from _kinds(kind)
