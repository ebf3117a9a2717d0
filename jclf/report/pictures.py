"""Users' images as they are shown, with or without a map of what mattered."""

import io
from pathlib import Path

import numpy as np
from jaxtyping import Float
from PIL import Image, ImageOps

from jclf.data.dataset import Dataset
from jclf.data.queries import Queries
from jclf.data.schema import Schema
from jclf.readers import images

SIDE = 168
FOR, AGAINST = (230, 30, 20), (20, 90, 255)


def picture_of(schema: Schema, rows: Dataset | Queries, row: int) -> np.ndarray:
    """From its file, if the model's own copy was shrunk."""
    if schema.from_larger_files and rows.files is not None and Path(rows.files["path"][row]).is_file():
        with images.opened(Path(rows.files["path"][row])) as image:
            return images.to_pixels(image, (SIDE, SIDE, 3))
    return rows.x[row].reshape(schema.image_shape or ())


def as_image(pixels: np.ndarray) -> Image.Image:
    shades = (pixels - float(pixels.min())) / (float(np.ptp(pixels)) or 1)
    image = Image.fromarray((255 * shades).astype(np.uint8)).convert("RGB")
    return ImageOps.contain(image, (SIDE, SIDE), Image.Resampling.NEAREST)


def with_map(pixels: np.ndarray, shares: Float[np.ndarray, "height width"]) -> Image.Image:
    """In grey, and tinted red where it speaks for the class and blue where against, each image to its own scale."""
    grey = as_image(pixels).convert("L").convert("RGB")
    colours = Image.fromarray(np.where(shares[:, :, None] > 0, FOR, AGAINST).astype(np.uint8))
    strength = Image.fromarray((150 * np.abs(shares) / (np.abs(shares).max() or 1)).astype(np.uint8))
    colours, strength = (part.resize(grey.size, Image.Resampling.NEAREST) for part in (colours, strength))
    return Image.composite(colours, grey, strength)


def png_bytes(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "PNG")
    return buffer.getvalue()


def explained_picture(schema: Schema, images: Queries, row: int, shares: np.ndarray) -> Image.Image:
    """An image under the map of its row of `Model.explain`, which ends in the baseline."""
    return with_map(picture_of(schema, images, row), shares[:-1].reshape((schema.image_shape or ())[:2]))
