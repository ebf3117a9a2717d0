"""Run benchmarks and turn their measurements into records."""

import platform
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from experiments.benchmarks.growth import GROWTH
from experiments.benchmarks.harness import Call, Timed, Work, measure

PACKAGES = ("jax", "scikit-learn", "scikit-learn-intelex", "faiss-cpu", "scipy", "numpy")


def _probe() -> Call:
    """The best float32 product that JAX manages here, and what "here" is."""
    import jax

    from jclf.training import devices

    square = jax.jit(devices.full_precision(lambda a: a @ a))
    matrix = jax.numpy.ones((2048, 2048))

    def call() -> Timed:
        seconds = []
        for _ in range(20):
            began = time.perf_counter()
            square(matrix).block_until_ready()
            seconds.append(time.perf_counter() - began)
        return Timed(min(seconds), f"{devices.cores()} cores of {_processor()}; JAX device: {devices.describe()}")

    return call


def _processor() -> str:
    with suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        return next(line.split(": ")[1] for line in lines if line.startswith("model name"))
    return platform.machine()


def describe_run() -> dict[str, Any]:
    probe = measure({"jclf": _probe}, repeats=0)["jclf"]
    assert probe is not None
    installed = {distribution.name.replace("_", "-"): distribution.version for distribution in metadata.distributions()}
    versions = ", ".join(f"{name} {installed[name]}" for name in PACKAGES if name in installed)
    return {
        "jax": installed["jax"],
        "hardware": probe.answer,
        "versions": f"Python {platform.python_version()}, {versions}",
        "peak_gflops": 2 * 2048**3 / probe.later / 1e9,
    }


def compare(works: Mapping[str, Work], repeats: int, peak_gflops: float) -> Iterator[dict[str, Any]]:
    for work in works.values():
        print(work.title, file=sys.stderr)
        measured = measure(work.contenders, repeats)
        ours = measured["jclf"]
        print(*(f"  {name}: {m.later:.3g} s" for name, m in measured.items() if m), sep="\n", file=sys.stderr)
        for name, result in measured.items():
            row = {"work": work.title, "contender": name, "target": work.target, "first_target": work.first_call_target}
            if result is None or ours is None:
                yield row | {"evidence": "absent"}
                continue
            agrees, evidence = (True, "") if name == "jclf" else work.agreement(ours.answer, result.answer)
            share = work.flops / result.later / 1e9 / peak_gflops if work.flops else np.nan
            times = {
                "first_s": result.first,
                "later_s": result.later,
                "peak_mb": result.peak_mb,
                "share_of_peak": share,
            }
            yield row | times | {"agrees": bool(agrees), "evidence": evidence, "blas": result.blas}


def grow() -> Iterator[dict[str, Any]]:
    for title, sizes in GROWTH.items():
        print(title, file=sys.stderr)
        for scale, contender in zip(("1x", "10x"), sizes, strict=True):
            if result := measure({"jclf": contender}, repeats=1)["jclf"]:
                yield {
                    "work": title,
                    "contender": scale,
                    "first_s": result.first,
                    "later_s": result.later,
                    "peak_mb": result.peak_mb,
                }


def with_ratios(records: pd.DataFrame) -> pd.DataFrame:
    """How many times faster jclf is than each peer: in later calls, and first call against first call."""
    ours = records[records.contender == "jclf"].set_index("work")
    peer = records.contender != "jclf"
    return records.assign(
        ratio=(records.later_s / records.work.map(ours.later_s)).where(peer),
        first_ratio=(records.first_s / records.work.map(ours.first_s)).where(peer),
    )


def show(records: pd.DataFrame) -> None:
    """Print the records. A speed means nothing if the answers differ, so that is a failure."""
    columns = [
        "work",
        "contender",
        "first_s",
        "later_s",
        "peak_mb",
        "share_of_peak",
        "first_ratio",
        "ratio",
        "evidence",
    ]
    print(with_ratios(records).reindex(columns=columns).to_string(index=False, na_rep="", float_format="{:.4g}".format))
    if "agrees" in records and records.agrees.eq(False).any():
        sys.exit("Some answers disagree.")
