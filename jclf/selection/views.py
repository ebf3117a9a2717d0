"""Tables and curves made from the runs of a sweep."""

from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np
import pandas as pd
from jaxtyping import Int, Shaped

from jclf.data.dataset import Dataset
from jclf.data.wording import numbered
from jclf.errors import InputError
from jclf.models.annealed import AnnealedMLP
from jclf.models.built_in import BuiltIn
from jclf.models.mlp import MLP
from jclf.models.settings import show
from jclf.scores.metrics import shown
from jclf.selection.means import Means
from jclf.training.examples import Labels, Probabilities
from jclf.training.grouping import grouped
from jclf.training.history import FAILED


def _bands(metric: str) -> dict[str, tuple[str, str]]:
    """The columns of a curve. `failed` counts seeds with a failed run, and the last two are for the metric."""
    names = dict.fromkeys(["train_error", "error", metric])
    bands = {name + suffix: (name, how) for name in names for suffix, how in (("", "mean"), ("_sd", "std"))}
    return {"failed": ("failed_seed", "nunique"), **bands}


def _with_failed_seeds(runs: pd.DataFrame) -> pd.DataFrame:
    return runs.assign(failed_seed=runs.seed.where(runs.status.isin(FAILED)))


def side_by_side(*tables: pd.DataFrame | None) -> pd.DataFrame:
    """The columns of tables that have the same rows. A name that is taken gets a number."""
    joined = pd.concat([table.reset_index(drop=True) for table in tables if table is not None], axis=1)
    return joined.set_axis(numbered(joined.columns), axis=1)


def predictions(
    scored: Dataset,
    classes: Shaped[np.ndarray, " classes"],
    rows: Int[np.ndarray, " rows"],
    truth: Labels,
    predicted: Labels,
    probabilities: Probabilities,
) -> pd.DataFrame:
    each = np.arange(len(rows))
    table = {"row": rows, "name": scored.row_names[rows], "true": classes[truth], "predicted": classes[predicted]}
    table |= {"p_true": probabilities[each, truth], "p_predicted": probabilities[each, predicted]}
    by_class = pd.DataFrame(probabilities, columns=[f"p_{label}" for label in classes])
    ids = None if scored.ids is None else scored.ids.iloc[rows]
    return side_by_side(pd.DataFrame(table), by_class, ids)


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
    columns = [_column(runs, name) for name in settings if name in runs]
    found = [name for name in columns if name not in but and models[name].nunique(dropna=False) > 1]
    # A module differs whenever its fields do, and those say it better.
    specific = [name for name in found if name not in ("module", "name")]
    return found if models.duplicated([*but, *specific]).any() else specific


def _column(runs: pd.DataFrame, setting: str) -> str:
    return f"{setting}_setting" if f"{setting}_setting" in runs else setting


def networks_of(runs: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """The runs of networks, and what tells apart the rows of a table of them. A `Network` has its label for a size.

    Annealed networks have other settings than `MLP`s, so they are shown only where there are none of those.
    """
    sized = MLP() if (runs.kind == "MLP").any() else AnnealedMLP()
    networks = runs[runs.kind.isin([sized.kind, "Network"])]
    if networks.empty:
        raise InputError("The error table is for networks, and this sweep has none. See summary().")
    own = networks.kind == "Network"
    others = varying(networks[~own], sized.settings, but=("hidden", "activation")) if not own.all() else []
    if own.any():
        blank = pd.Series(None, networks.index, object)
        hidden, activation = (networks.get(name, blank).astype(object) for name in ("hidden", "activation"))
        networks = networks.assign(hidden=hidden.mask(own, networks.model), activation=activation.fillna("own"))
    return networks, ["hidden", *others]


def table_by(runs: pd.DataFrame, rows: str, columns: str, settings: Iterable[str], value: str) -> pd.DataFrame:
    """Any other of the `settings` that varies gets a level of the rows."""
    rows, columns = _column(runs, rows), _column(runs, columns)
    return table(runs, [rows, *varying(runs, settings, but=(rows, columns))], columns, value)


def error_table(runs: pd.DataFrame, value: str) -> pd.DataFrame:
    return table(*networks_of(runs), "activation", value)


def table(runs: pd.DataFrame, rows: list[str], columns: str, value: str) -> pd.DataFrame:
    """Means over seeds and splits."""
    by_seed = _with_failed_seeds(runs).groupby([*rows, columns, "seed"], sort=False, dropna=False)
    by_seed = by_seed.agg(value=(value, "mean"), failed=("failed_seed", "nunique"))
    cells = by_seed.groupby([*rows, columns], sort=False, dropna=False)
    parts = cells.value.mean(), cells.value.std(), cells.failed.sum(), cells.size()
    return Means.of(*(part.unstack(columns, sort=False) for part in parts))


def validation_curve(runs: pd.DataFrame, labels: Mapping[BuiltIn, str], setting: str, metric: str) -> pd.DataFrame:
    """A series is a kind of model, with the other settings that differ within that kind. Its `attrs` list them."""
    having = {label: candidate for candidate, label in labels.items() if setting in candidate.settings}
    if not having:
        raise InputError(f"No candidate in this sweep has a setting {setting!r}.")
    runs, column = runs[runs.model.isin(having)], _column(runs, setting)
    models, names, series = runs.drop_duplicates("model").set_index("model", drop=False), {}, {}
    for kin in grouped(having, lambda label: having[label].kind):
        varied = varying(models.loc[kin], having[kin[0]].settings, but=[column])
        for label in kin:
            values = {name: models.at[label, name] for name in varied}
            texts = {name: show(None if pd.isna(value) is True else value) for name, value in values.items()}
            names[label] = ", ".join([having[label].kind, *(f"{name}={text}" for name, text in texts.items())])
            series[names[label]] = [having[label].kind, texts]
    points = _with_failed_seeds(runs.assign(series=runs.model.map(names))).groupby(
        ["series", column], sort=False, dropna=False
    )
    curve = points.agg(**_bands(metric)).reset_index()
    curve.attrs["series"] = series
    return curve


def learning_curve(runs: pd.DataFrame, shares: Sequence[float], metric: str) -> pd.DataFrame:
    if len(set(shares)) == 1:
        raise InputError("A learning curve needs a sweep with train_sizes, such as [0.1, 0.25, 0.5].")
    runs = runs.assign(series=runs.model, share=np.array(shares)[runs.split]).sort_values("share", kind="stable")
    points = _with_failed_seeds(runs).groupby(["series", "share"], sort=False)
    curve = points.agg(train_rows=("train_rows", "mean"), **_bands(metric))
    return curve.reset_index().drop(columns="share")
