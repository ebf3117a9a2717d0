"""One split's training rows, as a model sees them."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int, Real

from jclf.data.bends import RAMPS
from jclf.data.dataset import Dataset
from jclf.data.dependence.guess import Codes
from jclf.data.dependence.sets import by_first_appearance
from jclf.data.encoding import Encoding, encode, encoded_width, fit_encoding, unchanged
from jclf.data.schema import PRETRAINED_WIDTH
from jclf.errors import InputError
from jclf.training.memo import Memo

Encoded = Real[np.ndarray, "rows features"]
Labels = Int[np.ndarray, " rows"]
Probabilities = Float[np.ndarray, "rows classes"]
ClassWeight = str | tuple[tuple[Any, float], ...] | None


class Shape(NamedTuple):
    """The size of the whole data set. Defaults follow it, so every fold and the refit get the same ones."""

    rows: int
    features: int
    """The most encoded columns that any split can have."""
    classes: int
    image: tuple[int, ...] | None = None
    numbers: int = 0
    """How many of the source's columns are numeric."""

    @classmethod
    def of(cls, data: Dataset) -> "Shape":
        schema = data.schema
        numbers = schema.width - sum(not column.is_number for column in schema.columns)
        return cls(len(data.counted_rows), encoded_width(schema), len(data.classes), schema.image_shape, numbers)

    def as_seen_by(self, features: str) -> "Shape":
        if features != "pretrained":
            return self
        return self._replace(features=PRETRAINED_WIDTH, image=None, numbers=PRETRAINED_WIDTH)

    def inputs(self, preparation: str) -> int:
        """`features`, and any ramps."""
        return self.features + RAMPS * self.numbers * (preparation == "ramps")


class Form(NamedTuple):
    """How a model wants its rows. Models that agree on this share them."""

    preparation: str = "plain"
    """See `BuiltIn.preparation`."""
    features: str = "pixels"
    """See `Dataset.as_seen_by`."""
    same_columns: bool = False
    """Whether every split gets the indicators that the whole data has, each in the same place."""


PLAIN = Form()


class Examples:
    """Encoded but unscaled training rows. Nothing here has seen a held-out row.

    `capacity` and `width` are the rows and columns to pad to, so that unequal folds share one compiled program.
    """

    def __init__(self, data: Dataset, rows: Int[np.ndarray, " rows"], capacity: int = 0, form: Form = PLAIN) -> None:
        self._all_data, self._form, preparation = data, form, form.preparation
        data = data.as_seen_by(form.features)
        self.rows = rows if data.weights is None else rows[data.weights[rows] > 0]
        if not len(self.rows):
            raise InputError(f"{data.name}: a split has no training row with a weight above zero.")
        self.incomplete_rows = 0
        if preparation == "complete rows" and data.schema.source_columns:
            complete = self.rows[~np.isnan(data.x[self.rows]).any(axis=1)]
            self.incomplete_rows = len(self.rows) - len(complete)
            # If that would lose a class, the blanks are filled in after all.
            if len(np.unique(data.y[complete])) == len(np.unique(data.y[self.rows])):
                self.rows = complete
        whole = np.array_equal(self.rows, np.arange(len(data)))
        self.data = data if whole else data.subset(self.rows)
        self.encoding = _fit_preparation(self.data, preparation, data.x if form.same_columns else None)
        self.x, self.y = encode(self.encoding, self.data.x), self.data.y
        self.shape = Shape.of(data)
        self.width = max(self.shape.inputs(preparation), self.x.shape[1])  # codes may add indicators
        self.capacity = max(capacity, len(self.rows))
        self.memo = Memo()  # so that the jobs on one split share its scaled rows

    def __len__(self) -> int:
        return len(self.y)

    def prepared_as(self, form: Form) -> "Examples":
        return Examples(self._all_data, self.rows, self.capacity, form)

    def encoded(self, held_out: Dataset) -> Encoded:
        return encode(self.encoding, held_out.as_seen_by(self._form.features).x)

    @cached_property
    def units(self) -> Codes:
        """Equal for the rows that a validation split must keep together."""
        return by_first_appearance(self._all_data.units.codes[self.rows])

    def weights(self, class_weight: ClassWeight) -> Float[np.ndarray, " rows"]:
        """Each row's own weight times its class's. "balanced" gives every class the same total."""
        weights = np.ones(len(self)) if self.data.weights is None else self.data.weights
        if class_weight is None:
            return weights
        if isinstance(class_weight, str):
            totals = np.bincount(self.y, weights)
            return weights * totals.sum() / np.count_nonzero(totals) / totals[self.y]
        labels, given = self.data.classes.tolist(), dict(class_weight)
        if unknown := [label for label in given if label not in labels]:
            raise InputError(f"class_weight names {unknown[0]!r}, but the classes are {labels}.")
        return weights * np.array([given.get(label, 1.0) for label in labels])[self.y]


def _fit_preparation(data: Dataset, preparation: str, x_layout: np.ndarray | None) -> Encoding:
    if preparation == "raw":
        return unchanged(data.schema)
    bends = preparation if preparation in ("robust", "ramps") else None
    return fit_encoding(data.schema, data.x, preparation == "guarded" or bool(bends), bends, x_layout)
