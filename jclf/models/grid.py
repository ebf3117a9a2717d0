"""`grid`: a candidate for every combination of settings."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Mapping
from typing import Any

from jclf.errors import InputError
from jclf.models.candidate import Candidate
from jclf.models.scikit import as_candidate, is_estimator

MAX_GRID = 20_000


def grid(model: Any, **settings: Any) -> list[Candidate]:
    """A candidate for every combination of settings. `model` is a class, or a model or estimator to vary.

    A list, tuple, range or array gives the values to try, and anything else is held fixed. One network with
    two hidden layers is therefore `hidden=[(10, 5)]`.

    >>> from jclf import KNN
    >>> grid(KNN, k=[1, 5], weights="distance")
    [KNN(k=1, weights=distance), KNN(k=5, weights=distance)]
    """
    is_class = isinstance(model, type) and issubclass(model, Candidate)
    if not is_class:
        model = as_candidate(model() if isinstance(model, type) else model)
    names = [field.name for field in dataclasses.fields(model)] if is_class else model.setting_names
    choices: dict[str, Any] = {}
    for name, values in settings.items():
        if name not in names:
            kind = model.__name__ if is_class else model.kind
            raise InputError(f"{kind} has no setting {name!r}. It has: {', '.join(names)}.")
        choices[name] = [values] if _is_one_value(values) else values if isinstance(values, range) else list(values)
        if not choices[name]:
            raise InputError(f"No values were given for {name}.")
    if (size := math.prod(map(len, choices.values()))) > MAX_GRID:
        raise InputError(f"The grid has {size:,} candidates, and the limit is {MAX_GRID:,}. Use coarser steps.")
    make = model if is_class else model.with_settings
    return [make(**dict(zip(choices, values, strict=True))) for values in itertools.product(*choices.values())]


def _is_one_value(value: Any) -> bool:
    """Optimisers and activations are named tuples, and a forest can be iterated over, but each is one thing."""
    return (
        not isinstance(value, Iterable)
        or isinstance(value, str | Mapping)
        or hasattr(value, "_fields")
        or is_estimator(value)
    )
