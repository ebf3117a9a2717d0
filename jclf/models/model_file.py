"""Reading a saved model. The format is described in docs/formats.md."""

import hashlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np

from jclf.data.encoding import Encoding, encode
from jclf.data.limits import check_cells
from jclf.data.schema import Schema
from jclf.errors import InputError
from jclf.models import annealed, committee, mlp, network, perceptron  # noqa: F401 - so that their kinds are known
from jclf.models.archive import read_json_array
from jclf.models.candidate import Candidate, History
from jclf.models.model import FORMAT, Decision, Model
from jclf.models.settings import Unsaved
from jclf.readers.files import read_npz

MODEL_FILE = "model.npz"


def load_model(path: str | os.PathLike[str], **code: Any) -> Model:
    """Open a file from `Model.save`, or the output folder of `jclf sweep`.

    A file holds no code. Pass a `Network` its `module=` again, and an `MLP` your own `activation=`.
    """
    file = Path(path) / MODEL_FILE if Path(path).is_dir() else Path(path)
    if not file.is_file():
        raise InputError(f"There is no saved model at {file}. Make one with `jclf sweep DATA --out FOLDER`.")
    arrays = read_npz(file)
    try:
        model = _restore(arrays, file, {name: value for name, value in code.items() if value is not None})
        _check_code(model, arrays, file)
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


def _restore(arrays: Mapping[str, np.ndarray], file: Path, code: dict[str, Any]) -> Model:
    about = read_json_array(arrays["model"])
    if about["format"] > FORMAT:
        raise InputError(f"{file} has format {about['format']}, and this jclf reads up to {FORMAT}. Upgrade jclf.")
    return Model(
        candidate=_candidate(about["candidate"], file, code),
        params={name: arrays[f"params.{name}"] for name in about["params"]},
        history=History(about["status"], about["epochs"], arrays["curves"]),
        classes=np.array(about["classes"]),
        schema=Schema.from_json(about["schema"]),
        encoding=Encoding.from_json(about["encoding"]),
        decision=about.get("decision") and Decision(*about["decision"]),
    )


def _candidate(saved: dict[str, Any], file: Path, code: dict[str, Any]) -> Candidate:
    kinds = {kind.__name__: kind for kind in _kinds(Candidate)}
    if saved["kind"] not in kinds:
        raise InputError(f"{file} holds a model of kind {saved['kind']!r}. Import that class before loading it.")
    kind, settings = kinds[saved["kind"]], dict(saved["settings"])
    if saved["kind"] == "Committee":
        return kind([_candidate(member, file, code) for member in settings["members"]], settings["size"])
    for name, value in settings.items():
        if (called := _name_of_code(value)) is not None:
            if name == kind.code_to_predict and name not in code:
                raise _other_code(file, name, value)
            settings[name] = code.get(name, Unsaved(called))
    return kind(**settings)


def _name_of_code(setting: Any) -> str | None:
    """Format 1 has only functions."""
    return setting.get("code", setting.get("function")) if isinstance(setting, dict) else None


def _other_code(file: Path, name: str, saved: dict[str, Any]) -> InputError:
    noun = "function" if name == "activation" else name
    return InputError(f"{file} was trained with the {noun} {_name_of_code(saved)!r}. Pass that, unchanged, as {name}=.")


def _check_code(model: Model, arrays: Mapping[str, np.ndarray], file: Path) -> None:
    """The code that was passed must behave as the code that was trained."""
    about = read_json_array(arrays["model"])["candidate"]
    for name, (candidate, params) in model.parts_with_code().items():
        members = getattr(model.candidate, "members", None)
        saved = about["settings"]["members"][members.index(candidate)] if members else about
        _check_part(candidate, params, saved["settings"][candidate.code_to_predict], arrays.get(name), file)


def _check_part(candidate: Any, params: Any, saved: Any, expected: np.ndarray | None, file: Path) -> None:
    if _name_of_code(saved) is None:
        return
    try:
        if expected is not None:
            found = candidate.probe(params)
            room = 3e-3 * (1 + np.abs(expected).max(axis=1, keepdims=True))
            same = found.shape == expected.shape and not (np.abs(found - expected) > room).any()
        else:  # Format 1 has a digest of the activation's values.
            values = np.asarray(candidate.activation(jnp.linspace(-9.1, 9.3, 47)), np.float64)
            same = hashlib.sha256(" ".join(f"{v:.3g}" for v in values).encode()).hexdigest()[:16] == saved["digest"]
    except Exception:  # It does not even fit the saved arrays.
        same = False
    if not same:
        raise _other_code(file, candidate.code_to_predict, saved)


def _kinds(base: Any) -> Iterator[Any]:
    for kind in base.__subclasses__():
        yield kind
        yield from _kinds(kind)
