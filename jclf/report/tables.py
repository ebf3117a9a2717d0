"""The tables that the terminal and the HTML report both show."""

import math
import warnings

import numpy as np
import pandas as pd

from jclf.fitted.model import fit_rows
from jclf.models.logistic import Logistic
from jclf.models.settings import show
from jclf.scores.metrics import NAMES, RANKINGS
from jclf.selection.means import failed_seeds
from jclf.selection.results import Results
from jclf.selection.views import networks_of
from jclf.training.examples import Shape
from jclf.training.history import FAILED

MOST_ODDS_RATIOS = 200
TIE_RULE = "A model ties with the best if the 95% interval of their difference holds 0."


def ranking(results: Results, top: int = 8) -> pd.DataFrame:
    """The leaders, the best of each other kind of model, the smallest that ties, the stopped, and the baseline."""
    chooser, metric = results.validation, results.metric
    order, name = results.compare(), NAMES[metric]
    families = order.index.map({label: f"{each.kind} {each.features}" for each, label in results.labels.items()})
    order = order[
        (pd.RangeIndex(len(order)) < top)
        | ~families.duplicated()
        | order.index.isin([results.smallest, results.best.model])
    ]

    guess = "(guess the class shares)" if metric in ("log_loss", *RANKINGS) else "(guess the commonest class)"
    table = pd.DataFrame(index=[*order.index, guess])
    if results.recall is None:  # It knows of no threshold.
        table["train error"] = chooser.summary().train_error
    elif metric in ("error", "balanced_error"):
        name += " with no threshold"
    scores = f"{'held-out' if results.data.test is None else 'validation'} {name}"
    if not chooser.on_test:
        table[scores] = [*order[metric], chooser.baseline(metric)]
    if results.on_test:
        table[f"test {name}"] = [*results.summary()[metric][order.index], results.baseline(metric)]
    table["minus best"] = order.apply(_difference, axis=1)
    table["ties with best"] = order.tied.map({True: "yes", False: "no"}).mask(order.rival, "(rival)")
    stopped, kinds = results.stopped, {label: each.kind for each, label in chooser.labels.items()}
    for label, row in stopped[~stopped.index.map(kinds).duplicated()].iterrows():
        verdict = f"stopped at {row.rows:,.0f} rows"
        table.loc[label, [scores, "minus best", "ties with best"]] = row[metric], _difference(row), verdict
    return table.loc[[*table.index.drop(guess), guess]].rename_axis("model")


def stopped_networks(results: Results) -> str:
    """For the caption of `network_errors`."""
    runs = networks_of(results.full_runs)[0]
    return ". Some were stopped early, and are scored on fewer rows" * bool("stopped" in runs and runs.stopped.any())


def _difference(row: pd.Series) -> str:
    """With as many digits as it takes to see whether the interval holds 0."""
    digits = next((n for n in range(3, 7) if row.get("tied") or (round(row.low, n) and round(row.high, n))), 7)
    return f"{row.difference:+.{digits}f} ({row.low:+.{digits}f} to {row.high:+.{digits}f})"


def odds_ratios(results: Results) -> tuple[pd.DataFrame, list[str]] | None:
    """Where plain logistic regression wins or ties: its odds ratios, and the notes that they need."""
    table, data = results.compare(), results.data
    tied = [results.candidate(label) for label in table.index[table.tied]]
    linear = [c for c in tied if isinstance(c, Logistic) and c.degree == 1 and c.preparation not in ("robust", "ramps")]
    linear = [candidate for candidate in linear if not candidate.l1]
    if not linear or data.schema.image_shape or linear[0].complexity(Shape.of(data)) > MOST_ODDS_RATIOS:
        return None
    if results.positive == 0 and len(data.classes) == 2:  # Odds ratios are for the second class.
        data = data.replace(classes=data.classes[::-1], y=1 - data.y)
    units = results.data.units
    with warnings.catch_warnings(action="ignore"):  # The summary itself reports separation.
        summary = fit_rows(data, units.rows, Logistic(l2=0, solver="newton"), 0).summary()
    independent = len(np.unique(units.codes[units.rows])) > 0.95 * len(units.rows)
    if summary.problem is None:
        columns = {"odds_ratio": "odds ratio"} | (
            {"odds_low": "95% from", "odds_high": "to", "p": "p"} if independent else {}
        )
        ratios, notes = (
            summary.table[list(columns)].rename(columns=columns),
            ["Fitted without a penalty.", *summary.notes],
        )
        notes += [] if independent else ["The rows depend on each other, so no intervals or p-values are given."]
    else:
        slopes = fit_rows(data, units.rows, linear[0], 0).coefficients()
        with np.errstate(over="ignore"):
            ratios = np.exp(slopes).rename(columns=lambda label: f"odds ratio, {label}")
        notes = [
            f"Fitted with a penalty of {linear[0].l2:g}, which shrinks them toward 1. Without it: {summary.problem}"
        ]
    ratios = ratios[ratios.index.get_level_values(-1) != "(intercept)"]
    return ratios.map("{:.4g}".format), notes


def kept_by_lasso(results: Results) -> tuple[str, pd.DataFrame] | None:
    """The best lasso's label, and the terms that it keeps when it is refitted, strongest first."""
    data, ranked = results.data, map(results.candidate, results.compare().index)
    lasso = next((each for each in ranked if isinstance(each, Logistic) and each.l1), None)
    if lasso is None or data.schema.image_shape:
        return None
    with warnings.catch_warnings(action="ignore"):
        model = fit_rows(data, data.units.rows, lasso, 0)
    slopes, strength = model.coefficients().iloc[:-1], np.abs(model.params["coefficients"][:-1]).max(axis=1)
    kept = slopes.iloc[np.argsort(-strength, kind="stable")[: np.count_nonzero(strength)]]
    if kept.empty:
        return None
    return results.labels[lasso], kept.map(lambda slope: f"{slope:.3g}" if slope else "").rename_axis("column")


def network_errors(runs: pd.DataFrame, metric: str = "error") -> pd.DataFrame:
    """By hidden size and activation: the held-out metric as mean ± sd over seeds; beside an error, that in training."""
    networks, keys = networks_of(runs)
    rows: dict[tuple, dict] = {}
    for (*row, activation), own in networks.groupby([*keys, "activation"], sort=False, dropna=False):
        errors, failed = own.groupby("seed")[metric].mean(), own.status.isin(FAILED).groupby(own.seed).any()
        failed = failed_seeds(failed.sum(), len(failed)) if failed.any() else ""
        rows.setdefault(tuple(map(show, row)), {}).update(
            {
                f"{activation} held-out": _with_spread(errors.mean(), errors.std(), failed),
            }
            | ({f"{activation} train": _with_spread(own.train_error.mean())} if metric == "error" else {})
        )
    names = ["hidden units", *keys[1:]]
    return pd.DataFrame([dict(zip(names, row, strict=True)) | cells for row, cells in rows.items()]).set_index(names)


def _with_spread(mean: float, sd: float = math.nan, failed: str = "") -> str:
    parts = [f"{mean:.3f}" * pd.notna(mean), f"± {sd:.3f}" * pd.notna(sd), failed]
    return " ".join(filter(None, parts))
