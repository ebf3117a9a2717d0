"""Can the headline be trusted? Sweep many simulated data sets whose true error is known."""

from pathlib import Path

import numpy as np
import pandas as pd
import typer
from tqdm import trange

import jclf
from experiments import common
from experiments.claims import write_claims
from experiments.common import Out, Quick, TablesOnly
from jclf.cli.process import clean_exits, note

NEIGHBOURS = jclf.grid(jclf.KNN, k=range(1, 31), weights=["uniform", "distance"])
MIXED = [*NEIGHBOURS[::3], *jclf.grid(jclf.Logistic, l2=[1, 100]), *jclf.grid(jclf.MLP, hidden=[2, 5], epochs=50)]
SCENARIOS = {
    # subjects, rows for each, the distance between the classes' centres, candidates
    "noise, 100 rows": (100, 1, 0.0, NEIGHBOURS),
    "signal, 200 rows": (200, 1, 1.7, MIXED),
    "signal, 50 subjects x 4 rows": (50, 4, 1.7, NEIGHBOURS),
}
FRESH_ROWS = 20_000


def simulate(generator: np.random.Generator, subjects: int, rows_each: int, distance: float) -> jclf.Dataset:
    """Two equal Gaussian classes in five features. A subject's rows scatter around the subject."""
    who = np.arange(subjects).repeat(rows_each)
    x = generator.normal(size=(subjects, 5))[who] + 0.3 * generator.normal(size=(len(who), 5))
    x[:, 0] += distance * (who % 2)
    return jclf.Dataset(x, who % 2, groups=who if rows_each > 1 else None)


def train(folder: Path, quick: bool) -> None:
    rows = []
    for number, (scenario, (subjects, rows_each, distance, candidates)) in enumerate(SCENARIOS.items()):
        for repeat in trange(5 if quick else 200, desc=scenario, mininterval=5, leave=False):
            generator, store = np.random.default_rng([number, repeat]), folder / "store" / f"{number}-{repeat}"
            data = simulate(generator, subjects, rows_each, distance)
            results = jclf.sweep(data, candidates, out=store, score_train=False, progress=False)
            best, truth = results.best, 0.5
            if distance:
                fresh = simulate(generator, FRESH_ROWS, 1, distance)
                truth = float(np.mean(results.refit().predict(fresh) != fresh.y))
            rows.append((scenario, repeat, best.model, truth, best.error, *best.interval, best.uncorrected))
    columns = ["scenario", "repeat", "winner", "truth", "headline", "low", "high", "uncorrected"]
    common.save_records(folder, sweeps=[pd.DataFrame(rows, columns=columns)])


def tabulate(folder: Path) -> None:
    sweeps = common.read_records(folder, "sweeps")
    sweeps = sweeps.assign(covered=sweeps.truth.between(sweeps.low, sweeps.high), width=sweeps.high - sweeps.low)
    names = {
        "truth": "true error",
        "headline": "headline",
        "uncorrected": "uncorrected best",
        "covered": "coverage",
        "width": "interval width",
    }
    by_scenario = sweeps.groupby("scenario", sort=False)
    table = by_scenario[list(names)].mean().rename(columns=names).assign(**{"data sets": by_scenario.size()})
    preface = (
        "Written by `python -m experiments.calibration`. Each simulated data set gets a 5-fold sweep: 60 KNN "
        "candidates, or, for the 200 independent rows, 24 of all three kinds. The true error is 0.5 on noise, and "
        f"otherwise that of the refitted winner on {FRESH_ROWS:,} fresh subjects. Coverage is how often the 95% "
        "interval holds it."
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
