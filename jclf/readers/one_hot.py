"""A target that is written as a 0/1 column for each class."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from jclf.data.tables.cells import read_cells
from jclf.data.tables.table import Table, distinct_names
from jclf.data.wording import Note, listing
from jclf.errors import InputError

_FLAGS = {"0": 0, "0.0": 0, "false": 0, "1": 1, "1.0": 1, "true": 1}
_MOST_CLASSES = 1_000


def class_columns(table: Table, unused: Collection[str], of_images: bool) -> list[str]:
    """The last columns, if exactly one of them is 1 in each row. As a target, one alone would follow from the others.

    A list of images has no features, so there any two or more such columns are classes, and a row may have none.
    """
    names: list[str] = []
    ones = np.zeros(len(table.frame))
    for name in (name for name in table.names[: -_MOST_CLASSES - 1 : -1] if name not in unused):
        if not table.named or (flags := _flags(table, name)) is None or not (of_images or flags.any()):
            break
        names.insert(0, name)
        ones += flags
        if not of_images and (ones.max() > 1 or ones.min() == 1):
            break
    if of_images:
        return names if len(names) > 1 else []
    return names if len(names) > 2 and (ones == 1).all() else []


def with_one_target(table: Table, names: Sequence[str], target: str | None = None) -> Table:
    """The table with one column of labels in place of these."""
    flags = np.zeros((len(table.frame), len(names)))
    for index, name in enumerate(names):
        if (own := _flags(table, name)) is None:
            raise InputError(f"{table.source}: {name!r} stands for a class, so its cells must be 0 or 1.")
        flags[:, index] = own
    if (several := flags.sum(axis=1) > 1).any():
        raise InputError(
            f"{table.where(names[-1], several.argmax())}: the row has several of the classes {listing(names)}. jclf "
            "predicts one class for each row, so choose one of these columns with --target."
        )
    target = target or distinct_names([*table.names, "class"])[-1]
    labels = np.array(names, object)[flags.argmax(axis=1)]
    labels[~flags.any(axis=1)] = None
    note = Note("target", f"Read the 0/1 columns {listing(names)} as one column of classes, {target!r}.")
    return replace(
        table, frame=table.frame.drop(columns=list(names)).assign(**{target: labels}), notes=(*table.notes, note)
    )


def _flags(table: Table, name: str) -> np.ndarray | None:
    """A blank counts as 0. None if the column holds anything else."""
    cells = read_cells(table.frame[name])
    values = [_FLAGS.get(text.lower()) for text in cells.texts[: len(_FLAGS)].to_pylist()]
    return None if None in values or len(values) < len(cells.texts) else cells.per_row(values, 0)
