"""`read_runs`."""

import json
import os
from functools import cache
from pathlib import Path

import pandas as pd

from jclf.engine.store import saved_runs
from jclf.fitted.model_file import saved_label
from jclf.fitted.upgrade import upgraded_candidate
from jclf.selection.runs import run_scores


def read_runs(folder: str | os.PathLike[str]) -> pd.DataFrame:
    """Every run saved in an output folder, with its held-out predictions. It needs neither data nor training."""
    rows, label_from = [], cache(lambda key: saved_label(upgraded_candidate(json.loads(key))))
    for run in saved_runs(Path(folder)):
        candidate = json.loads(run.key.candidate)
        where = {"model": run.label or label_from(run.key.candidate), "seed": run.key.seed, "split": run.key.split}
        made_by = {"kind": candidate["kind"], "identity": candidate.get("identity"), "trainer": run.trainer}
        arrays = {name: getattr(run, name) for name in ("truth", "predicted", "probabilities")}
        curves = {"curves": run.history.curves, "logged": run.history.logged}
        rows.append(where | candidate["settings"] | run.resolved | where | run_scores(run) | made_by | arrays | curves)
    return pd.DataFrame(rows)
