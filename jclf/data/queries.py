"""`Queries`: new rows in the layout of the training data."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Num

from jclf.data.oddities import notes_on_new_rows
from jclf.data.schema import Schema
from jclf.data.wording import Note


@dataclass(frozen=True)
class Queries:
    """A row for each input row, in order, whether or not it has a label."""

    x: Num[np.ndarray, "rows columns"]
    labels: np.ndarray | None
    """With None for a blank. None altogether if the source has no labels."""
    row_names: np.ndarray
    notes: tuple[Note, ...] = ()
    groups: np.ndarray | None = None
    """Each row's subject, if the source has the column of groups that was asked for, or subfolders of subjects."""
    ids: pd.DataFrame | None = None
    """The columns by which predictions can be joined to these rows, as they were written."""
    left_out: Mapping[str, pd.Categorical] = field(default_factory=dict)
    """As in a `Dataset`, for the columns that were asked for."""
    weights: np.ndarray | None = None
    files: np.ndarray | None = None
    texts: Mapping[str, np.ndarray] = field(default_factory=dict)
    """Both as in a `Dataset`."""

    def __len__(self) -> int:
        return len(self.x)

    def checked(self, schema: Schema, **changes: Any) -> Queries:
        """With notes on whatever makes predictions for these rows doubtful."""
        return replace(self, notes=(*self.notes, *notes_on_new_rows(schema, self.x, self.row_names)), **changes)
