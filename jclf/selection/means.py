"""A table of means that keeps, for each cell, its spread over seeds and how many of them failed."""

from typing import Any

import numpy as np
import pandas as pd


class Means(pd.DataFrame):
    """An ordinary table of numbers. But a mean of the seeds that survived is never shown as if it were of them all."""

    @classmethod
    def of(cls, means: pd.DataFrame, spreads: pd.DataFrame, failed: pd.DataFrame, seeds: pd.DataFrame) -> "Means":
        def entry(i: int, j: int, remark: Any) -> list[Any]:
            return [*_cell_key(means.index[i], means.columns[j], means.iat[i, j]), remark]

        table = cls(means)
        table.attrs["spread"] = [
            entry(i, j, float(spreads.iat[i, j])) for i, j in np.argwhere(spreads.notna()).tolist()
        ]
        table.attrs["failed"] = [
            entry(i, j, failed_seeds(int(failed.iat[i, j]), int(seeds.iat[i, j])))
            for i, j in np.argwhere(failed > 0).tolist()
        ]
        return table

    @property
    def _constructor(self) -> type["Means"]:
        return Means

    def to_string(self, *arguments: Any, **options: Any) -> Any:
        return marked(self).to_string(*arguments, **options)

    def to_latex(self, *arguments: Any, **options: Any) -> Any:
        return marked(self).to_latex(*arguments, **options)

    def _repr_html_(self) -> Any:
        return marked(self)._repr_html_()


def failed_seeds(failed: int, seeds: int) -> str:
    return f"({failed} of {seeds} failed)"


def remarks(table: pd.DataFrame, kind: str) -> dict[tuple[int, int], Any]:
    """The "spread" or "failed" of each cell that has one, by position. A cell whose value has changed has none."""
    known = {tuple(key): remark for *key, remark in table.attrs.get(kind, ())}
    cells = np.ndindex(table.shape) if known else ()
    keys = {(i, j): _cell_key(table.index[i], table.columns[j], table.iat[i, j]) for i, j in cells}
    return {place: known[key] for place, key in keys.items() if key in known}


def marked(table: pd.DataFrame, digits: int = 3) -> pd.DataFrame:
    """A plain table. If any seeds failed it is one of texts, and their cells say how many."""
    if not (failed := remarks(table, "failed")):
        return pd.DataFrame(table)
    texts = pd.DataFrame(table).map(lambda value: "" if pd.isna(value) else f"{value:.{digits}f}")
    for (i, j), remark in failed.items():
        texts.iat[i, j] = f"{texts.iat[i, j]} {remark}".strip()
    return texts


def _cell_key(row: Any, column: Any, value: Any) -> tuple[str, str, str]:
    return str(row), str(column), f"{value:.3f}" if isinstance(value, float) else str(value)
