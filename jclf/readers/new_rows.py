"""New rows, read the way that the training data was."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jclf.data.arrays import conform_array, conform_table, texts_in
from jclf.data.dataset import Dataset
from jclf.data.names import match_name, name_matcher, named_as_id
from jclf.data.queries import Queries
from jclf.data.schema import Schema
from jclf.data.tables.ids import read_ids
from jclf.data.tables.labels import as_vector, read_groups, read_labels
from jclf.data.tables.table import Table
from jclf.errors import InputError
from jclf.readers.builtin.named import is_built_in, load_built_in
from jclf.readers.images import ImageFiles, find_images, read_images
from jclf.readers.listed_images import column_of_files, listed_paths
from jclf.readers.one_hot import with_one_target
from jclf.readers.sources import TableOptions, existing_path, kind_of, read_arrays, read_table


def read_queries(
    schema: Schema,
    source: Any,
    *,
    groups: str | None = None,
    ids: Collection[str] = (),
    decimal: str | None = None,
    header: bool | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
) -> Queries:
    """Read anything that `load` reads, or one image, an array or a `Dataset`, under `schema`.

    `groups` and `ids` name further columns to read, if the source has them.
    """
    source = load_built_in(source) if is_built_in(source) else source
    if isinstance(source, Dataset):
        return source.as_queries(schema, ids)
    return _read(schema, source, TableOptions(decimal, header, sheet, encoding), groups, ids).checked(schema)


def _read(schema: Schema, source: Any, options: TableOptions, groups: str | None, ids: Collection[str]) -> Queries:
    if isinstance(source, Mapping):  # One row, or a column for each name.
        source = pd.DataFrame({name: pd.Series(values) for name, values in source.items()})
    if isinstance(source, pd.Series):  # One row of a DataFrame, or its only feature.
        source = source.to_frame() if len(schema.places) == 1 else source.to_frame().T.infer_objects()
    if isinstance(source, pd.DataFrame):
        return _from_table(schema, source, options, groups, ids)
    if not isinstance(source, str | PathLike):
        return _from_arrays(schema, {"x": source}, "The array")

    path = existing_path(source)
    match kind_of(path):
        case "table":
            return _from_table(schema, path, options, groups, ids)
        case "arrays":
            return _from_arrays(schema, read_arrays(path), str(path))
        case "image":
            return _from_images(schema, ImageFiles([path], np.array([path.name]), np.array([None]), []), path)
        case "folder":
            return _from_images(schema, find_images(path), path)


def _from_table(
    schema: Schema, source: Path | pd.DataFrame, options: TableOptions, groups: str | None, ids: Collection[str]
) -> Queries:
    expected = [*schema.places, *filter(None, [schema.target])]
    table = read_table(source, options, expected if schema.named else [], new_rows=True)
    if options.header is None and table.named and isinstance(source, Path):
        # A few rows of words are too few to show that they have no header, but known categories do show it.
        levels = {level for column in schema.columns for level in column.levels or ()}
        if levels.intersection(table.names) and not any(map(name_matcher(table.names), expected)):
            table = read_table(source, replace(options, header=False), [], new_rows=True)
    is_only_text = len(schema.places) == 1 and schema.columns[0].word is not None
    if is_only_text and schema.named and not table.named and len(table.names) > 1 and isinstance(source, Path):
        raise InputError(
            f"{source} has no header, so the cells of a line cannot be told from the commas and spaces in its text. "
            f"Save it as a table whose column of text is headed {schema.columns[0].name!r}."
        )
    new_columns = set(table.names) - set(schema.source_columns)
    if schema.target not in table.names and schema.text_labels and new_columns.issuperset(schema.text_labels):
        table = with_one_target(table, schema.text_labels, schema.target)
    # Without its blank rows, predictions pasted beside the input would shift. A test set's groups allow no blanks.
    if table.blank_rows and not groups:
        table = replace(table, frame=table.frame.reindex(table.frame.index.union(table.blank_rows)))
    row_names = table.frame.index.to_numpy()
    home = source.parent if isinstance(source, Path) else Path()
    beyond_x: tuple
    if schema.image_shape and (files := column_of_files(table, home)):
        row_names, target = table.frame[files].to_numpy(), schema.target and match_name(schema.target, table.names)
        paths = listed_paths(table, files, home)
        images = _from_images(schema, ImageFiles(paths, row_names, np.full(len(paths), None), []), Path(table.source))
        x, notes, beyond_x = images.x, list(images.notes), (images.files, {})
    else:
        x, target, notes = conform_table(schema, table)
        beyond_x = None, texts_in(schema, table)
    labels = None if target is None else read_labels(table, target, exact=True, literal=schema.text_labels)[0]
    column = groups and match_name(groups, table.names)
    subjects = read_groups(table, column) if column else None
    weights = table.frame[table.weights].to_numpy() if table.weights else None
    all_notes, own_ids = (*table.notes, *notes), _ids(schema, table, target)
    return Queries(x, labels, row_names, all_notes, subjects, own_ids, read_ids(table, ids), weights, *beyond_x)


def _ids(schema: Schema, table: Table, target: str | None) -> pd.DataFrame:
    """The columns that training had and did not use, and any others that are named like an id."""
    features = list(schema.places)
    used = {*features, schema.target}
    unused = [name for name in schema.source_columns if name not in used]
    if not (table.named and schema.named):  # Then columns went by position.
        same_layout = table.names[: len(schema.source_columns) - 1] == list(schema.source_columns[:-1])
        return table.frame[
            [name for name in unused if name in table.names and same_layout and len(table.names) > len(features)]
        ]
    is_feature, was_unused = name_matcher(features), name_matcher(unused)
    others = [name for name in table.names if name != target and not is_feature(name)]
    return table.frame[[name for name in others if was_unused(name) or named_as_id(name)]]


def _from_arrays(schema: Schema, arrays: dict[str, Any], source: str) -> Queries:
    x, notes = conform_array(schema, arrays["x"], source)
    labels = None
    if "y" in arrays:
        labels = as_vector(arrays["y"], "y", len(x), source).astype(object)
        labels[pd.isna(labels)] = None
    return Queries(x, labels, np.arange(len(x)), tuple(notes))


def _from_images(schema: Schema, files: ImageFiles, source: Path) -> Queries:
    if schema.image_shape is None:
        raise InputError(f"{source} holds images, but the training data is a table. Give a table.")
    if not schema.byte_valued:
        raise InputError(
            f"{source}: image files have values 0..255, and the training images were on a scale of their "
            f"own. Give an array of shape (rows, *{schema.image_shape}) on that scale, as x in an .npz file."
        )
    pixels, notes, paths, _ = read_images(files.paths, str(source), schema.image_shape)
    labels = None if pd.isna(files.labels).all() else files.labels
    x = pixels.reshape(len(pixels), -1)
    return Queries(x, labels, files.names, (*files.notes, *notes), files.subjects, files=paths)
