"""The paper's digits: Tables 1 to 7 and Figures 5 to 8, under each reading of its "gradient descent"."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
import pandas as pd
import typer

import jclf
from experiments import common
from experiments.claims import write_claims
from experiments.common import ACTIVATIONS, PAPER, Out, Quick, TablesOnly
from jclf.cli.process import clean_exits, note
from jclf.report import plot_images
from jclf.report.tables import network_errors

SIZES = (3, 6, 10, 13, 15, 20)


class Reading(NamedTuple):
    network: jclf.MLP
    seeds: int
    caption: str


# The literal full-batch mean takes 100,000 steps of 0.001. Fewer, longer steps of the same total length follow the
# same path, which the run with half the step checks.
MEAN = replace(PAPER, reduction="mean")
QUASI_NEWTON = replace(MEAN, solver="lbfgs", learning_rate=None, epochs=200, patience=20)
READINGS = {
    "minibatch": Reading(
        replace(PAPER, solver="sgd", batch_size=100, epochs=167),  # 100,200 updates
        5,
        "Table 7. Error, descending the summed error of batches of 100",
    ),
    "lbfgs": Reading(QUASI_NEWTON, 5, "Error with L-BFGS, a quasi-Newton method as in R's nnet"),
    "nnet": Reading(
        replace(QUASI_NEWTON, loss="squared_error"), 4, "Error with L-BFGS on the squared error, nnet's default"
    ),
    "full-sum": Reading(replace(PAPER, epochs=100), 2, "Error descending the summed error of all the rows"),
    "full-mean": Reading(
        replace(MEAN, learning_rate=0.2, epochs=500),
        2,
        "Error descending the mean error of all the rows, in steps of 0.2",
    ),
    "full-mean-halved": Reading(replace(MEAN, learning_rate=0.1, epochs=1_000), 2, "The same in steps of 0.1"),
}
BASELINES = [jclf.Logistic(scale="none"), jclf.KNN(1), jclf.KNN(20)]
AT_FULL_LENGTH = {"lbfgs": replace(QUASI_NEWTON, epochs=PAPER.epochs), "full-sum": PAPER, "full-mean": MEAN}


def train(
    folder: Path, quick: bool, full_length: list[str], data: jclf.Dataset, sizes: list[int], seeds: int | None
) -> None:
    if data.test is None:
        data = jclf.with_test_split(data)
    assert data.test is not None
    if quick:
        rows, test_rows = (np.random.default_rng(0).permutation(len(part)) for part in (data, data.test))
        data = data.subset(rows[:3_000]).replace(test=data.test.subset(test_rows[:1_000]))
    sweeps = {}
    for name, reading in READINGS.items():
        note(f"Reading: {name}")
        network = AT_FULL_LENGTH.get(name, reading.network) if name in full_length else reading.network
        # The paper divides bytes by 255. Other values have no such natural scale.
        network = network if data.x.dtype == np.uint8 and data.schema.image_shape else replace(network, scale="auto")
        networks = jclf.grid(replace(network, epochs=15) if quick else network, hidden=sizes, activation=ACTIVATIONS)
        baselines = BASELINES if name == "minibatch" else []
        count = seeds or (2 if quick else reading.seeds)
        sweeps[name] = jclf.sweep(data, networks + baselines, seeds=count, out=folder / "store")

    confusions = pd.concat(common.confusion_records(results).assign(reading=name) for name, results in sweeps.items())
    common.save_records(
        folder,
        runs=[results.runs.assign(reading=name, data=data.name) for name, results in sweeps.items()],
        confusions=[confusions[(confusions.reading == "minibatch") | (confusions.hidden == 3)]],  # all that is read
        comparisons=[common.comparison_records(results).assign(reading=name) for name, results in sweeps.items()],
    )
    with common.figure(folder / "hidden-size.png", (10, 3.8), columns=2, sharey=True) as axes:
        common.draw_errors(sweeps["minibatch"], "Batches of 100", axes[0])
        common.draw_errors(sweeps["lbfgs"], "L-BFGS", axes[1])
    if len(data.schema.image_shape or ()) == 2:
        draw_images(folder, data, sweeps["minibatch"], max(sizes))


def draw_images(folder: Path, data: jclf.Dataset, results: jclf.Results, hidden: int) -> None:
    with common.figure(folder / "figure-05-digits.png", (9, 2.8)) as ax:
        rows = [np.resize(np.flatnonzero(data.y == label), 3) for label in np.unique(data.y)[:10]]
        plot_images(common.images_of(data, np.transpose(rows).ravel()), columns=len(rows), ax=ax)
    with common.figure(folder / "figure-06-a-digit-as-a-vector.png", (9, 2.6), columns=2, width_ratios=[3, 1]) as axes:
        two = common.images_of(data, rows[:3][-1][:1])
        axes[0].plot(two[0].T.ravel(), linewidth=0.8)
        axes[0].set(xlabel="position, column after column", ylabel="grey level")
        plot_images(two, ax=axes[1])
    common.draw_predictions(results, hidden, folder / "figure-07-08-predictions.png", shown=20)
    with common.figure(folder / "weights.png", (10, 4.8), rows=2) as axes:
        common.draw_weights(data, common.network(results, hidden, "logistic"), axes)


def tabulate(folder: Path) -> None:
    runs, counts, comparisons = (common.read_records(folder, name) for name in ("runs", "confusions", "comparisons"))
    counts, comparisons = (records[records.reading == "minibatch"] for records in (counts, comparisons))
    sizes, is_mnist = sorted(set(counts.hidden)), runs.data.iloc[0] == "mnist"
    as_in_the_paper = is_mnist and sizes == list(SIZES)
    shown = [
        (hidden, activation) for hidden in ((3, 10, 20) if as_in_the_paper else sizes) for activation in ACTIVATIONS
    ]
    tables = {
        f"Table {number}. Confusion, {hidden} {activation} units": common.confusion_table(counts, hidden, activation)
        for number, (hidden, activation) in enumerate(shown, start=1)
    }
    for name, own in runs[runs.kind == "MLP"].groupby("reading", sort=False):
        tables[f"{READINGS[name].caption} ({own.epochs.max():,.0f} epochs, {own.seed.nunique()} seeds)"] = (
            network_errors(own)
        )
    tables["Baselines"] = common.baseline_table(runs).drop(columns="sd")
    tables["Paired differences in error for Table 7, with 95% intervals"] = common.comparison_table(comparisons)
    preface = (
        f"Written by `python -m experiments.mnist`: {runs.train_rows.max():,} training and "
        f"{runs.held_out_rows.max():,} test rows ({runs.versions.iloc[0]}; {runs.device.iloc[0]}). "
        "Errors are mean ± standard deviation over seeds, and confusion tables are for seed 0. "
        "A failed run has diverged or collapsed to one class."
        + " Tables and figures are numbered as in the paper." * as_in_the_paper
        + " MNIST is by LeCun, Cortes and Burges." * is_mnist
    )
    common.save_tables(folder, "MNIST" if is_mnist else Path(runs.data.iloc[0]).name, preface, tables, digits=4)
    if as_in_the_paper and runs.seed.nunique() > 1:  # The paper's claims are about that data and those sizes.
        write_claims(folder.parent)


def main(
    quick: Quick = False,
    out: Out = None,
    tables_only: TablesOnly = False,
    data: Annotated[str | None, typer.Option(help="Anything that jclf.load reads. Default: mnist.")] = None,
    hidden: Annotated[str | None, typer.Option(help="Hidden sizes, such as 5,10,50.", metavar="LIST")] = None,
    seeds: Annotated[int | None, typer.Option(help="Seeds for every reading.", min=1)] = None,
    full_length: Annotated[
        list[str] | None,
        typer.Option(help=f"Run a reading for 100,000 steps: {', '.join(AT_FULL_LENGTH)}. Hours on a CPU."),
    ] = None,
) -> None:
    """The paper's digit study. With --data, --hidden or --seeds it is your own, and goes to own-results/."""
    with clean_exits():
        if unknown := set(full_length or ()) - READINGS.keys():
            raise jclf.InputError(f"There is no reading {unknown.pop()!r}. Use one of: {', '.join(AT_FULL_LENGTH)}.")
        if hidden and not re.fullmatch(r"\d+(,\d+)*", hidden):
            raise jclf.InputError(f"--hidden takes whole numbers such as 5,10,50, not {hidden!r}.")
        sizes = sorted(set(map(int, hidden.split(",")))) if hidden else list(SIZES)
        name = re.sub(r"\W+", "-", Path(data).stem).strip("-") if data else "mnist"
        folder = common.study_folder(name, out, quick, own=bool(data or hidden or seeds))
        if not tables_only:
            train(folder, quick, full_length or [], jclf.load(data or "mnist"), sizes, seeds)
        tabulate(folder)
        note(f"Wrote {folder / 'README.md'}")


if __name__ == "__main__":
    typer.run(main)
