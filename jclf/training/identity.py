"""Code is known by what it computes: a digest of its trace, with every constant.

Whatever Python did to get there, from reading a global to wrapping a class, has left its mark on the operations.
"""

import hashlib
import uuid
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

UNKNOWN = "unknown-"
"""It starts the identity of code that no trace shows, such as a callback into Python."""
_identity = jax.make_user_context(default_value=None)


def traced_as(identity: Hashable) -> AbstractContextManager:
    """JAX reuses the trace of a `jit`-ed helper even if a global that it read has changed. Here it reuses only traces
    that were made under the same identity."""
    return nullcontext() if identity is None else _identity(identity)


def afresh() -> AbstractContextManager:
    """JAX reuses no trace from before the outermost of these blocks."""
    return traced_as(None if _identity.value else uuid.uuid4().hex)


def identity_of(value: Any) -> str:
    """Of a trace, or a tree of arrays. It is the same in every process."""

    @cache  # The same inner function, such as a random generator, is called many times.
    def of_jaxpr(jaxpr: Jaxpr) -> str:
        return _digest(_operations(jaxpr, of_jaxpr))

    return _digest(_tokens(value, of_jaxpr))


def _digest(tokens: Iterator[str]) -> str:
    text = "\0".join(tokens)
    return (
        UNKNOWN + uuid.uuid4().hex if f"\0{UNKNOWN}" in f"\0{text}" else hashlib.sha256(text.encode()).hexdigest()[:16]
    )


def _tokens(value: Any, of_jaxpr: Callable[[Jaxpr], str]) -> Iterator[str]:
    if isinstance(value, Jaxpr | ClosedJaxpr):
        yield of_jaxpr(getattr(value, "jaxpr", value))
        yield from _tokens(list(getattr(value, "consts", ())), of_jaxpr)
    elif isinstance(value, Mapping):
        yield from _tokens(sorted(value.items(), key=lambda item: str(item[0])), of_jaxpr)
    elif isinstance(value, tuple | list):
        yield str(len(value))
        for part in value:
            yield from _tokens(part, of_jaxpr)
    elif hasattr(value, "shape") and hasattr(value, "__array__") and not isinstance(value, type):
        is_key = jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
        array = np.asarray(jax.random.key_data(value) if is_key else value)
        yield f"{array.dtype}{array.shape}{hashlib.sha256(array.tobytes()).hexdigest()}"
    elif " at 0x" not in (text := repr(value)):  # What has an address is a rule for gradients, which are traced too.
        yield text


def _operations(jaxpr: Jaxpr, of_jaxpr: Callable[[Jaxpr], str]) -> Iterator[str]:
    numbers: dict[Any, int] = {}

    def named(variables: Any) -> Iterator[str]:
        for variable in variables:
            yield str(variable.aval)
            if isinstance(variable, Literal):
                yield from _tokens(np.asarray(variable.val) if np.isscalar(variable.val) else variable.val, of_jaxpr)
            else:
                yield str(numbers.setdefault(variable, len(numbers)))

    yield from named([*jaxpr.constvars, *jaxpr.invars])
    for operation in jaxpr.eqns:
        yield UNKNOWN if "callback" in operation.primitive.name else operation.primitive.name
        yield from _tokens(
            {name: value for name, value in operation.params.items() if not _is_rule(name, value)}, of_jaxpr
        )
        yield from named([*operation.invars, *operation.outvars])
    yield from named(jaxpr.outvars)


def _is_rule(name: str, value: Any) -> bool:
    return name == "name" or hasattr(value, "call_wrapped")
