"""A candidate's settings as text and as JSON. Some settings are code, which is named and fingerprinted."""

import dataclasses
import functools
import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from jclf.errors import InputError
from jclf.models.identity import fingerprint


@dataclass(frozen=True)
class Unsaved:
    """Stands, in a loaded model, for code that only its training needed. A file holds no code."""

    name: str

    def __call__(self, *_: Any, **__: Any) -> NoReturn:
        raise InputError(f"A model file holds no code. To train this candidate again, give it {self.name} again.")

    init = update = __call__


def is_count(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool) and int(value) >= 1


def is_optimizer(value: Any) -> bool:
    """An Optax optimiser is a tuple of two functions."""
    return isinstance(value, tuple) and hasattr(value, "init") and hasattr(value, "update")


def is_plain(value: Any) -> bool:
    """Whether JSON can hold it."""
    if isinstance(value, tuple | list):
        return all(map(is_plain, value))
    if isinstance(value, Mapping):
        return all(isinstance(name, str) and is_plain(part) for name, part in value.items())
    return value is None or isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value))


def as_json(value: Any) -> Any:
    return value if is_plain(value) else {"code": show(value), "fingerprint": fingerprint(value)}


def show(value: Any) -> str:
    """A setting as it reads in a label."""
    if isinstance(value, float):
        return np.format_float_positional(value, trim="-") if 1e-4 <= value < 1e6 else f"{value:.12g}"
    if is_optimizer(value):
        return f"optax({_update_rule(value.update) or 'sgd'})"
    if isinstance(value, tuple) and value and all(isinstance(pair, tuple) and len(pair) == 2 for pair in value):
        return "{" + ", ".join(f"{label}: {show(weight)}" for label, weight in value) + "}"  # class weights
    if hasattr(value, "init_with_output"):  # a Flax module
        fields = [field for field in dataclasses.fields(value) if field.name not in ("parent", "name")]
        changed = [
            f
            for f in fields
            if not (is_plain(own := getattr(value, f.name)) and own == f.default) and own is not f.default
        ]
        return f"{type(value).__name__}({', '.join(f'{f.name}={show(getattr(value, f.name))}' for f in changed)})"
    if isinstance(value, functools.partial):
        return f"{show(value.func)}({', '.join(f'{name}={show(given)}' for name, given in value.keywords.items())})"
    if callable(value):
        return str(getattr(value, "name", None) or getattr(value, "__name__", "custom")).strip("<>")
    return " ".join(str(value).split())


def _update_rule(part: Any) -> str | None:
    """An optimiser does not know its own name, but one of the functions inside it does: scale_by_adam, say."""
    name = getattr(part, "__qualname__", "").partition(".")[0]
    if name.startswith("scale_by_") and name not in ("scale_by_schedule", "scale_by_learning_rate"):
        return name.removeprefix("scale_by_")
    inner = (
        part if isinstance(part, tuple) else [cell.cell_contents for cell in getattr(part, "__closure__", None) or ()]
    )
    return next(filter(None, (_update_rule(each) for each in inner if each is not part)), None)
