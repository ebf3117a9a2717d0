"""Plain arrays as features, and new rows of any kind in the layout of an existing schema."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Num

from jclf.data import limits
from jclf.data.encoding import MANY_LEVELS
from jclf.data.names import name_matcher, suggestion
from jclf.data.oddities import has_measurements
from jclf.data.schema import UNSEEN, Column, Reading, Schema
from jclf.data.tables.cells import read_cells
from jclf.data.tables.columns import read_new_values, source_columns
from jclf.data.tables.labels import BLANK_LABEL, UNKNOWN_LABEL, match_labels
from jclf.data.tables.table import Table
from jclf.data.tables.words import texts_of, word_features
from jclf.data.wording import Note, counted, listing, some_rows
from jclf.errors import InputError


def read_array(x: Any, source: str) -> tuple[Num[np.ndarray, "rows columns"], Schema]:
    """Validate an array of features or of images, and flatten it to rows."""
    array = _as_numbers(x, source)
    image_shape = None
    if array.ndim == 4 and array.shape[3] == 1:
        array = array[..., 0]
    if array.ndim == 3 or (array.ndim == 4 and array.shape[3] == 3):
        image_shape = array.shape[1:]
    elif array.ndim not in (1, 2):
        raise InputError(
            f"{source}: x has shape {array.shape}. Give it as (rows, features), or as images: "
            "(rows, height, width) or (rows, height, width, 3)."
        )
    if array.size == 0:
        raise InputError(f"{source}: x has no {'features' if len(array) else 'rows'} (shape {array.shape}).")
    limits.check_cells(len(array), array.size // len(array), source)
    array = array.reshape(len(array), -1)
    if array.dtype not in (np.uint8, np.float32):
        array = array.astype(np.float64, copy=False)
    if not (np.isfinite(array.min()) and np.isfinite(array.max())):
        row, column = np.unravel_index(np.isfinite(array).argmin(), array.shape)
        what = "NaN" if np.isnan(array[row, column]) else "infinite"
        raise InputError(
            f"{source}: x[{row}, {column}] is {what}. Correct it"
            + (", or pass a DataFrame, whose missing values are imputed." if what == "NaN" else ".")
        )
    columns = () if image_shape else numbered_columns(array.shape[1])
    return array, Schema(columns, image_shape, byte_valued=array.dtype == np.uint8)


@lru_cache(maxsize=4)
def numbered_columns(count: int) -> tuple[Column, ...]:
    """Kept, because making them takes longer than predicting one row."""
    return tuple(Column(f"x{i}") for i in range(count))


def with_ranges(schema: Schema, x: Num[np.ndarray, "rows columns"]) -> Schema:
    """The schema of an array of training rows, with the range of each measurement."""
    if not has_measurements(schema):
        return schema
    ranges = zip(schema.columns, x.min(axis=0).tolist(), x.max(axis=0).tolist(), strict=True)
    return Schema(tuple(Column(column.name, reading=Reading(low=low, high=high)) for column, low, high in ranges))


def conform_array(schema: Schema, x: Any, source: str) -> tuple[Num[np.ndarray, "rows columns"], list[Note]]:
    """An array of new rows under `schema`, and notes on it. One row may come without its row axis."""
    if any(not column.is_number or column.reading.kind != "number" for column in schema.columns):
        cells = np.asarray(x, dtype=object)
        is_column = cells.ndim == 1 and len(schema.places) == 1
        frame = pd.DataFrame(cells if is_column else np.atleast_2d(cells)).infer_objects()
        conformed, _, notes = conform_table(schema, Table.from_frame(frame, source))
        return conformed, notes
    array = _as_numbers(x, source)
    if array.shape == schema.image_shape or (array.ndim == 1 and schema.width > 1):
        array = array[None]
    array, found = read_array(array, source)
    if found.image_shape and schema.image_shape and found.image_shape != schema.image_shape:
        way_out = (
            "Pass them as image files." if schema.from_larger_files else "Resize them, or pass them as image files."
        )
        raise InputError(
            f"{source}: the images have shape {found.image_shape}, but the training images have shape "
            f"{schema.image_shape}. {way_out}"
        )
    if found.width != schema.width:
        raise InputError(f"{source} has {counted(found.width, 'feature')}, but the training data has {schema.width:,}.")
    if schema.byte_valued and not found.byte_valued:
        as_bytes = array.clip(0, 255).astype(np.uint8)
        return (as_bytes if np.array_equal(as_bytes, array) else array), []
    return (array.astype(np.float32) if found.byte_valued and not schema.byte_valued else array), []


def conform_table(schema: Schema, table: Table) -> tuple[np.ndarray, str | None, list[Note]]:
    """A table of new rows under `schema`: its features, the name of its target if it has one, and notes."""
    if table.frame.empty:
        raise InputError(f"{table.source} has no rows.")
    limits.check_cells(len(table.frame), schema.width, table.source)
    columns = schema.columns or tuple(Column(f"pixel{i}") for i in range(schema.width))
    names = list(dict.fromkeys(column.name for column in columns))
    found, target = _locate(schema, names, table)
    in_table = dict(zip(names, found, strict=True))
    sources = [in_table[column.name] for column in columns]
    x = np.empty((len(table.frame), len(columns)))
    numeric = [position for position, column in enumerate(columns) if column.is_number]
    readings = [columns[position].reading for position in numeric]
    spelt = source_columns(table, [sources[position] for position in numeric])
    for position, values in zip(numeric, read_new_values(spelt, readings, schema.separator), strict=True):
        x[:, position] = values
    for name, texts in texts_in(schema, table).items():
        x[:, schema.places[name]] = word_features(texts, [columns[place].word for place in schema.places[name]])
    notes = []
    for position, (column, name) in enumerate(zip(columns, sources, strict=True)):
        if column.levels is None:
            continue
        x[:, position], unseen = category_codes(column, table.frame[name])
        if len(unseen):
            where = some_rows(table.frame.index.to_numpy()[x[:, position] == UNSEEN])
            lacking = f"{name!r} has categories that the training data lacks: {listing(unseen)} ({where})."
            known = (
                "They count as rare ones." if len(column.levels) > MANY_LEVELS else f"It has {listing(column.levels)}."
            )
            notes.append(Note("unseen", f"{lacking} {known}"))
    if not schema.source_columns:  # Trained on an array, which has no medians to fill a blank with.
        x, _ = conform_array(schema, x, table.source)
    return x, target, notes


def category_codes(column: Column, values: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """New values of a categorical column as they are in `x`, and the texts that are `UNSEEN`."""
    cells = read_cells(values, literal=column.levels or ())
    texts = np.array(cells.texts.to_pylist(), dtype=object)
    codes = match_labels(column.levels or (), texts)
    recoded = np.select([codes == UNKNOWN_LABEL, codes == BLANK_LABEL], [UNSEEN, np.nan], codes)
    return cells.per_row(recoded, np.nan), texts[codes == UNKNOWN_LABEL]


def texts_in(schema: Schema, table: Table) -> dict[str, np.ndarray]:
    """The columns of free text in a table of new rows."""
    if not (names := {column.name for column in schema.columns if column.word is not None}):
        return {}
    in_table = dict(zip(schema.places, _locate(schema, list(schema.places), table)[0], strict=True))
    return {name: texts_of(read_cells(table.frame[own])) for name, own in in_table.items() if name in names}


def as_frame(schema: Schema, x: Num[np.ndarray, "rows columns"], names: Iterable[str] = ()) -> pd.DataFrame:
    """Rows as the table that they stand for, or some of its columns, with the categories spelt out."""
    return pd.DataFrame({name: _source_column(schema, schema.places[name], x) for name in names or schema.places})


def _source_column(schema: Schema, places: list[int], x: Num[np.ndarray, "rows columns"]) -> Any:
    if schema.columns[places[0]].word is None:
        return spelt_out(schema.columns[places[0]], x[:, places[0]])
    words = np.array([schema.columns[place].word for place in places])
    return [" ".join(words[has > 0]) for has in x[:, places]]


def spelt_out(column: Column, values: Num[np.ndarray, " rows"]) -> Any:
    """A column of `x` in the user's terms: categories, dates, times or numbers."""
    if column.levels is not None:
        return pd.Categorical.from_codes(np.nan_to_num(values, nan=-1).astype(int), list(column.levels))
    if column.reading.kind == "date":
        return pd.to_datetime(values, unit="D").round("us")
    return pd.to_timedelta(values, unit="h").round("us") if column.reading.kind != "number" else values


