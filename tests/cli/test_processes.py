"""What takes real processes: kills, Ctrl-C, several devices and several hosts. Servers stay on loopback."""

import os
import signal
import socket
import stat
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jclf
from jclf.cli.process import start_jax

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX signals")
GRID = "--model knn,mlp --k 1,5 --hidden 2,4 --solver adam --epochs 20 --seeds 5 --folds 3"


@pytest.fixture(scope="module")
def start(tmp_path_factory, process_env):
    table = tmp_path_factory.mktemp("data") / "table.csv"
    x = np.random.default_rng(0).normal(size=(400, 3))
    pd.DataFrame(x, columns=list("abc")).assign(y=x[:, 0] * x[:, 1] > 0).to_csv(table, index=False)
    children = []

    def launch(out, options=GRID, **environment):
        command = [sys.executable, "-m", "jclf", "sweep", table, "--out", out, *options.split()]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        # A test runner in the background may ignore SIGINT, and children inherit that.
        heed = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
        children.append(subprocess.Popen(command, env=process_env | environment, preexec_fn=heed, **pipes))
        return children[-1]

    yield launch
    for child in children:
        child.kill()


def finished(child, out):
    _, errors = child.communicate(timeout=300)
    assert child.returncode == 0, errors
    return pd.read_csv(out / "runs.csv")


def wait_for_files(child, out, count):
    while len(list(out.glob("jclf-store/runs-*.npz"))) < count:
        assert child.poll() is None, child.communicate()[1]
        time.sleep(0.002)


