"""The benchmark table and plot, from the records of every JAX version."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.ticker import FormatStrFormatter

from experiments.benchmarks.harness import FLOAT32, LONG_CALL
from experiments.benchmarks.running import with_ratios
from experiments.common import PUBLISHED, figure
from jclf.report import to_markdown

METHOD = f"""Written by `python -m experiments.benchmarks`. Each contender runs in a process of its own with all the
cores, and they take turns. R's nnet can use only one, and on the small jobs scikit-learn also runs on one thread,
which can be faster. Settings that hold OpenBLAS to an old kernel are unset, and the kernels in use are listed.
"First" is the first call, with any compiling, and for the grids of 60 networks with
the imports too. "Later" is the median of the calls after it, of which a peer gets only one if its first takes
over {LONG_CALL} s.

Networks train at the default [precision](../../docs/methods.md#precision) unless marked, and their peers in float32.
scikit-learn has no arctan, so it runs tanh. Memory is the peak of the largest single process, data included, so it
understates a peer with two workers. "Of peak" is the work's main matrix products as a share of the float32 peak that
JAX reached in that run; bfloat16 and int8 products can pass 100%. Times on a shared machine are noisy: only ratios
within one run carry over."""
HEADLINES = (
    "72 MNIST networks",
    "60 networks on the census table",
    "20 neighbours, MNIST bytes",
    "5 folds of k = 1..100 on the metals",
    "5-fold logistic regression, digits",
)


def write_page(folder: Path) -> None:
    paths = sorted(folder.glob("jax-*.csv"), key=lambda path: [int(n) for n in path.stem[4:].split(".") if n.isdigit()])
    runs = {f"JAX {path.stem[4:]}": with_ratios(pd.read_csv(path)) for path in reversed(paths)}
    verdicts = {name: _against_fastest(records) for name, records in runs.items()}
    newest, ours = next(iter(verdicts.items()))
    targets = pd.DataFrame(
        {"target": ours.target.map("{:.2g}".format, na_action="ignore"), "fastest peer": ours.contender}
    )
    for name, own in verdicts.items():
        targets[name] = own.ratio.map("{:.2f}".format) + np.where(own.ratio < own.target, " (missed)", "")

    with figure(folder / "ratios.png", (10, 0.42 * len(ours) + 1.2)) as ax:
        places, height = np.arange(len(ours)), 0.8 / len(verdicts)
        for index, (name, own) in enumerate(verdicts.items()):
            ratios, tops = own.ratio.reindex(ours.index), places + index * height
            ax.barh(tops, ratios, height, align="edge", label=name)
            for top, ratio in zip(tops, ratios, strict=True):
                ax.annotate(_rounded(ratio), (1.01, top + height / 2), xycoords=ax.get_yaxis_transform(), va="center")
        ax.vlines(ours.target, places - 0.05, places + 0.85, color="black", label="target")
        ax.set(
            xscale="log",
            xlabel="times faster than the fastest peer",
            xlim=(min(0.5, ours.ratio.min() / 2), 2 * ours.ratio.max()),
        )
        ax.xaxis.set_major_formatter(FormatStrFormatter("%g"))
        ax.set_yticks(places + 0.4, ours.index)
        ax.invert_yaxis()
        ax.legend(frameon=False)

    parts = [f"# Benchmarks\n\n{METHOD}\n", f"## Times faster than the fastest peer\n\nTargets are for {newest}.\n"]
    parts += [to_markdown(targets), "![Speed ratios](ratios.png)\n"]
    for name, records in runs.items():
        run = records.iloc[0]
        parts += [
            f"## {name}\n\n{run.hardware}. Peak {run.peak_gflops:.0f} GFLOP/s. {run.versions}.\n",
            _details(records),
        ]
    if (folder / "memory.csv").exists():
        memory = to_markdown(pd.read_csv(folder / "memory.csv", index_col="work"))
        parts += ["## Memory\n\nFrom `python -m experiments.benchmarks.memory`, by the process's peak.\n", memory]
    (folder / "README.md").write_text("\n".join(parts), "utf-8")
    if folder.resolve() == PUBLISHED / "benchmarks":
        _write_headlines(ours)


def _write_headlines(verdicts: pd.DataFrame) -> None:
    """The table under Speed in the project's README."""
    readme = PUBLISHED.parent / "README.md"
    shown = verdicts[verdicts.index.isin(HEADLINES)]
    table = to_markdown(
        pd.DataFrame({"Times faster": shown.ratio.map(_rounded), "Than": shown.contender}).rename_axis("Work")
    )
    text = re.sub(r"\| Work \| Times faster .*\n(\|.*\n)+", lambda _: table, readme.read_text("utf-8"))
    readme.write_text(text, "utf-8")


def _rounded(ratio: float) -> str:
    return f"{ratio:.0f}" if ratio >= 10 else f"{ratio:.1f}"


def _against_fastest(records: pd.DataFrame) -> pd.DataFrame:
    """A row for each target: the ratio to the peer against which jclf does worst."""
    peers, rows = records[records.contender != FLOAT32].dropna(subset="ratio"), []
    in_float32 = records[records.contender == FLOAT32].set_index("work").later_s
    for work, own in peers.groupby("work", sort=False):
        fastest = own.loc[own.ratio.idxmin()]
        rows.append((work, fastest.contender, fastest.target, fastest.ratio))
        if pd.notna(fastest.first_target):
            rows.append((f"{work}, first call", fastest.contender, fastest.first_target, fastest.first_ratio))
        if work in in_float32:
            rows.append((f"{work}, in float32", fastest.contender, np.nan, fastest.later_s / in_float32[work]))
    return pd.DataFrame(rows, columns=["work", "contender", "target", "ratio"]).set_index("work")


def _details(records: pd.DataFrame) -> str:
    def text(column: str, style: str) -> pd.Series:
        return records[column].map(style.format, na_action="ignore")

    table = records[["work", "contender"]].assign(
        **{
            "work": records.work.where(~records.work.duplicated(), ""),
            "first, s": text("first_s", "{:.3g}"),
            "later, s": text("later_s", "{:.3g}"),
            "memory, MB": text("peak_mb", "{:,.0f}"),
            "of peak": text("share_of_peak", "{:.0%}"),
            "jclf's lead": text("ratio", "{:.2f}"),
            "BLAS kernel": records.get("blas"),
            "answers": records.evidence.where(records.agrees.ne(False), "DISAGREE: " + records.evidence),
        }
    )
    return to_markdown(table.set_index("work"))
