"""`Dataset`: features and labels, validated once, in the one layout that the rest of jclf reads."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int, Num

from jclf.data.arrays import as_frame, conform_array, conform_table, read_array, with_ranges
from jclf.data.names import suggestion
from jclf.data.oddities import notes_on_new_rows, notes_on_training_rows
from jclf.data.schema import Schema
from jclf.data.tables.features import Overrides
from jclf.data.tables.labelled import Labelled, read_labelled
from jclf.data.tables.labels import (
    BLANK_LABEL,
    as_vector,
    code_labels,
    code_values,
    match_labels,
    read_labels,
    unite_classes,
)
from jclf.data.tables.table import Table
from jclf.data.wording import counted, listing
from jclf.errors import InputError


class Dataset:
    """Labelled rows.

    Args:
        x: An array of shape (rows,), (rows, features), (rows, height, width) or (rows, height, width, 3);
            or a DataFrame, which may hold categories and blanks.
        y: A label for each row, or the name of a column of the DataFrame.
        groups: The subject of each row, or a column name. A group is never split between training and test.
        weights: A non-negative weight for each row, or a column name.
        test: Rows kept for the final score: a `Dataset` or a pair `(x, y)`.
        name: What messages and reports call the data.
        independent_rows: Shuffle the rows into folds even if they look ordered, related or made up.

    Example:
        >>> Dataset([0.9, 1.2, 7.8, 8.9], ["plastic", "plastic", "metal", "metal"])
        Dataset('data': 4 rows, 1 feature, 2 classes)
    """

    x: Num[np.ndarray, "rows columns"]
    """Images are flattened. In a table, a category is its index in `Column.levels` and a blank is NaN."""
    y: Int[np.ndarray, " rows"]
    """An index into `classes`."""
    classes: np.ndarray
    """The labels, counting any that only the test set has. They are sorted, unless a categorical declares an order."""
    schema: Schema
    name: str
    row_names: np.ndarray
    """How a user finds each row: its line in the file, its image's path, or its index."""
    left_out: dict[str, Int[np.ndarray, " rows"]]
    """The columns left out as ids or text, as codes that are equal where the values are."""
    timelines: dict[str, Float[np.ndarray, " rows"]]
    """Dates and serial numbers: whatever may show the order in which the rows were taken."""
    ids: pd.DataFrame | None = None
    """The table's columns of ids and groups as they were written, for joining predictions to their rows."""
    groups: Int[np.ndarray, " rows"] | None = None
    """An index into `group_names`. A test set shares these codes, and its own subjects get further ones."""
    group_names: np.ndarray = np.empty(0)
    recognised_group: int | None = None
    """A subject whom the task is to recognise, and who must therefore be on both sides of a split."""
    weights: Float[np.ndarray, " rows"] | None = None
    test: Dataset | None = None
    independent_rows: bool = False

    def __init__(
        self,
        x: Any,
        y: Any,
        *,
        groups: Any = None,
        weights: Any = None,
        test: Any = None,
        name: str = "data",
        independent_rows: bool = False,
    ) -> None:
        self.name, self.independent_rows = name, independent_rows
        if isinstance(x, pd.Series):
            x = x.to_frame()
        if isinstance(x, pd.DataFrame):
            self._take(read_labelled(Table.from_frame(x, name), y, groups, weights, Overrides()))
        else:
            self.x, schema = read_array(x, name)
            self.schema = with_ranges(schema, self.x)
            self.row_names, self.left_out, self.timelines = np.arange(len(self.x)), {}, {}
            self.classes, self.y = code_labels(y, len(self.x), name)
            self._read_groups_and_weights(groups, weights)
        if test is not None:
            vars(self).update(vars(self.with_test(test)))

    @classmethod
    def from_table(cls, table: Table, target: Any, groups: Any, overrides: Overrides) -> Dataset:
        """Interpret a table. With no target named, it is the last column."""
        data = cls.__new__(cls)
        data.name = table.source
        data._take(read_labelled(table, None if target is None else str(target), groups, None, overrides))
        return data

    @property
    def features(self) -> tuple[str, ...]:
        """The source columns that are used. Images have the one feature "pixels"."""
        return tuple(column.name for column in self.schema.columns) or ("pixels",)

    @property
    def whole_groups(self) -> Int[np.ndarray, " rows"] | None:
        """The groups that a split must keep whole."""
        if self.groups is None or self.recognised_group is None:
            return self.groups
        return np.where(self.groups == self.recognised_group, self.groups.max() + 1 + np.arange(len(self)), self.groups)

    def __len__(self) -> int:
        return len(self.y)

    def __repr__(self) -> str:
        shape = self.schema.image_shape
        width = f"{' x '.join(map(str, shape))} images" if shape else counted(self.schema.width, "feature")
        test = "" if self.test is None else f", {counted(len(self.test), 'test row')}"
        return f"Dataset({self.name!r}: {counted(len(self), 'row')}, {width}, {len(self.classes)} classes{test})"

    @cached_property
    def notes(self) -> tuple[str, ...]:
        """What was decided while reading. An array is looked over only when this is asked for."""
        return tuple(notes_on_training_rows(self.schema, self.x, self.row_names))

    @property
    def counted_rows(self) -> Int[np.ndarray, " rows"]:
        """The rows with a weight above zero. The others are as if absent."""
        return np.arange(len(self)) if self.weights is None else np.flatnonzero(self.weights)

    def replace(self, **attributes: Any) -> Dataset:
        """A shallow copy with some attributes changed. `groups` and `weights` are read as by the constructor."""
        known = [*Dataset.__annotations__, "notes"]
        if unknown := [name for name in attributes if name not in known]:
            raise InputError(f"A Dataset has no attribute {unknown[0]!r}.{suggestion(unknown[0], known)}")
        changed = self._with(**attributes)
        if "groups" in attributes:
            changed.recognised_group = attributes.get("recognised_group")
        if self.groups is not None and changed.groups is None and "independent_rows" not in attributes:
            changed.independent_rows = True  # Whoever takes the groups away means to mix them.
        groups = None if "group_names" in attributes else attributes.get("groups")
        changed._read_groups_and_weights(groups, attributes.get("weights"))
        if "independent_rows" in attributes and changed.test is not None:
            changed.test = changed.test._with(independent_rows=changed.independent_rows)
        return changed

    def _with(self, **attributes: Any) -> Dataset:
        changed = copy.copy(self)
        vars(changed).update(attributes)
        return changed

    def subset(self, rows: Any) -> Dataset:
        """Some of the rows (indices, a mask or a slice), with the same schema and classes and no test set."""
        return self._with(
            x=self.x[rows],
            y=self.y[rows],
            groups=None if self.groups is None else self.groups[rows],
            weights=None if self.weights is None else self.weights[rows],
            row_names=self.row_names[rows],
            ids=None if self.ids is None else self.ids.iloc[rows],
            left_out={name: codes[rows] for name, codes in self.left_out.items()},
            timelines={name: moments[rows] for name, moments in self.timelines.items()},
            test=None,
        )

    def with_test(self, test: Dataset | tuple[Any, Any]) -> Dataset:
        """This data with a test set, which is re-coded to this schema and these classes."""
        name = f"{self.name} (test)"
        if isinstance(test, Dataset):
            x, notes = test.x_under(self.schema)
            labels = test.classes[test.y]
            subjects = None if test.groups is None else test.group_names[test.groups]
            return self.with_test_rows(x, labels, test.row_names, test.name, notes, subjects, test.weights, test.ids)
        if not isinstance(test, tuple | list) or len(test) != 2:
            raise InputError(f"{self.name}: test must be a Dataset or a pair (x, y).")

        x, y = test
        if isinstance(x, pd.DataFrame | pd.Series):
            table = Table.from_frame(pd.DataFrame(x), name)
            x, _, notes = conform_table(self.schema, table)
            row_names = table.frame.index.to_numpy()
            y = read_labels(table, table.find(y), literal=self.schema.text_labels)[0] if isinstance(y, str) else y
        else:
            x, notes = conform_array(self.schema, x, name)
            row_names = np.arange(len(x))
        return self.with_test_rows(x, as_vector(y, "y", len(x), name), row_names, name, notes)

    def with_test_rows(
        self,
        x: Num[np.ndarray, "rows columns"],
        labels: np.ndarray,
        row_names: np.ndarray,
        name: str,
        notes: Sequence[str],
        groups: np.ndarray | None = None,
        weights: np.ndarray | None = None,
        ids: pd.DataFrame | None = None,
    ) -> Dataset:
        """As `with_test`, for rows that are already in this schema's layout."""
        classes, subjects = unite_classes(self.classes, labels, name), self.group_names
        if groups is not None:
            own, codes = code_values(groups, "groups", name)
            shared = match_labels(subjects, own) if len(subjects) else np.full(len(own), -1)
            groups = np.where(shared < 0, len(subjects) + np.cumsum(shared < 0) - 1, shared)[codes]
            subjects = np.array([*subjects.tolist(), *own[shared < 0].tolist()], object)
        notes = [*notes, *notes_on_new_rows(self.schema, x)]
        test = self._with(x=x, y=match_labels(classes, labels), classes=classes, groups=groups, weights=weights)
        test = test._with(
            row_names=row_names,
            name=name,
            notes=tuple(notes),
            ids=ids,
            left_out={},
            timelines={},
            test=None,
            group_names=subjects,
        )
        if (blank := test.y == BLANK_LABEL).any():
            if blank.all():
                raise InputError(f"{name}: no row has a label, so it cannot serve as a test set.")
            notes = [*notes, f"Left out {counted(blank.sum(), 'row')} with no label."]
            test = test.subset(~blank)
        recode = match_labels(classes, self.classes)
        if new := np.delete(classes, recode).tolist():
            notes = [*notes, f"No training row is labelled {listing(new)}, so those rows can only be errors."]
        all_notes = (*self.notes, *(f"Test set: {note}" for note in notes))
        return self.replace(classes=classes, y=recode[self.y], test=test, notes=all_notes)

    def x_under(self, schema: Schema) -> tuple[Num[np.ndarray, "rows columns"], list[str]]:
        """These rows in the layout of another schema, and notes on what did not fit."""
        if self.schema == schema:
            return self.x, []
        if self.schema.source_columns:
            table = Table(as_frame(self.schema, self.x), self.name, named=self.schema.named)
            x, _, notes = conform_table(schema, table)
            return x, notes
        return conform_array(schema, self.x.reshape(len(self), *self.schema.image_shape or [-1]), self.name)

    def _take(self, read: Labelled) -> None:
        self.schema, self.x = read.schema, np.column_stack(read.features.values)
        self.classes, self.y = read.target.classes, read.target.y
        self.row_names = read.table.frame.index.to_numpy()
        self.left_out, self.timelines = read.features.left_out, read.features.timelines
        self.notes = (*read.notes, *notes_on_training_rows(self.schema, self.x, self.row_names, read.table.row_word))
        self.ids = read.ids
        self._read_groups_and_weights(read.groups, read.weights)

    def _read_groups_and_weights(self, groups: Any, weights: Any) -> None:
        if groups is not None:
            self.group_names, self.groups = code_values(
                as_vector(groups, "groups", len(self), self.name), "groups", self.name
            )
        if weights is not None:
            given = as_vector(weights, "weights", len(self), self.name)
            self.weights = np.asarray(pd.to_numeric(given, errors="coerce"), dtype=np.float64)
            if (bad := ~np.isfinite(self.weights) | (self.weights < 0)).any():
                raise InputError(
                    f"{self.name}: weights must be finite and not negative, but the one at index "
                    f"{bad.argmax()} is {given[bad.argmax()]}."
                )
            if not self.weights.any():
                raise InputError(f"{self.name}: all the weights are zero. At least one must be positive.")
