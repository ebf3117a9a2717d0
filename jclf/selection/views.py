"""Tables and curves made from `Results.runs`."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from jclf.errors import InputError
from jclf.models.candidate import FAILED, Candidate, grouped
from jclf.models.identity import fingerprint
from jclf.models.mlp import MLP
from jclf.models.settings import is_plain, show
from jclf.selection.means import Means
from jclf.selection.metrics import shown


def _bands(metric: str) -> dict[str, tuple[str, str]]:
    """The columns of a curve. `failed` counts seeds with a failed run, and the last two are for the metric."""
    names = dict.fromkeys(["train_error", "error", metric])
    bands = {name + suffix: (name, how) for name in names for suffix, how in (("", "mean"), ("_sd", "std"))}
    return {"failed": ("failed_seed", "nunique"), **bands}


def _with_failed_seeds(runs: pd.DataFrame) -> pd.DataFrame:
    return runs.assign(failed_seed=runs.seed.where(runs.status.isin(FAILED)))


def numbered(names: Iterable[str]) -> list[str]:
    """The names, made distinct: a, a #2, a #3."""
    seen: Counter[str] = Counter()
    distinct = []
    for name in names:
        seen[name] += 1
        distinct.append(name if seen[name] == 1 else f"{name} #{seen[name]}")
    return distinct


def side_by_side(*tables: pd.DataFrame | None) -> pd.DataFrame:
    """The columns of tables that have the same rows. A name that is taken gets a number."""
    joined = pd.concat([table.reset_index(drop=True) for table in tables if table is not None], axis=1)
    return joined.set_axis(numbered(joined.columns), axis=1)


def settings_table(candidates: Mapping[str, Candidate]) -> pd.DataFrame:
    """A row for each label. Code is shown by name, and different code never gets the same name."""
    rows = [dict(candidate.described) for candidate in candidates.values()]
    for setting in dict.fromkeys(name for row in rows for name in row):
        code = [row for row in rows if setting in row and not is_plain(row[setting])]
        prints = [fingerprint(row[setting]) for row in code]
        taken = {row[setting]: row[setting] for row in rows if isinstance(row.get(setting), str)}
        names = taken | {own: show(row[setting]) for own, row in zip(prints, code, strict=True)}
        distinct = dict(zip(names, numbered(names.values()), strict=True))
        for own, row in zip(prints, code, strict=True):
            row[setting] = distinct[own]
    return pd.DataFrame(rows, dtype=object, index=list(candidates)).apply(_tidy_column)


def _tidy_column(values: pd.Series) -> pd.Series:
    """Keep a setting whole-numbered even where other kinds of model leave it blank."""
    values = (
        values.map(lambda value: tuple(value) if isinstance(value, list) else value)
        if any(isinstance(v, list) for v in values)
        else values
    )
    return values.astype("Int64") if pd.api.types.infer_dtype(values) == "integer" else values.infer_objects()


def summary(
    runs: pd.DataFrame, metric: str, sizes: Mapping[str, float], ranked: Mapping[str, float] | None
) -> pd.DataFrame:
    """`ranked` has each model's score for a ranking metric, which is no mean over runs."""
    scores = runs[["train_error", "error", "balanced_error", "log_loss"]]
    # Weighting by rows makes the error the share of all held-out rows, however uneven the folds.
    totals, rows = (part.mul(runs.held_out_rows, axis=0).groupby(runs.model).sum() for part in (scores, scores.notna()))
    table = totals / rows
    if ranked is not None:
        table[metric] = pd.Series(ranked)
    table.insert(2, "seed_sd", runs.groupby(["model", "seed"]).error.mean().groupby("model").std())
    table = table.assign(runs=runs.model.value_counts(), failed=runs.status.isin(FAILED).groupby(runs.model).sum())
    diverged = (runs.status == "diverged").groupby(runs.model).any()
    return table.iloc[np.lexsort((table.index.map(sizes), shown(metric, table[metric]).round(12), diverged))]


def varying(runs: pd.DataFrame, settings: Iterable[str], but: Collection[str]) -> list[str]:
    """The other settings that differ between the candidates. Without them a cell would average unlike models."""
    models = runs.drop_duplicates("model")
    found = [name for name in settings if name in runs and name not in but and models[name].nunique(dropna=False) > 1]
    # A module differs whenever its fields do, and those say it better.
    specific = [name for name in found if name not in ("module", "name")]
    return found if models.duplicated([*but, *specific]).any() else specific


def networks_of(runs: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """The runs of networks, and what tells apart the rows of a table of them. A `Network` has its label for a size."""
    networks = runs[runs.kind.isin(["MLP", "Network"])]
    if networks.empty:
        raise InputError("The error table is for networks, and this sweep has none. See summary().")
    own = networks.kind == "Network"
    others = varying(networks[~own], MLP().settings, but=("hidden", "activation")) if not own.all() else []
    if own.any():
        blank = pd.Series(None, networks.index, object)
        hidden, activation = (networks.get(name, blank).astype(object) for name in ("hidden", "activation"))
        networks = networks.assign(hidden=hidden.mask(own, networks.model), activation=activation.fillna("own"))
    return networks, ["hidden", *others]


def error_table(runs: pd.DataFrame, value: str) -> pd.DataFrame:
    return table(*networks_of(runs), "activation", value)


def table(runs: pd.DataFrame, rows: list[str], columns: str, value: str) -> pd.DataFrame:
    """Means over seeds and splits."""
    by_seed = _with_failed_seeds(runs).groupby([*rows, columns, "seed"], sort=False, dropna=False)
    by_seed = by_seed.agg(value=(value, "mean"), failed=("failed_seed", "nunique"))
    cells = by_seed.groupby([*rows, columns], sort=False, dropna=False)
    parts = cells.value.mean(), cells.value.std(), cells.failed.sum(), cells.size()
    return Means.of(*(part.unstack(columns, sort=False) for part in parts))


def validation_curve(runs: pd.DataFrame, labels: Mapping[Candidate, str], setting: str, metric: str) -> pd.DataFrame:
    having = {label: candidate for candidate, label in labels.items() if setting in candidate.described}
    if not having:
        raise InputError(f"No candidate in this sweep has a setting {setting!r}.")
    settings, series = settings_table(having), {}
    for kin in grouped(having, lambda label: having[label].kind):
        # A series is named by its kind, and by the other settings that differ within that kind.
        varied = varying(settings.loc[kin].assign(model=kin), having[kin[0]].described, but=[setting])
        for label in kin:
            values = (
                f"{name}={show(None if pd.isna(v := settings.at[label, name]) is True else v)}" for name in varied
            )
            series[label] = ", ".join([having[label].kind, *values])
    runs = runs[runs.model.isin(having)]
    runs = runs.assign(series=runs.model.map(series))
    points = _with_failed_seeds(runs).groupby(["series", setting], sort=False, dropna=False)
    return points.agg(**_bands(metric)).reset_index()


def learning_curve(runs: pd.DataFrame, shares: Sequence[float], metric: str) -> pd.DataFrame:
    if len(set(shares)) == 1:
        raise InputError("A learning curve needs a sweep with train_sizes, such as [0.1, 0.25, 0.5].")
    runs = runs.assign(series=runs.model, share=np.array(shares)[runs.split]).sort_values("share", kind="stable")
    points = _with_failed_seeds(runs).groupby(["series", "share"], sort=False)
    curve = points.agg(train_rows=("train_rows", "mean"), **_bands(metric))
    return curve.reset_index().drop(columns="share")
