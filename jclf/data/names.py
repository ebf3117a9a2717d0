"""Match names as people mean them, whatever their case, spacing and accents; and what a column's name suggests."""

import difflib
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from functools import cache

_ID = r"(id|uuid|qid)( .*)?|.* (id|uuid)|identifier|identificador|subject|sujeto|patient|paciente|participante?"
_SERIAL = r"|unnamed 0|column1|index|row|rowid|rownames|obs|case|sample|serial|no|code"
_NUMBERING = r"(?!.* of )((.* )?(no|nr|nro|serial|ref|record)( .*)?|(.* )?(number|num|numero|index|idx|code|row))"
_PERSON = (
    r"(subject|subj|patient|participant|person|speaker|user|customer|client|animal|donor|family"
    r"|sujeto|paciente|participante|persona|individuo|usuario|cliente|alumno|familia)"
)
_SUBJECT = rf"(.* )?{_PERSON}( ?(id|no|nr|num|number|code|key|name|ref|\d+))?|id"
_TIME = r"t|(.* )?(time|timestamp|epoch|elapsed|date|year|month|week|day|hour|minute|second|tiempo|fecha)s?( .*)?"


def spelling_key(text: str) -> str:
    """The key under which spellings that differ only in case, spacing or a final full stop are the same."""
    folded = unicodedata.normalize("NFKC", " ".join(text.split())).casefold()
    return folded.removesuffix(".") or folded


def unquoted(text: str) -> str:
    """A model of format 2 may hold names and categories with the single quotes of their file."""
    return text[1:-1] if len(text) > 2 and text[0] == text[-1] == "'" else text


def name_key(text: str) -> str:
    """Folded, without accents, and with underscores as spaces."""
    letters = unicodedata.normalize("NFD", spelling_key(unquoted(text).replace("_", " ")))
    return "".join(letter for letter in letters if not unicodedata.combining(letter))


def match_name(wanted: str, names: Sequence[str]) -> str | None:
    """The one name that equals `wanted`: exactly, or but for case, or but for accents and underscores."""
    return wanted if wanted in names else name_matcher(names)(wanted)


def name_matcher(names: Sequence[str]) -> Callable[[str], str | None]:
    """`match_name` for many wanted names, which need not go through all the others each time."""

    @cache
    def by_key(key: Callable[[str], str]) -> dict[str, str | None]:
        found: dict[str, str | None] = {}
        for name in names:
            found[key(name)] = None if key(name) in found else name
        return found

    return lambda wanted: next(
        filter(None, (by_key(key).get(key(wanted)) for key in (str, spelling_key, name_key))), None
    )


def suggestion(wanted: str, names: Iterable[str]) -> str:
    by_key = {spelling_key(name): name for name in names}
    close = difflib.get_close_matches(spelling_key(wanted), by_key, n=1)
    return f" Did you mean {by_key[close[0]]!r}?" if close else ""


def named_as_id(name: str) -> bool:
    return _is_named(_ID, name)


def named_as_serial(name: str) -> bool:
    """The whole name is one that a counter of rows would have. Some of them also name measurements."""
    return _is_named(_SERIAL, name)


def named_as_numbering(name: str) -> bool:
    """Like "sample no." and "order number", but not "number of visits"."""
    return _is_named(_NUMBERING, name)


def named_as_subject(name: str) -> bool:
    """Like "patient" and "customer_id", but not "customer_since" or "family_size"."""
    return _is_named(_SUBJECT, name)


def named_as_time(name: str) -> bool:
    return _is_named(_TIME, name)


def _is_named(pattern: str, name: str) -> bool:
    """The name is matched as words, 'PassengerId' as 'passenger id', so that 'acid' is never taken for an id."""
    words = re.sub(r"[\W_]+", " ", name_key(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).strip()
    return bool(re.fullmatch(pattern, words))
