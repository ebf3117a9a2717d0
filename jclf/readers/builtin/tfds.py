"""Image-classification sets from TensorFlow Datasets, through the extra `jclf[tfds]`."""

import sys
from contextlib import redirect_stdout
from typing import Any

import numpy as np
import platformdirs

from jclf.data import limits
from jclf.data.dataset import Dataset
from jclf.data.wording import Note
from jclf.errors import InputError
from jclf.readers.builtin.downloads import data_dir
from jclf.readers.images import MAX_SIDE, shrunk, to_pixels


def load_tfds(name: str) -> Dataset:
    """The train split, with the test split (or else the validation split) as its test set."""
    builder, image_key, label_key = _prepare(name)
    height, width, channels = builder.info.features[image_key].shape
    size = shrunk((height, width)) if height and width else (MAX_SIDE, MAX_SIDE)
    shape = size if channels == 1 else (*size, 3)
    class_names = np.array(builder.info.features[label_key].names)
    if all(label.isdecimal() for label in class_names):
        class_names = class_names.astype(np.int64)

    def read(split: str) -> tuple[np.ndarray, np.ndarray] | None:
        count = builder.info.splits[split].num_examples
        limits.check_cells(count, int(np.prod(shape)), f"tfds:{name}", "Choose a smaller set.")
        x, y = np.empty((count, *shape), np.uint8), np.empty(count, np.int64)
        for row, example in enumerate(_examples(builder, split)):
            x[row], y[row] = _fit(example[image_key], shape), example[label_key]
        labelled = y >= 0  # Some sets withhold their test labels, as -1.
        return (x[labelled], class_names[y[labelled]]) if labelled.any() else None

    splits = builder.info.splits
    if "train" not in splits or (train := read("train")) is None:
        raise InputError(f"tfds:{name} has no labelled train split. Its splits are {', '.join(splits)}.")
    test = next(filter(None, (read(split) for split in ("test", "validation") if split in splits)), None)
    data = Dataset(*train, test=test, name=f"tfds:{name}")
    if size == (height, width):
        return data
    note = Note("resized", f"Resized the images to {size[1]} pixels wide by {size[0]} high.")
    return data.replace(notes=(*data.notes, note))


def _prepare(name: str) -> tuple[Any, str, str]:
    """The set's builder, ready to read, and the keys of its image and its label."""
    try:
        import tensorflow_datasets as tfds
    except ImportError as error:
        raise InputError(
            f"tfds:{name} needs the extra jclf[tfds]. In jclf's folder, run: pip install '.[tfds]'"
        ) from error

    try:
        builder = tfds.builder(name)
        # A prepared set has one file format, so preparing it in the user's own folder could spoil it for them.
        if not builder.is_prepared():
            builder = tfds.builder(name, data_dir=platformdirs.user_cache_path("jclf") / "tfds")
    except ValueError as error:
        raise InputError(f"TensorFlow Datasets cannot find {name!r}. See its catalogue for the names.") from error
    keys = builder.info.supervised_keys or ("image", "label")
    features = builder.info.features
    kinds = [features[key] if isinstance(key, str) and key in features else None for key in keys]
    if len(keys) != 2 or not all(map(isinstance, kinds, (tfds.features.Image, tfds.features.ClassLabel), strict=True)):
        raise InputError(f"tfds:{name} is not an image-classification set: it lacks an image or a class.")

    local_files = data_dir() / builder.name
    config = tfds.download.DownloadConfig(manual_dir=local_files, try_download_gcs=False)
    try:
        with redirect_stdout(sys.stderr):  # It prints its progress, and standard output is for results.
            builder.download_and_prepare(download_config=config)
    except Exception as error:
        raise InputError(
            f"TensorFlow Datasets could not prepare {name!r}: {error}\n"
            f"Offline, put the set's original files in {local_files}."
        ) from error
    return builder, *keys


def _examples(builder: Any, split: str) -> Any:
    if builder.info.file_format is None or builder.info.file_format.value == "tfrecord":
        return builder.as_dataset(split=split).as_numpy_iterator()
    return builder.as_data_source(split=split)


def _fit(pixels: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    from PIL import Image

    pixels = pixels[..., 0] if pixels.shape[-1] == 1 else pixels
    if pixels.shape == shape and pixels.dtype == np.uint8:
        return pixels
    return to_pixels(Image.fromarray(pixels), shape).round().astype(np.uint8)
