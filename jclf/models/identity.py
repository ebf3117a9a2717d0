"""The identity of a user's code, so that different code never shares a run or a compiled program.

A fingerprint covers a function's bytecode and everything that it refers to: defaults, closed-over values, globals and,
in turn, the functions among those. It is the same in every process. A library is known by its name and version.
"""

import dataclasses
import dis
import functools
import hashlib
import importlib
import itertools
import site
import sys
import sysconfig
from collections.abc import Iterator, Mapping, Set
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import jax
import numpy as np
import pandas as pd

_LIBRARY_FOLDERS = (
    sysconfig.get_path("stdlib"),
    *site.getsitepackages(),
    site.getusersitepackages(),
    str(Path(__file__).parents[1]) + "/",
)
_SIMPLE = (type(None), bool, int, float, complex, str, bytes, np.generic, np.dtype, range, slice)


def fingerprint(value: Any) -> str:
    total = hashlib.sha256()
    for token in _tokens(value, {}):
        total.update(token.encode(errors="backslashreplace") + b"\0")
    return total.hexdigest()[:16]


class Code:
    """A module, optimiser or function as a static argument of `jit`. It is equal to another if their code is."""

    def __init__(self, value: Any) -> None:
        self.value, self.fingerprint = value, fingerprint(value)

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Code) and self.fingerprint == other.fingerprint

    def __call__(self, *arguments: Any) -> Any:
        return self.value(*arguments)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "value"), name)


def in_a_library(module_name: str | None) -> bool:
    package = (module_name or "").partition(".")[0]
    module = sys.modules.get(module_name or "")
    if not hasattr(module, "__file__"):  # a part of a compiled extension
        module = sys.modules.get(package)
    file = getattr(module, "__file__", None)
    return file.startswith(_LIBRARY_FOLDERS) if file else package in sys.stdlib_module_names


def _tokens(value: Any, seen: dict[int, tuple[int, Any]]) -> Iterator[str]:
    if isinstance(value, _SIMPLE):
        yield repr(value)
    elif id(value) in seen:
        yield f"again {seen[id(value)][0]}"
    else:
        # Immutable things may or may not be shared, so only the others are numbered. Those can form cycles.
        if not isinstance(value, tuple | frozenset):
            seen[id(value)] = len(seen), value
        yield type(value).__qualname__
        for part in _parts(value):
            yield from _tokens(part, seen)
        yield "end"


def _parts(value: Any) -> list[Any]:
    """What something is made of."""
    match value:
        case tuple() | list():
            return [type(value), *value]
        case Mapping():
            return list(value.items())
        case Set():
            return sorted(map(fingerprint, value))
        case np.ndarray() | jax.Array():
            is_key = jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
            array = np.asarray(jax.random.key_data(value) if is_key else value)
            content = array.tolist() if array.dtype.hasobject else hashlib.sha256(array.tobytes()).hexdigest()
            return [array.dtype, array.shape, content]
        case pd.DataFrame() | pd.Series():
            return [*(axis.to_numpy() for axis in value.axes), value.to_numpy()]
        case CodeType():
            return [value.co_code, value.co_consts, value.co_names]
        case FunctionType():
            return _function_parts(value)
        case MethodType():
            return [value.__func__, value.__self__]
        case functools.partial():
            return [value.func, value.args, value.keywords]
        case property():
            return [value.fget]
        case ModuleType():
            return [value.__name__, _version(value.__name__)]
        case type():
            return _class_parts(value)
    if dataclasses.is_dataclass(value):  # A Flax module, for one, has scratch attributes beside its fields.
        fields = [getattr(value, field.name, None) for field in dataclasses.fields(value)]
        others = {name: part for name, part in getattr(value, "__dict__", {}).items() if not name.startswith("_")}
        return [type(value), fields, None if hasattr(value, "init_with_output") else others]
    if hasattr(value, "get_params"):  # scikit-learn's settings, without what an earlier fit left behind
        return [type(value), value.get_params(deep=False), getattr(value, "_sklearn_output_config", None)]
    if hasattr(value, "__wrapped__") and not isinstance(value, jax.custom_jvp | jax.custom_vjp):  # jit, caches
        return [value.__wrapped__] if in_a_library(type(value).__module__) else [type(value), vars(value)]
    if hasattr(value, "__dict__") and type(value).__reduce_ex__ is object.__reduce_ex__:
        return [type(value), vars(value)]
    with suppress(Exception):
        return [type(value), value.__reduce_ex__(2)]
    return [repr(value)]  # This usually holds an address, so that nothing is reused.


