"""From `Dataset.x` to plain numbers: fill in blanks, and one-hot encode categories.

An encoding is learned from one split's training rows, so held-out rows never shape it.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Num

from jclf.data.bends import Bend, bent, fit_bends
from jclf.data.oddities import fences, has_measurements
from jclf.data.schema import Column, Schema

BLANK = -2
"""The level of an indicator of blanks."""
FEWEST_BLANKS = 3
"""A numeric column with fewer gets no indicator: there would be nothing to learn from it."""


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
    fences: tuple[tuple[int, float | None, float | None], ...] = ()
    """For each column of `x` that had wild cells: its index, and the bounds outside which a value counts as blank."""
    implied: tuple[tuple[int, str], ...] = ()
    """For each column of `x` with two levels: its index, and the level that has no indicator."""
    bends: tuple[Bend, ...] = ()
    """What is then done to each encoded column, if anything is."""

    @cached_property
    def indicator(self) -> Bool[np.ndarray, " encoded"]:
        """True for the one-hot columns."""
        return np.array([level is not None for level in self.levels], dtype=bool)

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"medians": [None if np.isnan(median) else median for median in self.medians]}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Encoding:
        names, sources, levels, medians = (tuple(saved[field]) for field in ("names", "sources", "levels", "medians"))
        medians = tuple(np.nan if median is None else median for median in medians)
        fences, implied = (tuple(map(tuple, saved.get(field, ()))) for field in ("fences", "implied"))
        return cls(
            names, sources, levels, medians, fences, implied, tuple(Bend(*bend) for bend in saved.get("bends", ()))
        )


def fit_encoding(schema: Schema, x_train: Num[np.ndarray, "rows columns"], guarded: bool = False) -> Encoding:
    """Learn the medians and the categories of these rows, whatever their order.

    If `guarded`, wild cells count as blanks, and a numeric column gets an indicator of its blanks.
    """
    bounds = tuple(_fences(schema, x_train)) if guarded and has_measurements(schema) else ()
    x_train = _without_wild_cells(np, bounds, x_train)
    from_array = not schema.source_columns and all(column.levels is None for column in schema.columns)
    if from_array and not _has_blanks(x_train):
        # Arrays and images may not have blanks later either, so they are spared a median per pixel.
        return replace(unchanged(schema), medians=(0.0,) * schema.width)

    entries: list[tuple[str, int, int | None, float]] = []
    implied = []
    for source, column in enumerate(schema.columns):
        values = x_train[:, source]
        if column.levels is None:
            known = values[~np.isnan(values)]
            entries.append((column.name, source, None, float(np.median(known)) if known.size else 0.0))
            codes = [BLANK] if guarded and len(values) - len(known) >= FEWEST_BLANKS else []
        else:
            codes = _levels_seen(values)
            if len(codes) == 2 and BLANK not in codes:  # Of two levels, the first is just the absence of the second.
                implied.append((source, column.levels[codes.pop(0)]))
        entries += [(_name(column, code), source, code, 0.0) for code in codes]
    return replace(Encoding(*zip(*entries, strict=True)), fences=bounds, implied=tuple(implied))


def with_bends(encoding: Encoding, x_train: Num[np.ndarray, "rows columns"], ramps: bool) -> Encoding:
    """The same with its numbers squashed and, if asked, as ramps too. The numbers come first, and the ramps last."""
    x_train, entries = _without_wild_cells(np, encoding.fences, x_train), []
    for name, source, level, median in zip(
        *(encoding.names, encoding.sources, encoding.levels, encoding.medians), strict=True
    ):
        values = x_train[:, source].astype(np.float64)
        for bend in fit_bends(values[~np.isnan(values)], ramps) if level is None else [Bend()]:
            span = f" from {bend.start:.6g} to {bend.start + bend.width:.6g}"
            entries.append(
                (name + {"squash": " (squashed)", "ramp": span}.get(bend.kind, ""), source, level, median, bend)
            )
    entries.sort(key=lambda entry: ("squash", "none", "ramp").index(entry[-1].kind))
    names, sources, levels, medians, bends = zip(*entries, strict=True)
    return replace(encoding, names=names, sources=sources, levels=levels, medians=medians, bends=bends)


def unchanged(schema: Schema) -> Encoding:
    """The encoding that leaves rows as they are, blanks included."""
    names = [column.name for column in schema.columns] or [f"pixel{i}" for i in range(schema.width)]
    return Encoding(tuple(names), tuple(range(schema.width)), (None,) * schema.width, (np.nan,) * schema.width)


def encode(encoding: Encoding, x: Num[np.ndarray, "rows columns"]) -> Num[np.ndarray, "rows encoded"]:
    """Apply an encoding. Where there is nothing to do, the result is `x` itself."""
    if not (encoding.fences or encoding.bends or encoding.indicator.any() or _has_blanks(x)):
        return x
    return encode_with(np, encoding, x if x.dtype.kind == "f" else x.astype(np.float64))


def encode_with(xp: Any, encoding: Encoding, x: Any) -> Any:
    """As `encode`, in the array library `xp`: NumPy, or `jax.numpy` for rows that are being traced."""
    x = _without_wild_cells(xp, encoding.fences, x)[:, np.array(encoding.sources)]
    blank, medians = xp.isnan(x), np.array([encoding.medians], dtype=x.dtype)
    levels = np.array([[level or 0 for level in encoding.levels]])
    indicated = xp.where(levels == BLANK, blank, x == levels)
    encoded = xp.where(encoding.indicator[None, :], indicated, xp.where(blank, medians, x))
    return bent(xp, encoding.bends, encoded) if encoding.bends else encoded


def encoded_width(schema: Schema) -> int:
    """The most encoded columns that a split has, wild cells aside: a column per level, and one for blanks."""
    return schema.width + sum(len(c.levels) if c.levels else c.reading.had_blanks for c in schema.columns)


def _fences(schema: Schema, x: Num[np.ndarray, "rows columns"]) -> Iterator[tuple[int, float | None, float | None]]:
    for source, column in enumerate(schema.columns):
        if column.levels is None and (bounds := fences(x[:, source])) != (-np.inf, np.inf):
            low, high = (bound if np.isfinite(bound) else None for bound in bounds)
            yield source, low, high


def _without_wild_cells(xp: Any, bounds: tuple, x: Any) -> Any:
    if not bounds:
        return x
    lows, highs = np.full((1, x.shape[1]), -np.inf), np.full((1, x.shape[1]), np.inf)
    for source, low, high in bounds:
        lows[0, source], highs[0, source] = -np.inf if low is None else low, np.inf if high is None else high
    return xp.where((x < lows) | (x > highs), np.nan, x)


def _has_blanks(x: Num[np.ndarray, "rows columns"]) -> bool:
    # A minimum is NaN if any value is, and needs no array of flags.
    return x.dtype.kind == "f" and bool(np.isnan(x.min(initial=0)))


def _levels_seen(codes: Float[np.ndarray, " rows"]) -> list[int]:
    blank = np.isnan(codes)
    seen = np.flatnonzero(np.bincount(codes[codes >= 0].astype(np.intp))).tolist()
    return [*seen, BLANK] if blank.any() or not seen else seen


def _name(column: Column, code: int) -> str:
    return f"{column.name}={'(blank)' if code == BLANK or column.levels is None else column.levels[code]}"
