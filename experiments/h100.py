"""Compile the main programs for an H100, with no GPU present, and look for two faults that would show only there.

A GPU returns to the host on every pass of a loop whose length is unknown, so only a program's outermost loop may be
one. And jobs are sized by an estimate of their memory, which must not be under what the compiler plans.
docs/devices.md says what to install.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from importlib import metadata
from pathlib import Path
from typing import Annotated, Any
from unittest import mock

import jax
import numpy as np
import pandas as pd
import typer
from jax.experimental import topologies
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import jclf
from experiments import common
from experiments.common import Out
from experiments.devices import checks, load
from jclf.cli.process import clean_exits, note
from jclf.engine import bundles, jobs
from jclf.fast import steering
from jclf.models.trainable import Trainable
from jclf.training import devices, loop
from jclf.training.examples import Shape

H100_BYTES = 60_000_000_000
"""What JAX reserves of its 80 GB."""


class CaughtError(Exception):
    """Carries the first job of a sweep, and the arguments of its loop, out of that sweep."""


def first_job(data: jclf.Dataset, candidates: list[Any], seeds: int) -> tuple[Any, tuple] | None:
    """As it would be on an accelerator. Nothing is trained. None if the sweep has no training loop."""
    started: list[Any] = []

    def noting(bundle: Any, own_jobs: Any) -> Any:
        started.append(bundle)
        return bundles.evaluate(bundle, own_jobs)

    def catch(*arguments: Any) -> None:
        raise CaughtError(started[0], arguments)

    changes = [
        (loop, "advance", catch),
        (jobs, "evaluate", noting),
        (devices, "free_bytes", lambda mesh: H100_BYTES),
        (steering, "has_fast_bfloat16", lambda: True),
        (steering, "with_fast_convolutions", lambda step: step),
    ]
    with ExitStack() as stack:
        for module, name, value in changes:
            stack.enter_context(mock.patch.object(module, name, value))
        try:
            jclf.sweep(data, candidates, seeds=seeds, score_train=False, progress=False)
        except CaughtError as caught:
            return caught.args[0], caught.args[1]
    return None


def compiled_for(device: Any, problem: loop.Problem, seeds: loop.SeedState, first: Any, last: Any, _: Mesh) -> Any:
    mesh = Mesh(np.array([device]), (devices.AXIS,))

    def outline(leaf: Any) -> jax.ShapeDtypeStruct:
        kind = jax.typeof(leaf)
        return jax.ShapeDtypeStruct(kind.shape, kind.dtype, sharding=NamedSharding(mesh, PartitionSpec()))

    arguments = *jax.tree.map(outline, (problem, seeds, first, last)), mesh
    return loop.advance.jitted(*arguments).lower(*arguments).compile()


def unknown_loops(program: str) -> int:
    return sum(" while(" in line and "known_trip_count" not in line for line in program.splitlines())


def examine(device: Any) -> Iterator[dict[str, Any]]:
    for title, (name, candidates, seeds, _) in checks().items():
        if not isinstance(candidates[0], Trainable | jclf.Logistic) or candidates[0].features != "pixels":
            continue
        note(title)
        data = load(name, quick=False)
        if job := first_job(data, candidates, seeds):
            (bundle, arguments), shape = job, Shape.of(data)
            program = compiled_for(device, *arguments)
            (problem, state), memory = arguments[:2], program.memory_analysis()
            runs = len(state.key) * (len(problem.data.y) if problem.has_folds else 1)
            needed = memory.temp_size_in_bytes + sum(leaf.nbytes for leaf in jax.tree.leaves(state._replace(key=None)))
            estimate = bundle[0].working_bytes(bundle, shape) if isinstance(bundle[0], Trainable) else np.nan
            yield {
                "job": title,
                "runs at once": runs,
                "inner loops of unknown length": unknown_loops(program.as_text()) - 1,
                "MB a run": needed / runs / 1e6,
                "estimated": estimate / 1e6,
            }


def main(
    target: Annotated[Path, typer.Argument(help="XLA's description of the card, as a .txtpb file.")], out: Out = None
) -> None:
    """Compile for an H100. It fails on an inner loop of unknown length, or on too low an estimate of memory."""
    os.environ["JCLF_ACCELERATOR_PATH"] = "1"
    os.environ["JAX_SKIP_CUDA_CONSTRAINTS_CHECK"] = "1"
    jax.config.update("jax_platforms", "cpu")
    with clean_exits():
        if not any(own.name.replace("_", "-") == "jax-cuda13-pjrt" for own in metadata.distributions()):
            raise jclf.InputError("This needs JAX's CUDA 13 plugin. See docs/devices.md.")
        jax.devices()  # which loads the plugin
        topology = topologies.get_topology_desc("h100", "cuda", target_config=target.read_text(), topology="1x1x1")
        table = pd.DataFrame(examine(topology.devices[0])).set_index("job")
        preface = (
            f"Written by `python -m experiments.h100` (jax {jax.__version__}). Each job's training loop was compiled "
            "for an H100, and **not run**, so this says nothing of speed. Memory is the compiler's plan, "
            "without the rows."
        )
        folder = common.study_folder("devices/h100-compiled", out, quick=False)
        common.save_tables(folder, "Compiled for an H100", preface, {"The training loops": table}, digits=1)
        note(table.to_string())
    if table["inner loops of unknown length"].any() or (table["MB a run"] > table.estimated).any():
        sys.exit("A program has an inner loop of unknown length, or needs more memory than was estimated.")


if __name__ == "__main__":
    typer.run(main)
