"""The pretrained features of images. Each image goes through the network once, and then comes from a cache on disk."""

import hashlib
import os
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import cache
from pathlib import Path

import jax
import numpy as np
import platformdirs
from jaxtyping import Float, PyTree

from jclf.data.archive import npz_bytes, write_atomically
from jclf.data.dataset import Dataset
from jclf.data.queries import Queries
from jclf.data.schema import PRETRAINED_WIDTH, Schema
from jclf.errors import InputError
from jclf.fast.steering import wide_vectors
from jclf.pretrained import dinov2
from jclf.pretrained.weights import FOLDER_VARIABLE, WEIGHTS, read_weights
from jclf.readers import images
from jclf.readers.files import read_bytes, read_npz
from jclf.training.devices import full_precision
from jclf.training.programs import program
from jclf.training.progress import Progress
from jclf.training.workers import in_parallel

Picture = Path | np.ndarray
Features = Float[np.ndarray, "images 768"]
SHAPE = (dinov2.SIDE, dinov2.SIDE, 3)


def with_pretrained(data: Dataset, progress: bool = False) -> Dataset:
    """The data, and its test set, with their `pretrained` features."""
    if data.pretrained is None:
        if data.schema.image_shape and os.environ.get(FOLDER_VARIABLE):
            read_weights()  # The cache could hide a wrong folder until the first new image.
        data = data.replace(pretrained=pretrained_features(data.schema, data, progress))
    if data.test is not None and data.test.pretrained is None:
        data = data.replace(test=data.test.replace(pretrained=pretrained_features(data.schema, data.test, progress)))
    return data


def pretrained_features(schema: Schema, rows: Dataset | Queries, progress: bool = False) -> Features:
    return _features(pictures_of(schema, rows), schema.byte_valued, progress)


def pictures_of(schema: Schema, rows: Dataset | Queries) -> list[Picture]:
    """The files if the training images were shrunk from files, and otherwise the pixels."""
    if schema.image_shape is None:
        raise InputError('features="pretrained" is for images, and this data is a table.')
    if not schema.from_larger_files:
        return list(rows.x.reshape(len(rows), *schema.image_shape))
    if rows.files is None:
        raise InputError(
            "The pretrained features of the training images came from their files, at full size. Small arrays would "
            "give other features, so give these images as files too."
        )
    return list(rows.files["path"])


def _features(pictures: Sequence[Picture], byte_valued: bool, progress: bool) -> Features:
    features, missing = np.empty((len(pictures), PRETRAINED_WIDTH), np.float32), {}  # type: ignore[var-annotated]
    for row, picture in enumerate(pictures):
        path = _cache_file(picture, byte_valued)
        try:
            features[row] = read_npz(path)["features"]
        except InputError:  # It is new, or its file is damaged.
            missing.setdefault(path, []).append(row)
    if not missing:
        return features

    forward = network()

    def work_out(path: Path) -> None:
        """One image at a time, so that its features do not depend on which others there are."""
        rows = missing[path]
        features[rows] = forward(as_input(pictures[rows[0]], byte_valued))
        with suppress(OSError):  # The cache is a nicety, not a need.
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_atomically(path, npz_bytes({"features": features[rows[0]]}))
        bar.advance(1)

    with closing(Progress(len(missing), shown=progress, activity="Pretrained features")) as bar:
        in_parallel(work_out, list(missing))
    return features


def network() -> Callable[[Float[np.ndarray, "224 224 3"]], Float[np.ndarray, " 768"]]:
    variables = dinov2.as_variables(read_weights())
    return lambda picture: np.asarray(_forward(variables, picture[None]))[0]


@program(hints=wide_vectors)
@full_precision
def _forward(variables: PyTree, pixels: jax.Array) -> jax.Array:
    return dinov2.Dinov2().apply(variables, pixels / 255)


def as_input(picture: Picture, byte_valued: bool) -> Float[np.ndarray, "224 224 3"]:
    """Resized without cropping, with values from 0 to 255. An array on a scale of its own is stretched to that."""
    from PIL import Image

    if isinstance(picture, Path):
        with images.opened(picture) as image:
            return images.to_pixels(image, SHAPE).astype(np.float32)
    if not byte_valued:
        picture = 255 * (picture - picture.min()) / (np.ptp(picture) or 1)
    return images.to_pixels(Image.fromarray(picture.clip(0, 255).round().astype(np.uint8)), SHAPE).astype(np.float32)


def _cache_file(picture: Picture, byte_valued: bool) -> Path:
    """Named after the image's content, so that moving it costs nothing and editing it is noticed."""
    if isinstance(picture, Path):
        content = read_bytes(picture)
    else:
        content = f"{picture.shape}{byte_valued}".encode() + picture.astype(np.float64).tobytes()
    name = hashlib.sha256(content).hexdigest()[:32]
    return platformdirs.user_cache_path("jclf") / "features" / _maker() / f"{name}.npz"


@cache
def _maker() -> str:
    """A fingerprint of the weights, and of the code between an image and its features."""
    sources = b"".join(Path(file).read_bytes() for file in (__file__, dinov2.__file__, images.__file__))
    return hashlib.sha256(WEIGHTS["sha256"].encode() + sources).hexdigest()[:12]
