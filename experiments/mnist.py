"""The paper's digits: Tables 1 to 7 and Figures 5 to 8, under each reading of its "gradient descent"."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

import jclf
from experiments import common
from experiments.claims import write_claims
from experiments.common import ACTIVATIONS, PAPER, Out, Quick, TablesOnly
from jclf.cli.process import clean_exits, note
from jclf.report import plot_images
from jclf.report.tables import network_errors

SIZES = (3, 6, 10, 13, 15, 20)
READINGS = {
    "minibatch": replace(PAPER, solver="sgd", batch_size=100, epochs=167),  # 100,200 updates
    "lbfgs": replace(PAPER, solver="lbfgs", epochs=200, patience=20),
    "full-sum": replace(PAPER, epochs=300),
    "full-mean": replace(PAPER, epochs=300, reduction="mean"),
}
CAPTIONS = {
    "minibatch": "Table 7. Error, descending the summed error of batches of 100",
    "lbfgs": "Error with L-BFGS, a quasi-Newton method as in R's nnet",
    "full-sum": "Error descending the summed error of all the rows",
    "full-mean": "Error descending the mean error of all the rows",
}
BASELINES = [jclf.Logistic(scale="none"), jclf.KNN(1), jclf.KNN(20)]


def train(folder: Path, quick: bool, full_length: list[str]) -> None:
    data = jclf.load("mnist")
    if quick:
        data = data.subset(slice(3_000)).replace(test=data.test.subset(slice(1_000)) if data.test else None)
    sweeps = {}
    for name, reading in READINGS.items():
        note(f"Reading: {name}")
        brief = name.startswith("full") and name not in full_length
        if name in full_length and name != "minibatch":
            reading = replace(reading, epochs=PAPER.epochs)
        networks = jclf.grid(
            replace(reading, epochs=30) if quick else reading,
            hidden=(3, 10, 20) if brief else SIZES,
            activation=ACTIVATIONS,
        )
        candidates = networks + BASELINES * (name == "minibatch")
        sweeps[name] = jclf.sweep(data, candidates, seeds=2 if quick or brief else 5, out=folder / "store")

    published = sweeps["minibatch"]
    common.save_records(
        folder,
        runs=[results.runs.assign(reading=name) for name, results in sweeps.items()],
        confusions=[common.confusion_records(published)],
        comparisons=[common.comparison_records(published)],
    )
    draw(folder, data, sweeps)


def draw(folder: Path, data: jclf.Dataset, sweeps: dict[str, jclf.Results]) -> None:
    with common.figure(folder / "figure-05-digits.png", (9, 2.8)) as ax:
        rows = np.concatenate([np.flatnonzero(data.y == digit)[:3] for digit in range(10)]).reshape(10, 3).T.ravel()
        plot_images(common.images_of(data, rows), ax=ax)
    with common.figure(folder / "figure-06-a-digit-as-a-vector.png", (9, 2.6), columns=2, width_ratios=[3, 1]) as axes:
        two = common.images_of(data, np.flatnonzero(data.y == 2)[:1])
        axes[0].plot(two[0].T.ravel(), linewidth=0.8)
        axes[0].set(xlabel="position, column after column", ylabel="grey level")
        plot_images(two, ax=axes[1])
    common.draw_predictions(sweeps["minibatch"], 20, folder / "figure-07-08-predictions.png", shown=20)
    with common.figure(folder / "hidden-size.png", (10, 3.8), columns=2, sharey=True) as axes:
        common.draw_errors(sweeps["minibatch"], "Batches of 100", axes[0])
        common.draw_errors(sweeps["lbfgs"], "L-BFGS", axes[1])
    with common.figure(folder / "weights.png", (10, 4.8), rows=2) as axes:
        common.draw_weights(data, common.network(sweeps["minibatch"], 20, "logistic"), axes)


def tabulate(folder: Path) -> None:
    runs, counts, comparisons = (common.read_records(folder, name) for name in ("runs", "confusions", "comparisons"))
    shown = [(hidden, activation) for hidden in (3, 10, 20) for activation in ACTIVATIONS]
    tables = {
        f"Table {number}. Confusion, {hidden} {activation} units": common.confusion_table(counts, hidden, activation)
        for number, (hidden, activation) in enumerate(shown, start=1)
    }
    for name, own in runs[runs.kind == "MLP"].groupby("reading", sort=False):
        tables[f"{CAPTIONS[name]} ({own.epochs.max():,.0f} epochs, {own.seed.nunique()} seeds)"] = network_errors(own)
    tables["Baselines"] = common.baseline_table(runs).drop(columns="sd")
    tables["Paired differences in error for Table 7, with 95% intervals"] = common.comparison_table(comparisons)
    preface = (
        f"Written by `python -m experiments.mnist`: {runs.train_rows.max():,} training and "
        f"{runs.held_out_rows.max():,} test images ({runs.versions.iloc[0]}; {runs.device.iloc[0]}). "
        "Tables and figures are numbered as in the paper. "
        "Errors are mean ± standard deviation over seeds, and confusion tables are for seed 0. "
        "A failed run has diverged or collapsed to one class. MNIST is by LeCun, Cortes and Burges."
    )
    common.save_tables(folder, "MNIST", preface, tables, digits=4)
    write_claims(folder.parent)


def main(
    quick: Quick = False,
    out: Out = None,
    tables_only: TablesOnly = False,
    full_length: Annotated[
        list[str] | None, typer.Option(help=f"Run a reading for 100,000 steps: {', '.join(READINGS)}. Hours on a CPU.")
    ] = None,
) -> None:
    with clean_exits():
        if unknown := set(full_length or ()) - READINGS.keys():
            raise jclf.InputError(f"There is no reading {unknown.pop()!r}. Use one of: {', '.join(READINGS)}.")
        folder = common.study_folder("mnist", out, quick)
        if not tables_only:
            train(folder, quick, full_length or [])
        tabulate(folder)
        note(f"Wrote {folder / 'README.md'}")


if __name__ == "__main__":
    typer.run(main)
