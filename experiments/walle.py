"""The Wall-E post: metal or plastic by logistic regression, and which of 27 metals by KNN.

It runs on simulated samples, and also on the author's own if they are at hand. Those carry no licence, so
only figures computed from them are kept, and the plots show the simulated ones.
"""

from pathlib import Path
from typing import Annotated

import jax
import numpy as np
import pandas as pd
import typer
from sklearn.model_selection import train_test_split

import jclf
from experiments import common
from experiments.claims import write_claims
from experiments.common import Out, Quick, TablesOnly
from jclf import report
from jclf.cli.process import clean_exits, note
from jclf.core import losses
from jclf.readers.builtin import simulated
from jclf.readers.builtin.downloads import data_dir

QUERIES = [(18.5, 43), (8.4, 9.26), (7.5, 5.8)]
POSTS_KNN = jclf.KNN(20, scale="minmax")
TRAIN_SIZES = [135, 270, 540, 999, 2_000, 3_500]
AUTHORS_FILES = {"PlasticMetal_samples.xlsx": "Type of Material", "metals_samples.xlsx": "Metal Type"}


def posts_split(data: jclf.Dataset, y: np.ndarray) -> jclf.Dataset:
    """The author's 80/20 split, with density as the first column."""
    names = sorted(data.features, key=lambda name: "dens" not in name.lower())
    frame = pd.DataFrame(data.x, columns=data.features)[names].set_axis(
        ["density", "conductivity"][: len(names)], axis=1
    )
    train_x, test_x, train_y, test_y = train_test_split(frame, y, test_size=0.2, random_state=42)
    return jclf.Dataset(train_x, train_y, test=(test_x, test_y), name=Path(data.name).name)


def accuracy(model: jclf.Model, data: jclf.Dataset) -> float:
    assert data.test is not None
    return float(np.mean(model.predict(data.test) == data.classes[data.test.y]))


def metal_or_plastic(waste: jclf.Dataset, quick: bool, figures: Path | None) -> dict[str, float]:
    data = posts_split(waste, np.char.lower(waste.classes[waste.y]) == "metal")
    descent = jclf.fit(data, jclf.Logistic(l2=0, solver="gd", learning_rate=4, epochs=2_000 if quick else 50_000))
    optimum, quadratic = (jclf.fit(data, jclf.Logistic(l2=0, degree=degree)) for degree in (1, 2))
    slope, intercept = optimum.coefficients().iloc[:, 0]
    values = {"boundary, g/cm³": -intercept / slope, "accuracy, quadratic score": accuracy(quadratic, data)}
    for name, model in (("gradient descent", descent), ("maximum likelihood", optimum)):
        a, b = model.params["coefficients"][:, 0]  # on standardised density, as in the post
        values |= {f"accuracy, {name}": accuracy(model, data), f"a, {name}": a, f"b, {name}": b}

    x, y = ((data.x[:2_000] - data.x.mean()) / data.x.std()).astype(np.float32), data.y[:2_000]
    surfaces = {
        "squared error": lambda p: losses.squared_error(p[0] * x + p[1], y).mean(),
        "log loss": lambda p: losses.cross_entropy(p[0] * x + p[1], y).mean(),
    }
    plane = np.stack(np.meshgrid(np.linspace(-20, 30, 51), np.linspace(-20, 25, 46)), axis=-1)
    for name, surface in surfaces.items():
        curvatures = np.linalg.eigvalsh(jax.jit(jax.vmap(jax.hessian(surface)))(plane.reshape(-1, 2)))
        values[f"lowest curvature, {name}"] = float(curvatures.min())
    if figures:
        with common.figure(figures / "1-sigmoid.png", (11, 3.8), columns=2) as axes:
            for ax, title, model in zip(axes, ("Linear score", "Quadratic score"), (descent, quadratic), strict=True):
                ax.set_title(title)
                report.plot_sigmoid(model, data, ax).set(ylabel="probability of metal", xlim=(0, 10))
        with common.figure(
            figures / "2-loss-surfaces.png", (11, 4.6), columns=2, subplot_kw={"projection": "3d"}
        ) as axes:
            for ax, (name, surface) in zip(axes, surfaces.items(), strict=True):
                ax.plot_surface(
                    *np.moveaxis(plane, -1, 0), np.asarray(jax.vmap(jax.vmap(surface))(plane)), cmap="viridis"
                )
                ax.set(title=name, xlabel="a", ylabel="b")
                ax.view_init(28, 35)
    return values


