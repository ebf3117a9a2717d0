"""The record of one run, and its form as arrays plus JSON."""

import hashlib
import json
import platform
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jclf.data.archive import json_array, read_json_array
from jclf.engine.splits import Split
from jclf.fitted.upgrade import upgraded_run
from jclf.training import devices
from jclf.training.examples import Labels, Probabilities
from jclf.training.history import CURVES, History
from jclf.version import __version__

FORMAT = 3


class RunKey(NamedTuple):
    """All that a run's result depends on, besides the data."""

    candidate: str
    """Its kind, settings and identity as JSON."""
    seed: int
    split: str
    """A digest of its rows."""


class Run(NamedTuple):
    key: RunKey
    history: History
    train_error: float
    truth: Labels
    predicted: Labels
    probabilities: Probabilities
    device: str
    versions: str
    trainer: str | None
    """See `trainer`."""
    label: str | None
    resolved: dict[str, Any]
    """The settings that were left to a default, as they were filled in."""


def split_key(split: Split) -> str:
    return digest(*(rows if rows is None else rows.astype("<i8") for rows in (split.train, split.held_out)))


def digest(*parts: Any) -> str:
    """A fingerprint of arrays and JSON values."""
    total = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            total.update(f"{part.dtype.str}{part.shape}".encode())
            total.update(np.ascontiguousarray(part).data)
        else:
            total.update(json.dumps(part, sort_keys=True).encode())
    return total.hexdigest()[:24]


@cache
def environment() -> tuple[str, str]:
    """The device and the versions that a run is stamped with."""
    import optax

    versions = f"jclf {__version__}, jax {jax.__version__}, optax {optax.__version__}"
    return devices.describe(), f"{versions}, Python {platform.python_version()}"


@cache
def trainer() -> str:
    """A fingerprint of the code that trains. Runs are reused only under the one that made them.

    It is taken from the source, because a version number that someone must remember to raise is sometimes not.
    """
    package = Path(__file__).parents[1]
    folders = ("data", "core", "training", "fast", "pretrained", "models", "engine")
    sources = [path.read_text("utf-8") for folder in folders for path in sorted((package / folder).rglob("*.py"))]
    return digest(__version__, sources)


def to_arrays(runs: Sequence[Run]) -> dict[str, np.ndarray]:
    """The runs' arrays joined end to end, and their other fields as JSON."""
    entries = [
        {
            "candidate": json.loads(run.key.candidate),
            "seed": run.key.seed,
            "split": run.key.split,
            "status": run.history.status,
            "epochs": run.history.epochs,
            "logged": run.history.logged,
            "precision": run.history.precision,
            "label": run.label,
            "resolved": run.resolved,
            "train_error": None if np.isnan(run.train_error) else run.train_error,
            "device": run.device,
            "versions": run.versions,
            "trainer": run.trainer,
            "rows": len(run.truth),
            "curve_points": len(run.history.curves),
        }
        for run in runs
    ]
    arrays = {"json": json_array({"format": FORMAT, "runs": entries})}
    if runs:
        for name in ("truth", "predicted", "probabilities"):
            arrays[name] = np.concatenate([getattr(run, name) for run in runs])
        arrays["curves"] = np.concatenate([run.history.curves[:, : len(CURVES)] for run in runs])
        arrays["logged"] = np.concatenate([run.history.curves[:, len(CURVES) :].ravel() for run in runs])
    return arrays


def from_arrays(arrays: Mapping[str, np.ndarray]) -> list[Run]:
    runs, row, point, value, about = [], 0, 0, 0, read_json_array(arrays["json"])
    for entry in (upgraded_run(entry, about["format"]) for entry in about["runs"]):
        rows, points = slice(row, row + entry["rows"]), slice(point, point + entry["curve_points"])
        row, point, curves, names = rows.stop, points.stop, arrays["curves"][points], tuple(entry["logged"])
        if names:
            values = slice(value, value + len(curves) * len(names))
            curves, value = np.hstack([curves, arrays["logged"][values].reshape(len(curves), len(names))]), values.stop
        runs.append(
            Run(
                key=RunKey(json.dumps(entry["candidate"], sort_keys=True), entry["seed"], entry["split"]),
                history=History(entry["status"], entry["epochs"], curves, names, entry["precision"]),
                train_error=np.nan if entry["train_error"] is None else entry["train_error"],
                truth=arrays["truth"][rows],
                predicted=arrays["predicted"][rows],
                probabilities=arrays["probabilities"][rows],
                device=entry["device"],
                versions=entry["versions"],
                trainer=entry["trainer"],
                label=entry["label"],
                resolved=entry["resolved"],
            )
        )
    return runs