@pytest.fixture(scope="module")
def unbroken(start, tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken")
    return finished(start(out), out)


def assert_same_up_to_rounding(runs, unbroken):
    pd.testing.assert_frame_equal(runs.drop(columns="device"), unbroken.drop(columns="device"), rtol=1e-4)


@pytest.mark.parametrize("files", [1, 7, 18])
def test_a_killed_sweep_resumes_to_the_same_records(start, unbroken, tmp_path, files):
    child = start(tmp_path)
    wait_for_files(child, tmp_path, files)
    child.kill()
    child.wait()
    assert not (tmp_path / "report.html").exists()
    kept = {path: path.stat().st_mtime_ns for path in tmp_path.glob("jclf-store/runs-*.npz")}
    pd.testing.assert_frame_equal(finished(start(tmp_path), tmp_path), unbroken, check_exact=True)
    assert all(path.stat().st_mtime_ns == written for path, written in kept.items())


def test_ctrl_c_stops_a_loop_that_would_run_for_hours(process_env):
    script = """if True:
        import jclf, signal, threading, os
        signal.signal(signal.SIGINT, signal.default_int_handler)
        from jclf.cli.process import clean_exits
        data, endless = jclf.load("waste"), jclf.MLP(solver="gd", epochs=10**9, patience=None)
        jclf.sweep(data, jclf.grid(endless, epochs=2))  # compiled now, so the signal finds the loop running
        threading.Timer(3, os.kill, (os.getpid(), signal.SIGINT)).start()
        with clean_exits():
            jclf.sweep(data, endless)"""
    done = subprocess.run([sys.executable, "-c", script], env=process_env, capture_output=True, text=True, timeout=200)
    assert done.returncode == 130
    assert "same command resumes" in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(("seeds", "path"), [(5, "0"), (2, "0"), (5, "1")], ids=["uneven", "two teams", "accelerator"])
def test_four_devices_give_the_single_device_records(start, unbroken, tmp_path, seeds, path):
    four = {"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu", "JCLF_ACCELERATOR_PATH": path}
    runs = finished(start(tmp_path, f"{GRID} --seeds {seeds}", **four), tmp_path)
    assert set(runs.device) == {"4 x cpu"}
    assert_same_up_to_rounding(runs, unbroken[unbroken.seed < seeds].reset_index(drop=True))


def test_queries_are_sharded_over_four_devices(process_env):
    script = """if True:
        import jclf, numpy as np
        from scipy.spatial.distance import cdist
        from jclf.fast import scan
        seen, lowest = set(), scan.lowest_scores
        scan.lowest_scores = lambda queries, *rest: seen.update(queries.rows.devices()) or lowest(queries, *rest)
        queries, x = np.split(np.random.default_rng(0).normal(size=(4301, 20)), [1301])
        found = jclf.fit(jclf.Dataset(x, x[:, 0] > 0), jclf.KNN(3, scale="none")).neighbours(queries)
        print(len(seen), np.array_equal(found.indices, cdist(queries, x).argsort()[:, :3]))"""
    environment = process_env | {"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True, timeout=200)
    assert done.stdout.split() == ["4", "True"], done.stderr


@pytest.fixture
def start_two(start):
    if not socket.gethostbyname(socket.gethostname()).startswith("127."):
        pytest.skip("JAX's CPU collectives use this host's name, which does not resolve to loopback")

    def launch(out, options=GRID, **environment):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        return [
            start(out, f"{options} --hosts 127.0.0.1:{port},2,{host}", JAX_PLATFORMS="cpu", **environment)
            for host in (0, 1)
        ]

    return launch


@pytest.mark.parametrize("path", ["0", "1"], ids=["cpu", "accelerator"])
def test_two_hosts_give_the_single_device_records_and_one_writes(start_two, unbroken, tmp_path, path):
    first, second = start_two(tmp_path, JCLF_ACCELERATOR_PATH=path)
    assert "Best:" not in second.communicate(timeout=300)[0]
    assert second.returncode == 0
    assert_same_up_to_rounding(finished(first, tmp_path), unbroken)


def test_a_host_can_leave_while_the_first_is_still_writing(start_two, tmp_path):
    """A hook holds the first host at the door of its report until the test lets it in."""
    (tmp_path / "sitecustomize.py").write_text(
        "import os, sys, time\n"
        "def wait(event, arguments):\n"
        "    while event == 'import' and arguments[0] == 'jclf.report.html' and not os.path.exists(__file__ + '.go'):\n"
        "        time.sleep(0.1)\n"
        "sys.addaudithook(wait)"
    )
    first, second = start_two(tmp_path / "out", PYTHONPATH=f"{tmp_path}{os.pathsep}{Path(__file__).parents[2]}")
    assert second.wait(timeout=200) == 0
    assert first.poll() is None
    (tmp_path / "sitecustomize.py.go").touch()
    assert len(finished(first, tmp_path / "out"))


def test_sigterm_ends_a_host(start_two, tmp_path):
    first, second = start_two(tmp_path)
    wait_for_files(first, tmp_path, 1)
    second.terminate()
    assert second.wait(timeout=60) == -signal.SIGTERM


@pytest.mark.parametrize(("resolves_to", "bound"), [("127.0.1.1", "[::]:7"), ("10.1.2.3", "a:7"), ("127.0.0.1", "a:7")])
def test_the_coordinator_listens_where_other_hosts_can_reach_it(resolves_to, bound, monkeypatch):
    calls = []
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", "")
    monkeypatch.setattr("jax.config.update", lambda *_: None)
    monkeypatch.setattr("jax.distributed.initialize", lambda *_, **options: calls.append(options))
    monkeypatch.setattr(socket, "gethostbyname", lambda _: resolves_to)
    start_jax("a:7,2,0")
    assert calls[0]["coordinator_bind_address"] == bound


def test_a_lost_host_ends_the_job_which_then_resumes(start_two, unbroken, tmp_path):
    first, second = start_two(tmp_path)
    wait_for_files(first, tmp_path, 1)
    second.kill()
    assert "Lost contact with another host" in first.communicate(timeout=200)[1]
    assert first.returncode == 1
    assert_same_up_to_rounding(finished(start_two(tmp_path)[0], tmp_path), unbroken)


@pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME places the cache on Linux only")
def test_the_compilation_cache_is_private(unbroken, process_env):
    cache = Path(process_env["XDG_CACHE_HOME"], "jclf", "compiled")
    assert stat.S_IMODE(cache.stat().st_mode) == 0o700
    assert any("advance" in path.name for path in cache.iterdir())


@pytest.mark.parametrize("arguments", ["--help", "sweep --help", "predict --help"])
def test_help_does_not_import_jax(process_env, arguments):
    command = [sys.executable, "-X", "importtime", "-m", "jclf", *arguments.split()]
    done = subprocess.run(command, env=process_env, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "Usage: jclf" in done.stdout
    assert "typer" in imported
    assert not imported & {"jax", "pandas", "matplotlib"}


def test_the_library_changes_no_jax_setting(process_env):
    script = """if True:
        import jax, flax.linen, optax
        before = dict(jax.config.values)
        import jclf
        jclf.sweep(jclf.load("waste"), jclf.Logistic()).best
        print(before == dict(jax.config.values))"""
    assert (
        subprocess.run([sys.executable, "-c", script], env=process_env, capture_output=True, text=True).stdout
        == "True\n"
    )


@pytest.mark.parametrize("unbuffered", ["1", ""])
def test_predictions_cut_short_by_a_full_disk_are_a_failure(tmp_path, process_env, unbuffered):
    import resource

    saved = Path(__file__).parents[1] / "format1"
    command = [sys.executable, "-m", "jclf", "predict", saved / "logistic.npz", saved / "rows.csv"]
    with (tmp_path / "out.csv").open("wb") as out:
        done = subprocess.run(
            command,
            stdout=out,
            stderr=subprocess.PIPE,
            env=process_env | {"PYTHONUNBUFFERED": unbuffered, "PYTHONDONTWRITEBYTECODE": "1"},
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (300, 300)),
        )
    assert (done.returncode, (tmp_path / "out.csv").stat().st_size) == (1, 300)
    assert b"incomplete" in done.stderr


OWN_NETWORK = """if True:
    import sys, flax.linen as nn, jclf, optax

    class Own(nn.Module):
        @nn.compact
        def __call__(self, x, train=False):
            x = nn.BatchNorm(use_running_average=not train, momentum=0.5)(nn.Conv(2, (3, 3), use_bias=False)(x))
            return nn.Dense(10)(nn.Dropout(0.2, deterministic=not train)(nn.tanh(x).reshape(len(x), -1)))

    network = jclf.Network(Own(), optax.sgd(0.1, momentum=0.5), epochs=2)
    jclf.sweep(jclf.load("digits"), network, seeds=4, cv=3, out=sys.argv[1]).runs.to_csv(sys.argv[1] + "/runs.csv")"""


def test_a_network_gives_the_same_on_four_devices_and_after_a_kill(process_env, tmp_path):
    def launch(name, **environment):
        command = [sys.executable, "-c", OWN_NETWORK, tmp_path / name]
        return subprocess.Popen(command, env=process_env | environment, stderr=subprocess.PIPE, text=True)

    unbroken = finished(launch("one"), tmp_path / "one")
    sharded = finished(launch("four", XLA_FLAGS="--xla_force_host_platform_device_count=4"), tmp_path / "four")
    assert sharded.device[0].startswith("4 x")
    assert_same_up_to_rounding(sharded, unbroken)
    child = launch("killed")
    wait_for_files(child, tmp_path / "killed", 1)
    child.kill()
    child.communicate()
    pd.testing.assert_frame_equal(finished(launch("killed"), tmp_path / "killed"), unbroken, check_exact=True)
    assert len(jclf.read_runs(tmp_path / "killed")) == len(unbroken)  # so the second process reused the first's
