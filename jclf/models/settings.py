"""A candidate's settings: checking them, comparing them, and writing them as text and as JSON."""

import dataclasses
import functools
import math
import numbers
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import flax.linen as nn
import numpy as np

from jclf.errors import InputError
from jclf.training.optimizers import is_optimizer


@dataclass(frozen=True)
class Unsaved:
    """Stands, in a loaded model, for code that only its training needed. A file holds no code."""

    name: str

    def __call__(self, *_: Any, **__: Any) -> NoReturn:
        raise InputError(f"A model file holds no code. To train this candidate again, give it {self.name} again.")


def require_choice(owner: Any, name: str, choices: Sequence[Any]) -> None:
    if (value := getattr(owner, name)) not in choices:
        raise InputError(f"Unknown {name} {value!r}. Use one of: {', '.join(map(str, choices))}.")


def require_count(owner: Any, name: str, optional: bool = False) -> None:
    value = getattr(owner, name)
    if not (is_count(value) or (optional and value is None)):
        raise InputError(f"{name} must be a whole number of at least 1, not {value!r}.")


def require_number(
    owner: Any, name: str, *, above: float = -math.inf, at_least: float = -math.inf, below: float = math.inf
) -> None:
    value = getattr(owner, name)
    if not (isinstance(value, numbers.Real) and above < float(value) < below and float(value) >= at_least):
        lower = f"above {above:g}" if above > at_least else f"of at least {at_least:g}"
        upper = f" and under {below:g}" if below < math.inf else ""
        raise InputError(f"{name} must be a number {lower}{upper}, not {value!r}.")
    object.__setattr__(owner, name, float(value))


def require_unset(owner: Any, name: str, reason: str) -> None:
    """For a setting that would have no effect."""
    if (value := getattr(owner, name)) != getattr(type(owner), name):
        raise InputError(f"{name}={show(value)} would have no effect: {reason}.")


def is_count(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool) and int(value) >= 1


def is_plain(value: Any) -> bool:
    """Whether JSON can hold it."""
    if isinstance(value, tuple | list):
        return all(map(is_plain, value))
    if isinstance(value, Mapping):
        return all(isinstance(name, str) and is_plain(part) for name, part in value.items())
    return value is None or isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value))


def fields_of(value: Any) -> dict[str, Any]:
    """Of a dataclass. A Flax module's place in its parent is no setting."""
    hidden = ("parent", "name") if isinstance(value, nn.Module) else ()
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.name not in hidden}


def comparable(value: Any) -> Any:
    """Equal for settings that are written alike. Whether two pieces of code compute alike is for tracing to say."""
    if isinstance(value, nn.Module):
        return type(value), comparable(fields_of(value))
    if isinstance(value, Mapping):
        return tuple((name, comparable(part)) for name, part in value.items())
    if isinstance(value, tuple | list):
        return tuple(map(comparable, value))
    try:
        hash(value)
    except TypeError:
        return object.__repr__(value)  # such as an array, which then equals only itself
    return value


def as_json(value: Any) -> Any:
    return value if is_plain(value) else {"code": show(value)}


def changed_fields(value: Any, always: Collection[str] = (), never: Collection[str] = ()) -> list[str]:
    """name=value for the fields that are not at their defaults. Those that can be given by position come first."""
    fields, texts = fields_of(value), []
    for field in sorted(dataclasses.fields(value), key=lambda field: field.kw_only is True):
        if field.name in fields and field.name not in never:
            own = fields[field.name]
            if field.name in always or not (own is field.default or (is_plain(own) and own == field.default)):
                texts.append(f"{field.name}={show(own)}")
    return texts


def show(value: Any) -> str:
    """A setting as it reads in a label. An optimiser that is already built does not know its name."""
    if isinstance(value, float):
        return np.format_float_positional(value, trim="-") if 1e-4 <= value < 1e6 else f"{value:.12g}"
    if is_optimizer(value) or (isinstance(value, Mapping) and not is_plain(list(value.values()))):
        return "custom"
    if isinstance(value, tuple) and value and all(isinstance(pair, tuple) and len(pair) == 2 for pair in value):
        return "{" + ", ".join(f"{label}: {show(weight)}" for label, weight in value) + "}"  # class weights
    if isinstance(value, nn.Module):
        return f"{type(value).__name__}({', '.join(changed_fields(value))})"
    if isinstance(value, functools.partial):
        return f"{show(value.func)}({', '.join(f'{name}={show(given)}' for name, given in value.keywords.items())})"
    if callable(value):
        return str(getattr(value, "name", None) or getattr(value, "__name__", "custom")).strip("<>")
    return re.sub(r" at 0x\w+", "", " ".join(str(value).split()))  # An address differs in every process.
