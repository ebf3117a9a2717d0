"""Train a candidate again after its sweep, which keeps predictions and not models."""

from collections.abc import Iterator, Sequence

import numpy as np

from jclf.data.dataset import Dataset
from jclf.engine.splits import Split
from jclf.fitted.model import Model, described, fit_rows
from jclf.models.built_in import BuiltIn


def on_all_rows(data: Dataset, splits: Sequence[Split], candidate: BuiltIn, seed: int) -> Model:
    """Made-up rows are left out, unless the `splits` trained on them."""
    units = data.units
    trained_on_them = any(np.isin(units.made_up, split.train).any() for split in splits)
    rows = data.counted_rows if trained_on_them else units.rows
    together = units.codes if units.order is None else data.whole_groups  # In a series, wandering off is drift.
    return described(fit_rows(data, rows, candidate, seed), data, rows, together)


def on_each_split(
    data: Dataset, splits: Sequence[Split], candidate: BuiltIn, seed: int
) -> Iterator[tuple[Model, Dataset]]:
    """A model and the rows that it has not seen. Each is trained only when it is asked for."""
    capacity = len(data.units.rows)  # so that the refit's compiled programs serve again
    for split in splits:
        yield fit_rows(data, split.train, candidate, seed, capacity), split.held_out_of(data)
