"""Tell ids and serial numbers from measurements. In a table that is sorted by class, they give the class away."""

from __future__ import annotations

import re

import numpy as np
from jaxtyping import Float, Int

from jclf.data.names import name_key

FEW = 10
_ID_NAME = re.compile(
    r"(id|uuid)( .*)?|.* (id|uuid)|identifier|identificador|subject|sujeto|patient|paciente|participante?"
)
# For tables too short for their values to tell. These also name measurements, so no value may repeat.
_SERIAL_NAME = re.compile(r"|unnamed 0|column1|index|row|rowid|rownames|obs|case|sample|serial|no|code")
_SUBJECT_WORD = re.compile(
    r"\b(id|subject|subj|patient|participant|person|speaker|user|customer|client|animal|donor|family"
    r"|sujeto|paciente|participante|persona|individuo|usuario|cliente|alumno|familia)(id)?(\b|\d)"
)


def named_as_id(name: str) -> bool:
    return bool(_ID_NAME.fullmatch(_words_of(name)))


def named_as_subject(name: str) -> bool:
    return bool(_SUBJECT_WORD.search(_words_of(name)))


def why_an_id(name: str, values: Float[np.ndarray, " rows"], y: Int[np.ndarray, " rows"]) -> str | None:
    known = ~np.isnan(values)
    values, y = values[known], y[known]
    if (values % 1 != 0).any():
        return None
    distinct = len(np.unique(values))
    if distinct == len(values) and _SERIAL_NAME.fullmatch(_words_of(name)):
        return "its name and its values are those of an id"
    if named_as_id(name) and (distinct == len(values) or distinct > FEW):
        return "its name and its values are those of an id"
    return "its values are those of a serial number" if _is_serial(values, y) else None


def _is_serial(values: Float[np.ndarray, " rows"], y: Int[np.ndarray, " rows"]) -> bool:
    """Distinct whole numbers alone prove nothing: areas and incomes are like that too.

    But measurements that lie close together would often coincide, and serial numbers never do.
    """
    gaps = np.diff(np.unique(values))
    repeats = len(values) - len(gaps) - 1
    if len(values) < 2 * FEW or repeats > len(values) / 10:
        return False
    steps = np.diff(values)
    in_order = bool((steps >= 0).all() or (steps <= 0).all())
    sorted_by_class = np.count_nonzero(np.diff(y)) < min(2 * len(np.unique(y)), len(y) / 4)
    if in_order and sorted_by_class:
        return True
    if gaps.min() == gaps.max() > 1:
        return False  # 10, 20, 30 and so on are as likely the doses of an experiment.
    repeats_by_chance = len(values) / (2 * np.median(gaps))
    return bool(repeats_by_chance >= (3 if in_order else 10) + 5 * repeats)


def _words_of(name: str) -> str:
    """'PassengerId' as 'passenger id', so that 'acid' is never taken for an id."""
    return re.sub(r"[\W_]+", " ", name_key(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).strip()
