"""Why do logistic and arctan units differ? Log how saturated they are, and how large their gradient is, by epoch."""

import math
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import typer
from scipy import stats

import jclf
from experiments import common
from experiments.claims import write_claims
from experiments.common import Out, Quick, TablesOnly
from jclf.cli.process import clean_exits, note
from jclf.core import Activation, Batch, Layers, losses
from jclf.core.activations import ACTIVATIONS

SLOPE = 2 / math.pi
UNITS = {
    "logistic": ACTIVATIONS["logistic"],
    "arctan": ACTIVATIONS["arctan"],
    # The logistic curve with arctan's range and slope at 0. Only its tails still differ from arctan's.
    "stretched logistic": Activation(
        "stretched", lambda z: jnp.tanh(SLOPE * z), lambda z: SLOPE / jnp.cosh(SLOPE * z) ** 2
    ),
}
STARTS = {"the paper's ±0.5": 0.5, "±2": 2.0}
HIDDEN, EPOCHS, SEEDS = 10, 30, 10
MEASURES = {
    "held_out_error": "test error",
    "saturated": "share saturated",
    "flat": "share flat",
    "gradient": "first layer's gradient",
}


def watching(unit: Activation) -> Callable:
    """The usual objective, which also logs the state of the hidden units."""

    def objective(apply: Callable, params: dict, batch: Batch, key: jax.Array) -> tuple[jax.Array, dict]:
        def mean_loss(params: dict) -> jax.Array:
            return batch.weights @ losses.cross_entropy(apply(params, batch.x), batch.y)

        first = params["Dense_0"]
        sums = batch.x @ first["kernel"] + first["bias"][None]
        slopes = unit.derivative(sums) / unit.derivative(jnp.zeros(()))
        gradient = optax.tree.norm(jax.grad(mean_loss)(params)["Dense_0"])
        return mean_loss(params), {
            "saturated": (slopes < 0.1).mean(),
            "flat": (slopes < 0.01).mean(),
            "gradient": gradient,
        }

    return objective


def train(folder: Path, quick: bool) -> None:
    images = jclf.load("mnist")
    assert images.test is not None
    rows = slice(3_000 if quick else None)
    test = images.test.x[rows] / np.float32(255), images.test.y[rows]
    data = jclf.Dataset(images.x[rows] / np.float32(255), images.y[rows], test=test, independent_rows=True)
    networks = {
        (start, name): jclf.Network(
            Layers((HIDDEN,), 10, unit.function, init_range=init_range),
            optax.sgd,
            learning_rate=0.1,  # type: ignore[call-arg]  # the paper's 0.001 on the sum of 100 errors
            objective=watching(unit),
            batch_size=100,
            epochs=3 if quick else EPOCHS,
            scale="none",
            precision="float32",
        )
        for start, init_range in STARTS.items()
        for name, unit in UNITS.items()
    }
    options: dict = {"score_epochs": True, "score_train": False, "out": folder / "store"}
    results = jclf.sweep(data, list(networks.values()), seeds=2 if quick else SEEDS, **options)
    curves = [
        results.loss_curves(network).assign(start=start, unit=name) for (start, name), network in networks.items()
    ]
    common.save_records(folder, curves=curves)


def tabulate(folder: Path) -> None:
    curves = common.read_records(folder, "curves")
    with common.figure(folder / "by-epoch.png", (12, 5.5), len(STARTS), len(MEASURES), sharex=True) as axes:
        for row, (start, own) in zip(axes, curves.groupby("start", sort=False), strict=True):
            for ax, (measure, name) in zip(row, MEASURES.items(), strict=True):
                for unit, lines in own.groupby("unit", sort=False):
                    by_epoch = lines.groupby("epoch")[measure]
                    mean, sd = by_epoch.mean(), by_epoch.std()
                    ax.plot(mean, label=unit)
                    ax.fill_between(mean.index, mean - sd, mean + sd, alpha=0.15)
                ax.set(
                    title=f"{name}\nfrom {start}", ylim=(0, None), xlabel="epoch" if start == list(STARTS)[-1] else ""
                )
        axes[0, 0].legend()

    ends = curves[curves.epoch.isin([1, curves.epoch.max()])]
    cells = ends.groupby(["start", "epoch", "unit"], sort=False)[list(MEASURES)]
    means = cells.agg(lambda values: f"{values.mean():.3f} ± {values.std():.3f}").sort_index(
        level=[0, 1], sort_remaining=False
    )
    errors = ends.pivot(index="seed", columns=["start", "epoch", "unit"], values="held_out_error")
    gaps = {
        (start, epoch): {
            f"{unit} minus arctan": _paired(errors[start, epoch, unit], errors[start, epoch, "arctan"])
            for unit in UNITS
            if unit != "arctan"
        }
        for start, epoch in means.index.droplevel("unit").unique()
    }
    preface = (
        f"Written by `python -m experiments.saturation`. Networks of {HIDDEN} units learn MNIST as in the paper, in "
        f"batches of 100, with {curves.seed.nunique()} seeds. A seed gives each kind of unit the same starting weights "
        "and the same batches. On an image, a unit is *saturated* if its slope is under a tenth of that at 0, and "
        "*flat* if it is under a hundredth. The gradient is the length of the first layer's. Those three are means "
        "over an epoch's steps, and ± is the standard deviation over seeds.\n\n"
        "Arctan differs from the logistic in two ways: it is centred and steeper at 0, and its slope falls as 1/z² and "
        "not as e⁻ᶻ. The *stretched logistic*, tanh(2z/π), has the first and not the second. So what it shares with "
        "arctan comes from the middle of the curve, and what it shares with the logistic from the tails."
    )
    tables = {
        "After the first and the last epoch": means.rename(columns=MEASURES),
        "Differences in test error, with 95% intervals over seeds": pd.DataFrame(gaps).T.rename_axis(
            ["start", "epoch"]
        ),
    }
    common.save_tables(folder, "Why logistic and arctan units differ", preface, tables)
    write_claims(folder.parent)


def _paired(one: pd.Series, other: pd.Series) -> str:
    low, high = stats.ttest_rel(one, other).confidence_interval()
    return f"{(one - other).mean():+.3f} ({low:+.3f} to {high:+.3f})"


def main(quick: Quick = False, out: Out = None, tables_only: TablesOnly = False) -> None:
    with clean_exits():
        folder = common.study_folder("saturation", out, quick)
        if not tables_only:
            train(folder, quick)
        tabulate(folder)
        note(f"Wrote {folder / 'README.md'}")


if __name__ == "__main__":
    typer.run(main)
