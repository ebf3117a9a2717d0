"""The whole command, with no flags but the target, on data that is no ordinary table: images, text and genes."""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import time
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
import typer
from huggingface_hub.constants import HF_HOME

import jclf
from experiments import common
from experiments.benchmarks.inputs import FASHION
from experiments.claims import write_claims
from experiments.common import Out, Quick, TablesOnly
from jclf.cli.process import clean_exits, note
from jclf.engine.records import environment
from jclf.readers.builtin.downloads import data_dir


def command(arguments: list[Any], scratch: Path) -> dict[str, Any]:
    """With nothing compiled and no features cached. The weights are not downloaded again."""
    caches, began = {"XDG_CACHE_HOME": str(scratch / "cache"), "HF_HOME": HF_HOME}, time.perf_counter()
    line = [sys.executable, "-m", "jclf", "sweep", *arguments, "--json", "--out", scratch / "out"]
    answer = json.loads(subprocess.check_output(line, env=os.environ | caches))
    seconds, best = time.perf_counter() - began, answer["best"]
    low, high = best["interval"]
    figures = {"error": best["error"], "low": low, "high": high, "guessing": answer["baseline"], "seconds": seconds}
    return {"rows": answer["rows"], **figures, "best single model": best["single"] or best["model"]}


def train(folder: Path, fashion: Path, quick: bool) -> None:
    store, more = folder / "store", data_dir() / "more"
    shutil.rmtree(store, ignore_errors=True)  # Resuming would make the times wrong.
    cases: dict[str, list] = {
        "ants and bees": [store / "ants_bees"],
        "faces:pose": ["faces:pose"],
        "faces:sunglasses": ["faces:sunglasses"],
        "MNIST": ["mnist"],
        "Fashion-MNIST": [fashion],
        "text messages": [more / "sms.csv.gz", "--target", "type", "--keep", "text"],
        "gene expression": [more / "khan.csv.gz"],
    }
    if quick:
        cases = {"gene expression": [*cases["gene expression"], "--model", "knn"]}
    elif not fashion.is_dir():
        raise jclf.InputError(f"There is no {fashion}. Name the folder of Fashion-MNIST's IDX files in --fashion.")
    else:
        with tarfile.open(data_dir() / "photos" / "ants_bees.tar.gz") as archive:
            archive.extractall(store, filter="data")
    rows = [{"data": name} | command(line, store / str(number)) for number, (name, line) in enumerate(cases.items())]
    device, versions = environment()
    common.save_records(folder, commands=[pd.DataFrame(rows).assign(versions=versions, device=device)])


def tabulate(folder: Path) -> None:
    records = common.read_records(folder, "commands").set_index("data")
    preface = (
        f"Written by `python -m experiments.defaults` ({records.versions.iloc[0]}; {records.device.iloc[0]}). Each row "
        "is one `jclf sweep`, from its start to its report, with empty caches but with the weights at hand. `low` and "
        "`high` are the 95% interval. MNIST and Fashion-MNIST are scored on their test sets, and the faces on people "
        "who were held out. The text messages get `--keep text`. The photographs are the ImageNet subset of PyTorch's "
        "transfer-learning tutorial, which the pretrained network has probably seen, though without labels. "
        "Fashion-MNIST is by Xiao, Rasul and Vollgraf, the messages by Almeida and Gómez Hidalgo (UCI), and the genes "
        "by Khan et al. (2001)."
    )
    table = records.drop(columns=["versions", "device"]).assign(seconds=records.seconds.round().astype(int))
    common.save_tables(folder, "The default command on images, text and genes", preface, {"Errors": table}, digits=4)
    write_claims(folder.parent)


def main(
    fashion: Annotated[Path, typer.Option(help="The folder of Fashion-MNIST's IDX files.", metavar="DIR")] = FASHION,
    quick: Quick = False,
    out: Out = None,
    tables_only: TablesOnly = False,
) -> None:
    with clean_exits():
        folder = common.study_folder("defaults", out, quick)
        if not tables_only:
            train(folder, fashion, quick)
        tabulate(folder)
        note(f"Wrote {folder / 'README.md'}")


if __name__ == "__main__":
    typer.run(main)