def _function_parts(function: FunctionType) -> list[Any]:
    reachable = {}
    if not in_a_library(function.__globals__.get("__name__")):
        reachable = dict(function.__globals__)
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # an empty cell
            reachable[name] = cell.cell_contents
    used = [
        _attribute(reachable[name], attributes) for name, *attributes in _uses(function.__code__) if name in reachable
    ]
    if not in_a_library(function.__globals__.get("__name__")):
        used += [vars(function), *(_imported(name) for name in _imports(function.__code__))]
    return [function.__code__, _version(function.__module__), function.__defaults__, function.__kwdefaults__, used]


def _imports(code: CodeType) -> list[str]:
    own = [step.argval for step in dis.get_instructions(code) if step.opname == "IMPORT_NAME"]
    return own + [name for inner in code.co_consts if isinstance(inner, CodeType) for name in _imports(inner)]


def _imported(name: str) -> Any:
    """A module that a function imports for itself. Of a user's own, all the contents count."""
    try:
        module = importlib.import_module(name)
    except (ImportError, ValueError):
        return name
    return module if in_a_library(name) else {key: part for key, part in vars(module).items() if key[:2] != "__"}


@functools.lru_cache(maxsize=4096)
def _uses(code: CodeType) -> list[tuple[str, ...]]:
    """The outside names that code reads, each with the attributes that follow it, as in helpers.focal."""
    instructions = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    uses = []
    for index, step in enumerate(instructions):
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF"):
            following = itertools.takewhile(
                lambda s: s.opname in ("LOAD_ATTR", "LOAD_METHOD"), instructions[index + 1 :]
            )
            uses.append((step.argval, *(attribute.argval for attribute in following)))
    uses += [use for inner in code.co_consts if isinstance(inner, CodeType) for use in _uses(inner)]
    return [use for use in dict.fromkeys(uses) if use[1:] != ("append",)]  # A list that is only added to is a log.


def _attribute(value: Any, attributes: list[str]) -> Any:
    """Of a user's own module, only what is used counts."""
    for name in attributes:
        if isinstance(value, ModuleType) and not in_a_library(value.__name__):
            value = getattr(value, name, None)
    return value


def _class_parts(kind: type) -> list[Any]:
    if in_a_library(kind.__module__):
        return [kind.__module__, kind.__qualname__, _version(kind.__module__)]
    own = {name: member for name, member in vars(kind).items() if _is_written_by_the_user(name, member)}
    return [kind.__name__, kind.__bases__, dict(sorted(own.items()))]


def _is_written_by_the_user(name: str, member: Any) -> bool:
    """Dataclasses, Flax and abc give a class private machinery of their own, which changes as it is used."""
    if isinstance(member, FunctionType | staticmethod | classmethod | property):
        return name not in ("__repr__", "__eq__", "__hash__", "__setattr__", "__delattr__")
    is_data = isinstance(member, (*_SIMPLE, tuple, list, dict, np.ndarray))
    return not name.startswith("_") or (is_data and not name.startswith("__"))


def _version(module_name: str | None) -> str:
    package = sys.modules.get((module_name or "").partition(".")[0])
    return str(getattr(package, "__version__", "")) if in_a_library(module_name) else ""