def _locate(schema: Schema, wanted: list[str], table: Table) -> tuple[list[str], str | None]:
    """The table's names for the features and the target: by name where both sides have names."""
    names = table.names
    if table.named and (schema.named or set(wanted) <= set(names)):
        # A column that is the exact match of one feature cannot also stand in for another.
        exact = set(names) & {*wanted, *schema.source_columns}
        others = [name for name in names if name not in exact]
        match = name_matcher(others)
        found = {name: name if name in exact else match(name) for name in wanted}
        if missing := [name for name, own in found.items() if own is None]:
            raise InputError(
                f"{table.source} lacks {counted(len(missing), 'column')} of the training data: "
                f"{listing(missing)}.{suggestion(missing[0], others)} Its columns are {listing(names, 30)}."
            )
        target = schema.target and (schema.target if schema.target in exact else match(schema.target))
        return [own for own in found.values() if own], target

    target = schema.target or "the label"
    everything = list(schema.source_columns) or [*wanted, target]
    for layout in (wanted, everything, [name for name in everything if name != target]):
        if len(layout) == len(names):
            by_position = dict(zip(layout, names, strict=True))
            return [by_position[name] for name in wanted], by_position.get(target)
    if schema.image_shape:
        raise InputError(f"{table.source} is a table, but the training data is images. Give an image or a folder.")
    raise InputError(
        f"{table.source} has {counted(len(names), 'column')}, but the training data has "
        f"{counted(len(wanted), 'feature')} among {len(everything):,} columns. Without a header on both, "
        "columns go by position: give the same columns in the same order."
    )


def _as_numbers(x: Any, source: str) -> np.ndarray:
    if hasattr(x, "toarray"):  # A SciPy sparse matrix.
        limits.check_cells(x.shape[0], x.shape[-1], source)
        x = x.toarray()
    try:
        array = np.ma.filled(x.astype(np.float64), np.nan) if np.ma.is_masked(x) else np.asarray(x)
        if array.dtype.kind in "OUS":
            array = array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{source}: x must be numbers in rows of equal length ({error}). "
            "For categories or blanks, pass a DataFrame."
        ) from error
    if array.dtype.kind not in "biuf":
        raise InputError(f"{source}: x must hold real numbers, but its type is {array.dtype}.")
    return array
