"""What a cell of a table says: nothing, a number in one of its many spellings, or a word."""

from __future__ import annotations

import unicodedata
from dataclasses import dataclass
from datetime import datetime, time
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Bool, Float, Int

BLANKS = ("", "?", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "<NA>", "#N/A", "#N/D", r"\N")
# These mean "no value" among numbers, but can be real categories: a minus sign, sodium, no symptoms.
_BLANKS_AMONG_NUMBERS = r"(?i)^([-–—.?]+|n\.?[ad]\.?|[ns]/[ad]|nan|none|null|#.*[!?])$"

_NUMBER = r"^[+-]?((\d+|[1-9]\d{0,2}(GROUP\d{3})+)(MARK\d*)?|MARK\d+)([eE][+-]?\d+)?$|(?i)^[+-]?inf(inity)?$"
_WITH_POINT = _NUMBER.replace("GROUP", ",").replace("MARK", r"\.")
_WITH_COMMA = _NUMBER.replace("GROUP", r"\.").replace("MARK", ",")
_DRESSING = (
    ("−", "-"),
    (r"^'| ?[$€£] ?| ?%$", ""),
    (r"^\(([\d.,' ]+)\)$", r"-\1"),  # An accountant's negative.
    (r"[ '’](\d{3})\b", r"\1"),  # Thousands set apart by a space or an apostrophe.
)


@dataclass(frozen=True)
class Cells:
    """A column as its distinct texts and a code for each row, so that each text is parsed only once."""

    texts: pa.Array
    codes: Int[np.ndarray, " rows"]
    """An index into `texts`, or -1 for a blank."""

    @property
    def counts(self) -> Int[np.ndarray, " texts"]:
        return np.bincount(self.codes[self.codes >= 0], minlength=len(self.texts))

    def per_row(self, per_text: Any, blank: Any) -> np.ndarray:
        """Spread a value for each text over the rows."""
        return np.concatenate([per_text, [blank]])[self.codes]


@dataclass(frozen=True)
class Numbers:
    """The numeric reading of some texts."""

    values: Float[np.ndarray, " texts"]
    """NaN for blanks and words."""
    words: Bool[np.ndarray, " texts"]
    ambiguous: Bool[np.ndarray, " texts"]
    """True for the likes of 1,234 where nothing tells a decimal mark from a thousands mark."""


def read_cells(column: pd.Series) -> Cells:
    """Any column as text, without its stray spaces."""
    try:
        codes, distinct = pd.factorize(column)
    except TypeError:  # Lists and dictionaries cannot be hashed.
        codes, distinct = pd.factorize(column.map(str, na_action="ignore"))
    if isinstance(distinct.dtype, pd.StringDtype):
        texts = pa.chunked_array(pa.array(distinct.array)).combine_chunks() if len(distinct) else []
    else:
        texts = [as_text(value) for value in distinct]
    texts = tidy(pa.array(texts, pa.large_string()))
    texts = pc.if_else(pc.is_in(texts, pa.array(BLANKS, texts.type)), None, texts).dictionary_encode()
    recode = np.concatenate([texts.indices.fill_null(-1).to_numpy(), [-1]])
    return Cells(texts.dictionary, recode[codes])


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


def fold(text: str) -> str:
    """The key under which spellings that differ only in case, spacing or a final full stop are the same."""
    folded = unicodedata.normalize("NFKC", " ".join(text.split())).casefold()
    return folded.removesuffix(".") or folded


def matches(texts: pa.Array, pattern: str) -> Bool[np.ndarray, " texts"]:
    return pc.match_substring_regex(texts, pattern).fill_null(False).to_numpy(zero_copy_only=False)


def decimal_marks(texts: pa.Array) -> set[str]:
    """The decimal marks that these texts prove: 1,5 proves a comma, and 1,500 proves nothing."""
    bare = _undress(texts)
    return _proven(matches(bare, _WITH_POINT), matches(bare, _WITH_COMMA))


def parse_numbers(texts: pa.Array, decimal: str | None, *, insist: bool = False) -> Numbers:
    """Read texts as numbers.

    Most spellings can be read only one way. The rest follow the mark that their neighbours prove, or else
    `decimal`. With `insist`, `decimal` overrules the neighbours.
    """
    nowhere = np.zeros(len(texts), dtype=bool)
    if decimal == ".":
        try:
            return Numbers(_floats(texts), nowhere, nowhere)
        except pa.ArrowInvalid:
            pass  # Not every text is a plain number: take the long way.

    bare = _undress(texts)
    with_point, with_comma = matches(bare, _WITH_POINT), matches(bare, _WITH_COMMA)
    proven = set() if insist else _proven(with_point, with_comma)
    if proven:
        decimal = min(proven) if len(proven) == 1 else None
    either_way = with_point & with_comma & matches(bare, "[.,]")
    plain = pc.if_else(
        with_comma & (~with_point | (decimal == ",")),
        pc.replace_substring(pc.replace_substring(bare, ".", ""), ",", "."),
        pc.replace_substring(bare, ",", ""),
    )
    numeric = with_point | with_comma
    values = _floats(pc.if_else(numeric, plain, None))
    # Among the likes of 11,17 a lone 3.512 is as likely a slip of the mark as a value of thousands.
    others, as_thousands = np.abs(values[numeric & ~either_way]), either_way & (np.abs(values) >= 1000)
    ambiguous = either_way if decimal is None else as_thousands & bool(proven and others.max() < 100)

    percent = matches(texts, "%$")
    if (numeric & ~percent & (values != 0)).any():
        numeric &= ~percent  # Beside a bare 12, nobody can say whether 15% is 15 or 0.15.
    values = np.where(numeric, np.where(percent, values / 100, values), np.nan)
    return Numbers(values, ~numeric & ~matches(texts, _BLANKS_AMONG_NUMBERS), ambiguous)


def _undress(texts: pa.Array) -> pa.Array:
    for pattern, replacement in _DRESSING:
        texts = pc.replace_substring_regex(texts, pattern, replacement)
    return texts


def _proven(with_point: np.ndarray, with_comma: np.ndarray) -> set[str]:
    proofs = {".": with_point & ~with_comma, ",": with_comma & ~with_point}
    return {mark for mark, proof in proofs.items() if proof.any()}


def _floats(texts: pa.Array) -> Float[np.ndarray, " texts"]:
    return texts.cast(pa.float64()).to_numpy(zero_copy_only=False)
