"""`Dataset`: features and labels, validated once, in the one layout that the rest of jclf reads."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import MISSING, dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int, Num

from jclf.data.arrays import as_frame, conform_array, conform_table, numbered_columns, read_array, texts_in, with_ranges
from jclf.data.dependence.guess import ROW_GUESSES, Guess, Rows
from jclf.data.dependence.units import Overlap, RealRows, Units, find_overlap, find_real_rows, find_units
from jclf.data.display import Display, Shown
from jclf.data.names import suggestion
from jclf.data.oddities import notes_on_training_rows
from jclf.data.queries import Queries
from jclf.data.schema import Schema
from jclf.data.tables.features import Overrides
from jclf.data.tables.ids import id_codes, joint_codes, read_ids
from jclf.data.tables.labelled import Labelled, read_labelled
from jclf.data.tables.labels import (
    BLANK_LABEL,
    as_vector,
    code_labels,
    code_values,
    declared_order,
    match_labels,
    read_labels,
    unite_classes,
)
from jclf.data.tables.table import Table
from jclf.data.wording import Note, counted, listing
from jclf.errors import InputError


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Dataset(Shown):
    """Labelled rows. It is frozen: `replace` and `subset` make changed copies.

    Args:
        x: An array of shape (rows,), (rows, features), (rows, height, width) or (rows, height, width, 3);
            or a DataFrame, which may hold categories and blanks.
        y: A label for each row, or the name of a column of the DataFrame.
        groups: The subject of each row, or a column name. A group is never split between training and test.
        weights: A non-negative weight for each row, or a column name.
        test: Rows kept for the final score: a `Dataset` or a pair `(x, y)`.
        name: What messages and reports call the data.
        keep: Columns of the DataFrame to use although they look like ids or free text.
        no_guess: Guesses to turn off: "copies", "near_copies", "sequence", "subjects" or "made_up".
        independent_rows: Turn them all off, and shuffle the rows into folds whatever they look like.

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
    left_out: Mapping[str, pd.Categorical] = field(default_factory=dict)
    """The columns that were left out as ids, text or dates."""
    timelines: Mapping[str, Float[np.ndarray, " rows"]] = field(default_factory=dict)
    """Dates and serial numbers: whatever may show the order in which the rows were taken."""
    ids: pd.DataFrame | None = None
    """The table's columns of ids and groups as they were written, for joining predictions to their rows."""
    groups: Int[np.ndarray, " rows"] | None = None
    """An index into `group_names`. A test set shares these codes, and its own subjects get further ones."""
    group_names: np.ndarray = field(default_factory=lambda: np.empty(0))
    groups_column: str | None = None
    """The column of the table that `groups` came from."""
    recognised_group: int | None = None
    """A subject whom the task is to recognise, and who must therefore be on both sides of a split."""
    weights: Float[np.ndarray, " rows"] | None = None
    test: Dataset | None = None
    independent_rows: bool = False
    no_guess: tuple[str, ...] = ()
    declares_order: bool = False
    """Whether the order of `classes` is the source's own."""
    column_guesses: tuple[Guess, ...] = ()
    texts: Mapping[str, np.ndarray] = field(default_factory=dict)
    """The columns of free text whose words are features, as they were written."""
    files: np.ndarray | None = None
    """Each image's `path`, `checksum` and `aspect` (width over height), if they were read from files."""
    pretrained: Float[np.ndarray, "rows 768"] | None = None
    """The images' pretrained features, once a sweep has worked them out."""

    def __init__(
        self,
        x: Any,
        y: Any,
        *,
        groups: Any = None,
        weights: Any = None,
        test: Any = None,
        name: str = "data",
        keep: Sequence[str] = (),
        no_guess: Sequence[str] = (),
        independent_rows: bool = False,
    ) -> None:
        self._set(**_defaults(), name=name, independent_rows=independent_rows, no_guess=_guess_names(no_guess))
        if isinstance(x, pd.Series | pd.DataFrame):
            table = Table.from_frame(pd.DataFrame(x), name)
            self._take(read_labelled(table, y, groups, weights, Overrides(keep=keep)))
        else:
            x, schema = read_array(x, name)
            classes, codes = code_labels(y, len(x), name)
            self._set(x=x, y=codes, classes=classes, schema=with_ranges(schema, x), row_names=np.arange(len(x)))
            self._set(declares_order=bool(declared_order(y)))
            self._read_groups_and_weights(groups, weights)
        if test is not None:
            self._set(**vars(self.with_test(test)))

    @classmethod
    def from_table(cls, table: Table, target: Any, groups: Any, overrides: Overrides) -> Dataset:
        """Interpret a table. With no target named, it is the last column."""
        data = cls.__new__(cls)
        data._set(**_defaults(), name=table.source)
        data._take(read_labelled(table, None if target is None else str(target), groups, None, overrides))
        return data

    @property
    def features(self) -> tuple[str, ...]:
        """The source columns that are used. Images have the one feature "pixels"."""
        return tuple(self.schema.places) or ("pixels",)

    @property
    def whole_groups(self) -> Int[np.ndarray, " rows"] | None:
        """The groups that a split must keep whole."""
        return None if self.groups is None else _apart(self.groups, self.recognised_group)

    def __len__(self) -> int:
        return len(self.y)

    def __repr__(self) -> str:
        shape = self.schema.image_shape
        width = f"{' x '.join(map(str, shape))} images" if shape else counted(self.schema.width, "feature")
        test = "" if self.test is None else f", {counted(len(self.test), 'test row')}"
        return f"Dataset({self.name!r}: {counted(len(self), 'row')}, {width}, {len(self.classes)} classes{test})"

    def _display(self) -> Display:
        sizes = pd.Series(np.bincount(self.y, minlength=len(self.classes)), pd.Index(self.classes, name="class"))
        parts: Display = [repr(self), *self.notes, sizes.head(30).to_frame("rows").T]
        if self.schema.source_columns:
            first = self.subset(slice(5))
            parts.append(as_frame(self.schema, first.x).assign(**first.texts).set_axis(first.row_names).iloc[:, :30])
        return parts

    @cached_property
    def notes(self) -> tuple[Note, ...]:
        """What was decided while reading. An array is looked over only when this is asked for."""
        return tuple(notes_on_training_rows(self.schema, self.x, self.row_names))

    @property
    def guesses(self) -> tuple[Guess, ...]:
        """What jclf suspects of the columns and the rows: each with its evidence, and the flag that settles it."""
        return (*self.column_guesses, *self.units.guesses)

    @cached_property
    def real(self) -> RealRows:
        return find_real_rows(self.as_rows(), self.counted_rows, self.guesses_off)

    @cached_property
    def units(self) -> Units:
        """Which rows stay together, and which are left out."""
        return find_units(self.as_rows(), self.real, self.guesses_off)

    @cached_property
    def overlap(self) -> Overlap:
        """What the test set shares with the training rows, under the same guesses."""
        assert self.test is not None
        test, groups, subjects = self.test, None, self.units.subjects
        if self.groups is not None and test.groups is not None:
            groups = _apart(np.concatenate([self.groups, test.groups]), self.recognised_group)
        elif subjects is not None and subjects in test.left_out:
            groups = joint_codes(self.left_out[subjects], test.left_out[subjects])
        x, y = np.concatenate([self.x, test.x]), np.concatenate([self.y, test.y])
        texts = {
            name: np.concatenate([own, test.texts[name]]) for name, own in self.texts.items() if name in test.texts
        }
        both = Rows(self.schema, x, y, np.arange(len(y)), groups, texts=texts)
        if self.pretrained is not None and test.pretrained is not None:
            files = None if self.files is None or test.files is None else np.concatenate([self.files, test.files])
            both = replace(both, pretrained=np.concatenate([self.pretrained, test.pretrained]), files=files)
        return find_overlap(both, self.units, self.guesses_off)

    @property
    def guesses_off(self) -> tuple[str, ...]:
        return ROW_GUESSES if self.independent_rows else self.no_guess

    def as_rows(self) -> Rows:
        """What guesses look at. A date shows the order of the rows, and is nobody's id."""
        ids = {name: id_codes(own) for name, own in self.left_out.items() if own.categories.dtype.kind != "M"}
        beyond_x = self.pretrained, self.files, self.texts
        return Rows(self.schema, self.x, self.y, self.row_names, self.whole_groups, ids, self.timelines, *beyond_x)

    @property
    def counted_rows(self) -> Int[np.ndarray, " rows"]:
        """The rows with a weight above zero. The others are as if absent."""
        return np.arange(len(self)) if self.weights is None else np.flatnonzero(self.weights)

    def replace(self, **attributes: Any) -> Dataset:
        """A shallow copy with some attributes changed. `groups` and `weights` are read as by the constructor."""
        if unknown := [name for name in attributes if name not in _ATTRIBUTES]:
            raise InputError(f"A Dataset has no attribute {unknown[0]!r}.{suggestion(unknown[0], _ATTRIBUTES)}")
        if "x" in attributes:  # What stood for the old rows does not stand for these.
            attributes = {"texts": {}, "files": None, "pretrained": None} | attributes
        changed = self._with(**attributes)
        if changed.files is None and changed.schema.from_larger_files:
            changed._set(schema=replace(changed.schema, from_larger_files=False))
        changed._set(no_guess=_guess_names(changed.no_guess))
        if "groups" in attributes:
            changed._set(recognised_group=attributes.get("recognised_group"), groups_column=None)
        if self.groups is not None and changed.groups is None and not {"independent_rows", "no_guess"} & {*attributes}:
            # Whoever takes the groups away means to mix them, so no guess may bring them back.
            changed._set(no_guess=(*self.no_guess, "near_copies", "sequence", "subjects"))
        groups = None if "group_names" in attributes else attributes.get("groups")
        changed._read_groups_and_weights(groups, attributes.get("weights"))
        if changed.test is not None and {"independent_rows", "no_guess"} & {*attributes}:
            changed._set(test=changed.test._with(independent_rows=changed.independent_rows, no_guess=changed.no_guess))
        return changed

    def _with(self, **attributes: Any) -> Dataset:
        """What was worked out from the old attributes, such as `units`, stays behind."""
        changed = Dataset.__new__(Dataset)
        changed._set(**{name: value for name, value in vars(self).items() if name in _ATTRIBUTES} | attributes)
        return changed

    def _set(self, **attributes: Any) -> None:
        """Only for a data set that is still being made."""
        for name, value in attributes.items():
            if isinstance(value, np.ndarray):
                value = value.view()
                value.flags.writeable = False
            object.__setattr__(self, name, value)

    def subset(self, rows: Any) -> Dataset:
        """Some of the rows (indices, a mask or a slice), with the same schema and classes and no test set."""
        taken = {name: own[rows] for name in _BY_ROW if (own := getattr(self, name)) is not None}
        for name in ("left_out", "timelines", "texts"):
            taken[name] = {column: values[rows] for column, values in getattr(self, name).items()}
        return self._with(**taken, ids=None if self.ids is None else self.ids.iloc[rows], test=None)

    def as_seen_by(self, features: str) -> Dataset:
        """With the rows of a model that takes the "pixels", the "pretrained" features, or "both" side by side."""
        if features == "pixels":
            return self
        assert self.pretrained is not None
        x = self.pretrained if features == "pretrained" else np.hstack([self.x, self.pretrained])
        return self._with(x=x, schema=Schema(numbered_columns(x.shape[1])), test=None)

    def with_test(self, test: Dataset | tuple[Any, Any]) -> Dataset:
        """This data with a test set, which is re-coded to this schema and these classes."""
        if isinstance(test, Dataset):
            return self.with_test_rows(test.as_queries(self.schema, self.left_out), test.name)
        if not isinstance(test, tuple | list) or len(test) != 2:
            raise InputError(f"{self.name}: test must be a Dataset or a pair (x, y).")

        (x, y), name = test, f"{self.name} (test)"
        if isinstance(x, pd.DataFrame | pd.Series):
            table = Table.from_frame(pd.DataFrame(x), name)
            x, _, notes = conform_table(self.schema, table)
            rows = Queries(x, None, table.frame.index.to_numpy(), tuple(notes), left_out=read_ids(table, self.left_out))
            rows = replace(rows, texts=texts_in(self.schema, table))
            y = read_labels(table, table.find(y), literal=self.schema.text_labels)[0] if isinstance(y, str) else y
        else:
            x, notes = conform_array(self.schema, x, name)
            rows = Queries(x, None, np.arange(len(x)), tuple(notes))
        return self.with_test_rows(rows.checked(self.schema, labels=as_vector(y, "y", len(x), name)), name)

    def with_test_rows(self, rows: Queries, name: str) -> Dataset:
        """As `with_test`, for labelled rows that are already in this schema's layout."""
        assert rows.labels is not None
        classes, subjects, groups = unite_classes(self.classes, rows.labels, name), self.group_names, None
        if rows.groups is not None:
            own, codes = code_values(rows.groups, "groups", name)
            shared = match_labels(subjects, own) if len(subjects) else np.full(len(own), -1)
            groups = np.where(shared < 0, len(subjects) + np.cumsum(shared < 0) - 1, shared)[codes]
            subjects = np.array([*subjects.tolist(), *own[shared < 0].tolist()], object)
        test = self._with(
            x=rows.x,
            y=match_labels(classes, rows.labels),
            classes=classes,
            groups=groups,
            group_names=subjects,
            weights=rows.weights,
            row_names=rows.row_names,
            name=name,
            notes=rows.notes,
            ids=rows.ids,
            left_out=rows.left_out,
            timelines={},
            texts=rows.texts,
            files=rows.files,
            pretrained=None,
            test=None,
        )
        notes = list(rows.notes)
        if (blank := test.y == BLANK_LABEL).any():
            if blank.all():
                raise InputError(f"{name}: no row has a label, so it cannot serve as a test set.")
            notes.append(Note("labels", f"Left out {counted(blank.sum(), 'row')} with no label."))
            test = test.subset(~blank)
        recode = match_labels(classes, self.classes)
        if new := np.delete(classes, recode).tolist():
            notes.append(
                Note("labels", f"No training row is labelled {listing(new)}, so those rows can only be errors.")
            )
        all_notes = (*self.notes, *(Note(note.kind, f"Test set: {note}") for note in notes))
        return self.replace(classes=classes, y=recode[self.y], test=test, notes=all_notes)

    def as_queries(self, schema: Schema, ids: Collection[str] = ()) -> Queries:
        """These rows in the layout of another schema, with any of the columns `ids` that they have."""
        x, left_out = self.x, dict(self.left_out)
        notes: list[Note] = []
        if self.schema != schema and self.schema.source_columns:
            frame = as_frame(self.schema, self.x).assign(**self.texts).set_axis(self.row_names)
            table = Table(frame, self.name, named=self.schema.named)
            x, _, notes = conform_table(schema, table)
            left_out |= read_ids(table, ids)
        elif self.schema != schema:
            x, notes = conform_array(schema, self.x.reshape(len(self), *self.schema.image_shape or [-1]), self.name)
        labels, groups = self.classes[self.y], None if self.groups is None else self.group_names[self.groups]
        rows = Queries(x, labels, self.row_names, tuple(notes), groups, self.ids, left_out, self.weights, self.files)
        return rows.checked(schema, texts=self.texts)

    def _take(self, read: Labelled) -> None:
        x, row_names, features = np.column_stack(read.features.values), read.table.frame.index.to_numpy(), read.features
        self._set(schema=read.schema, x=x, row_names=row_names, ids=read.ids, texts=features.texts)
        self._set(classes=read.target.classes, y=read.target.y, declares_order=read.target.declares_order)
        self._set(left_out=features.left_out, timelines=features.timelines, column_guesses=tuple(features.guesses))
        self._set(notes=(*read.notes, *notes_on_training_rows(read.schema, x, row_names, read.table.row_word)))
        self._set(groups_column=read.groups_column)
        self._read_groups_and_weights(read.groups, read.weights)

    def _read_groups_and_weights(self, groups: Any, weights: Any) -> None:
        if groups is not None:
            names, codes = code_values(as_vector(groups, "groups", len(self), self.name), "groups", self.name)
            self._set(group_names=names, groups=codes)
        if weights is not None:
            given = as_vector(weights, "weights", len(self), self.name)
            weights = np.asarray(pd.to_numeric(given, errors="coerce"), dtype=np.float64)
            if (bad := ~np.isfinite(weights) | (weights < 0)).any():
                raise InputError(
                    f"{self.name}: weights must be finite and not negative, but the one at index "
                    f"{bad.argmax()} is {given[bad.argmax()]}."
                )
            if not weights.any():
                raise InputError(f"{self.name}: all the weights are zero. At least one must be positive.")
            self._set(weights=weights)


_ATTRIBUTES = (*(own.name for own in fields(Dataset)), "notes")
_BY_ROW = ("x", "y", "groups", "weights", "row_names", "files", "pretrained")


def _defaults() -> dict[str, Any]:
    """Plain defaults are attributes of the class. These are not."""
    return {own.name: own.default_factory() for own in fields(Dataset) if own.default_factory is not MISSING}


def _guess_names(given: Sequence[str]) -> tuple[str, ...]:
    names = tuple(str(name).replace("-", "_") for name in ([given] if isinstance(given, str) else given))
    if unknown := [name for name in names if name not in ROW_GUESSES]:
        raise InputError(
            f"There is no guess {unknown[0]!r}. Use any of: {', '.join(ROW_GUESSES)}. For a column that is taken for "
            "an id, use --keep."
        )
    return names


def _apart(groups: Int[np.ndarray, " rows"], recognised: int | None) -> Int[np.ndarray, " rows"]:
    """Each row of the subject to recognise becomes a group to itself."""
    return (
        groups
        if recognised is None
        else np.where(groups == recognised, groups.max() + 1 + np.arange(len(groups)), groups)
    )
