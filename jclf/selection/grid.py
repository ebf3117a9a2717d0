"""`grid`: a candidate for every combination of settings."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Mapping
from typing import Any

from jclf.engine.plan import MAX_GRID
from jclf.errors import InputError
from jclf.models.built_in import no_setting
from jclf.models.candidate import Candidate
from jclf.models.network import Network
from jclf.models.own import as_built_in
from jclf.models.scikit import is_estimator


def grid(model: Any, **settings: Any) -> list[Any]:
    """A candidate for every combination of settings. `model` is a class, or a model or estimator to vary.

    A list, tuple, range or array gives the values to try, and anything else is held fixed. One network with
    two hidden layers is therefore `hidden=[(10, 5)]`.

    >>> from jclf import KNN
    >>> grid(KNN, k=[1, 5], weights="distance")
    [KNN(k=1, weights=distance), KNN(k=5, weights=distance)]
    """
    is_class = isinstance(model, type) and issubclass(model, Candidate)
    if not is_class:
        model = as_built_in(model() if isinstance(model, type) else model)
    elif model is not Network:  # whose other keywords are its optimiser's
        names = [field.name for field in dataclasses.fields(model)]
        if unknown := settings.keys() - set(names):
            raise no_setting(model.__name__, min(unknown), names)
    choices: dict[str, Any] = {}
    for name, values in settings.items():
        choices[name] = [values] if _is_one_value(values) else values if isinstance(values, range) else list(values)
        if not choices[name]:
            raise InputError(f"No values were given for {name}.")
    if (size := math.prod(map(len, choices.values()))) > MAX_GRID:
        raise InputError(f"The grid has {size:,} candidates, and the limit is {MAX_GRID:,}. Use coarser steps.")
    combinations = (dict(zip(choices, values, strict=True)) for values in itertools.product(*choices.values()))
    return [model(**own) if is_class else model.with_settings(**own).as_given for own in combinations]


def _is_one_value(value: Any) -> bool:
    """Optimisers and activations are named tuples, and a forest can be iterated over, but each is one thing."""
    return (
        not isinstance(value, Iterable)
        or isinstance(value, str | Mapping)
        or hasattr(value, "_fields")
        or is_estimator(value)
    )
