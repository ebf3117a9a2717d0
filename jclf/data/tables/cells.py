"""The cells of a column as tidy texts, and which of them are blank."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime, time
from itertools import pairwise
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
    return read_all_cells([column], literal)[0]


def read_all_cells(columns: Sequence[pd.Series], literal: Collection[str] = ()) -> list[Cells]:
    """`read_cells` for several columns of a table. Arrow is asked once for them all, as each call has its price."""
    written = pa.concat_arrays([_as_strings(column) for column in columns]).fill_null("").dictionary_encode()
    tidied = tidy(written.dictionary).dictionary_encode()
    texts, cells = tidied.dictionary, tidied.indices.to_numpy()[written.indices.to_numpy()].reshape(len(columns), -1)
    blanks = pa.array([word for word in BLANKS if not word or word not in literal], texts.type)
    is_blank = pc.is_in(texts, blanks).to_numpy(zero_copy_only=False)
    blank = is_blank[cells]

    # Number the (column, text) pairs as they first appear, so that each column's texts lie together.
    codes = np.full(cells.shape, -1)
    codes[~blank], pairs = pd.factorize((cells + len(texts) * np.arange(len(columns))[:, None])[~blank])
    owner, text = np.divmod(pairs, max(1, len(texts)))
    starts, in_order = np.searchsorted(owner, np.arange(len(columns) + 1)), texts.take(text)
    codes = np.where(blank, -1, codes - starts[:-1, None])
    words = {word: (cells == code).any(axis=1) for code in np.flatnonzero(is_blank) if (word := texts[code].as_py())}
    return [
        Cells(in_order[start:end], codes[index], tuple(word for word in sorted(words) if words[word][index]))
        for index, (start, end) in enumerate(pairwise(starts.tolist()))
    ]


def _as_strings(column: pd.Series) -> pa.Array:
    if isinstance(column.dtype, pd.StringDtype):
        strings = pa.array(column.array)
        strings = strings.combine_chunks() if isinstance(strings, pa.ChunkedArray) else strings
        return strings if strings.type == pa.large_string() else strings.cast(pa.large_string())
    try:
        codes, distinct = pd.factorize(column)
    except TypeError:  # Lists and dictionaries cannot be hashed.
        codes, distinct = pd.factorize(column.map(str, na_action="ignore"))
    return pa.array([as_text(value) for value in distinct], pa.large_string()).take(pa.array(codes, mask=codes < 0))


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
