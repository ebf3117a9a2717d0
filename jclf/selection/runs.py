"""`Results.runs`: a row for each run, with its scores and its candidate's settings."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from jclf.data.dataset import Dataset
from jclf.data.wording import numbered
from jclf.engine.plan import Plan
from jclf.engine.records import Run, RunKey
from jclf.errors import InputError
from jclf.models.blend import Blend
from jclf.models.built_in import BuiltIn
from jclf.models.own import as_built_in
from jclf.models.settings import comparable, is_plain, show
from jclf.scores.metrics import RANKINGS, loss_of, row_losses, row_weights
from jclf.training.examples import Shape
from jclf.training.grouping import grouped
from jclf.training.identity import UNKNOWN


def run_losses(metric: str, run: Run) -> Float[np.ndarray, " rows"]:
    if run.history.status == "diverged":
        return np.full(len(run.truth), np.nan)
    return row_losses(metric, run.truth, run.predicted, run.probabilities)


def run_scores(run: Run, metric: str = "error", positive: int | None = None) -> dict[str, Any]:
    """A ranking metric takes a sort, so it is there only if it was asked for."""
    ranking = {}
    if metric in RANKINGS:
        loss = loss_of(metric, run.truth, run.predicted, run.probabilities, positive)
        ranking[metric] = np.nan if run.history.status == "diverged" else 1 - loss
    wrong, weights = run_losses("error", run), row_weights("balanced_error", run.truth)
    return {
        "train_error": run.train_error,
        "error": wrong.sum() / len(wrong),
        "balanced_error": (wrong * weights).sum() / weights.sum(),
        "log_loss": run_losses("log_loss", run).sum() / len(wrong),
        **ranking,
        "status": run.history.status,
        "epochs": run.history.epochs,
        **({"precision": run.history.precision} if run.history.precision else {}),
        "device": run.device,
        "versions": run.versions,
    }


def runs_table(
    plan: Plan,
    records: Mapping[RunKey, Run],
    metric: str,
    positive: int | None,
    stopped_after: Mapping[BuiltIn, int] | None = None,
) -> pd.DataFrame:
    """A setting that has the name of an outcome, such as the precision that was asked for, gets "_setting" added."""
    rows = []
    scores: dict[RunKey, dict[str, Any]] = {}
    for candidate, label in plan.labels.items():
        for index, split in enumerate(plan.splits[: (stopped_after or {}).get(candidate)]):
            for seed in plan.seeds_on(index):
                if (key := plan.key(candidate, seed, index)) not in scores:
                    scores[key] = run_scores(records[key], metric, positive)
                where = {"model": label, "seed": seed, "split": index, "train_rows": len(split.train)}
                where["held_out_rows"] = len(records[key].truth)
                rows.append(where | scores[key] | {"kind": candidate.kind})
    runs, settings = pd.DataFrame(rows).rename(columns={"epochs": "epochs_run"}), _settings_table(plan)
    return runs.join(settings.rename(columns={name: f"{name}_setting" for name in runs}), on="model")


def find_candidate(labels: Mapping[BuiltIn, str], data: Dataset, model: Any) -> BuiltIn:
    """By its label, or by an equal candidate. `Blend()` stands for the blend that the sweep chose."""
    wanted = as_built_in(model)
    for candidate, label in labels.items():
        if wanted in (candidate, label):
            return candidate
        if isinstance(candidate, Blend) and candidate.picked_from and wanted in (Blend(), candidate.unsettled()):
            return candidate
    if isinstance(wanted, BuiltIn):  # It may be written anew, as with a second optax.adam(0.1), and compute the same.
        wanted = wanted.identified(Shape.of(data))
        for candidate in labels:
            if _computes_alike(wanted, candidate):
                return candidate
    raise InputError(f"{model} is not in this sweep. Its labels are in results.summary().index.")


def _computes_alike(one: BuiltIn, other: BuiltIn) -> bool:
    """Of two that have been `identified`."""
    identities = [[part.identity for part, _ in each.singles] for each in (one, other)]
    is_known = not any(identity.startswith(UNKNOWN) for identity in identities[0])
    return is_known and identities[0] == identities[1] and one.to_json() == other.to_json()


def _settings_table(plan: Plan) -> pd.DataFrame:
    """A row for each label. Code is shown by name, and different code never gets the same name."""
    rows = {candidate: candidate.settings | plan.resolved[candidate] for candidate in plan.labels}
    for setting in dict.fromkeys(name for row in rows.values() for name in row):
        with_code = [candidate for candidate, row in rows.items() if setting in row and not is_plain(row[setting])]
        taken = {row[setting] for row in rows.values() if isinstance(row.get(setting), str)}
        for namesakes in grouped(with_code, lambda candidate, setting=setting: show(rows[candidate][setting])):  # type: ignore[misc]
            versions, name = _versions(namesakes, setting, Shape.of(plan.data)), show(rows[namesakes[0]][setting])
            names = numbered([name] * (len(versions) + (name in taken)))[name in taken :]
            for version, own_name in zip(versions, names, strict=True):
                for candidate in version:
                    rows[candidate][setting] = own_name
    return pd.DataFrame(list(rows.values()), dtype=object, index=list(plan.labels.values())).apply(_tidy_column)


def _versions(candidates: list[BuiltIn], setting: str, shape: Shape) -> list[list[BuiltIn]]:
    """Grouped by what their code for this setting computes, when it is put into the first of them."""

    def identity(alike: list[BuiltIn]) -> Hashable:
        value = alike[0].settings[setting]
        try:
            found = candidates[0].with_settings(**{setting: value}).identified(shape).identity
        except InputError:
            found = UNKNOWN
        return comparable(value) if not found or found.startswith(UNKNOWN) else found

    as_written = grouped(candidates, lambda candidate: comparable(candidate.settings[setting]))
    if len(as_written) == 1:
        return as_written
    return [[candidate for alike in same for candidate in alike] for same in grouped(as_written, identity)]


def _tidy_column(values: pd.Series) -> pd.Series:
    """Keep a setting whole-numbered even where other kinds of model leave it blank."""
    values = (
        values.map(lambda value: tuple(value) if isinstance(value, list) else value)
        if any(isinstance(v, list) for v in values)
        else values
    )
    return values.astype("Int64") if pd.api.types.infer_dtype(values) == "integer" else values.infer_objects()
