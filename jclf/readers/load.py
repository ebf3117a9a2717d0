"""`load`: a `Dataset` from a file, a folder, a DataFrame or the name of a built-in set."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jclf.data.dataset import Dataset
from jclf.data.names import named_as_id, named_as_subject
from jclf.data.schema import Schema
from jclf.data.tables.columns import source_columns
from jclf.data.tables.features import Overrides
from jclf.data.tables.labels import check_labels, code_values
from jclf.data.tables.table import Table
from jclf.data.wording import Note, counted, listing
from jclf.errors import InputError
from jclf.readers.builtin.named import is_built_in, load_built_in
from jclf.readers.images import find_images, read_images
from jclf.readers.listed_images import column_of_files, folder_of, listed_paths
from jclf.readers.new_rows import read_queries
from jclf.readers.one_hot import class_columns, with_one_target
from jclf.readers.sources import TableOptions, existing_path, kind_of, read_arrays, read_table

_SPLIT_FOLDERS = {"train", "test", "val", "valid", "validation"}


def load(
    source: str | PathLike[str] | pd.DataFrame,
    target: str | int | None = None,
    *,
    groups: Any = None,
    test: Any = None,
    drop: Sequence[str] = (),
    keep: Sequence[str] = (),
    categorical: Sequence[str] = (),
    numeric: Sequence[str] = (),
    decimal: str | None = None,
    header: bool | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    no_guess: Sequence[str] = (),
    independent_rows: bool = False,
) -> Dataset:
    """Read a data set. What was decided along the way is in its `notes`.

    Args:
        source: A text table, workbook, Parquet, ARFF, LIBSVM, Stata, npz or IDX file; a table that lists
            images, or a folder with a subfolder of them for each class; a DataFrame; or `mnist`, `digits`,
            `faces:subject`, `faces:sunglasses`, `faces:pose`, `faces:expression`, `waste`, `metals` or `tfds:NAME`.
        target: The column of labels, by name or by position from 1. By default, the last column.
        groups: The column that says which subject each row comes from, or a value for each row.
        test: A second source, kept for the final score and read in the same way as the first.
        drop: Columns to leave out.
        keep: Columns to use although they look like ids or free text.
        categorical: Columns to read as categories, exactly as they are spelt.
        numeric: Columns to read as numbers, with any words in them as blanks.
        decimal: "." or ",", for a file in which 1,234 could be read both ways.
        header: Whether the first row names the columns, for a file that leaves it in doubt.
        sheet: The sheet to read, for a workbook that has several.
        encoding: That of a text file which is not in UTF-8, UTF-16 or Windows-1252.
        no_guess: Guesses to turn off: "copies", "near_copies", "sequence", "subjects" or "made_up".
        independent_rows: Turn them all off, and shuffle the rows into folds whatever they look like.

    Example:
        >>> load("digits")
        Dataset('digits': 1,797 rows, 8 x 8 images, 10 classes)
    """
    options = TableOptions(decimal, header, sheet, encoding)
    overrides = Overrides(drop, keep, categorical, numeric)
    if not isinstance(source, str | PathLike | pd.DataFrame):
        raise InputError(
            f"load takes a path, a name or a DataFrame, not {type(source).__name__}. For arrays, use Dataset(x, y)."
        )
    if is_built_in(source):
        _refuse_table_options(source, target=target, **vars(overrides), **vars(options))
        data = _with_groups(load_built_in(str(source)), groups)
    else:
        found = source if isinstance(source, pd.DataFrame) else existing_path(source)
        subjects = groups is None and not independent_rows and "subjects" not in no_guess
        data = _read(found, target, groups, overrides, options, subjects)
    if independent_rows or no_guess:
        data = data.replace(independent_rows=independent_rows, no_guess=no_guess)
    if test is None:
        return data
    if isinstance(test, Dataset | tuple):
        return data.with_test(test)
    return _with_test_source(data, test, options, groups if isinstance(groups, str) else None)


def _read(
    source: Path | pd.DataFrame, target: Any, groups: Any, overrides: Overrides, options: TableOptions, subjects: bool
) -> Dataset:
    if isinstance(source, pd.DataFrame) or kind_of(source) == "table":
        expected = [name for name in (target, groups) if isinstance(name, str)]
        table, home = read_table(source, options, expected), source.parent if isinstance(source, Path) else Path()
        spoken_for = [*map(table.find, expected), *chain(*vars(overrides.resolve(table)).values())]
        column = _column_of_images(table, home, spoken_for)
        if target is None and (classes := class_columns(table, spoken_for, of_images=column is not None)):
            table = with_one_target(table, classes)
        if column:
            return _read_listed_images(table, column, home, target, groups)
        return Dataset.from_table(table, target, groups, overrides)
    if kind_of(source) == "image":
        raise InputError(f"{source} is one image. Give a folder with a subfolder of images for each class.")
    _refuse_table_options(source, **vars(overrides), **vars(options))
    if source.suffix.lower() != ".npz":
        _refuse_table_options(source, target=target)
    if kind_of(source) == "folder":
        return _with_groups(_read_folder(source, subjects), groups)

    arrays = read_arrays(source, target, groups)
    if "y" not in arrays or ("x_test" in arrays) != ("y_test" in arrays):
        raise InputError(
            f"{source} lacks labels. An .npz file needs y beside x, and y_test beside x_test; an IDX file "
            "such as train-images-idx3-ubyte needs train-labels-idx1-ubyte beside it."
        )
    test = (arrays["x_test"], arrays["y_test"]) if "x_test" in arrays else None
    data = Dataset(
        arrays["x"],
        arrays["y"],
        groups=arrays.get("groups"),
        weights=arrays.get("weights"),
        test=test,
        name=str(source),
    )
    return data if isinstance(groups, str) and "groups" in arrays else _with_groups(data, groups)


def _column_of_images(table: Table, home: Path, spoken_for: list[str]) -> str | None:
    """A table with measurements is about those, even if it also names the files that they were taken from."""
    if (column := column_of_files(table, home, spoken_for)) is None:
        return None
    others = source_columns(table, [name for name in table.names if name != column and name not in spoken_for])
    measured = [c for c in others if c.numbers.known.sum() > 10 and not c.numbers.words.any() and not _is_an_id(c.name)]
    is_a_list = len(others) <= 1 or (len(measured) < 2 and folder_of(table, column, home) is not None)
    return column if is_a_list and not any((c.numbers.with_point % 1 > 0).any() for c in measured) else None


def _is_an_id(name: str) -> bool:
    return named_as_id(name) or named_as_subject(name)


def _read_listed_images(table: Table, column: str, home: Path, target: Any, groups: Any) -> Dataset:
    # The labels and groups are read as in any table, with each row's position standing in for its features.
    subjects = table.find(groups) if isinstance(groups, str) else None
    others = [name for name in table.names if name not in (column, subjects)]
    if not others:
        raise InputError(f"{table.source} lists images, but has no column of labels.")
    name = others[-1] if target is None else table.find(target)
    positions = replace(table, frame=table.frame.assign(**{column: np.arange(len(table.frame))}))
    rows = Dataset.from_table(positions, name, groups, Overrides(drop=[n for n in others if n != name], keep=[column]))
    listed = table.take(rows.x[:, 0].astype(int))
    pixels, notes, paths, were_shrunk = read_images(listed_paths(listed, column, home), table.source)
    note = f"Read the images that {column!r} names, labelled by {name!r}. To read a plain table, --drop that column."
    schema = Schema(image_shape=pixels.shape[1:], target=name, text_labels=rows.schema.text_labels, byte_valued=True)
    return rows.replace(
        x=pixels.reshape(len(pixels), -1),
        schema=replace(schema, from_larger_files=were_shrunk),
        files=paths,
        row_names=listed.frame[column].to_numpy(),
        notes=(*rows.notes, Note("images", note), *notes),
    )


def _read_folder(folder: Path, subjects: bool) -> Dataset:
    """With `subjects`, the subfolders below the classes become groups."""
    files = find_images(folder)
    subfolders = {name.lower(): name for name in files.labels if name is not None}
    if "train" in subfolders and subfolders.keys() <= _SPLIT_FOLDERS:
        return _read_split_folder(folder, subfolders, subjects)
    if not subfolders:
        raise InputError(
            f"{folder} has images but no subfolders. Give each class a subfolder, or give a table that lists them."
        )

    labelled = np.flatnonzero(~pd.isna(files.labels))
    check_labels(*code_values(files.labels[labelled], "the class", str(folder)), str(folder))
    pixels, notes, paths, were_shrunk = read_images([files.paths[row] for row in labelled], str(folder))
    if loose := len(files.paths) - len(labelled):
        notes.append(Note("images", f"Left out {counted(loose, 'image')} not in any class's subfolder."))
    visible = (path.name for path in sorted(folder.iterdir()) if path.is_dir() and path.name[0] not in "._")
    if empty := [name for name in visible if name.lower() not in subfolders]:
        notes.append(Note("images", f"Found no images in {listing(empty)}."))
    data = Dataset(pixels, files.labels[labelled], name=str(folder))
    schema = replace(data.schema, byte_valued=True, from_larger_files=were_shrunk)
    data = data.replace(schema=schema, files=paths, row_names=files.names[labelled], notes=(*files.notes, *notes))
    return (
        _with_subfolders_as_groups(data, files.subjects[labelled]) if subjects and files.subjects is not None else data
    )


def _with_subfolders_as_groups(data: Dataset, subfolders: np.ndarray) -> Dataset:
    count, fewest_in_a_class = len(set(subfolders)), pd.Series(subfolders).groupby(data.y).nunique().min()
    if count < 5 or fewest_in_a_class < 2:
        note = "The subfolders below the classes are too few to hold out whole, so they are not taken as groups."
        return data.replace(notes=(*data.notes, Note("images", note)))
    note = (
        f"The subfolders below the classes make {count:,} groups, such as {str(subfolders[0])!r}, that no split "
        "separates. To mix them, pass --independent-rows (independent_rows=True in Python)."
    )
    return _with_groups(data.replace(notes=(*data.notes, Note("groups", note))), subfolders)


def _read_split_folder(folder: Path, splits: dict[str, str], subjects: bool) -> Dataset:
    """Subfolders called train and test are the parts of one set, not two classes."""
    data = _read_folder(folder / splits.pop("train"), subjects)
    if not splits:
        return data
    held_out = splits.pop(min(splits))  # "test" sorts before the names for validation.
    note = f"The subfolder {held_out!r} is the test set" + "".join(f"; {n!r} is unused" for n in splits.values())
    return _with_test_source(
        data.replace(notes=(*data.notes, Note("images", f"{note}."))), folder / held_out, TableOptions()
    )


def _with_test_source(data: Dataset, test: Any, options: TableOptions, groups: str | None = None) -> Dataset:
    name = str(test) if isinstance(test, str | PathLike) else f"{data.name} (test)"
    rows = read_queries(data.schema, test, groups=groups, ids=data.left_out, **asdict(options))
    if rows.labels is None:
        lack = f"column {data.schema.target!r}" if data.schema.source_columns else "labels"
        raise InputError(f"{name} has no {lack}, so it cannot be a test set. To label it, use jclf predict.")
    return data.with_test_rows(replace(rows, groups=None) if data.groups is None else rows, name)


def _with_groups(data: Dataset, groups: Any) -> Dataset:
    if groups is None:
        return data
    if isinstance(groups, str):
        remark = "It has its own groups already." if data.groups is not None else "Pass a value for each row."
        raise InputError(f"{data.name} has no column {groups!r} to group by. {remark}")
    return data.replace(groups=groups)


def _refuse_table_options(source: object, **options: Any) -> None:
    if given := [f"--{name}" for name, value in options.items() if value not in (None, (), [])]:
        raise InputError(f"{source} is not a table file, so {' and '.join(given)} cannot apply to it.")
