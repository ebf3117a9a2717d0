"""Check an accelerator against the CPU, time the main jobs on both, and run the paper's 100,000 steps if that is quick.

Without an accelerator, the CPU takes the accelerator's code path, which checks that path but says nothing of its speed.
"""

import os
import re
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Annotated, Any, NamedTuple
from unittest import mock

import numpy as np
import pandas as pd
import typer

import jclf
from experiments import common
from experiments.benchmarks.harness import Call, measure
from experiments.common import ACTIVATIONS, PAPER, Out, Quick
from experiments.mnist import AT_FULL_LENGTH, SIZES
from jclf.cli.process import clean_exits, note
from jclf.report.tables import network_errors


class Check(NamedTuple):
    data: str
    candidates: list[Any]
    seeds: int
    tolerance: float
    """The most by which a candidate's mean error or log loss may differ from the CPU's."""


def checks() -> dict[str, Check]:
    grid = partial(jclf.grid, hidden=SIZES, activation=ACTIVATIONS)
    adam = jclf.MLP(solver="adam", epochs=2, scale="none")
    return {
        "Minibatch networks in float32": Check("mnist", grid(adam, precision="float32"), 4, 0.002),
        "The same at the default precision": Check("mnist", grid(adam), 4, 0.01),
        "Full-batch descent, 50 steps": Check(
            "mnist", grid(PAPER, reduction="mean", learning_rate=0.2, epochs=50), 1, 0.001
        ),
        "Logistic regression": Check("mnist", [jclf.Logistic(scale="none")], 1, 0.002),
        "Neighbours, on bytes and on floats": Check("mnist", jclf.grid(jclf.KNN, scale=["none", "standard"]), 1, 0),
        "L-BFGS networks in 5 folds": Check("digits", grid(jclf.MLP, solver="lbfgs", epochs=15), 4, 0.005),
        "Annealed networks in 5 folds": Check(
            "digits", jclf.grid(jclf.AnnealedMLP, cycles=[2, 4], dropout=0.1), 4, 0.005
        ),
        "A convolutional network": Check("mnist", [jclf.ConvNet(epochs=1, precision="float32")], 2, 0.01),
        "Pretrained features of 100 images": Check("100 digits", [jclf.Logistic(features="pretrained")], 1, 0.002),
    }


def _sweeping(title: str, side: str, quick: bool) -> Call:
    import jax

    # This process is new, so JAX has yet to look for devices.
    os.environ["JCLF_ACCELERATOR_PATH"] = str(int(side == "device"))
    if side == "cpu":
        jax.config.update("jax_platforms", "cpu")
    name, candidates, seeds, _ = checks()[title]
    data = load(name, quick)

    def call() -> pd.DataFrame:
        """With an empty cache, or one side would get the other's pretrained features."""
        with tempfile.TemporaryDirectory() as cache, mock.patch("platformdirs.user_cache_path", lambda _: Path(cache)):
            return jclf.sweep(data, candidates, seeds=seeds, score_train=False, progress=False).runs

    return call


def load(name: str, quick: bool) -> jclf.Dataset:
    if name == "100 digits":
        return jclf.load("digits").subset(slice(100))
    return jclf.with_test_split(jclf.load("digits")) if quick and name == "mnist" else jclf.load(name)


def compare(title: str, quick: bool) -> dict[str, Any]:
    note(title)
    measured = measure({side: partial(_sweeping, title, side, quick) for side in ("cpu", "device")}, repeats=1)
    cpu, device = measured["cpu"], measured["device"]
    if cpu is None or device is None:
        raise jclf.InputError(f"{title} could not be run.")
    scores = [side.answer.groupby("model")[["error", "log_loss"]].mean().to_numpy() for side in (cpu, device)]
    gap, tolerance = float(np.abs(scores[0] - scores[1]).max()), checks()[title].tolerance
    row = {"job": title, "largest gap": gap, "allowed": tolerance, "agrees": "yes" if gap <= tolerance else "NO"}
    times = {"CPU, s": cpu.later, "device, s": device.later, "device's first call, s": device.first}
    return (
        row
        | {name: f"{seconds:.2f}" for name, seconds in times.items()}
        | device.answer.iloc[0][["device", "versions"]].to_dict()
    )


def at_full_length(data: jclf.Dataset, minutes: float) -> tuple[str, dict[str, pd.DataFrame]]:
    """A sentence on the paper's full-batch training, and its tables if there was time for them."""
    readings = {name: AT_FULL_LENGTH[f"full-{name}"] for name in ("sum", "mean")}

    def errors(network: jclf.MLP) -> pd.DataFrame:
        networks = jclf.grid(network, hidden=SIZES, activation=ACTIVATIONS)
        return network_errors(jclf.sweep(data, networks, score_train=False).runs)

    def seconds(epochs: int) -> float:
        began = time.perf_counter()
        errors(readings["mean"].with_settings(epochs=epochs))
        return time.perf_counter() - began

    _, short, long = map(seconds, (50, 50, 200))  # The first call compiles.
    needed = len(readings) * max(long - short, long / 10) / 150 * (PAPER.epochs or 0) / 60
    sentence = (
        f"The paper's 100,000 full-batch steps, on the summed and on the mean error, take about {needed:.0f} minutes"
    )
    if needed > minutes:
        return f"{sentence} here, going by 150 steps, so they were not run.", {}
    return f"{sentence} here.", {f"Error after 100,000 steps on the {name}": errors(n) for name, n in readings.items()}


def main(
    quick: Quick = False,
    out: Out = None,
    minutes: Annotated[float, typer.Option(help="The most to spend on the paper's 100,000 steps.")] = 15,
) -> None:
    """Compare this machine's accelerator with its CPU. It fails if their results differ."""
    with clean_exits():
        table = pd.DataFrame([compare(title, quick) for title in checks()]).set_index("job")
        device, versions = table.pop("device").iloc[0], table.pop("versions").iloc[0]
        on_paper, paper_tables = at_full_length(load("mnist", quick), 0 if quick else minutes)
        folder = common.study_folder("devices/" + re.sub(r"\W+", "-", device).lower(), out, quick)
        preface = (
            f"Written by `python -m experiments.devices` ({versions}). A gap is that between the device and the CPU in "
            "any candidate's mean error or log loss. Times are after compiling. "
            + "No accelerator was present, so the device is the CPU on the accelerator's code path. "
            * device.endswith("cpu")
            + on_paper
        )
        common.save_tables(folder, f"Device: {device}", preface, {"Against the CPU": table} | paper_tables, digits=5)
        note(f"{table.to_string()}\n{on_paper}\nWrote {folder / 'README.md'}")
    if (table.agrees == "NO").any():
        sys.exit("Some results differ from the CPU's.")


if __name__ == "__main__":
    typer.run(main)
