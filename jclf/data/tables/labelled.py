"""A table as labelled rows: its target, groups, weights and features."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Int

from jclf.data import limits
from jclf.data.encoding import encoded_width
from jclf.data.schema import Reading, Schema
from jclf.data.tables import labels
from jclf.data.tables.cells import read_cells
from jclf.data.tables.columns import SourceColumn, read_values, source_columns
from jclf.data.tables.features import Features, Overrides, read_features
from jclf.data.tables.table import Table
from jclf.data.wording import Note, counted, listing
from jclf.errors import InputError


class Target(NamedTuple):
    name: str | None
    classes: np.ndarray
    y: Int[np.ndarray, " labelled"]
    rows: Int[np.ndarray, " labelled"]
    """The rows of the table that have a label."""
    declares_order: bool
    notes: list[Note]


class Labelled(NamedTuple):
    table: Table
    """Without the rows that have no label."""
    schema: Schema
    features: Features
    target: Target
    groups: np.ndarray | None
    groups_column: str | None
    weights: np.ndarray | None
    ids: pd.DataFrame
    notes: list[Note]


def read_labelled(table: Table, y: Any, groups: Any, weights: Any, overrides: Overrides) -> Labelled:
    """`y`, `groups` and `weights` are each a column's name or a value for each row. With no `y`, the last column is."""
    source, count = table.source, len(table.frame)
    if table.frame.empty:
        raise InputError(f"{source} has no {'columns' if count else 'rows'}.")
    if count == 1:
        raise InputError(f"{source} has one row or only a header. It needs rows of at least two classes.")
    limits.check_cells(count, len(table.names), source)
    overrides, notes = overrides.resolve(table), list(table.notes)
    weights = table.weights if weights is None else weights
    reserved = [table.find(name) for name in (groups, weights) if isinstance(name, str)]
    overrides = replace(overrides, drop=[*overrides.drop, *(n for n in table.ids if n not in overrides.keep)])
    if y is None:
        y = _last_column(table, [*reserved, *overrides.drop])
        notes.append(Note("target", f"The target is the last column, {y!r}. To choose another, pass --target."))
    if not isinstance(y, str):
        target = Target(
            None, *labels.code_labels(y, count, source), np.arange(count), bool(labels.declared_order(y)), []
        )
    elif table.find(y) in reserved:
        raise InputError(f"{source}: {table.find(y)!r} cannot be both the target and groups or weights.")
    else:
        target = _read_target(table, table.find(y), exact=table.find(y) in overrides.categorical)
    if len(target.rows) < count:
        table = table.take(target.rows)

    subjects = [table.find(groups)] if isinstance(groups, str) else []
    if isinstance(groups, str):
        groups = labels.read_groups(table, table.find(groups))
    elif groups is not None:
        groups = labels.as_vector(groups, "groups", count, source)[target.rows]
    if isinstance(weights, str):
        weights, _ = read_values(SourceColumn(table, table.find(weights)), Reading())
    elif weights is not None:
        weights = labels.as_vector(weights, "weights", count, source)[target.rows]

    unused = {target.name, *reserved, *overrides.drop}
    features = read_features(table, [name for name in table.names if name not in unused], overrides, target.y)
    schema = _schema(table, features, target)
    ids = table.frame[[name for name in table.names if name in features.left_out or name in subjects]]
    notes += [*target.notes, *features.notes]
    return Labelled(table, schema, features, target, groups, next(iter(subjects), None), weights, ids, notes)


def _read_target(table: Table, name: str, exact: bool) -> Target:
    declared = labels.declared_order(table.frame[name])
    literal = labels.literal_words(read_cells(table.frame[name])) if exact or declared else ()
    values, notes = labels.read_labels(table, name, exact=exact, literal=literal)
    rows = np.flatnonzero(~pd.isna(values))
    if not rows.size:
        raise InputError(f"{table.source}: the target {name!r} is empty. Choose another with --target.")
    classes, y = labels.in_declared_order(*labels.code_values(values[rows], name, table.source), declared)
    if not exact:
        _refuse_measurements(table, name, classes, y)
    labels.check_labels(classes, y, f"{table.source}, column {name!r}", notes)
    if unlabelled := len(values) - len(rows):
        notes.insert(0, Note("labels", f"Left out {counted(unlabelled, 'row')} with no label in {name!r}."))
    return Target(name, classes, y, rows, bool(declared), notes)


def _schema(table: Table, features: Features, target: Target) -> Schema:
    if not features.columns:
        raise InputError(" ".join([f"{table.source} has no feature column to learn from.", *features.notes]))
    schema = Schema(
        columns=tuple(features.columns),
        target=target.name,
        source_columns=tuple(table.names),
        named=table.named,
        text_labels=tuple(target.classes.tolist()) if target.classes.dtype.kind == "U" else (),
        separator=table.separator,
    )
    widest = max(features.columns, key=lambda column: len(column.levels or ()))
    advice = f" {widest.name!r} alone has {len(widest.levels):,} categories." if widest.levels else ""
    way_out = f"Use fewer rows, or leave columns out with --drop.{advice}"
    limits.check_cells(len(target.rows), encoded_width(schema), table.source, way_out)
    return schema


def _last_column(table: Table, excluded: list[str]) -> str:
    candidates = (name for name in reversed(table.names) if name not in excluded)
    return next((name for name in candidates if len(read_cells(table.frame[name]).texts)), table.names[-1])


def _refuse_measurements(table: Table, target: str, classes: np.ndarray, y: np.ndarray) -> None:
    if not (labels.looks_continuous(classes, y) or labels.looks_like_counts(classes, y)):
        return
    most = min(30, len(y) // 2)
    likely = [
        c.name for c in source_columns(table, table.names) if c.name != target and 2 <= len(c.cells.texts) <= most
    ]
    raise InputError(
        f"{table.source}: the target {target!r} looks "
        f"{'like an id or free text' if classes.dtype.kind == 'U' else 'continuous'}, with {len(classes):,} "
        f"different values in {len(y):,} rows. "
        + (f"Likely targets: {listing(likely)}. Choose one with --target. " if likely else "")
        + "If its values really are classes, name it in --categorical (categorical= in Python)."
    )
