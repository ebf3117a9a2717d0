"""Stated limits. Each is checked before the memory is asked for, so that excess is a message, not a kill."""

from jclf.errors import InputError

MAX_CELLS = 250_000_000
"""Rows x encoded columns. MNIST has 47 million."""
MAX_TABLE_CELLS = 60_000_000
"""Rows x columns of a table file, whose cells take more room than numbers while they are being read."""
MAX_CLASSES = 1_000
MAX_IMAGE_PIXELS = 80_000_000
MAX_UNPACKED_BYTES = 2**30
"""The size of a file once it is decompressed."""


def check_cells(rows: int, columns: int, source: str, way_out: str = "Use fewer rows or columns.") -> None:
    if rows * columns > MAX_CELLS:
        raise InputError(
            f"{source}: {rows:,} rows x {columns:,} encoded columns make {rows * columns:,} values, "
            f"and the limit is {MAX_CELLS:,}. {way_out}"
        )


def check_table_cells(cells: int, source: str) -> None:
    if cells > MAX_TABLE_CELLS:
        raise InputError(
            f"{source}: the table spans about {cells:,} cells, and the limit is {MAX_TABLE_CELLS:,}. "
            "Save fewer rows or columns, or save the numbers as arrays x and y in an .npz file."
        )


def check_classes(classes: int, source: str) -> None:
    if classes > MAX_CLASSES:
        raise InputError(
            f"{source}: there are {classes:,} classes, and the limit is {MAX_CLASSES:,}. "
            "Check that the target is the right column, or merge the rare classes."
        )


def check_image_size(width: int, height: int, source: str) -> None:
    if width * height > MAX_IMAGE_PIXELS:
        raise InputError(
            f"{source}: the image has {width:,} x {height:,} = {width * height:,} pixels, "
            f"and the limit is {MAX_IMAGE_PIXELS:,}. Save a smaller copy."
        )


def check_unpacked_size(size: int, source: str) -> None:
    if size > MAX_UNPACKED_BYTES:
        raise InputError(
            f"{source}: it unpacks to at least {size:,} bytes, and the limit is {MAX_UNPACKED_BYTES:,}. "
            "Save a sample of the rows instead."
        )
