"""From `Dataset.x` to plain numbers: impute blanks and one-hot encode categories.

An encoding is learned from one split's training rows, so held-out rows never shape it.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Num

from jclf.data.schema import Column, Schema

_BLANK = -2  # Stands in for NaN among the level codes, so that one comparison serves both.


@dataclass(frozen=True)
class Encoding:
    """A recipe with one entry for each encoded column."""

    names: tuple[str, ...]
    sources: tuple[int, ...]
    """The column of `x` that it is made from."""
    levels: tuple[int | None, ...]
    """The level code that it indicates, or None if it is numeric."""
    medians: tuple[float, ...]
    """What replaces a blank, if it is numeric."""

    @cached_property
    def indicator(self) -> Bool[np.ndarray, " encoded"]:
        """True for the one-hot columns."""
        return np.array([level is not None for level in self.levels], dtype=bool)

    def to_json(self) -> dict[str, Any]:
        return {field: list(getattr(self, field)) for field in ("names", "sources", "levels", "medians")}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Encoding:
        return cls(*(tuple(saved[field]) for field in ("names", "sources", "levels", "medians")))


def fit_encoding(schema: Schema, x_train: Num[np.ndarray, "rows columns"]) -> Encoding:
    """Learn the medians and the categories of these rows, whatever their order."""
    from_array = not schema.source_columns and all(column.levels is None for column in schema.columns)
    if from_array and not _has_blanks(x_train):
        # Arrays and images may not have blanks later either, so they are spared a median per pixel.
        width = schema.width
        names = [column.name for column in schema.columns] or [f"pixel{i}" for i in range(width)]
        return Encoding(tuple(names), tuple(range(width)), (None,) * width, (0.0,) * width)

    entries: list[tuple[str, int, int | None, float]] = []
    for source, column in enumerate(schema.columns):
        values = x_train[:, source]
        if column.levels is None:
            known = values[~np.isnan(values)]
            entries.append((column.name, source, None, float(np.median(known)) if known.size else 0.0))
        else:
            entries += [(_name(column, code), source, code, 0.0) for code in _indicated_levels(values)]
    return Encoding(*zip(*entries, strict=True))


def encode(encoding: Encoding, x: Num[np.ndarray, "rows columns"]) -> Num[np.ndarray, "rows encoded"]:
    """Apply an encoding. Where there is nothing to do, the result is `x` itself."""
    indicator = encoding.indicator
    if not indicator.any():
        if not _has_blanks(x):
            return x
        return np.where(np.isnan(x), np.asarray(encoding.medians, dtype=x.dtype), x)

    sources = np.array(encoding.sources)
    stand_ins = np.zeros(x.shape[1])
    stand_ins[sources] = np.where(indicator, _BLANK, encoding.medians)
    encoded = np.where(np.isnan(x), stand_ins, x).take(sources, axis=1)
    levels = np.array([level or 0 for level in encoding.levels], dtype=np.float64)
    np.copyto(encoded, encoded == levels, where=indicator)
    return encoded


def encoded_width(schema: Schema) -> int:
    """The most encoded columns that any split can have: a column per level, and one for blanks."""
    return schema.width + sum(len(column.levels) for column in schema.columns if column.levels)


def _has_blanks(x: Num[np.ndarray, "rows columns"]) -> bool:
    # A minimum is NaN if any value is, and needs no array of flags.
    return x.dtype.kind == "f" and bool(np.isnan(x.min(initial=0)))


def _indicated_levels(codes: Float[np.ndarray, " rows"]) -> list[int]:
    blank = np.isnan(codes)
    seen = np.flatnonzero(np.bincount(codes[codes >= 0].astype(np.intp))).tolist()
    if blank.any() or not seen:
        return [*seen, _BLANK]
    # Of two levels, the first is just the absence of the second.
    return seen[1:] if len(seen) == 2 else seen


def _name(column: Column, code: int) -> str:
    assert column.levels is not None
    return f"{column.name}={'(blank)' if code == _BLANK else column.levels[code]}"
