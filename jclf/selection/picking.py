"""The names by which a user may pick a model from a sweep."""

import math
from collections.abc import Mapping
from typing import Any

from jclf.data.wording import numbered
from jclf.errors import InputError
from jclf.models.built_in import BuiltIn
from jclf.selection.runs import find_candidate
from jclf.selection.scoreboard import Scoreboard

KEYWORDS = ("best", "simplest", "smallest")
KINDS = {"AnnealedMLP": "annealed", "ConvNet": "conv"}
"""Those that `--model` spells otherwise."""


def plain_names(labels: Mapping[BuiltIn, str]) -> dict[str, str]:
    """For each label, the name in the report."""
    return dict(zip(labels.values(), numbered(candidate.plain_name for candidate in labels), strict=True))


def named(labels: Mapping[BuiltIn, str], name: str) -> list[BuiltIn]:
    """The candidates that have this label, plain name or kind."""
    wanted, plain = _loosely(name), plain_names(labels)
    for name_of in (labels.get, lambda each: plain[labels[each]], lambda each: KINDS.get(each.kind, each.kind)):
        if found := [candidate for candidate in labels if _loosely(name_of(candidate) or "") == wanted]:
            return found
    kinds = ", ".join(dict.fromkeys(KINDS.get(each.kind, each.kind).lower() for each in labels))
    raise InputError(
        f"No model of this sweep is called {name!r}. Use simplest, a kind ({kinds}), or a label such as "
        f'"{next(iter(labels.values()))}".'
    )


def picked(board: Scoreboard, labels: Mapping[BuiltIn, str], metric: str, model: Any, simplest: str) -> BuiltIn:
    """Of several that fit the name, the best."""
    plan = board.plan
    if model == "best":
        return plan.candidates[board.winner(metric)]
    if model in ("simplest", "smallest"):
        model = simplest
    found = named(labels, model) if isinstance(model, str) else [find_candidate(labels, plan.data, model)]
    scores = board.resamples(metric)[0].overall
    if not (sound := [index for index in board.places(found) if math.isfinite(scores[index])]):
        raise InputError(f"{labels[found[0]]} diverged, so it cannot be picked.")
    return plan.candidates[min(sound, key=lambda index: scores[index])]


def _loosely(name: str) -> str:
    return "".join(name.casefold().replace('"', "'").split())
