"""Bytes and arrays from files. Archives are read in memory, within the limits, and never extracted."""

import bz2
import gzip
import io
import lzma
import math
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

import numpy as np

from jclf.data import limits
from jclf.errors import InputError

PACKED_SUFFIXES = (".gz", ".bz2", ".xz")
_PACKED: dict[bytes, Callable] = {b"\x1f\x8b": gzip.open, rb"BZh\d1AY": bz2.open, b"\xfd7zXZ": lzma.open}
_IDX_TYPES = {0x08: ">u1", 0x09: ">i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


@contextmanager
def reading(path: object, kind: str) -> Iterator[None]:
    """Report any failure of a parser as a fault of its file: on damaged input they raise all sorts."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"{path} cannot be read as {kind}: {str(error).rstrip('.') or type(error).__name__}. "
            "If the file is damaged, save or copy it again."
        ) from error


def read_bytes(path: Path) -> bytes:
    """The content of a file, decompressed if it is packed with gzip, bzip2 or xz."""
    with reading(path, "a file"), path.open("rb") as file:
        limits.check_unpacked_size(path.stat().st_size, str(path))
        unpack = next((opener for magic, opener in _PACKED.items() if re.match(magic, file.peek(10))), None)
        if unpack is None:
            return file.read()
        # Read in pieces, since a packed stream's size is not known until it ends.
        stream, content = unpack(file), io.BytesIO()
        while content.write(stream.read(2**20)):
            limits.check_unpacked_size(content.tell(), str(path))
        return content.getvalue()


def open_zip(path: Path) -> zipfile.ZipFile:
    with zipfile.ZipFile(path) as archive:
        limits.check_unpacked_size(sum(member.file_size for member in archive.infolist()), str(path))
    return zipfile.ZipFile(path)


def read_npz(path: str | PathLike[str]) -> dict[str, np.ndarray]:
    """The arrays of an .npz file. Pickled objects, which could run code, are refused."""
    arrays = {}
    with reading(path, "an .npz file of plain arrays"), open_zip(Path(path)) as archive:
        for member in archive.infolist():
            with archive.open(member) as stream:
                array = np.lib.format.read_array(stream, allow_pickle=False)
                if stream.read(1):  # Reaching the end is also what makes zipfile verify the checksum.
                    raise ValueError(f"{member.filename} is longer than its header says")
            arrays[member.filename.removesuffix(".npy")] = array
    return arrays


def read_idx(path: Path) -> np.ndarray:
    """An array in MNIST's format: two zero bytes, a type, a count of axes, their sizes, then the values."""
    raw = read_bytes(path)
    if len(raw) < 4 or raw[:2] != b"\0\0" or raw[2] not in _IDX_TYPES or not 1 <= raw[3] <= 4:
        raise InputError(f"{path} is not an IDX file: it starts with the bytes [{raw[:4].hex(' ')}].")
    dtype, start = np.dtype(_IDX_TYPES[raw[2]]), 4 + 4 * raw[3]
    shape = tuple(int.from_bytes(raw[offset : offset + 4]) for offset in range(4, start, 4))
    expected = start + math.prod(shape) * dtype.itemsize
    if len(raw) != expected or 0 in shape:
        raise InputError(
            f"{path} is damaged: its header gives the shape {shape}, which takes {expected:,} bytes, "
            f"and it has {len(raw):,}. Copy or download it again."
        )
    return np.frombuffer(raw, dtype, offset=start).astype(dtype.newbyteorder("=")).reshape(shape)
