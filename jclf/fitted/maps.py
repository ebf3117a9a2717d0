"""Which parts of an image mattered: Shapley values of its patches, against the mean training image."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from jclf.data.queries import Queries
from jclf.data.schema import Schema
from jclf.fitted.shapley import shapley_values
from jclf.pretrained import features as pretrained
from jclf.training.examples import Labels, Probabilities

ACROSS, ORDERS = 7, 8
PRETRAINED_ACROSS = 4
"""Each mixture then takes a pass through the pretrained network, so there are fewer patches, in one order."""


def explain_images(
    features: str,
    predict: Callable[[np.ndarray], Probabilities],
    schema: Schema,
    images: Queries,
    classes: Labels,
    mean: Float[np.ndarray, "1 values"],
    orders: int,
) -> pd.DataFrame:
    """A column for each pixel, with an equal part of its patch's share. `predict` takes a model's `features`."""
    assert schema.image_shape is not None
    owners = _patches(schema.image_shape, ACROSS if features == "pixels" else PRETRAINED_ACROSS)
    if features == "pixels":
        mean = mean.round().astype(np.uint8) if images.x.dtype == np.uint8 else mean
        shares, baseline = shapley_values(predict, images.x, classes, mean, owners.ravel(), ORDERS * orders)
    else:
        shares, baseline = _through_the_network(features, predict, schema, images, classes, mean, orders)
    grid = owners.reshape(*schema.image_shape[:2], -1)[:, :, 0]
    by_pixel = (shares / np.bincount(grid.ravel())[None, :])[:, grid.ravel()]
    table = pd.DataFrame(by_pixel, columns=[f"pixel{index}" for index in range(grid.size)])
    return table.assign(baseline=baseline)


def _through_the_network(
    features: str, predict: Callable, schema: Schema, images: Queries, classes: Labels, mean: np.ndarray, orders: int
) -> tuple[np.ndarray, np.ndarray]:
    """A row is then an image twice over: its pixels, and the larger copy that the network sees."""
    assert schema.image_shape is not None
    network, width = pretrained.network(), schema.width

    def twice(pixels: np.ndarray, picture: pretrained.Picture) -> np.ndarray:
        return np.append(pixels, pretrained.as_input(picture, schema.byte_valued))[None].astype(np.float32)

    def predict_both(rows: np.ndarray) -> Probabilities:
        seen = np.array([network(row[width:].reshape(pretrained.SHAPE)) for row in rows])
        return predict(np.hstack([rows[:, :width], seen]) if features == "both" else seen)

    across = min(PRETRAINED_ACROSS, *schema.image_shape[:2])
    owners = np.append(_patches(schema.image_shape, across), _patches(pretrained.SHAPE, across))
    against, pictures = twice(mean, mean.reshape(schema.image_shape)), pretrained.pictures_of(schema, images)
    by_image = [
        shapley_values(predict_both, twice(images.x[row], picture), classes[[row]], against, owners, orders)
        for row, picture in enumerate(pictures)
    ]
    shares, baselines = map(np.concatenate, zip(*by_image, strict=True))
    return shares, baselines


def _patches(shape: tuple[int, ...], across: int) -> Int[np.ndarray, "height width *colour"]:
    """The patch of each value of an image, in a square grid with up to this many on a side."""
    across = min(across, *shape[:2])
    down, right = (np.arange(side) * across // side for side in shape[:2])
    grid = down[:, None] * across + right[None, :]
    return np.broadcast_to(grid[:, :, None], shape) if len(shape) == 3 else grid
