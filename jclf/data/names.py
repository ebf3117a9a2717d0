"""Match names as people mean them, whatever their case, spacing and accents."""

import difflib
import unicodedata
from collections.abc import Iterable, Sequence


def spelling_key(text: str) -> str:
    """The key under which spellings that differ only in case, spacing or a final full stop are the same."""
    folded = unicodedata.normalize("NFKC", " ".join(text.split())).casefold()
    return folded.removesuffix(".") or folded


def name_key(text: str) -> str:
    """Folded, without accents, and with underscores as spaces."""
    letters = unicodedata.normalize("NFD", spelling_key(text.replace("_", " ")))
    return "".join(letter for letter in letters if not unicodedata.combining(letter))


def match_name(wanted: str, names: Sequence[str]) -> str | None:
    """The one name that equals `wanted`: exactly, or but for case, or but for accents and underscores."""
    if wanted in names:
        return wanted
    for key in (spelling_key, name_key):
        found = [name for name in names if key(name) == key(wanted)]
        if len(found) == 1:
            return found[0]
    return None


def suggestion(wanted: str, names: Iterable[str]) -> str:
    by_key = {spelling_key(name): name for name in names}
    close = difflib.get_close_matches(spelling_key(wanted), by_key, n=1)
    return f" Did you mean {by_key[close[0]]!r}?" if close else ""
