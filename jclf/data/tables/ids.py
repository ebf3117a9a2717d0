"""The columns that are no features, but may still show which rows belong together."""

from collections.abc import Collection

import numpy as np
import pandas as pd
from jaxtyping import Int

from jclf.data.names import match_name
from jclf.data.tables.columns import SourceColumn
from jclf.data.tables.labels import BLANK_LABEL, UNKNOWN_LABEL, match_labels
from jclf.data.tables.table import Table


def as_ids(column: SourceColumn) -> pd.Categorical:
    if column.typed:
        return pd.Categorical(column.source)
    return pd.Categorical.from_codes(column.cells.codes, column.cells.texts.to_pandas(), validate=False)


def index_ids(table: Table) -> dict[str, pd.Categorical]:
    """The named levels of a DataFrame's index."""
    index = table.frame.index
    return {str(name): pd.Categorical(index.get_level_values(n)) for n, name in enumerate(index.names) if name}


def read_ids(table: Table, names: Collection[str]) -> dict[str, pd.Categorical]:
    """Those of the training data's id columns that a table of new rows has too."""
    found = {name: match_name(name, table.names) for name in names}
    return index_ids(table) | {name: as_ids(SourceColumn(table, own)) for name, own in found.items() if own}


def id_codes(ids: pd.Categorical) -> Int[np.ndarray, " rows"]:
    return _with_blanks_apart(ids.codes.astype(np.intp))


def joint_codes(ids: pd.Categorical, others: pd.Categorical) -> Int[np.ndarray, " both"]:
    """Codes for one column's rows and then another's, equal where the ids are."""
    known = match_labels(ids.categories.tolist(), others.categories.tolist())
    recoded = np.where(known == UNKNOWN_LABEL, len(ids.categories) + np.arange(len(known)), known)
    return _with_blanks_apart(np.concatenate([ids.codes, np.append(recoded, BLANK_LABEL)[others.codes]]))


def _with_blanks_apart(codes: Int[np.ndarray, " rows"]) -> Int[np.ndarray, " rows"]:
    """Two rows without an id are not the same subject."""
    return np.where(codes < 0, codes.max() + np.cumsum(codes < 0), codes)
