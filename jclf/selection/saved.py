"""`read_runs`."""

import json
import os
from pathlib import Path

import pandas as pd

from jclf.engine.store import saved_runs
from jclf.selection.metrics import run_scores


def read_runs(folder: str | os.PathLike[str]) -> pd.DataFrame:
    """Every run saved in an output folder, with its held-out predictions. It needs neither data nor training."""
    rows = []
    for run in saved_runs(Path(folder)):
        candidate = json.loads(run.key.candidate)
        about = {"kind": candidate["kind"], **candidate["settings"], "seed": run.key.seed, "split": run.key.split}
        arrays = {name: getattr(run, name) for name in ("truth", "predicted", "probabilities")}
        rows.append(about | run_scores(run) | arrays | {"curves": run.history.curves, "trainer": run.trainer})
    return pd.DataFrame(rows)
