"""What the studies share: their options, their records, and writing tables and figures."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import combinations
from pathlib import Path
from typing import Annotated, Any

import jax
import numpy as np
import pandas as pd
import typer
from matplotlib.figure import Figure

import jclf
from jclf.core.layers import as_layers, initial_layers
from jclf.report import plot_images, plot_validation_curve, to_csv, to_latex, to_markdown
from jclf.report.text import latex_text

PUBLISHED = Path(__file__).resolve().parents[1] / "results"
Quick = Annotated[bool, typer.Option("--quick", help="A short run that shows the outputs. It goes to quick-results/.")]
Out = Annotated[Path | None, typer.Option(help="The folder to write into. Default: results/.", metavar="DIR")]
TablesOnly = Annotated[
    bool, typer.Option("--tables-only", help="Remake the tables from the records, with no training.")
]

ACTIVATIONS = ("logistic", "arctan")
PAPER = jclf.MLP(
    solver="gd",
    learning_rate=0.001,
    epochs=100_000,
    l2=0,
    reduction="sum",
    init_range=0.5,
    scale="none",
    patience=None,
    precision="float32",
)
"""The paper's training, taken literally, on pixels divided by 255."""


def study_folder(name: str, out: Path | None, quick: bool, own: bool = False) -> Path:
    """`own` is for a run with other data or settings than the published one."""
    root = out or (Path("quick-results") if quick else Path("own-results") if own else PUBLISHED)
    if (quick or own) and PUBLISHED in (root.resolve(), *root.resolve().parents):
        raise jclf.InputError("A quick or altered run must not overwrite the published results. Choose another --out.")
    (root / name).mkdir(parents=True, exist_ok=True)
    return root / name


def save_records(folder: Path, **records: list[pd.DataFrame]) -> None:
    for name, parts in records.items():
        table = pd.concat(parts).dropna(axis="columns", how="all").round(6)
        (folder / f"{name}.csv").write_text(to_csv(table), "utf-8")


def read_records(folder: Path, name: str) -> pd.DataFrame:
    if not (folder / f"{name}.csv").exists():
        raise jclf.InputError(f"There is no {name}.csv in {folder}. Run the study first.")
    counts = dict.fromkeys(["hidden", "k", "against_hidden"], "Int64")
    return pd.read_csv(folder / f"{name}.csv", dtype=counts | {"true": str, "predicted": str})


def save_tables(folder: Path, title: str, preface: str, tables: Mapping[str, pd.DataFrame], digits: int = 3) -> None:
    markdown = "".join(f"\n## {caption}\n\n{to_markdown(table, digits)}" for caption, table in tables.items())
    pictures = "".join(f"\n![{path.stem.replace('-', ' ')}]({path.name})\n" for path in sorted(folder.glob("*.png")))
    figures = f"\n## Figures\n{pictures}" if pictures else ""
    (folder / "README.md").write_text(f"# {title}\n\n{preface}\n{markdown}{figures}", "utf-8")
    latex = (
        f"\\begin{{table}}\n\\centering\n\\caption{{{latex_text(caption)}}}\n{to_latex(table, digits)}\\end{{table}}\n"
        for caption, table in tables.items()
    )
    (folder / "tables.tex").write_text("\n".join(latex), "utf-8")


@contextmanager
def figure(path: Path, size: tuple[float, float], rows: int = 1, columns: int = 1, **options: Any) -> Iterator[Any]:
    sheet = Figure(figsize=size, layout="constrained")
    yield sheet.subplots(rows, columns, **options)
    sheet.savefig(path, dpi=100)
    if suffix := os.environ.get("JCLF_FIGURES"):  # pdf or svg, for a paper
        sheet.savefig(path.with_suffix(f".{suffix}"))


def networks_in(results: jclf.Results) -> list[jclf.MLP]:
    return [candidate for candidate in results.candidates if isinstance(candidate, jclf.MLP)]


def network(results: jclf.Results, hidden: int, activation: str) -> jclf.MLP:
    return next(n for n in networks_in(results) if (n.hidden, n.activation) == (hidden, activation))


def confusion_records(results: jclf.Results) -> pd.DataFrame:
    """The non-zero counts of every network and seed."""
    tables = {
        (n.hidden, n.activation, seed): results.confusion(n, seed).stack()
        for n in networks_in(results)
        for seed in results.seeds
    }
    return pd.concat(tables, names=["hidden", "activation", "seed"]).rename("rows").reset_index().query("rows > 0")


