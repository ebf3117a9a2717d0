"""Tell what kind of thing a path is, and read it as a table or as named arrays."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from jclf.data.names import match_name, suggestion
from jclf.data.tables.table import Table
from jclf.data.wording import listing
from jclf.errors import InputError
from jclf.readers import images
from jclf.readers.builtin.named import BUILT_IN
from jclf.readers.files import read_idx, read_npz, reading
from jclf.readers.layout import find_table
from jclf.readers.sheet import read_text, read_workbook
from jclf.readers.typed import parquet_files, reader_for

_WORKBOOKS = {".xlsx", ".xlsm", ".xls", ".xlsb", ".ods"}
_UNREAD = {suffix: suffix for suffix in (".json", ".jsonl", ".npy", ".pkl", ".pickle", ".mat", ".pdf", ".docx")} | {
    **dict.fromkeys((".sav", ".zsav", ".por"), "SPSS"),
    **dict.fromkeys((".sas7bdat", ".xpt"), "SAS"),
    **dict.fromkeys((".rds", ".rda", ".rdata"), "R data"),
}
_IDX_NAME = re.compile(r"(.*?)(images|labels)[-.]idx\d-ubyte(\.gz)?")
_NPZ_NAMES = {
    "x": ("x", "x_train", "train_x", "train_images", "features", "images", "data", "arr_0"),
    "y": ("y", "y_train", "train_y", "train_labels", "labels", "label", "target", "targets", "arr_1"),
    "x_test": ("x_test", "test_x", "test_images"),
    "y_test": ("y_test", "test_y", "test_labels"),
    "groups": ("groups",),
    "weights": ("weights", "sample_weight"),
}


@dataclass(frozen=True)
class TableOptions:
    """The user's answers to what a table file can leave in doubt."""

    decimal: str | None = None
    header: bool | None = None
    sheet: str | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(f"The decimal mark must be '.' or ',', not {self.decimal!r}.")
        try:
            "a".encode(self.encoding or "utf-8")
        except LookupError:
            raise InputError(f"There is no encoding {self.encoding!r}. Try one like cp1251 or shift_jis.") from None


def existing_path(source: str | PathLike[str]) -> Path:
    path = Path(source).expanduser()
    with reading(path, "a file"):
        if str(source) and path.exists():
            return path
        neighbours = [str(other) for other in path.parent.glob("*")]
    raise InputError(
        f"There is no file or folder {str(source)!r}.{suggestion(str(source), [*neighbours, *BUILT_IN])} "
        f"The built-in sets are {', '.join(BUILT_IN)} and tfds:NAME."
    )


def kind_of(path: Path) -> Literal["table", "arrays", "image", "folder"]:
    if path.is_dir():
        return "arrays" if _idx_images_in(path) else "table" if _holds_only_parquet(path) else "folder"
    images.refuse_unread([path])
    if path.suffix.lower() in (".npz", ".idx") or _IDX_NAME.fullmatch(path.name):
        return "arrays"
    return "image" if path.suffix.lower() in images.SUFFIXES else "table"


def _holds_only_parquet(folder: Path) -> bool:
    return bool(parquet_files(folder)) and not any(path.suffix.lower() in images.SUFFIXES for path in folder.rglob("*"))


def read_table(
    source: Path | pd.DataFrame, options: TableOptions, expected: Collection[str], new_rows: bool = False
) -> Table:
    """`expected` holds the names of any columns that the table is known to have."""
    if isinstance(source, pd.DataFrame):
        return Table.from_frame(source, "data", options.decimal)
    suffix = source.suffix.lower()
    if suffix in _UNREAD:
        raise InputError(f"{source}: {_UNREAD[suffix]} files are not read. Save the data as CSV, xlsx, Parquet or npz.")
    if suffix in (".zip", ".tar", ".tgz", ".7z", ".rar") or source.stem.lower().endswith(".tar"):
        raise InputError(f"{source} is an archive. Unpack it, and give the table or the folder inside.")
    if suffix in _WORKBOOKS:
        sheet = read_workbook(source, options.sheet, expected)
    elif reader := reader_for(source):
        table = reader(source, expected, options.encoding)
        return replace(
            table, frame=table.frame.set_axis(pd.RangeIndex(1, len(table.frame) + 1)), decimal=options.decimal
        )
    else:
        sheet = read_text(source, expected, options.encoding)
    return find_table(sheet, options.header, options.decimal, expected, new_rows)


def read_arrays(path: Path, target: Any = None, groups: Any = None) -> dict[str, np.ndarray]:
    """An .npz file or IDX files, as "x" and whichever there are of y, x_test, y_test, groups and weights."""
    if path.suffix.lower() != ".npz":
        return _read_idx_files(path)
    saved = read_npz(path)
    roles = dict(_NPZ_NAMES)
    for role, name in (("y", target), ("groups", groups)):
        if isinstance(name, str):
            if match_name(name, list(saved)) is None:
                raise InputError(f"{path} has no array {name!r}.{suggestion(name, saved)} It has {listing(saved)}.")
            roles[role] = (name,)
    arrays = {}
    for role, names in roles.items():
        if found := next(filter(None, (match_name(name, list(saved)) for name in names)), None):
            arrays[role] = saved[found]
    if "x" not in arrays:
        raise InputError(f"{path} has the arrays {listing(saved)}. Save it with np.savez(file, x=..., y=...).")
    return arrays


def _idx_images_in(folder: Path) -> list[Path]:
    """A folder's IDX image files, taking one of any pair that is there both packed and unpacked."""
    found = ((_IDX_NAME.fullmatch(path.name), path) for path in sorted(folder.glob("*-ubyte*")))
    return list({name[1]: path for name, path in found if name and name[2] == "images"}.values())


def _read_idx_files(path: Path) -> dict[str, np.ndarray]:
    if not path.is_dir():
        return _read_idx_pair(path)
    files = _idx_images_in(path)
    tests = [file for file in files if re.search("t10k|test", file.name)] if len(files) > 1 else []
    trains = [file for file in files if file not in tests]
    if len(trains) != 1 or len(tests) > 1:
        names = listing(file.name for file in files)
        raise InputError(f"{path} holds several IDX sets: {names}. Give one file, and another as --test.")
    arrays = _read_idx_pair(trains[0])
    for test in tests:
        arrays |= {f"{role}_test": array for role, array in _read_idx_pair(test).items()}
    return arrays


def _read_idx_pair(path: Path) -> dict[str, np.ndarray]:
    """Images, with the labels of the file that is named like them."""
    arrays = {"x": read_idx(path)}
    name = _IDX_NAME.fullmatch(path.name)
    if name and name[2] == "labels":
        raise InputError(f"{path} holds only labels. Give the images file beside it, or their folder.")
    for other in sorted(path.parent.glob("*-ubyte*")) if name else []:
        if name and (match := _IDX_NAME.fullmatch(other.name)) and match.group(1, 2) == (name[1], "labels"):
            labels = read_idx(other)
            return arrays | {"y": labels.astype(np.int64) if labels.dtype.kind in "iu" else labels}
    return arrays
