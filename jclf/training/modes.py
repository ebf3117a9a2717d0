"""Tell a Flax module whether it is being trained, by whichever of the usual switches it has."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import flax.linen as nn
import jax
from flax.core import DenyList
from jaxtyping import Array, PRNGKeyArray, PyTree

from jclf.errors import InputError

SWITCHES = {"train": True, "training": True, "is_training": True, "deterministic": False, "use_running_average": False}
"""Each with its value in training."""
TWO_MODES: dict[type[nn.Module], str] = {
    nn.Dropout: "deterministic",
    nn.MultiHeadDotProductAttention: "deterministic",
    nn.BatchNorm: "use_running_average",
}
"""Flax's layers, each with the switch that turns it off."""
HOW_TO_SWITCH = (
    "Write `def __call__(self, x, train=False)`, and give Dropout `deterministic=not train` and BatchNorm "
    "`use_running_average=not train`."
)


def initialise(module: nn.Module, key: PRNGKeyArray, x: Array) -> PyTree:
    with _switched(module, training=False) as (module, arguments):
        variables = module.init({"params": key, "dropout": key}, x, **arguments)
    return nn.meta.unbox({name: part for name, part in variables.items() if name != "losses"})


def in_training(module: nn.Module, variables: PyTree, x: Array, key: PRNGKeyArray) -> tuple[Array, PyTree]:
    """The logits, and the collections that the module may change. Flax draws every other stream from "params"."""
    streams, changing = {"dropout": key, "params": jax.random.fold_in(key, 1)}, DenyList(["params", "intermediates"])
    with _switched(module, training=True) as (module, arguments):
        return module.apply(variables, x, rngs=streams, mutable=changing, **arguments)


def in_evaluation(module: nn.Module, variables: PyTree, x: Array) -> Any:
    """A module that draws random numbers even now gets the same ones every time."""
    with _switched(module, training=False) as (module, arguments):
        return module.apply(variables, x, rngs={"params": jax.random.key(0)}, **arguments)


@contextmanager
def _switched(module: nn.Module, training: bool) -> Iterator[tuple[nn.Module, dict[str, bool]]]:
    """The module and the arguments for its call. One with no switch, like `nn.Sequential`, has its parts switched."""
    if _has_switch(module):
        fields: dict[str, Any] = {name: training == SWITCHES[name] for name in _switch_fields(module)}
        yield module.clone(**fields) if fields else module, _arguments(module, training)
        return

    def switch_part(call: Callable, given: tuple, named: dict, context: Any) -> Any:
        if context.method_name == "__call__":
            named = _arguments(context.module, training, len(given)) | named
        return call(*given, **named)

    with nn.intercept_methods(switch_part):
        yield module, {}


def _has_switch(module: nn.Module) -> bool:
    return bool(_switch_fields(module) or _arguments(module, True))


def _switch_fields(module: nn.Module) -> list[str]:
    return [name for name in SWITCHES if isinstance(vars(module).get(name), bool)]


def _arguments(module: nn.Module, training: bool, given: int = 1) -> dict[str, bool]:
    """The switches that its call takes after the first `given` arguments, and that no field has set."""
    taken = list(inspect.signature(type(module).__call__).parameters)[1 + given :]
    return {name: training == SWITCHES[name] for name in taken if name in SWITCHES.keys() - _switch_fields(module)}


@contextmanager
def checked(module: nn.Module, training: bool) -> Iterator[None]:
    """Refuse a module whose dropout or batch statistics, as it is applied here, are in the wrong mode.

    A module with a switch may keep a part frozen, but it must say so, and not leave that to the part's default.
    """
    takes = [parameter.kind for parameter in inspect.signature(type(module).__call__).parameters.values()]
    if inspect.Parameter.VAR_KEYWORD in takes and not (_has_switch(module) or isinstance(module, nn.Sequential)):
        raise InputError(f"jclf cannot tell through **kwargs that it is being trained. {HOW_TO_SWITCH}")
    left_to_default: list[str] = []

    def check(call: Callable, given: tuple, named: dict, context: Any) -> Any:
        part = context.module
        if context.method_name != "__call__":
            return call(*given, **named)
        is_on = _is_on(part, given, named)
        if is_on and not training:
            raise InputError(f"Its {type(part).__name__} is on when it predicts. {HOW_TO_SWITCH}")
        if is_on is False and training and (left_to_default or not _has_switch(module)):
            advice = left_to_default[0] if left_to_default and _has_switch(module) else HOW_TO_SWITCH
            raise InputError(f"Its {type(part).__name__} is off in training. {advice}")
        unset = _arguments(part, training, len(given)).keys() - named.keys()
        before = len(left_to_default)
        left_to_default.extend(
            f"Give {type(part).__name__} its `{name}`, even if it is to stay frozen." for name in unset
        )
        result = call(*given, **named)
        del left_to_default[before:]
        return result

    with nn.intercept_methods(check):
        yield


def _is_on(layer: nn.Module, given: tuple, named: dict) -> bool | None:
    """For one of Flax's layers that has two modes, if it can be told."""
    for kind, switch in TWO_MODES.items():
        if isinstance(layer, kind) and 0 not in (vars(layer).get("rate"), vars(layer).get("dropout_rate")):
            arguments = inspect.signature(kind.__call__).bind_partial(layer, *given, **named).arguments
            is_off = arguments.get(switch, getattr(layer, switch))
            return not is_off if isinstance(is_off, bool) else None
    return None
