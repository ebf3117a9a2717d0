"""Tables and curves made from `Results.runs`."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from jclf.errors import InputError
from jclf.models.candidate import FAILED, Candidate, show
from jclf.models.mlp import MLP
from jclf.selection.metrics import METRICS

BANDS = {
    "train_error": ("train_error", "mean"),
    "train_error_sd": ("train_error", "std"),
    "error": ("error", "mean"),
    "error_sd": ("error", "std"),
}


def tidy_column(values: pd.Series) -> pd.Series:
    """Keep a setting whole-numbered even where other kinds of model leave it blank."""
    return values.astype("Int64") if pd.api.types.infer_dtype(values) == "integer" else values.infer_objects()


def summary(runs: pd.DataFrame, metric: str, sizes: Mapping[str, float]) -> pd.DataFrame:
    scores = runs[["train_error", *METRICS]]
    # Weighting by rows makes the error the share of all held-out rows, however uneven the folds.
    totals, rows = (part.mul(runs.held_out_rows, axis=0).groupby(runs.model).sum() for part in (scores, scores.notna()))
    table = totals / rows
    table.insert(2, "seed_sd", runs.groupby(["model", "seed"]).error.mean().groupby("model").std())
    table = table.assign(runs=runs.model.value_counts(), failed=runs.status.isin(FAILED).groupby(runs.model).sum())
    diverged = (runs.status == "diverged").groupby(runs.model).any()
    return table.iloc[np.lexsort((table.index.map(sizes), table[metric].round(12), diverged))]


def network_rows(networks: pd.DataFrame) -> list[str]:
    """What tells the rows of a table of networks apart: hidden size, and any other setting that varies."""
    others = [name for name in MLP().settings if name in networks and name not in ("hidden", "activation")]
    return ["hidden", *(name for name in others if networks[name].nunique(dropna=False) > 1)]


def error_table(runs: pd.DataFrame, value: str) -> pd.DataFrame:
    networks = runs[runs.kind == "MLP"]
    if networks.empty:
        raise InputError("The error table is for networks, and this sweep has none. See summary().")
    means = networks.groupby([*network_rows(networks), "activation"], sort=False, dropna=False)[value].mean()
    return means.unstack("activation", sort=False)


def validation_curve(runs: pd.DataFrame, labels: Mapping[Candidate, str], setting: str) -> pd.DataFrame:
    having = {label: candidate for candidate, label in labels.items() if setting in candidate.settings}
    if not having:
        raise InputError(f"No candidate in this sweep has a setting {setting!r}.")

    def series(candidate: Candidate) -> str:
        """Its kind, and the other settings that differ within that kind."""
        kin = [other.settings for other in having.values() if type(other) is type(candidate)]
        own = {name: value for name, value in candidate.settings.items() if name != setting}
        varied = [f"{name}={show(value)}" for name, value in own.items() if any(k[name] != value for k in kin)]
        return ", ".join([type(candidate).__name__, *varied])

    runs = runs[runs.model.isin(having)]
    runs = runs.assign(series=runs.model.map({label: series(candidate) for label, candidate in having.items()}))
    return runs.groupby(["series", setting], sort=False, dropna=False).agg(**BANDS).reset_index()


def learning_curve(runs: pd.DataFrame, shares: Sequence[float]) -> pd.DataFrame:
    if len(set(shares)) == 1:
        raise InputError("A learning curve needs a sweep with train_sizes, such as [0.1, 0.25, 0.5].")
    runs = runs.assign(series=runs.model, share=np.array(shares)[runs.split]).sort_values("share", kind="stable")
    curve = runs.groupby(["series", "share"], sort=False).agg(train_rows=("train_rows", "mean"), **BANDS)
    return curve.reset_index().drop(columns="share")


def curve_frame(curves: np.ndarray) -> pd.DataFrame:
    frame = pd.DataFrame(curves, columns=["epoch", "train_loss", "validation_loss"])
    return frame.astype({"epoch": int}).set_index("epoch")
