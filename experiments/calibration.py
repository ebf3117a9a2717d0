"""Can the headline be trusted? Sweep many simulated data sets whose true error is known."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import typer
from scipy.signal import lfilter
from sklearn.metrics import roc_auc_score

import jclf
from experiments import common
from experiments.claims import write_claims
from experiments.common import Out, Quick, TablesOnly
from jclf.cli.process import clean_exits, note

NEIGHBOURS = jclf.grid(jclf.KNN, k=range(1, 31), weights=["uniform", "distance"])
MIXED = [*NEIGHBOURS[::3], *jclf.grid(jclf.Logistic, l2=[1, 100]), *jclf.grid(jclf.MLP, hidden=[2, 5], epochs=50)]
FRESH_ROWS = 20_000
Generator = np.random.Generator
Draw = Callable[[Generator, int], jclf.Dataset]


def gaussian(distance: float, classes: int = 2) -> Draw:
    """Equal Gaussian classes in five features. Each class but the first is shifted along a feature of its own."""

    def draw(generator: Generator, rows: int) -> jclf.Dataset:
        y = np.arange(rows) % classes
        return jclf.Dataset(generator.normal(size=(rows, 5)) + distance * np.eye(classes, 5, -1)[y], y)

    return draw


def subjects(generator: Generator, rows: int) -> jclf.Dataset:
    """Four rows scatter around each subject."""
    who = np.arange(rows) // 4
    people = gaussian(1.7)(generator, rows // 4)
    return jclf.Dataset(people.x[who] + 0.3 * generator.normal(size=(rows, 5)), people.y[who], groups=who)


def rare_positives(generator: Generator, rows: int) -> jclf.Dataset:
    y = generator.random(rows) < 0.05
    return jclf.Dataset(generator.normal(size=(rows, 5)) + np.outer(y, [1.4, 0, 0, 0, 0]), y)


def oversampled(generator: Generator, rows: int) -> jclf.Dataset:
    """Random ratings from 1 to 5. The second class is copied from a fifth as many originals."""
    originals = generator.integers(1, 6, size=(rows // 2 + rows // 10, 5))
    copied = rows // 2 + generator.integers(rows // 10, size=rows // 2)
    order = generator.permutation(rows)
    return jclf.Dataset(originals[np.r_[: rows // 2, copied]][order], order >= rows // 2)


def time_series(generator: Generator, rows: int) -> jclf.Dataset:
    """Six series that drift slowly. The class follows the first, and the sixth, which is not among the features."""
    memory, settling = 0.95, 100
    shocks = np.sqrt(1 - memory**2) * generator.normal(size=(settling + rows, 6))
    series = lfilter([1], [1, -memory], shocks, axis=0)[settling:]
    return jclf.Dataset(series[:, :5], series[:, 0] + series[:, 5] > 0)


class Scenario(NamedTuple):
    draw: Draw
    rows: int
    candidates: list[jclf.Candidate] | None
    is_noise: bool = False
    metric: str = "error"


SCENARIOS = {
    "noise, 100 rows": Scenario(gaussian(0), 100, NEIGHBOURS, is_noise=True),
    "signal, 200 rows": Scenario(gaussian(1.7), 200, MIXED),
    "signal, 50 subjects x 4 rows": Scenario(subjects, 200, NEIGHBOURS),
    "5 classes, 60 rows": Scenario(gaussian(2.5, classes=5), 60, MIXED),
    "5 classes, 300 rows": Scenario(gaussian(2.5, classes=5), 300, MIXED),
    "5% positives, 400 rows": Scenario(rare_positives, 400, MIXED),
    "oversampled noise, 500 rows": Scenario(oversampled, 500, MIXED, is_noise=True),
    "ordered rows, 600 in a series": Scenario(time_series, 600, MIXED),
    "default grid: noise, 100 rows": Scenario(gaussian(0), 100, None, is_noise=True),
    "default grid: signal, 200 rows": Scenario(gaussian(1.7), 200, None),
    "ROC AUC: noise, 100 rows": Scenario(gaussian(0), 100, MIXED, is_noise=True, metric="roc_auc"),
    "ROC AUC: signal, 200 rows": Scenario(gaussian(1.2), 200, MIXED, metric="roc_auc"),
    "recall of 0.9: signal, 300 rows": Scenario(gaussian(1.7), 300, MIXED, metric="recall"),
}


def estimate_and_truth(scenario: Scenario, data: jclf.Dataset, generator: Generator, store: Path) -> tuple:
    """The winner, the truth, the estimate with its interval, and the estimate before any correction."""
    aim: dict = {"recall": 0.9} if scenario.metric == "recall" else {"metric": scenario.metric}
    results = jclf.sweep(data, scenario.candidates, out=store, score_train=False, progress=False, **aim)
    estimate, uncorrected, truth = results.best.score, results.summary()[results.metric][results.best.model], 0.5
    if scenario.metric == "recall":
        estimate, uncorrected = results.operating_point().sensitivity, results.per_class().recall.iloc[1]
    if not scenario.is_noise:
        fresh = scenario.draw(generator, FRESH_ROWS)
        predicted, probabilities = results.refit().predict_with_proba(fresh)
        wrong = predicted != fresh.classes[fresh.y]
        truth = 1 - wrong[fresh.y == 1].mean() if scenario.metric == "recall" else wrong.mean()
        if scenario.metric == "roc_auc":
            truth = roc_auc_score(fresh.y, probabilities[:, 1])
    return results.best.model, truth, *estimate, uncorrected


def train(folder: Path, quick: bool) -> None:
    rows = []
    for number, (name, scenario) in enumerate(SCENARIOS.items()):
        note(name)
        for repeat in range(1 if quick else 200 if scenario.candidates else 100):
            generator, store = np.random.default_rng([number, repeat]), folder / "store" / f"{number}-{repeat}"
            data = scenario.draw(generator, scenario.rows)
            rows.append((name, repeat, *estimate_and_truth(scenario, data, generator, store)))
    columns = ["scenario", "repeat", "winner", "truth", "headline", "low", "high", "uncorrected"]
    common.save_records(folder, sweeps=[pd.DataFrame(rows, columns=columns)])


def tabulate(folder: Path) -> None:
    sweeps = common.read_records(folder, "sweeps")
    sweeps = sweeps.assign(covered=sweeps.truth.between(sweeps.low, sweeps.high), width=sweeps.high - sweeps.low)
    names = {
        "truth": "truth",
        "headline": "headline",
        "uncorrected": "uncorrected best",
        "covered": "coverage",
        "width": "interval width",
    }
    by_scenario = sweeps.groupby("scenario", sort=False)
    table = by_scenario[list(names)].mean().rename(columns=names).assign(**{"data sets": by_scenario.size()})
    preface = (
        "Written by `python -m experiments.calibration`. Each simulated data set gets a 5-fold sweep: 60 KNN "
        "candidates for the plain noise and the subjects, the default grid where it is named, and otherwise 24 of "
        "three kinds. Figures are errors unless another is named. The truth is 0.5 "
        f"on noise, and otherwise that of the refitted winner on {FRESH_ROWS:,} fresh rows. Coverage is how often the "
        "95% interval holds it."
    )
    common.save_tables(folder, "Calibration of the headline", preface, {"Means over the data sets": table})
    write_claims(folder.parent)


def main(quick: Quick = False, out: Out = None, tables_only: TablesOnly = False) -> None:
    with clean_exits():
        folder = common.study_folder("calibration", out, quick)
        if not tables_only:
            train(folder, quick)
        tabulate(folder)
        note(f"Wrote {folder / 'README.md'}")


if __name__ == "__main__":
    typer.run(main)