def which_metal(metals: jclf.Dataset, quick: bool, store: Path, figures: Path | None) -> tuple[dict, pd.DataFrame]:
    data = posts_split(metals, np.char.lower(metals.classes[metals.y]))
    model = jclf.fit(data, POSTS_KNN)
    values = {"accuracy, k = 20": accuracy(model, data)}
    for query, shares in zip(QUERIES, model.predict_proba(np.array(QUERIES)), strict=True):
        values |= {f"vote at {query}: {model.classes[c]}": shares[c] for c in np.argsort(-shares) if shares[c]}

    every_k = jclf.sweep(data, jclf.grid(POSTS_KNN, k=range(1, 31 if quick else 51)), cv=5, out=store)
    plain = jclf.sweep(data, POSTS_KNN, cv=jclf.Folds(5, stratified=False), out=store)
    learning = jclf.sweep(data, POSTS_KNN, cv=5, train_sizes=TRAIN_SIZES, out=store)
    values |= {
        "5-fold accuracy, plain": 1 - plain.runs.error.mean(),
        "5-fold accuracy, stratified": 1 - every_k.summary().error[repr(POSTS_KNN)],
        "k chosen by validation": every_k.candidate().settings["k"],
        "accuracy, chosen k": 1 - every_k.best.error,
    }
    if figures:
        with common.figure(figures / "3-regions.png", (11, 8.5)) as ax:
            report.plot_regions(model, data, ax).set(xlabel="density, g/cm³", ylabel="conductivity, MS/m")
        with common.figure(figures / "4-queries.png", (13, 4.2), columns=3) as axes:
            for ax, query in zip(axes, QUERIES, strict=True):
                report.plot_neighbours(model, data, query, ax)
        with common.figure(figures / "5-validation-and-learning-curves.png", (11, 4), columns=2) as axes:
            report.plot_validation_curve(every_k.validation_curve("k"), axes[0])
            report.plot_learning_curve(learning.learning_curve(), axes[1])
        with common.figure(figures / "6-confusion.png", (9, 9)) as ax:
            report.plot_confusion(jclf.sweep(every_k.data, POSTS_KNN).confusion(), ax)
    curves = {"validation": every_k, "plain folds": plain, "learning": learning}
    return values, pd.concat(results.runs.assign(curve=name) for name, results in curves.items())


def train(folder: Path, quick: bool, author: Path | None) -> None:
    sources = {"simulated": (simulated.waste(rows=5_000 if quick else 66_000), simulated.metals())}
    if author:
        waste, metals = (jclf.load(author / name, target) for name, target in AUTHORS_FILES.items())
        sources["author's"] = waste, metals
    figures, runs = [], []
    for source, (waste, metals) in sources.items():
        note(f"Data: {source}")
        plots = folder if source == "simulated" else None
        knn_values, knn_runs = which_metal(metals, quick, folder / "store" / source.removesuffix("'s"), plots)
        values = {"metal or plastic": metal_or_plastic(waste, quick, plots), "27 metals": knn_values}
        if source == "simulated":
            values["metal or plastic"]["best possible accuracy (Bayes rate)"] = simulated.waste_bayes_accuracy()
            values["27 metals"]["best possible accuracy (Bayes rate)"] = simulated.metals_bayes_accuracy()
        rows = [(source, task, name, value) for task, own in values.items() for name, value in own.items()]
        figures.append(pd.DataFrame(rows, columns=["data", "task", "quantity", "value"]))
        runs.append(knn_runs.assign(data=source))
    common.save_records(folder, figures=figures, runs=runs)


def tabulate(folder: Path) -> None:
    figures, runs = (common.read_records(folder, name) for name in ("figures", "runs"))
    tables = {
        str(task).capitalize(): own.pivot_table("value", "quantity", "data").rename_axis(columns=None)
        for task, own in figures.groupby("task", sort=False)
    }
    learning = (
        runs[runs.curve == "learning"].assign(accuracy=1 - runs.error).rename(columns={"train_rows": "training rows"})
    )
    tables["Learning curve, k = 20: 5-fold accuracy"] = learning.pivot_table(
        "accuracy", "training rows", "data"
    ).rename_axis(columns=None)
    preface = (
        f"Written by `python -m experiments.walle` ({runs.versions.iloc[0]}; {runs.device.iloc[0]}). Accuracy is on "
        "the post's 20% test split, and cross-validation is within the other 80%. a and b are for standardised "
        "density. Queries are (density, conductivity). The author's samples are Jordan Moles's. The plots show "
        "simulated samples."
    )
    common.save_tables(folder, "Wall-E", preface, tables, digits=4)
    write_claims(folder.parent)


def main(
    quick: Quick = False,
    out: Out = None,
    tables_only: TablesOnly = False,
    author: Annotated[
        Path | None,
        typer.Option(help=f"The folder of {' and '.join(AUTHORS_FILES)}. Default: JCLF_DATA_DIR/walle, if present."),
    ] = None,
) -> None:
    with clean_exits():
        folder, usual = common.study_folder("walle", out, quick), data_dir() / "walle"
        if not tables_only:
            train(folder, quick, author or (usual if usual.is_dir() else None))
        tabulate(folder)
        note(f"Wrote {folder / 'README.md'}")


if __name__ == "__main__":
    typer.run(main)
