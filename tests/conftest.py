import os
from pathlib import Path

import jax
import pytest
from hypothesis import settings

settings.register_profile("jclf", derandomize=True, deadline=None, database=None)
settings.load_profile("jclf")

jax.config.update("jax_numpy_rank_promotion", "raise")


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
