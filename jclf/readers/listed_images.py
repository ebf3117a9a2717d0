"""Images that a table lists: a column of file names, beside their labels."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path

import numpy as np

from jclf.data.tables.cells import matches
from jclf.data.tables.columns import SourceColumn
from jclf.data.tables.table import Table
from jclf.errors import InputError
from jclf.readers.images import SUFFIXES, UNREAD, refuse_unread

_FILE_NAME = rf"(?i)\.({'|'.join(suffix[1:] for suffix in (*SUFFIXES, *UNREAD))})$"


def column_of_files(table: Table, unused: Collection[str] = ()) -> str | None:
    """The first column whose cells all name image files."""
    tops = (
        SourceColumn(table.take(np.arange(min(20, len(table.frame)))), name)
        for name in table.names
        if name not in unused
    )
    return next(
        (c.name for c in tops if not c.typed and len(c.cells.texts) and matches(c.cells.texts, _FILE_NAME).all()), None
    )


def folder_of(table: Table, column: str, home: Path) -> Path | None:
    """Where the files are: beside the table, or in the one subfolder there that has the first of them."""
    first = str(table.frame[column].iloc[0]).replace("\\", "/")
    if (home / first).is_file():
        return home
    found = [folder for folder in sorted(home.iterdir()) if folder.is_dir() and (folder / first).is_file()]
    named_alike = [folder for folder in found if folder.name == Path(table.source).stem]
    if len(found) > 1 and not named_alike:
        raise InputError(f"{table.where(column, 0)}: several folders hold {first!r}. Put the folder in the file names.")
    return next(iter(named_alike or found), None)


def listed_paths(table: Table, column: str, home: Path) -> list[Path]:
    folder = folder_of(table, column, home) or home
    paths = [folder / str(name).replace("\\", "/") for name in table.frame[column]]
    refuse_unread(paths)
    for row, path in enumerate(paths):
        if not path.is_file():
            raise InputError(
                f"{table.where(column, row)}: there is no image {str(path)!r}. Names are relative to the table."
            )
    return paths
