"""Can the headline and the guesses be trusted? Try them on many tables whose truth is known."""

import re
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
import pandas as pd
import typer
from scipy.signal import lfilter
from sklearn.metrics import roc_auc_score

import jclf
from experiments import common, guesses
from experiments.claims import write_claims
from experiments.common import Out, Quick, TablesOnly
from jclf.cli.process import clean_exits, note
from jclf.readers.builtin.downloads import data_dir
from jclf.selection.defaults import default_seeds

NEIGHBOURS = jclf.grid(jclf.KNN, k=range(1, 31), weights=["uniform", "distance"])
MIXED = [*NEIGHBOURS[::3], *jclf.grid(jclf.Logistic, l2=[1, 100]), *jclf.grid(jclf.MLP, hidden=[2, 5], epochs=50)]
BLENDED = [*MIXED, jclf.Blend()]
FRESH_ROWS = 20_000
FEWEST_REAL_ROWS, SAMPLES = 1_400, 6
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


def curved(generator: Generator, rows: int) -> jclf.Dataset:
    """The class follows the product of two of five features, so linear models fall far behind."""
    x = generator.normal(size=(rows, 5))
    return jclf.Dataset(x, x[:, 0] * x[:, 1] + 0.3 * generator.normal(size=rows) > 0)


class Scenario(NamedTuple):
    draw: Draw
    rows: int
    candidates: list[jclf.Candidate] | None
    is_noise: bool = False
    metric: str = "error"
    race: bool | None = None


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
    "with a blend: noise, 100 rows": Scenario(gaussian(0), 100, BLENDED, is_noise=True),
    "with a blend: 5 classes, 60 rows": Scenario(gaussian(2.5, classes=5), 60, BLENDED),
    "with a blend: recall of 0.9, 300 rows": Scenario(gaussian(1.7), 300, BLENDED, metric="recall"),
    "stopping early: curved signal, 600 rows": Scenario(curved, 600, BLENDED, race=True),
    "stopping early, default grid: curved signal, 2,100 rows": Scenario(curved, 2_100, None),
}


def estimate_and_truth(scenario: Scenario, data: jclf.Dataset, generator: Generator, store: Path) -> tuple:
    """The winner, the truth, the estimate with its interval and before any correction, and how many were stopped."""
    aim: dict = {"recall": 0.9} if scenario.metric == "recall" else {"metric": scenario.metric}
    results = jclf.sweep(
        data, scenario.candidates, out=store, score_train=False, progress=False, race=scenario.race, **aim
    )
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
    return results.best.model, truth, *estimate, uncorrected, len(results.stopped)


def on_real_tables(folder: Path, quick: bool) -> Iterator[dict]:
    """The default sweep on a sample of each table, against its refitted winner on all the other rows."""
    tables = {name: frame for name, frame in guesses.real_tables(data_dir()).items() if len(frame) >= FEWEST_REAL_ROWS}
    for number, (name, frame) in enumerate(list(tables.items())[: 1 if quick else None]):
        note(name)
        data = jclf.Dataset(frame, "y")
        for repeat in range(1 if quick else SAMPLES):
            rows = np.random.default_rng([number, repeat]).permutation(len(data))
            size = (150, 400)[repeat % 2]
            sample, others = data.subset(rows[:size]), data.subset(rows[size:])
            store = folder / "store" / f"{name}-{repeat}"
            results = jclf.sweep(sample, seeds=default_seeds(sample), out=store, score_train=False, progress=False)
            with warnings.catch_warnings(action="ignore"):  # A sample lacks some of the categories.
                truth = np.mean(results.refit().predict(others) != others.classes[others.y])
            estimate = dict(zip(("headline", "low", "high"), results.best.score, strict=True))
            yield {"table": name, "rows": size, "truth": truth, **estimate, "uncorrected": results.best.uncorrected}


def on_simulated_data(name: str, folder: Path, quick: bool) -> Iterator[dict]:
    number, scenario = list(SCENARIOS).index(name), SCENARIOS[name]
    note(name)
    for repeat in range(1 if quick else 200 if scenario.candidates else 100):
        generator, store = np.random.default_rng([number, repeat]), folder / "store" / f"{number}-{repeat}"
        found = estimate_and_truth(scenario, scenario.draw(generator, scenario.rows), generator, store)
        names = ["winner", "truth", "headline", "low", "high", "uncorrected", "stopped"]
        yield {"scenario": name, "repeat": repeat} | dict(zip(names, found, strict=True))


