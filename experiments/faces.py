"""The paper's faces: Tables 8 to 19 and Figures 9 to 17. Also with people held out, and on pretrained features."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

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

SIZES = {"subject": [1], "sunglasses": range(1, 7), "pose": range(1, 7), "expression": range(1, 7)}
BASELINES = [jclf.Logistic(scale="none"), jclf.KNN(1), jclf.KNN(5)]
FIGURES = {"subject": ("10-11", 1), "sunglasses": ("12-13", 1), "pose": ("14-15", 2), "expression": ("16-17", 6)}
CONFUSIONS: dict[int, tuple] = {
    8: ("subject", 1, *ACTIVATIONS),
    9: ("sunglasses", 1, *ACTIVATIONS),
    10: ("pose", 1, "logistic"),
    11: ("pose", 1, "arctan"),
    12: ("pose", 2, *ACTIVATIONS),
    13: ("pose", 3, *ACTIVATIONS),
    15: ("expression", 1, "logistic"),
    16: ("expression", 1, "arctan"),
    17: ("expression", 6, "logistic"),
    18: ("expression", 6, "arctan"),
}


def train(folder: Path, quick: bool) -> None:
    seeds, reading = (2, replace(PAPER, epochs=500)) if quick else (5, PAPER)
    random_splits = [np.split(np.random.default_rng(seed).permutation(624), [436]) for seed in range(seeds)]
    sweeps = {}
    for task, sizes in SIZES.items():
        people = jclf.load(f"faces:{task}")
        protocols: dict[str, tuple[jclf.Dataset, list]] = {"images": (people.replace(groups=None), random_splits)}
        if task != "subject":  # a person who is held out cannot be recognised
            protocols["people"] = (people, list(jclf.Folds(5).pairs(people))[:seeds])
        candidates = jclf.grid(reading, hidden=sizes, activation=ACTIVATIONS) + BASELINES
        for held_out, (data, splits) in protocols.items():
            note(f"Task: {task}, holding out {held_out}")
            store = folder / "store" / f"{task}-{held_out}"
            sweeps[task, held_out] = jclf.sweep(data, candidates, seeds=seeds, cv=splits, paired=True, out=store)

    papers = {task: sweeps[task, "images"] for task in SIZES}
    common.save_records(
        folder,
        runs=[
            results.runs.assign(task=task, held_out=held_out, guessing=results.baseline("error"))
            for (task, held_out), results in sweeps.items()
        ],
        confusions=[common.confusion_records(results).assign(task=task) for task, results in papers.items()],
        pretrained=[pd.DataFrame(with_pretrained_features(folder, quick))],
        comparisons=[common.comparison_records(results).assign(task=task) for task, results in papers.items()],
    )
    draw(folder, papers)


def with_pretrained_features(folder: Path, quick: bool) -> Iterator[dict]:
    """No part of the paper: the same two kinds of model on pixels and on pretrained features, for new people."""
    models = [*jclf.grid(jclf.Logistic, l2=[1, 10, 100]), *jclf.grid(jclf.KNN, k=[1, 5, 15])]
    for task in list(SIZES)[1:]:
        data = jclf.load(f"faces:{task}").subset(slice(None, None, 19 if quick else 1))
        for features in ("pixels", "pretrained"):
            candidates = [model.with_settings(features=features) for model in models]
            results = jclf.sweep(data, candidates, out=folder / "store" / f"{task}-features")
            best, row = results.best, {"task": task, "features": features}
            yield row | dict(zip(("error", "low", "high"), best.score, strict=True)) | {"guessing": best.baseline}


def draw(folder: Path, sweeps: dict[str, jclf.Results]) -> None:
    with common.figure(folder / "figure-09-faces.png", (11, 3.1)) as ax:
        rows = np.random.default_rng(0).permutation(624)[:20]
        labels = [[data.classes[data.y[row]] for data in (sweeps[t].data for t in list(SIZES)[1:])] for row in rows]
        captions = [f"{pose}, {expression}\n{eyes}" for eyes, pose, expression in labels]
        plot_images(common.images_of(sweeps["pose"].data, rows), captions, ax=ax)
    for task, (numbers, hidden) in FIGURES.items():
        common.draw_predictions(sweeps[task], hidden, folder / f"figure-{numbers}-{task}.png")
    with common.figure(folder / "hidden-size.png", (12, 3.8), columns=3, sharey=True) as axes:
        axes[0].set_ylim(0, 1.1)
        for ax, task in zip(axes, list(SIZES)[1:], strict=True):
            common.draw_errors(sweeps[task], task, ax)
    with common.figure(folder / "weights-pose.png", (9, 3.6), rows=2) as axes:
        pose = sweeps["pose"]
        common.draw_weights(pose.data.subset(pose.splits[0].train), common.network(pose, 6, "logistic"), axes)


def tabulate(folder: Path) -> None:
    runs, counts, comparisons = (common.read_records(folder, name) for name in ("runs", "confusions", "comparisons"))
    images, people = (
        dict(list(runs[runs.held_out == kind].groupby("task", sort=False))) for kind in ("images", "people")
    )
    numbered = {
        14: ("Error, pose", network_errors(images["pose"])),
        19: ("Error, expression", network_errors(images["expression"])),
    }
    for number, (task, hidden, *activations) in CONFUSIONS.items():
        caption = f"Confusion, {task}, {hidden} {' or '.join(activations)} unit{'s' * (hidden > 1)}"
        numbered[number] = caption, common.confusion_table(counts[counts.task == task], hidden, *activations)
    tables = {f"Table {number}. {numbered[number][0]}": numbered[number][1] for number in sorted(numbered)}
    tables |= {f"Error, {task}": network_errors(images[task]) for task in ("subject", "sunglasses")}
    tables["Error with whole people held out, a fifth of them for each seed"] = pd.concat(
        {task: network_errors(own) for task, own in people.items()}, names=["task"]
    )
    tables["Baselines"] = pd.concat(
        {key: common.baseline_table(own) for key, own in runs.groupby(["task", "held_out"], sort=False)},
        names=["task", "held out"],
    )
    tables["Paired differences in error on held-out images, with 95% intervals"] = pd.concat(
        {task: common.comparison_table(comparisons[comparisons.task == task]) for task in people}, names=["task"]
    )
    beyond = "Beyond the paper: the best of logistic regression and KNN on people who were held out, with 95% intervals"
    tables[beyond] = common.read_records(folder, "pretrained").set_index(["task", "features"])
    preface = (
        f"Written by `python -m experiments.faces`: {runs[runs.kind == 'MLP'].epochs.max():,.0f} full-batch steps, "
        f"and {runs.seed.nunique()} seeds, each with its own random split into 436 and 188 images "
        f"({runs.versions.iloc[0]}; {runs.device.iloc[0]}). Tables and figures are numbered as in the paper. "
        "Errors are mean ± standard deviation over seeds, and confusion tables are for seed 0. "
        "A failed run has diverged or collapsed to one class. "
        "The pretrained features are those of DINOv2-small (Oquab et al., 2024), and have no part in any verdict. "
        "The CMU Face Images are by Tom Mitchell (UCI Machine Learning Repository, doi:10.24432/C5JC79)."
    )
    common.save_tables(folder, "CMU faces", preface, tables)
    write_claims(folder.parent)


def main(quick: Quick = False, out: Out = None, tables_only: TablesOnly = False) -> None:
    with clean_exits():
        folder = common.study_folder("faces", out, quick)
        if not tables_only:
            train(folder, quick)
        tabulate(folder)
        note(f"Wrote {folder / 'README.md'}")


if __name__ == "__main__":
    typer.run(main)
