"""The sets that `load` knows by name."""

import hashlib
from collections.abc import Callable
from functools import partial

import numpy as np

from jclf.data.dataset import Dataset
from jclf.errors import InputError
from jclf.readers.builtin.downloads import fetch
from jclf.readers.builtin.faces import faces
from jclf.readers.builtin.simulated import metals, waste
from jclf.readers.files import read_idx, reading

MNIST_URL = "https://storage.googleapis.com/cvdf-datasets/mnist/"
MNIST_SHA256 = {
    "train-images-idx3-ubyte.gz": "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
    "train-labels-idx1-ubyte.gz": "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
    "t10k-images-idx3-ubyte.gz": "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
    "t10k-labels-idx1-ubyte.gz": "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
}


def mnist() -> Dataset:
    """LeCun, Cortes and Burges's handwritten digits: 60,000 to train on and 10,000 to test."""
    x, y, x_test, y_test = map(_mnist_array, MNIST_SHA256)
    return Dataset(x, y.astype(np.int64), test=(x_test, y_test), name="mnist")


def digits() -> Dataset:
    """Alpaydin and Kaynak's 1,797 handwritten digits, 8 x 8 with values 0..16, from scikit-learn."""
    from sklearn.datasets import load_digits

    bundle = load_digits()
    return Dataset(bundle.images.astype(np.float32), bundle.target, name="digits")


BUILT_IN: dict[str, Callable[[], Dataset]] = {
    "mnist": mnist,
    "digits": digits,
    **{f"faces:{task}": partial(faces, task) for task in ("subject", "sunglasses", "pose", "expression")},
    "waste": waste,
    "metals": metals,
}


def is_built_in(source: object) -> bool:
    """Only a string can be a name: a `Path`, or "./digits", is a file or a folder."""
    return isinstance(source, str) and (source in BUILT_IN or source.startswith("tfds:"))


def load_built_in(name: str) -> Dataset:
    if name in BUILT_IN:
        return BUILT_IN[name]()
    from jclf.readers.builtin.tfds import load_tfds

    return load_tfds(name.removeprefix("tfds:"))


def _mnist_array(name: str) -> np.ndarray:
    path = fetch(f"mnist/{name}", [MNIST_URL + name], MNIST_SHA256[name])
    # Fashion-MNIST's files have the same names, and would otherwise pass for MNIST.
    with reading(path, "a file"), path.open("rb") as file:
        if hashlib.file_digest(file, "sha256").hexdigest() != MNIST_SHA256[name]:
            raise InputError(
                f"{path} does not match MNIST's checksum. Delete it, so that it is downloaded again. "
                "To read other IDX files, give the path of their folder."
            )
    return read_idx(path)
