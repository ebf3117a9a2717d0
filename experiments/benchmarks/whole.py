"""What a user waits for: the whole default command, beside an earlier commit and five folds of CatBoost."""

import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import typer
from sklearn.datasets import make_classification

from experiments import common
from experiments.benchmarks.running import describe_run
from experiments.common import Out, TablesOnly
from jclf.cli.process import clean_exits, note
from jclf.readers.builtin.downloads import data_dir

ROOT, EARLIER, CATBOOST = Path(__file__).resolve().parents[2], "d4d9fc9", "CatBoost"
SHAPES = ((100, 5_000), (20_000, 20), (200_000, 20), (1_000_000, 20))
SMALL_ROWS, MOST_ROWS_FOR_PEERS, CATBOOST_SECONDS = 2_000, 200_000, 120
PHASES = ["imports", "reading", "sweep", "refit and report", "compiling"]


def process(arguments: list[Any], folder: Path, cache: str, limit: float = 7200) -> dict[str, Any]:
    """One whole process: its time, peak memory, error and any phases."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS")}
    environment |= {"PYTHONPATH": str(folder), "JAX_COMPILATION_CACHE_DIR": cache}
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as log:
        began, command = time.perf_counter(), [sys.executable, "-m", *map(str, arguments)]
        child = subprocess.Popen(command, cwd=folder, env=environment, stdout=out, stderr=log)
        timer = threading.Timer(limit, child.kill)
        timer.start()
        _, status, usage = os.wait4(child.pid, 0)
        timer.cancel()
        found = {"seconds": time.perf_counter() - began, "MB": usage.ru_maxrss / 1e3}
        out.seek(0), log.seek(0)
        if found["seconds"] >= limit:
            return found | {"cut_short": True}
        if status:
            raise RuntimeError(log.read())
        phases = [json.loads(line) for line in log if line.startswith('{"')]
        return found | {"cut_short": False, "error": json.load(out)["best"]["error"]} | (phases[-1] if phases else {})


def cases(scratch: Path, only: str) -> Iterator[tuple[str, str, int, Any]]:
    """A name, its group, its rows, and what to give the command."""
    for path in sorted((data_dir() / "suite").resolve().glob("*.csv.gz")):
        if re.search(only, name := path.name.partition(".")[0]) or re.search(only, "suite"):
            yield name, "suite", len(pd.read_csv(path)), path
    for rows, columns in SHAPES:
        if re.search(only, name := f"{rows:,} x {columns:,}"):
            x, y = make_classification(rows, columns, n_informative=10, n_clusters_per_class=3, random_state=1)
            pd.DataFrame(x.round(4)).add_prefix("v").assign(y=y).to_csv(scratch / "table.csv", index=False)
            np.savez(scratch / "table.npz", x=x.round(4), y=y)
            yield name, "simulated", rows, scratch / ("table.npz" if columns > rows else "table.csv")
    for name, rows in (("digits", 1_797), ("mnist", 70_000)):
        if re.search(only, name):
            yield name, "images", rows, name


def timings(scratch: Path, only: str) -> Iterator[dict[str, Any]]:
    archive = subprocess.run(["git", "archive", EARLIER, "jclf"], cwd=ROOT, check=True, capture_output=True).stdout
    subprocess.run(["tar", "-x", "-C", scratch], input=archive, check=True)
    for name, group, rows, source in cases(scratch, only):
        note(name)
        where, has_peers = {"data": name, "group": group, "rows": rows}, rows <= MOST_ROWS_FOR_PEERS
        versions = [("jclf", "experiments.benchmarks.phases", ROOT), *[(EARLIER, "jclf", scratch)] * has_peers]
        for contender, module, folder in versions:
            cache = tempfile.mkdtemp(dir=scratch)
            for state in ["empty", *["warm"] * (rows < SMALL_ROWS and group == "suite")]:
                with tempfile.TemporaryDirectory() as out:
                    found = process([module, "sweep", source, "--json", "--out", out], folder, cache)
                yield where | {"contender": contender, "cache": state} | found
        if has_peers and group != "images":
            table = scratch / "table.csv" if group == "simulated" else source
            found = process(["experiments.benchmarks.catboost_script", table], ROOT, "", CATBOOST_SECONDS)
            yield where | {"contender": CATBOOST, "cache": "empty"} | found


def tabulate(folder: Path) -> None:
    records = common.read_records(folder, "times")
    seconds = records.pivot_table("seconds", ["group", "cache", "data"], "contender", sort=False)
    ratios = seconds.drop(columns="jclf").div(seconds.jclf, axis=0)
    over_suite = np.exp(np.log(ratios.query("group == 'suite'")).groupby("cache").mean())
    others = ratios.query("group != 'suite'").droplevel(["group", "cache"]).dropna(how="all")
    over_suite = over_suite.rename({"empty": "The suite", "warm": "Its small tables, with a warm cache"})
    ours = records[records.contender == "jclf"].set_index(["data", "cache"])
    by_data = records[records.cache == "empty"].pivot_table(["seconds", "error"], "data", "contender", sort=False)
    cut_short = ", ".join(records[records.cut_short].data)
    preface = (
        f"Written by `python -m experiments.benchmarks.whole`. {'; '.join(records.machine.unique())}.\n\n"
        "Each figure is one whole process with a new output folder, and with an empty compilation cache unless marked. "
        "The contenders take turns on each data set. The suite's ratios are geometric means over its tables, of which "
        f"the small have under {SMALL_ROWS:,} rows. jclf was developed on the suite. CatBoost has folds of its own, "
        f"and makes no final model or report. It is stopped after {CATBOOST_SECONDS} s"
        + (f", which understates its time on: {cut_short}. " if cut_short else ". ")
        + f"The wide table is given to jclf as an array, because {EARLIER} takes over six minutes to read it as CSV. "
        + "Compiling is part of the other phases, and is summed over the cores."
    )
    tables = {
        "How many times faster jclf is": pd.concat([over_suite, others]).rename_axis(index="data", columns=None),
        "Seconds and errors": by_data.set_axis([f"{who}: {what}" for what, who in by_data.columns], axis=1),
        "jclf's seconds by phase, and its peak memory": ours[["seconds", *PHASES]]
        .round(1)
        .astype(str)
        .assign(MB=ours.MB.astype(int)),
    }
    common.save_tables(folder, "The whole command", preface, tables)


def main(
    only: Annotated[str, typer.Option(help="Rerun only the data whose names match this, or 'suite'.")] = "",
    out: Out = None,
    tables_only: TablesOnly = False,
) -> None:
    with clean_exits(), tempfile.TemporaryDirectory() as scratch:
        folder = common.study_folder("benchmarks/command", out, quick=False)
        if not tables_only:
            run = describe_run()
            anew = pd.DataFrame(timings(Path(scratch), only)).assign(machine=f"{run['hardware']}; JAX {run['jax']}")
            kept = common.read_records(folder, "times") if only and (folder / "times.csv").exists() else anew
            common.save_records(folder, times=[kept[~kept.data.isin(anew.data)], anew])
        tabulate(folder)
        note(f"Wrote {folder / 'README.md'}")


if __name__ == "__main__":
    typer.run(main)
