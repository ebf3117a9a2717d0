"""From `Dataset.x` to plain numbers: fill in blanks, and one-hot encode categories.

An encoding is learned from one split's training rows, so held-out rows never shape it.
"""

from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Num

from jclf.data.bends import Bend, bent, fit_bends
from jclf.data.extremes import Tails, find_tails, pulled_in
from jclf.data.oddities import has_measurements
from jclf.data.schema import Column, Schema

BLANK = -2
"""The level of an indicator of blanks."""
CODE = -3
"""The level of an indicator of a code among numbers, such as −9999."""
RARE = -4
"""The level of an indicator of the categories that were pooled, and of any new ones."""
MANY_LEVELS, FEWEST_IN_A_LEVEL, MOST_LEVELS = 100, 2, 500
"""In a column with many levels, only the commonest get an indicator of their own, and only if they recur."""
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
    """What replaces a blank or a code, if it is numeric."""
    fences: tuple[tuple[int, float | None, float | None], ...] = ()
    """Only in models of format 2: a column of `x`, and the bounds outside which its values count as blank."""
    implied: tuple[tuple[int, str], ...] = ()
    """For each column of `x` with two levels: its index, and the level that has no indicator."""
    bends: tuple[Bend, ...] = ()
    """What is then done to each encoded column, if anything is."""
    tails: tuple[Tails, ...] = ()
    """For each column of `x` that had extreme values."""
    codes: tuple[tuple[float, ...], ...] = ()
    """If any column has codes: for a number its own, and for an indicator of a code that one."""

    @cached_property
    def indicator(self) -> Bool[np.ndarray, " encoded"]:
        """True for the one-hot columns."""
        return np.array([level is not None for level in self.levels], dtype=bool)

    @cached_property
    def marks_a_code(self) -> Bool[np.ndarray, " encoded"]:
        return np.array([level == CODE for level in self.levels], dtype=bool)

    @cached_property
    def unpooled(self) -> dict[int, np.ndarray]:
        """For each column of `x` whose rare categories are pooled, the others."""
        pairs = list(zip(self.sources, self.levels, strict=True))
        pooled = [source for source, level in pairs if level == RARE]
        return {source: np.array([level for own, level in pairs if own == source]) for source in pooled}

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"medians": [None if np.isnan(median) else median for median in self.medians]}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Encoding:
        names, sources, levels, medians = (tuple(saved[field]) for field in ("names", "sources", "levels", "medians"))
        medians = tuple(np.nan if median is None else median for median in medians)
        fences, implied, codes = (tuple(map(tuple, saved[field])) for field in ("fences", "implied", "codes"))
        bends, tails = (Bend(*bend) for bend in saved["bends"]), (Tails(*pair) for pair in saved["tails"])
        return cls(names, sources, levels, medians, fences, implied, tuple(bends), tuple(tails), codes)


class _Entry(NamedTuple):
    """One encoded column."""

    name: str
    source: int
    level: int | None = None
    median: float = 0.0
    codes: tuple[float, ...] = ()
    bend: Bend = Bend()


def fit_encoding(
    schema: Schema,
    x_train: Num[np.ndarray, "rows columns"],
    guarded: bool = False,
    bends: str | None = None,
    x_layout: Num[np.ndarray, "all_rows columns"] | None = None,
) -> Encoding:
    """Learn the medians and the categories of these rows, whatever their order.

    If `guarded`, extreme values are pulled in, and a numeric column gets indicators of its blanks and its codes.
    With `bends`, the numbers are then squashed ("robust"), or also given as "ramps". Those come last.
    `x_layout` has other rows to say which indicators there are.
    """
    tails = tuple(find_tails(x_train, schema.numeric)) if guarded and has_measurements(schema) else ()
    from_array = not schema.source_columns and all(column.is_number for column in schema.columns)
    if from_array and not (tails or bends or _has_blanks(x_train)):
        # Arrays and images may not have blanks later either, so they are spared a median per pixel.
        return replace(unchanged(schema), medians=(0.0,) * schema.width)

    codes = {own.source: own.codes(x_train[:, own.source]) for own in tails}
    tamed = pulled_in(np, tails, x_train) if tails else x_train
    entries, implied = [], []
    for source, column in enumerate(schema.columns or map(Column, unchanged(schema).names)):
        values, shown = x_train[:, source], (x_train if x_layout is None else x_layout)[:, source]
        if column.word is not None:  # The reader saw every row, but the words to use are for these rows to say.
            if np.count_nonzero(shown) >= FEWEST_IN_A_LEVEL or source == schema.places[column.name][0]:
                entries.append(_Entry(f"{column.name} has {column.word!r}", source, 1))
            continue
        if column.levels is not None:
            levels = _levels_seen(shown, pooled=len(column.levels) > MANY_LEVELS)
            if len(levels) == 2 and min(levels) >= 0:  # Of two levels, the first is just the absence of the second.
                implied.append((source, column.levels[levels.pop(0)]))
            entries += [_Entry(_name(column, level), source, level) for level in levels]
            continue
        blank, own_codes = np.isnan(values), codes.get(source, ())
        known = tamed[~(blank | np.isin(values, own_codes) if own_codes else blank), source].astype(np.float64)
        number = _Entry(column.name, source, None, float(np.median(known)) if known.size else 0.0, own_codes)
        entries += [_bent(number, bend) for bend in fit_bends(known, bends == "ramps")] if bends else [number]
        if guarded and np.isnan(shown).sum() >= FEWEST_BLANKS:
            entries.append(_Entry(_name(column, BLANK), source, BLANK))
        entries += [_Entry(f"{column.name}={code:.10g}", source, CODE, codes=(code,)) for code in own_codes]

    entries.sort(key=lambda entry: ("squash", "none", "ramp").index(entry.bend.kind))
    names, sources, all_levels, medians, all_codes, all_bends = zip(*entries, strict=True)
    return Encoding(
        names,
        sources,
        all_levels,
        medians,
        implied=tuple(implied),
        bends=all_bends if bends else (),
        tails=tails,
        codes=all_codes if any(all_codes) else (),
    )


