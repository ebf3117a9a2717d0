"""The accelerator's code path, taken on a CPU."""

import os
import threading
from dataclasses import replace

import jax
import numpy as np
import pandas as pd
import pytest

import jclf
from experiments import h100
from jclf.cli import process
from jclf.core.layers import Layers
from jclf.engine import hosts, schedule
from jclf.engine.schedule import Room, pending_jobs
from jclf.selection.sweep import make_plan
from jclf.training import devices, loop
from jclf.training.examples import Shape

PACKED = jclf.grid(jclf.MLP, hidden=[2, 5], solver="adam", batch_size=16, epochs=6, learning_rate=0.03)
KINDS = {
    "packed": PACKED,
    "early stopping": [network.with_settings(early_stopping=True, patience=2) for network in PACKED],
    "stops within a stride": jclf.grid(jclf.MLP, hidden=[2, 3], solver="gd", epochs=100, tolerance=0.02, patience=3),
    "l-bfgs": jclf.grid(jclf.MLP, hidden=[2, 3], epochs=10),
    "annealed": jclf.grid(jclf.AnnealedMLP, hidden=8, cycles=[2, 4], epochs=15, batch_size=32, dropout=0.1),
    "own module": [jclf.Network(Layers((4,), 3, jax.nn.tanh), epochs=4, batch_size=16)],
    "others": [jclf.Logistic(), jclf.Logistic(solver="gd", epochs=60), jclf.KNN(), jclf.Perceptron(epochs=3)],
}


@pytest.fixture
def accelerator(monkeypatch):
    monkeypatch.setenv("JCLF_ACCELERATOR_PATH", "1")


@pytest.mark.parametrize("kind", KINDS)
def test_folds_and_seeds_in_one_vmap_give_the_cpus_records(kind, iris, monkeypatch):
    expected, problems, advance = jclf.sweep(iris, KINDS[kind], seeds=2, cv=4, score_epochs=True), [], loop.advance
    monkeypatch.setenv("JCLF_ACCELERATOR_PATH", "1")
    monkeypatch.setattr(loop, "advance", lambda problem, *rest: problems.append(problem) or advance(problem, *rest))
    found = jclf.sweep(iris, KINDS[kind], seeds=2, cv=4, score_epochs=True)
    pd.testing.assert_frame_equal(found.runs, expected.runs, rtol=1e-3)
    assert all(problem.steps or problem.stride > 1 for problem in problems)
    if kind != "others":
        assert any(problem.has_folds for problem in problems)
        last = KINDS[kind][-1]
        pd.testing.assert_frame_equal(found.loss_curves(last), expected.loss_curves(last), rtol=1e-3)


def jobs_in(room, data, seeds, cv):
    jobs = list(pending_jobs(make_plan(data, PACKED, seeds, cv, "error"), {}, room))
    runs = [(split, seed) for job in jobs for split in job.splits for seed in job.seeds]
    assert len(runs) == len(set(runs)) == seeds * (cv if isinstance(cv, int) else 1)
    return jobs


@pytest.mark.parametrize(("room_for", "largest"), [(1_000, 60), (25, 24), (4, 4), (0, 1)])
def test_the_vmap_is_as_wide_as_free_memory_allows(iris, accelerator, room_for, largest):
    free_bytes = 2 * room_for * jclf.MLP.working_bytes(PACKED, Shape.of(iris))
    assert max(len(job.splits) * len(job.seeds) for job in jobs_in(Room(1, 1, free_bytes), iris, 12, 5)) == largest


@pytest.mark.parametrize("cv", [jclf.Holdout(), 2, 9])
def test_one_bundle_with_many_seeds_keeps_every_host_busy(iris, accelerator, cv):
    assert len(jobs_in(Room(workers=4, devices=2, free_bytes=10**10), iris, 64, cv)) >= 4