def train(folder: Path, quick: bool, only: str) -> None:
    """The parts and scenarios whose names do not match `only` keep their records."""
    if re.search(only, "guesses"):
        common.save_records(folder, guesses=[guesses.judge_guesses(data_dir(), quick)])
    if re.search(only, "real tables"):
        common.save_records(folder, samples=[pd.DataFrame(on_real_tables(folder, quick))])
    if anew := {n: pd.DataFrame(on_simulated_data(n, folder, quick)) for n in SCENARIOS if re.search(only, n)}:
        kept = dict(list(common.read_records(folder, "sweeps").groupby("scenario"))) if only else {}
        common.save_records(folder, sweeps=[(kept | anew)[name] for name in SCENARIOS])


def calibration_table(records: pd.DataFrame, by: str) -> pd.DataFrame:
    covered, width = records.truth.between(records.low, records.high), records.high - records.low
    groups = records.assign(covered=covered, width=width).groupby(by, sort=False)
    names = {
        "truth": "truth",
        "headline": "headline",
        "uncorrected": "uncorrected best",
        "covered": "coverage",
        "width": "interval width",
    } | ({"stopped": "candidates stopped"} if "stopped" in records else {})
    return groups[list(names)].mean().rename(columns=names).assign(**{"data sets": groups.size()})


def tabulate(folder: Path) -> None:
    sweeps, samples, judged = (common.read_records(folder, name) for name in ("sweeps", "samples", "guesses"))
    sweeps = sweeps.fillna({"stopped": 0})
    by_size = pd.concat([samples.assign(sample=samples.rows.map("{} rows".format)), samples.assign(sample="all")])
    preface = f"""Written by `python -m experiments.calibration`.

**The headline.** Each simulated data set gets a 5-fold sweep: 60 KNN candidates for the plain noise and the subjects, \
the default grid, blend included, where it is named, and otherwise 24 of three kinds. Figures are errors \
unless another is named. The truth is 0.5 on noise, and otherwise that of the refitted winner on \
{FRESH_ROWS:,} fresh rows. Coverage is how often \
the 95% interval holds it. The {samples.table.nunique()} real tables with at least {FEWEST_REAL_ROWS:,} rows give \
samples for the default sweep, and there the truth is the refitted winner's error on all their other rows.

**The guesses.** The honest tables are samples of {judged[judged.family == "real"].table.nunique()} real ones, of 150 \
to 6,000 rows, and the simulated families of `experiments/simulated_tables.py`. Each comes as drawn, or sorted by one \
column, by two, by its class, or by its class and a column. A guess acts when it leaves out rows or a column that is \
not named as an id, stops to ask, or changes the folds with a finding. It is only a note when a quick model shows that \
the answer hardly changes. Noted copies still share a fold, and many real tables do hold a few repeated records. The \
240 of the red wines were taken out first. The near-copies of `phoneme`, which differ in a last digit, were not, and \
count as wrong. A serial number counts as caught if it is left out or asked about. The rules were developed on these \
families and tables."""
    tables = {
        "The headline on simulated data": calibration_table(sweeps, "scenario"),
        "The headline on samples of real tables": calibration_table(by_size, "sample"),
        **guesses.guess_tables(judged),
    }
    common.save_tables(folder, "Calibration of the headline and the guesses", preface, tables)
    write_claims(folder.parent)


def main(
    only: Annotated[str, typer.Option(help="Rerun only what this matches: guesses, real tables, or scenarios.")] = "",
    quick: Quick = False,
    out: Out = None,
    tables_only: TablesOnly = False,
) -> None:
    with clean_exits():
        folder = common.study_folder("calibration", out, quick)
        if not tables_only:
            train(folder, quick, only)
        tabulate(folder)
        note(f"Wrote {folder / 'README.md'}")


if __name__ == "__main__":
    typer.run(main)