def _bent(number: _Entry, bend: Bend) -> _Entry:
    suffix = " (squashed)" if bend.kind == "squash" else f" from {bend.start:.6g} to {bend.start + bend.width:.6g}"
    return number._replace(name=number.name + suffix, bend=bend)


def unchanged(schema: Schema) -> Encoding:
    """The encoding that leaves rows as they are, blanks included."""
    names = [column.name for column in schema.columns] or [f"pixel{i}" for i in range(schema.width)]
    return Encoding(tuple(names), tuple(range(schema.width)), (None,) * schema.width, (np.nan,) * schema.width)


def encode(encoding: Encoding, x: Num[np.ndarray, "rows columns"]) -> Num[np.ndarray, "rows encoded"]:
    """Apply an encoding. Where there is nothing to do, the result is `x` itself."""
    if not (encoding.fences or encoding.tails or encoding.bends or encoding.indicator.any() or _has_blanks(x)):
        return x
    return encode_with(np, encoding, x if x.dtype.kind == "f" else x.astype(np.float64))


def encode_with(xp: Any, encoding: Encoding, x: Any) -> Any:
    """As `encode`, in the array library `xp`: NumPy, or `jax.numpy` for rows that are being traced."""
    x, sources = _pooled(xp, encoding, _within_fences(xp, encoding.fences, x)), np.array(encoding.sources)
    raw, medians = x[:, sources], np.array([encoding.medians], dtype=x.dtype)
    blank, levels = xp.isnan(raw), np.array([[level or 0 for level in encoding.levels]])
    indicated = xp.where(levels == BLANK, blank, raw == levels)
    if encoding.codes:
        coded = xp.zeros_like(blank)
        for codes in zip_longest(*encoding.codes, fillvalue=np.nan):
            coded |= raw == np.array([codes], x.dtype)
        indicated, blank = xp.where(levels == CODE, coded, indicated), blank | coded
    numbers = pulled_in(xp, encoding.tails, xp.nan_to_num(x))[:, sources] if encoding.tails else raw
    encoded = xp.where(encoding.indicator[None, :], indicated, xp.where(blank, medians, numbers))
    return bent(xp, encoding.bends, encoded) if encoding.bends else encoded


def encoded_width(schema: Schema) -> int:
    """The most encoded columns that a split has, codes aside: a column per level, and one for blanks."""
    return schema.width + sum(_extra_columns(column) for column in schema.columns)


def _extra_columns(column: Column) -> int:
    return min(len(column.levels), MOST_LEVELS + 1) if column.levels else column.reading.had_blanks


def _pooled(xp: Any, encoding: Encoding, x: Any) -> Any:
    """With `RARE` for each category that has no indicator of its own, in the columns that have one for those."""
    for source, own in encoding.unpooled.items():
        is_rare = ~(xp.isin(x[:, source], own) | xp.isnan(x[:, source]))
        x = xp.where(is_rare[:, None] & (np.arange(x.shape[1]) == source)[None, :], RARE, x)
    return x


def _within_fences(xp: Any, bounds: tuple, x: Any) -> Any:
    if not bounds:
        return x
    lows, highs = np.full((1, x.shape[1]), -np.inf), np.full((1, x.shape[1]), np.inf)
    for source, low, high in bounds:
        lows[0, source], highs[0, source] = -np.inf if low is None else low, np.inf if high is None else high
    return xp.where((x < lows) | (x > highs), np.nan, x)


def _has_blanks(x: Num[np.ndarray, "rows columns"]) -> bool:
    # A minimum is NaN if any value is, and needs no array of flags.
    return x.dtype.kind == "f" and bool(np.isnan(x.min(initial=0)))


def _levels_seen(codes: Float[np.ndarray, " rows"], pooled: bool) -> list[int]:
    blank, counts = np.isnan(codes), np.bincount(codes[codes >= 0].astype(np.intp))
    seen = np.flatnonzero(counts).tolist()
    if pooled:  # Levels that tie for the last place all go, so that no name decides.
        too_few = max(FEWEST_IN_A_LEVEL - 1, int(np.sort(counts)[:-MOST_LEVELS].max(initial=0)))
        seen = [*np.flatnonzero(counts > too_few).tolist(), RARE]
    return [*seen, BLANK] if blank.any() or not seen else seen


def _name(column: Column, code: int) -> str:
    if code in (BLANK, RARE) or column.levels is None:
        return f"{column.name}=({'rare' if code == RARE else 'blank'})"
    return f"{column.name}={column.levels[code]}"
