import os
import re
import shutil
import subprocess
from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import settings
from sklearn.datasets import load_iris

import jclf
from jclf.engine import jobs
from jclf.training import starts

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Each test process would reserve 75% of a GPU.

settings.register_profile("jclf", derandomize=True, deadline=None, database=None)
settings.load_profile("jclf")

jax.config.update("jax_numpy_rank_promotion", "raise")


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Pretrained features go to a cache that is not the user's. Their weights are too large to fetch each time."""
    from huggingface_hub.constants import HF_HOME

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", HF_HOME)
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def shared_programs(tmp_path_factory):
    """Many tests compile the same programs, so the workers of one run share them."""
    own = tmp_path_factory.getbasetemp()
    folder = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "compiled"
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_compilation_cache_max_size", 10**9)  # With a limit, JAX also locks the folder.
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


@pytest.fixture(scope="session")
def require():
    """Skip, with the reason, when something is absent. Where everything should be present, fail instead."""

    def check(condition, reason):
        if not condition:
            (pytest.fail if os.environ.get("JCLF_REQUIRE_ALL") else pytest.skip)(reason)

    return check


@pytest.fixture(scope="session")
def real_data(require):
    folder = os.environ.get("JCLF_DATA_DIR")

    def find(name):
        path = Path(folder or "", name).resolve()
        require(folder and path.exists(), f"{name} is not in JCLF_DATA_DIR")
        return path

    return find


@pytest.fixture(scope="session")
def iris():
    """Its rows are sorted by class."""
    table = load_iris(as_frame=True)
    return jclf.Dataset(table.data, table.target_names[table.target], name="iris")


@pytest.fixture(scope="session")
def rscript(require):
    """Run R code, and return the numbers that it prints."""
    require(shutil.which("Rscript"), "R is not installed (Debian: r-cran-nnet)")

    def run(code):
        done = subprocess.run(["Rscript", "-"], input=f"options(digits=17)\n{code}", text=True, capture_output=True)
        require("no package called" not in done.stderr, done.stderr)
        assert done.returncode == 0, done.stderr
        return np.array(done.stdout.split(), float)

    return run


@pytest.fixture
def trained(monkeypatch):
    """The keys of the runs that are trained, as opposed to read back."""
    keys, record = [], jobs._record
    monkeypatch.setattr(jobs, "_record", lambda key, *rest: keys.append(key) or record(key, *rest))
    return keys


@pytest.fixture
def compiled(caplog):
    """The names of the programs compiled so far in this test."""
    jax.clear_caches()
    starts._direct_init.cache_clear()
    jax.config.update("jax_log_compiles", True)
    yield lambda: re.findall(r"Finished XLA compilation of jit\((\w+)\)", caplog.text)
    jax.config.update("jax_log_compiles", False)


@pytest.fixture(scope="session")
def process_env(own_cache):
    """For child processes: the checkout on the path."""
    return os.environ | {"PYTHONPATH": str(Path(__file__).parents[1]), "MPLBACKEND": "agg"}
