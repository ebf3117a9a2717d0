"""A column of free text as features: one for each word, which is 1 where the text has that word."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow.compute as pc
from jaxtyping import Float

from jclf.data.encoding import FEWEST_IN_A_LEVEL
from jclf.data.tables.cells import Cells

MOST_WORDS, MOST_CELLS = 2_000, 30_000_000
WORD = r"[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]|[\w\u0900-\u0dff]+|\S"
"""One character of a script that has no spaces; or a run of letters and digits; or one sign, such as £ or !."""


def is_free_text(cells: Cells) -> bool:
    """Whether most of the texts have several words, as ids and codes do not."""
    several = pc.match_substring_regex(cells.texts, r"\S\s+\S|[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]{4}")
    return bool(np.mean(several.to_numpy(zero_copy_only=False)) > 0.5)


def texts_of(cells: Cells) -> np.ndarray:
    return cells.per_row(np.array(cells.texts.to_pylist(), object), "")


def common_words(texts: np.ndarray) -> list[str]:
    """Those that recur, as far as there is room. Each split then keeps the ones that recur in its training rows."""
    vectoriser = _vectoriser()
    rows_with = np.asarray(vectoriser.fit_transform(texts).sum(axis=0)).ravel()
    commonest = np.argsort(-rows_with, kind="stable")[: min(MOST_WORDS, MOST_CELLS // len(texts))]
    return vectoriser.get_feature_names_out()[commonest[rows_with[commonest] >= FEWEST_IN_A_LEVEL]].tolist()


def word_features(texts: np.ndarray, words: Sequence[str | None]) -> Float[np.ndarray, "rows words"]:
    return _vectoriser(words).transform(texts).toarray()


def _vectoriser(words: Sequence[str | None] | None = None) -> Any:
    from sklearn.feature_extraction.text import CountVectorizer

    return CountVectorizer(binary=True, strip_accents="unicode", token_pattern=WORD, vocabulary=words, dtype=np.float64)
