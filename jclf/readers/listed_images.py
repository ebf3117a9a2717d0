"""Images that a table lists: a column of file names, with or without their endings, beside their labels."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from jclf.data.tables.cells import as_text, matches, read_cells
from jclf.data.tables.table import Table
from jclf.errors import InputError
from jclf.readers.images import SUFFIXES, UNREAD, refuse_unread

_FILE_NAME = rf"(?i)\.({'|'.join(suffix[1:] for suffix in (*SUFFIXES, *UNREAD))})$"
_ENDINGS = ("", *sorted(SUFFIXES), *sorted(suffix.upper() for suffix in SUFFIXES))
_MOST_COLUMNS = 3
"""A list of images names them in one of its first columns, or else with their endings."""


def column_of_files(table: Table, home: Path, unused: Collection[str] = ()) -> str | None:
    """The first column whose cells all name image files: by their endings, or by there being such files in `home`."""
    if table.frame.empty:
        return None
    for name, first in table.frame.iloc[0].items():
        has_ending = name not in unused and str(first).strip().lower().endswith((*SUFFIXES, *UNREAD))
        if has_ending and matches(read_cells(table.frame[name].iloc[:20]).texts, _FILE_NAME).all():
            return name
    for name in [name for name in table.names if name not in unused][:_MOST_COLUMNS]:
        stems = [_spelt(cell) for cell in table.frame[name].iloc[:20]]
        if len(set(stems)) == len(stems) and any(
            sum(_image(folder, stem) is not None for stem in stems) > len(stems) / 2
            for folder in _folders(home, stems[0])
        ):
            return name
    return None


def folder_of(table: Table, column: str, home: Path) -> Path | None:
    """Where the files are: beside the table, or in the one subfolder there that has the first of them."""
    first = _spelt(table.frame[column].iloc[0])
    found = list(_folders(home, first))
    named_alike = [folder for folder in found if folder == home or folder.name == Path(table.source).stem]
    if len(found) > 1 and not named_alike:
        raise InputError(f"{table.where(column, 0)}: several folders hold {first!r}. Put the folder in the file names.")
    return next(iter(named_alike or found), None)


def listed_paths(table: Table, column: str, home: Path) -> list[Path]:
    folder, names = folder_of(table, column, home) or home, [_spelt(cell) for cell in table.frame[column]]
    refuse_unread([folder / name for name in names])
    paths = []
    for row, name in enumerate(names):
        if (path := _image(folder, name)) is None:
            place = table.where(column, row)
            raise InputError(f"{place}: there is no image {str(folder / name)!r}. Names are relative to the table.")
        paths.append(path)
    return paths


def _spelt(cell: object) -> str:
    return as_text(cell).replace("\\", "/")


def _folders(home: Path, name: str) -> Iterator[Path]:
    """Those of `home` and its subfolders that hold this image."""
    with suppress(OSError):
        for folder in [home, *sorted(filter(Path.is_dir, home.iterdir()))]:
            if _image(folder, name):
                yield folder


def _image(folder: Path, name: str) -> Path | None:
    with suppress(OSError):  # A cell may be too long for a file's name.
        paths = (folder / f"{name}{ending}" for ending in _ENDINGS)
        return next((path for path in paths if path.suffix.lower() in SUFFIXES and path.is_file()), None)
    return None
