"""The data that contenders share, as plain arrays."""

from pathlib import Path

import numpy as np

import jclf

FASHION = Path("/usr/share/datasets/fashion-mnist")
"""Where Debian's dataset-fashion-mnist puts it."""


def mnist_bytes() -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    data = jclf.load("mnist")
    assert data.test is not None
    return data.x, data.y, data.test.x, data.test.y


def mnist_floats() -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Pixels from 0 to 1 in float32, which is what the peers are fastest on."""
    x, y, test_x, test_y = mnist_bytes()
    return x / np.float32(255), y, test_x / np.float32(255), test_y