def test_running_out_of_memory_leads_to_smaller_jobs_and_the_same_records(iris, accelerator, monkeypatch):
    expected, start, room = jclf.sweep(iris, PACKED, seeds=3, cv=2).runs, loop.start, [2]

    def cramped(problem, keys, *rest):
        if len(keys) * (1 + problem.has_folds) > room[0]:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory while trying to allocate 9 bytes.")
        return start(problem, keys, *rest)

    monkeypatch.setattr(loop, "start", cramped)
    pd.testing.assert_frame_equal(jclf.sweep(iris, PACKED, seeds=3, cv=2).runs, expected, rtol=1e-4)
    room[0] = 0
    with pytest.raises(jclf.InputError, match=r"hidden=2.* does not fit in memory"):
        jclf.sweep(iris, PACKED, seeds=3, cv=2)


def test_host_jobs_run_while_the_device_is_busy(iris, accelerator, monkeypatch):
    fitted, overlapped, fit, start = threading.Event(), [], jclf.Logistic.fit, loop.start
    monkeypatch.setattr(jclf.Logistic, "fit", lambda *arguments: fitted.set() or fit(*arguments))
    monkeypatch.setattr(loop, "start", lambda *arguments: overlapped.append(fitted.wait(60)) or start(*arguments))
    jclf.sweep(iris, [*PACKED, jclf.Logistic()], cv=jclf.Holdout())
    assert overlapped == [True]


def test_a_grid_of_many_bundles_goes_through_its_splits_in_waves(iris):
    """Otherwise each program would be dropped before the next split needed it."""
    networks = jclf.grid(jclf.MLP, hidden=range(1, 31), dropout=0.1)
    jobs = list(pending_jobs(make_plan(iris, [*networks, jclf.KNN()], 1, 3, "error"), {}, Room(2, 1, 10**9)))
    assert len(jobs) == 3 * 31
    for network in networks:
        places = np.flatnonzero([job.bundle == [network] for job in jobs])
        assert len({job.bundle[0] for job in jobs[places[0] : places[-1]]}) <= schedule.BUNDLES_IN_A_WAVE + 1


@pytest.mark.parametrize(
    ("message", "is_memory"),
    [
        ("INTERNAL: Failed to launch: Out of memory", True),
        ("NOT_FOUND: All configs failed during profiling", True),
        ("INTERNAL: Failed to load in-memory CUBIN", False),
        ("the column 'out of memory' is blank", False),
    ],
)
def test_running_out_of_memory_is_known_under_its_other_names(message, is_memory):
    assert devices.is_out_of_memory(jax.errors.JaxRuntimeError(message)) == is_memory


def test_convolutions_never_share_a_vmap(accelerator):
    plan = make_plan(jclf.load("digits"), [jclf.ConvNet()], 2, 3, "error")
    assert [(len(job.splits), len(job.seeds)) for job in pending_jobs(plan, {}, Room(1, 1, 10**11))] == [(1, 1)] * 6


def test_a_minibatch_program_has_only_its_outer_loop_of_unknown_length(iris, accelerator):
    _, arguments = h100.first_job(iris, PACKED, seeds=2)
    assert h100.unknown_loops(loop.advance.jitted(*arguments).lower(*arguments).compile().as_text()) == 1
    traced = replace(arguments[0], steps=None), *arguments[1:]
    assert h100.unknown_loops(loop.advance.jitted(*traced).lower(*traced).compile().as_text()) == 2


def test_slurm_needs_srun_and_a_task_with_one_card_takes_that_one(monkeypatch):
    asked = []
    monkeypatch.setattr(jax.distributed, "initialize", lambda **options: asked.append(options["local_device_ids"]))
    monkeypatch.setattr(jax.config, "update", lambda *_: None)
    monkeypatch.setattr(os, "environ", {"SLURM_JOB_ID": "7", "JAX_COMPILATION_CACHE_DIR": ""})
    with pytest.raises(jclf.InputError, match="only under srun"):
        process.start_jax("slurm")
    for visible in ("3", "0,1"):
        os.environ.update(dict.fromkeys(process.SLURM, "1"), CUDA_VISIBLE_DEVICES=visible)
        process.start_jax("slurm")
    assert asked == [[0], None]


def test_hosts_with_unequal_devices_are_refused(monkeypatch):
    monkeypatch.setattr(jax, "process_count", lambda: 2)
    monkeypatch.setattr(jax, "local_devices", lambda host: [None] * (1 + host))
    with pytest.raises(jclf.InputError, match="from 1 to 2 devices"):
        hosts.pooled([])
