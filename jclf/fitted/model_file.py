"""Reading a saved model. The format is described in docs/formats.md."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jclf.data.archive import read_json_array
from jclf.data.drift import Census
from jclf.data.encoding import Encoding, encode
from jclf.data.limits import check_cells
from jclf.data.schema import Schema
from jclf.errors import InputError
from jclf.fitted.answers import Decision, Sets
from jclf.fitted.model import FORMAT, Model
from jclf.fitted.upgrade import upgraded_model
from jclf.models import annealed, blend, committee, convolutional, mlp, network, perceptron  # noqa: F401 - so that their kinds are known
from jclf.models.candidate import Candidate, kinds
from jclf.models.settings import Unsaved
from jclf.pretrained.weights import WEIGHTS
from jclf.readers.files import read_npz
from jclf.scores.bootstrap import Estimate
from jclf.training.history import History
from jclf.training.memo import Params

MODEL_FILE = "model.npz"
MIXTURES = ("Committee", "Blend")


def load_model(path: str | os.PathLike[str], **code: Any) -> Model:
    """Open a file from `Model.save`, or the output folder of `jclf sweep`.

    A file holds no code. Pass a `Network` its `module=` again, and an `MLP` your own `activation=`. For a
    committee or blend whose members differ in that, pass a list.
    """
    file = Path(path) / MODEL_FILE if Path(path).is_dir() else Path(path)
    if not file.is_file():
        raise InputError(f"There is no saved model at {file}. Make one with `jclf sweep DATA --out FOLDER`.")
    arrays = dict(read_npz(file))
    given = {name: list(own) if type(own) in (list, tuple) else own for name, own in code.items() if own is not None}
    try:
        model = _restore(arrays, file, given)
        # One prediction proves that the arrays fit the settings and each other.
        width = len(model.encoding.sources) if model.uses_pretrained else model.schema.width
        check_cells(1, width, str(file))
        if model.answers(encode(model.encoding, np.zeros((1, width))))[1].shape != (1, len(model.classes)):
            raise ValueError("its classes do not match its arrays")
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{file} is damaged, or is not a jclf model ({type(error).__name__}: {error}).") from error
    return model


def _restore(arrays: dict[str, np.ndarray], file: Path, code: dict[str, Any]) -> Model:
    about = read_json_array(arrays["model"])
    if about["format"] > FORMAT:
        raise InputError(f"{file} has format {about['format']}, and this jclf reads up to {FORMAT}. Upgrade jclf.")
    params = {name: arrays[f"params.{name}"] for name in about["params"]}
    about, params, code = upgraded_model(about, params, code)
    if about["weights"] not in (None, WEIGHTS):
        raise InputError(f"{file} needs the pretrained weights {about['weights']}, and this jclf has {WEIGHTS}.")
    parts = _single_models(about["candidate"])
    saved_code = {name: value["code"] for part in parts for name, value in part["settings"].items() if _is_code(value)}
    if unknown := code.keys() - saved_code.keys():
        takes = ", ".join(f"{name}=" for name in saved_code) or "no code"
        raise InputError(f"{min(unknown)}= would have no effect: the model in {file} takes {takes}.")

    model = Model(
        candidate=saved_candidate(about["candidate"], code, str(file)),
        params=Params(params),
        history=History(about["status"], about["epochs"], arrays["curves"], tuple(about["logged"]), about["precision"]),
        classes=np.array(about["classes"]),
        schema=Schema.from_json(about["schema"]),
        encoding=Encoding.from_json(about["encoding"]),
        decision=about["decision"] and Decision(*about["decision"]),
        sets=about["sets"] and Sets(*about["sets"]),
        positive=about["positive"],
        expected={name: Estimate(*own) for name, own in about["expected"].items()},
        subjects=about["subjects"],
        background=arrays.get("background"),
        census=Census(*(arrays[f"census.{name}"] for name in Census._fields)) if "census.rows" in arrays else None,
    )
    for probe, (candidate, own) in model.parts_with_code().items():
        name = candidate.code_to_predict
        if name not in code or (probe in arrays and not _gives(arrays[probe], candidate, own)):
            noun = "function" if name == "activation" else name
            raise InputError(
                f"{file} was trained with the {noun} {saved_code[name]!r}. Pass that, unchanged, as {name}=."
                + " If its members differ in that, pass a list with one for each." * (len(parts) > 1)
            )
    return model


def _single_models(saved: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    if saved["kind"] not in MIXTURES:
        return [saved]
    return [single for member in saved["settings"]["members"] for single in _single_models(member)]


def saved_candidate(saved: Mapping[str, Any], code: Mapping[str, Any], source: str) -> Candidate:
    """From its JSON. Any code that is not given is `Unsaved`. Lists of code are used up, an item for each member."""
    settings = saved["settings"]
    if saved["kind"] in MIXTURES:
        members = [saved_candidate(member, code, source) for member in settings["members"]]
        # A file lacks the candidates that were passed over, so another sweep can only weigh the members again.
        chosen = {"picked_from": tuple(members)} if saved.get("was_chosen") else {}
        return kinds()[saved["kind"]](**settings | {"members": members} | chosen)
    if saved["kind"] not in kinds():
        raise InputError(f"{source} holds a model of kind {saved['kind']!r}. Import that class before loading it.")
    given = {name: code.get(name, Unsaved(value["code"])) for name, value in settings.items() if _is_code(value)}
    given = {name: value.pop(0) if isinstance(value, list) and value else value for name, value in given.items()}
    return kinds()[saved["kind"]](**settings | given)


def saved_label(saved: Mapping[str, Any]) -> str:
    """As near to the label that it had as its JSON allows."""
    try:
        return repr(saved_candidate(saved, {}, ""))
    except InputError, TypeError:  # a scikit-learn estimator, or a class that is not imported
        return saved["settings"].get("estimator", {}).get("code", saved["kind"])


def _is_code(setting: Any) -> bool:
    return isinstance(setting, dict) and "code" in setting


def _gives(expected: np.ndarray, candidate: Any, params: Params) -> bool:
    """Whether the code that was passed behaves as the code that was trained."""
    try:
        found = candidate.probe(params)
    except Exception:  # It does not even fit the saved arrays.
        return False
    room = 3e-3 * (1 + np.abs(expected).max(axis=1, keepdims=True))
    return found.shape == expected.shape and not (np.abs(found - expected) > room).any()
