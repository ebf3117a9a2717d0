"""Numbers in their many spellings. A text like 1,234 has two readings, and both are kept."""

from __future__ import annotations

from dataclasses import dataclass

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
    percent: bool = False

    @property
    def known(self) -> Bool[np.ndarray, " texts"]:
        return ~np.isnan(self.with_point)

    @property
    def either_way(self) -> Bool[np.ndarray, " texts"]:
        return self.known & (self.with_point != self.with_comma)

    def under(self, decimal: str | None) -> Float[np.ndarray, " texts"]:
        return self.with_comma if decimal == "," else self.with_point


def parse_numbers(texts: pa.Array) -> Numbers:
    try:
        values = _floats(texts)
    except pa.ArrowInvalid:
        return _parse_dressed(texts)
    either_way = matches(texts, r"^[+-]?[1-9]\d{0,2}\.\d{3}$")
    in_thousands = values.copy()
    in_thousands[either_way] = np.round(1000 * values[either_way])
    proven = frozenset("." if (matches(texts, r"\.") & ~either_way).any() else "")
    return Numbers(values, in_thousands, np.zeros(len(texts), dtype=bool), proven)


def _parse_dressed(texts: pa.Array) -> Numbers:
    """The long way, for texts that are not all plain numbers."""
    bare = texts
    for pattern, replacement in _DRESSING:
        bare = pc.replace_substring_regex(bare, pattern, replacement)
    fits_point, fits_comma = matches(bare, _WITH_POINT), matches(bare, _WITH_COMMA)
    by_point = _floats(pc.if_else(fits_point, pc.replace_substring(bare, ",", ""), None))
    swapped = pc.replace_substring(pc.replace_substring(bare, ".", ""), ",", ".")
    by_comma = _floats(pc.if_else(fits_comma, swapped, None))
    readings = np.where(fits_point, by_point, by_comma), np.where(fits_comma, by_comma, by_point)

    numeric, percent = fits_point | fits_comma, matches(texts, "%$")
    if (numeric & ~percent & (readings[0] != 0)).any():
        numeric &= ~percent  # Beside a bare 12, nobody can say whether 15% is 15 or 0.15.
    with_point, with_comma = (np.where(numeric, values / np.where(percent, 100, 1), np.nan) for values in readings)
    proofs = {".": fits_point & ~fits_comma, ",": fits_comma & ~fits_point}
    return Numbers(
        with_point,
        with_comma,
        words=~numeric & ~matches(texts, _BLANKS_AMONG_NUMBERS),
        proven=frozenset(mark for mark, proof in proofs.items() if proof.any()),
        percent=bool((numeric & percent).any()),
    )


def _floats(texts: pa.Array) -> Float[np.ndarray, " texts"]:
    return texts.cast(pa.float64()).to_numpy(zero_copy_only=False)
