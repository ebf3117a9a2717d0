"""The cells of a column as tidy texts, and which of them are blank."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime, time
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Bool, Int

BLANKS = ("", "?", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "<NA>", "#N/A", "#N/D", r"\N")


@dataclass(frozen=True)
class Cells:
    """A column as its distinct texts and a code for each row, so that each text is parsed only once."""

    texts: pa.Array
    codes: Int[np.ndarray, " rows"]
    """An index into `texts`, or -1 for a blank."""
    blank_words: tuple[str, ...]
    """The words, such as NA, that were taken as blanks."""

    @property
    def counts(self) -> Int[np.ndarray, " texts"]:
        return np.bincount(self.codes[self.codes >= 0], minlength=len(self.texts))

    def per_row(self, per_text: Any, blank: Any) -> np.ndarray:
        """Spread a value for each text over the rows."""
        return np.concatenate([per_text, [blank]])[self.codes]


def read_cells(column: pd.Series, literal: Collection[str] = ()) -> Cells:
    """Any column as text, without its stray spaces. Words in `literal` are values, even if they are like NA."""
    try:
        codes, distinct = pd.factorize(column)
    except TypeError:  # Lists and dictionaries cannot be hashed.
        codes, distinct = pd.factorize(column.map(str, na_action="ignore"))
    if isinstance(distinct.dtype, pd.StringDtype):
        texts = pa.chunked_array(pa.array(distinct.array)).combine_chunks() if len(distinct) else []
    else:
        texts = [as_text(value) for value in distinct]
    texts = tidy(pa.array(texts, pa.large_string()))
    blank = pc.is_in(texts, pa.array([word for word in BLANKS if not word or word not in literal], texts.type))
    blank_words = tuple(sorted(filter(None, texts.filter(blank).unique().to_pylist())))
    texts = pc.if_else(blank, None, texts).dictionary_encode()
    recode = np.concatenate([texts.indices.fill_null(-1).to_numpy(), [-1]])
    return Cells(texts.dictionary, recode[codes], blank_words)


def tidy(texts: pa.Array) -> pa.Array:
    """Make every run of spaces, of whatever kind, one space, and trim the ends."""
    return pc.utf8_trim_whitespace(pc.replace_substring_regex(texts, r"[\s\p{Z}\x{200B}\x{FEFF}]+", " "))


def as_text(value: Any) -> str:
    """Spell a typed value so that it reads back the same under either decimal mark."""
    if isinstance(value, float | np.floating):
        if float(value).is_integer() and abs(float(value)) < 1e15:
            return str(int(value))
        text = str(value)
        return f"{text}0" if text[-4:-3] == "." and 1 <= abs(float(value)) < 1000 else text
    if isinstance(value, datetime) and value is not pd.NaT and value.time() == time():
        return value.date().isoformat()
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def matches(texts: pa.Array, pattern: str) -> Bool[np.ndarray, " texts"]:
    return pc.match_substring_regex(texts, pattern).fill_null(False).to_numpy(zero_copy_only=False)