def comparison_records(results: jclf.Results) -> pd.DataFrame:
    """Paired differences in error, for networks that differ in size only or in activation only."""
    rows = [
        (a.hidden, a.activation, b.hidden, b.activation, *results.difference(a, b))
        for a, b in combinations(networks_in(results), 2)
        if a.hidden == b.hidden or a.activation == b.activation
    ]
    names = ["hidden", "activation", "against_hidden", "against_activation", "difference", "low", "high"]
    return pd.DataFrame(rows, columns=names)


def confusion_table(counts: pd.DataFrame, hidden: int, *activations: str) -> pd.DataFrame:
    """For seed 0, as the paper shows single runs. Several activations are stacked."""
    classes, own = sorted(set(counts.true)), counts[(counts.hidden == hidden) & (counts.seed == 0)]
    tables = {}
    for activation in activations:
        part = own[own.activation == activation]
        tables[activation] = jclf.confusion_table(
            part.true.repeat(part.rows), part.predicted.repeat(part.rows), classes
        )
    return pd.concat(tables, names=["activation"]) if len(tables) > 1 else tables[activations[0]]


def baseline_table(runs: pd.DataFrame) -> pd.DataFrame:
    by_seed = runs[runs.kind != "MLP"].groupby(["model", "seed"], sort=False)[["error", "train_error"]].mean()
    by_model = by_seed.groupby("model", sort=False)
    return pd.DataFrame(
        {"held-out": by_model.error.mean(), "sd": by_model.error.std(), "train": by_model.train_error.mean()}
    )


def comparison_table(comparisons: pd.DataFrame) -> pd.DataFrame:
    """By size: logistic minus arctan, and each activation minus its largest network."""
    text = comparisons.apply(lambda c: f"{c.difference:+.3f} ({c.low:+.3f} to {c.high:+.3f})", axis=1)
    table = comparisons.assign(text=text).set_index("hidden")
    columns = {"logistic minus arctan": table.text[table.activation != table.against_activation]}
    largest = table.against_hidden.max()
    for activation in ACTIVATIONS:
        same = (table.activation == activation) & (table.against_activation == activation)
        columns[f"{activation}, minus {largest} units"] = table.text[same & (table.against_hidden == largest)]
    return pd.DataFrame(columns).rename_axis("hidden units")


def images_of(data: jclf.Dataset, rows: Any) -> np.ndarray:
    return data.x[rows].reshape(-1, *data.schema.image_shape or ())


def draw_predictions(results: jclf.Results, hidden: int, path: Path, shown: int = 10) -> None:
    """The first held-out images of each class, whether right or wrong, under each activation."""
    with figure(path, (11, 1.6 * shown / 10 * 2 + 0.6), rows=2) as axes:
        for ax, activation in zip(axes, ACTIVATIONS, strict=True):
            rows = results.predictions(network(results, hidden, activation))
            rows = rows.iloc[rows.groupby("true").cumcount().to_numpy().argsort(kind="stable")[:shown]]
            captions = [
                f"{p}\n{'correct' if p == t else f'WRONG ({t})'}"
                for p, t in zip(rows.predicted, rows.true, strict=True)
            ]
            plot_images(images_of(results.scored, rows.row), captions, ax=ax, wrong=list(rows.predicted != rows.true))
            ax.set_title(f"Predicted by {hidden} {activation} unit{'s' * (hidden > 1)}")


def draw_errors(results: jclf.Results, title: str, ax: Any) -> None:
    ax.set_title(title)
    plot_validation_curve(results.validation_curve("hidden"), ax)


def draw_weights(data: jclf.Dataset, candidate: jclf.MLP, axes: Any) -> None:
    """The first layer as trained, and what training added to the random start, which otherwise hides it."""
    kernel = as_layers(jclf.fit(data, candidate).flax()[1])[0].kernel
    start = initial_layers(jax.random.key(0), (*kernel.shape, 1), candidate.init_range)[0].kernel
    for ax, weights, title in zip(
        axes, (kernel, kernel - start), ("First-layer weights", "Their change in training"), strict=True
    ):
        plot_images(weights.T.reshape(-1, *data.schema.image_shape or ()), signed=True, ax=ax)
        ax.set_title(f"{title}: {candidate.hidden} {candidate.activation} units")
