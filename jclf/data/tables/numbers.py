"""Numbers in their many spellings. A text like 1,234 has two readings, and both are kept."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Bool, Float

from jclf.data.tables.cells import matches

# These mean "no value" among numbers, but can be real categories: a minus sign, sodium, no symptoms.
_BLANKS_AMONG_NUMBERS = r"(?i)^([-–—.?]+|n\.?[ad]\.?|[ns]/[ad]|nan|none|null|#.*[!?])$"

_NUMBER = (
    r"^[+-]?((\d+|[1-9]\d{0,2}(GROUP\d{3})+)(MARK\d*)?|(\d+MARK?\d*|MARK\d+)([eE][+-]?\d+)?)$|(?i)^[+-]?inf(inity)?$"
)
_WITH_POINT = _NUMBER.replace("GROUP", ",").replace("MARK", r"\.")
_WITH_COMMA = _NUMBER.replace("GROUP", r"\.").replace("MARK", ",")
_DRESSING = (
    ("−", "-"),
    (r"^'| ?[$€£] ?| ?%$", ""),
    (r"^\(([\d.,' ]+)\)$", r"-\1"),  # An accountant's negative.
    (r"[ '’](\d{3})\b", r"\1"),  # Thousands set apart by a space or an apostrophe.
)


@dataclass(frozen=True)
class Numbers:
    """The numeric readings of some texts, with NaN for blanks and words."""

    with_point: Float[np.ndarray, " texts"]
    with_comma: Float[np.ndarray, " texts"]
    """The same as `with_point` wherever a text can be read in one way only."""
    words: Bool[np.ndarray, " texts"]
    proven: frozenset[str]
    """The decimal marks that the texts prove: 1,5 proves a comma, and 1,500 proves nothing."""
    percent: bool
    padded: bool
    """Whether they are digits alone, and some start with a zero. Nobody measures 01139."""
    has_comma: Bool[np.ndarray, " texts"]

    @property
    def known(self) -> Bool[np.ndarray, " texts"]:
        return ~np.isnan(self.with_point)

    @property
    def either_way(self) -> Bool[np.ndarray, " texts"]:
        return self.known & (self.with_point != self.with_comma)

    def under(self, decimal: str | None) -> Float[np.ndarray, " texts"]:
        return self.with_comma if decimal == "," else self.with_point


class _Spellings(NamedTuple):
    """What each text could be by itself. Only its column can say what it is."""

    by_point: Float[np.ndarray, " texts"]
    by_comma: Float[np.ndarray, " texts"]
    blank: Bool[np.ndarray, " texts"]
    percent: Bool[np.ndarray, " texts"]
    padded: Bool[np.ndarray, " texts"]
    digits: Bool[np.ndarray, " texts"]
    has_comma: Bool[np.ndarray, " texts"]


def parse_numbers(texts: pa.Array) -> Numbers:
    return parse_all_numbers([texts])[0]


def parse_all_numbers(columns: Sequence[pa.Array]) -> list[Numbers]:
    """`parse_numbers` for the texts of several columns, with one pass over them all."""
    spellings = _spellings(pa.concat_arrays(columns))
    ends = pairwise(np.cumsum([0, *map(len, columns)]).tolist())
    return [_as_a_column(_Spellings(*(part[start:end] for part in spellings))) for start, end in ends]


def numbers_and_words(texts: pa.Array) -> tuple[Float[np.ndarray, " texts"], Bool[np.ndarray, " texts"]]:
    """For texts of any columns: their values, with NaN for what is no number, and which of them are words."""
    spellings = _spellings(texts)
    values = np.where(np.isnan(spellings.by_point), spellings.by_comma, spellings.by_point)
    return values, np.isnan(values) & ~spellings.blank


def _as_a_column(texts: _Spellings) -> Numbers:
    fits_point, fits_comma = ~np.isnan(texts.by_point), ~np.isnan(texts.by_comma)
    with_point = np.where(fits_point, texts.by_point, texts.by_comma)
    with_comma = np.where(fits_comma, texts.by_comma, texts.by_point)
    numeric, percent = fits_point | fits_comma, False
    if texts.percent.any():
        if (numeric & ~texts.percent & (with_point != 0)).any():
            numeric &= ~texts.percent  # Beside a bare 12, nobody can say whether 15% is 15 or 0.15.
        divisor = np.where(numeric, np.where(texts.percent, 100, 1), np.nan)
        with_point, with_comma = with_point / divisor, with_comma / divisor
        percent = bool((numeric & texts.percent).any())
    proofs = {".": fits_point & ~fits_comma, ",": fits_comma & ~fits_point}
    return Numbers(
        with_point,
        with_comma,
        words=~numeric & ~texts.blank,
        proven=frozenset(mark for mark, proof in proofs.items() if proof.any()),
        percent=bool(percent),
        padded=bool(texts.padded.any() and texts.digits[numeric].all()),
        has_comma=texts.has_comma,
    )


def _spellings(texts: pa.Array) -> _Spellings:
    digits, padded = _flags(pc.ascii_is_decimal(texts)), matches(texts, r"^0\d+$")
    try:
        by_point = _floats(texts)
    except pa.ArrowInvalid:  # The long way, for texts that are not all plain numbers.
        bare = texts
        for pattern, replacement in _DRESSING:
            bare = pc.replace_substring_regex(bare, pattern, replacement)
        by_point = _floats(pc.if_else(matches(bare, _WITH_POINT), pc.replace_substring(bare, ",", ""), None))
        swapped = pc.replace_substring(pc.replace_substring(bare, ".", ""), ",", ".")
        by_comma = _floats(pc.if_else(matches(bare, _WITH_COMMA), swapped, None))
        blank, percent = matches(texts, _BLANKS_AMONG_NUMBERS), _flags(pc.ends_with(texts, "%"))
        return _Spellings(by_point, by_comma, blank, percent, padded, digits, _flags(pc.match_substring(texts, ",")))
    by_comma, never = np.where(_flags(pc.match_substring(texts, ".")), np.nan, by_point), np.zeros(len(texts), bool)
    either_way = matches(texts, r"^[+-]?[1-9]\d{0,2}\.\d{3}$")
    by_comma[either_way] = np.round(1000 * by_point[either_way])
    return _Spellings(by_point, by_comma, np.isnan(by_point), never, padded, digits, never)


def _flags(flags: pa.Array) -> Bool[np.ndarray, " texts"]:
    return flags.fill_null(False).to_numpy(zero_copy_only=False)


def _floats(texts: pa.Array) -> Float[np.ndarray, " texts"]:
    return texts.cast(pa.float64()).to_numpy(zero_copy_only=False)
