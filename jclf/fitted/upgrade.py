"""All that jclf knows of older formats: how to bring a model or a record up to today's, as it is read."""

import hashlib
import re
from typing import Any

import jax.numpy as jnp
import numpy as np

from jclf.data.archive import json_array, read_json_array
from jclf.models.candidate import kinds

Json = dict[str, Any]
Arrays = dict[str, np.ndarray]


def upgraded_model(about: Json, params: Arrays, code: dict[str, Any]) -> tuple[Json, Arrays, dict[str, Any]]:
    """Its JSON and parameters, and the code that was passed for it, less any that proves to be the wrong code."""
    if about["format"] < 4:
        positive = about["decision"][0] if about.get("decision") else 1 if len(about["classes"]) == 2 else None
        about = about | {"sets": None, "positive": positive, "expected": {}, "subjects": None}
    if about["format"] >= 3:
        return about, params, code
    candidate, schema = about["candidate"], about["schema"]
    if about["format"] == 1:
        reading = {"decimal": schema.get("decimal")}  # one mark for all the columns
        columns = [{"reading": reading} | column for column in schema["columns"]]
        schema = {"text_labels": [], "separator": None} | schema | {"columns": columns}
        if not _has_digest(code.get("activation"), candidate["settings"].get("activation")):
            code = {name: value for name, value in code.items() if name != "activation"}
    columns = [{"word": None} | column for column in schema["columns"]]
    schema = {"from_larger_files": False} | schema | {"columns": columns}
    about = {"weights": None, "decision": None, "logged": [], "precision": None} | about
    changes = {"candidate": upgraded_candidate(candidate), "schema": schema, "encoding": _encoding(about["encoding"])}
    return about | changes, _params(params, len(about["classes"])), code


def upgraded_run(entry: Json, format: int) -> Json:
    """One run's JSON in a sweep's records. A label of None is to be made from its candidate."""
    if format >= 3:
        return entry
    added: Json = {"trainer": None, "label": None, "resolved": {}, "logged": [], "precision": None}
    return added | entry


def upgraded_candidate(saved: Json) -> Json:
    """Settings that had no effect are now refused, so they are dropped."""
    kind, settings = saved["kind"], dict(saved["settings"])
    for name, value in settings.items():
        if isinstance(value, dict) and "function" in value:  # format 1's name for code
            settings[name] = {"code": value["function"]}
    fields = getattr(kinds().get(kind), "__dataclass_fields__", ())
    unused = [name for name in ("scale", "class_weight") if name not in fields]  # A user's own kind inherited these.
    solver = settings.get("solver")
    if kind in ("Committee", "Blend"):
        settings["members"] = [upgraded_candidate(member) for member in settings["members"]]
    elif kind == "Logistic":
        unused += ["learning_rate"] * (solver != "gd")
        unused += ["tolerance"] * bool(settings.get("l1") or solver in ("newton", "gd"))
    elif kind == "MLP":
        descends = solver in ("gd", "sgd") or (solver is None and settings["momentum"])
        unused += ["momentum", "reduction"] * (not descends) + ["learning_rate"] * (solver == "lbfgs")
        unused += ["dropout"] * (settings["hidden"] == [])
        if settings["patience"] == 20:  # It stood for "auto".
            has_code = isinstance(solver, dict) or isinstance(settings["learning_rate"], dict)
            runs_to_the_end = (settings.get("dropout") or has_code) and not settings["early_stopping"]
            unused += ["patience"] + ["tolerance"] * bool(runs_to_the_end)
    if kind in ("MLP", "Network", "Perceptron"):
        unused += ["tolerance"] * (settings.get("patience") is None)
        unused += ["validation_fraction"] * (not settings.get("early_stopping"))
    return saved | {"settings": {name: value for name, value in settings.items() if name not in unused}}


def _encoding(saved: Json) -> Json:
    return {"fences": [], "implied": [], "bends": [], "tails": [], "codes": []} | saved


def _params(params: Arrays, classes: int) -> Arrays:
    if members := dict.fromkeys(name.partition("/")[0] for name in params if re.fullmatch(r"\d+/encoding", name)):
        upgraded: Arrays = {}
        for member in members:
            own = {name.partition("/")[2]: value for name, value in params.items() if name.startswith(f"{member}/")}
            own["encoding"] = json_array(_encoding(read_json_array(own["encoding"])))
            upgraded |= {f"{member}/{name}": value for name, value in _params(own, classes).items()}
        return upgraded

    params = {re.sub(r"^(kernel|bias)(\d+)$", r"variables/params/Dense_\2/\1", name): v for name, v in params.items()}
    if any(name.startswith("variables/") for name in params):
        width = params.pop("width", len(params["centre"]))
        if len(params.get("row_shape", ())) < 2:
            params["row_shape"] = np.array([width])
        params.setdefault("sizes", np.array([classes, 0]))
    if "covariance" in params:
        unknown = {"separating": np.zeros(len(params["coefficients"]), bool), "rows": np.zeros(2, int)}
        params = unknown | {"sandwich": np.array(False), "imputed": np.array(False)} | params
    return params


def _has_digest(activation: Any, saved: Any) -> bool:
    """Format 1 knew an activation by a digest of its values."""
    if activation is None or not isinstance(saved, dict):
        return True
    values = np.asarray(activation(jnp.linspace(-9.1, 9.3, 47)), np.float64)
    return hashlib.sha256(" ".join(f"{v:.3g}" for v in values).encode()).hexdigest()[:16] == saved["digest"]
