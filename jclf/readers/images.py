"""Image files of any size and colour mode, as one array of values from 0 to 255."""

import warnings
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Real

from jclf.data import limits
from jclf.data.wording import Note, counted, listing
from jclf.errors import InputError
from jclf.readers.files import read_bytes, reading

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_SIDE = 64
"""Larger images are shrunk until their longer side is this. Models of pixels gain nothing from more."""
SUFFIXES = {".png", ".jpg", ".jpeg", ".pgm", ".ppm", ".pbm", ".pnm", ".bmp", ".gif", ".tif", ".tiff", ".webp"}
UNREAD = (".heic", ".heif")
_GREY_MODES = {"1", "L", "LA", "F", "I", "I;16", "I;16B", "I;16L"}
_EXIF_ORIENTATION, _QUARTER_TURNS = 0x0112, {5, 6, 7, 8}


@dataclass(frozen=True)
class ImageFiles:
    paths: list[Path]
    names: np.ndarray
    """The paths relative to the folder."""
    labels: np.ndarray
    """The subfolder that holds each image, or None for one that lies loose."""
    notes: list[Note]

    @property
    def subjects(self) -> np.ndarray | None:
        """For CLASS/PERSON/image, the person. An image directly under its class is a subject to itself."""
        paths = [name.split("/") for name in self.names]
        if all(len(parts) < 3 for parts in paths):
            return None
        return np.array([parts[1] if len(parts) > 2 else "/".join(parts) for parts in paths])


def find_images(folder: Path) -> ImageFiles:
    """The images at any depth under a folder, in path order."""
    names: list[Path] = []
    strays: list[Path] = []
    with reading(folder, "a folder"):
        for path in _walk(folder):
            name = path.relative_to(folder)
            hidden = any(part.startswith((".", "__MACOSX")) for part in name.parts)
            (names if path.suffix.lower() in SUFFIXES and not hidden else strays).append(name)
    refuse_unread([folder / stray for stray in strays if not stray.name.startswith(".")])
    if not names:
        raise InputError(
            f"{folder} holds no images (PNG, JPEG, PGM...). A folder needs a subfolder of images for each "
            "class. For a table, give the path of the file itself."
        )
    notes = []
    if strays:
        examples = listing((stray.as_posix() for stray in strays), 3)
        notes.append(Note("images", f"Ignored {counted(len(strays), 'file')}, hidden or not images: {examples}."))
    labels = np.array([name.parts[0] if len(name.parts) > 1 else None for name in names], dtype="O")
    return ImageFiles([folder / n for n in names], np.array([n.as_posix() for n in names]), labels, notes)


def refuse_unread(paths: list[Path]) -> None:
    """Skipping them would silently lose every photograph from some phones."""
    if unread := [path for path in paths if path.suffix.lower() in UNREAD]:
        raise InputError(f"{unread[0]}: HEIC images are not read. Convert them to JPEG or PNG.")


class Images(NamedTuple):
    pixels: Real[np.ndarray, "rows *shape"]
    notes: list[Note]
    files: np.ndarray
    """As in a `Dataset`."""
    were_shrunk: bool
    """Whether most of the files hold more than `pixels` do."""


def read_images(paths: list[Path], source: str, shape: tuple[int, ...] | None = None) -> Images:
    """Read images at `shape`. By default that is their commonest size, and in colour if any of them is."""
    each_size, any_colour = [], False
    for path in paths:
        with opened(path) as image:
            # PNG keeps its EXIF behind the pixels, and getexif would decode them all just to look.
            turned = "exif" in image.info and image.getexif().get(_EXIF_ORIENTATION) in _QUARTER_TURNS
            each_size.append(image.size if turned else image.size[::-1])
            any_colour |= image.mode not in _GREY_MODES
    sizes = Counter(each_size)
    wanted = shape or (*shrunk(max(sizes, key=lambda size: (sizes[size], size))), *[3] * any_colour)
    limits.check_cells(len(paths), int(np.prod(wanted)), source, "Use fewer images, or smaller or grey ones.")

    pixels: np.ndarray = np.zeros((len(paths), *wanted), dtype=np.uint8)
    for row, path in enumerate(paths):
        with opened(path) as image:
            values = to_pixels(image, wanted)
        if pixels.dtype == np.uint8 and values.dtype != np.uint8 and np.any(values % 1):
            pixels = pixels.astype(np.float32)  # 12-bit data in 16-bit files would keep only 16 shades as bytes.
        pixels[row] = values
    if shape is None and any_colour and all((image == image[..., :1]).all() for image in pixels):
        pixels = pixels[..., 0].copy()  # Grey pictures, saved as colour.
    resized = len(paths) - sizes[wanted[0], wanted[1]]
    note = f"Resized {counted(resized, 'image')} to {wanted[1]} pixels wide by {wanted[0]} high."
    records = [(p.absolute(), w / h, zlib.crc32(read_bytes(p))) for p, (h, w) in zip(paths, each_size, strict=True)]
    files = np.array(records, [("path", object), ("aspect", float), ("checksum", np.uint32)])
    were_shrunk = 2 * sum(max(size) > MAX_SIDE for size in each_size) >= len(paths)
    return Images(pixels, [Note("resized", note)] if resized else [], files, were_shrunk)


def shrunk(size: tuple[int, int]) -> tuple[int, int]:
    factor = min(1.0, MAX_SIDE / max(size))
    return max(1, round(size[0] * factor)), max(1, round(size[1] * factor))


def to_pixels(image: Image, shape: tuple[int, ...]) -> Real[np.ndarray, "*shape"]:
    """The image as a viewer shows it (upright, and over white where it is transparent) at `shape`."""
    from PIL import Image, ImageOps

    image.draft(None, (4 * max(shape), 4 * max(shape)))  # JPEG can decode straight to a smaller size.
    image, size = ImageOps.exif_transpose(image), (shape[1], shape[0])
    if image.mode.startswith(("I", "F")):
        # Pillow's own conversion clips at 255, which would turn a 16-bit image white.
        values, white = np.asarray(image, dtype=np.float32), 1 if image.mode == "F" else 65535
        if not (values.min() >= 0 and values.max() <= white):
            raise ValueError(f"its values lie outside 0..{white}, so it needs saving with 8 or 16 bits")
        grey = np.asarray(Image.fromarray(values * (255 / white)).resize(size, Image.Resampling.LANCZOS))
        grey = grey.clip(0, 255).round(4)
        return grey if len(shape) == 2 else np.dstack([grey] * 3)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("RGB" if len(shape) == 3 else "L")
    return np.asarray(image.resize(size, Image.Resampling.LANCZOS))


@contextmanager
def opened(path: Path) -> Iterator[Image]:
    from PIL import Image

    with reading(path, "an image"), warnings.catch_warnings():
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # Our own limit is the lower one.
        try:
            image = Image.open(path)
        except Image.DecompressionBombError as error:
            raise InputError(
                f"{path}: {str(error).partition(' exceeds')[0]} is over the limit of "
                f"{limits.MAX_IMAGE_PIXELS:,}. Save a smaller copy."
            ) from error
        with image:
            limits.check_image_size(*image.size, str(path))
            yield image


def _walk(folder: Path, ancestors: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Files in path order. Linked folders are followed, unless they lead back to where we came from."""
    if (real := folder.resolve()) not in ancestors:
        for path in sorted(folder.iterdir()):
            yield from _walk(path, ancestors | {real}) if path.is_dir() else [path]
