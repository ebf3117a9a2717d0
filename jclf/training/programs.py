"""`jax.jit` for jclf's own programs, keeping only those that were used lately."""

import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import lru_cache, update_wrapper, wraps
from typing import Any, NamedTuple

import jax

KEPT = 24
"""Programs kept of each function. A training loop takes about 15 MB, and XLA never lets one go by itself."""
_making = threading.Lock()
"""Two threads that missed the cache together would each make a copy, and compile it."""


@dataclass(frozen=True)
class Static:
    """The part of a pytree that is fixed when compiling. Two share a program if their keys are equal."""

    key: Hashable
    content: dict[str, Any] = field(compare=False)


class Steering(NamedTuple):
    """How to get faster code for a recipe, and the same result. `jclf.fast.steering` decides."""

    options: tuple[tuple[str, Any], ...] = ()
    """For the compiler."""
    rewrites: tuple[Callable[[Callable], Callable], ...] = ()
    """Of the step."""


class Program:
    """A function that is compiled again for each shape of its arguments. It cannot be called from inside `jit`.

    `hints` turns the arguments into options for the compiler. The other options are those of `jax.jit`.
    """

    def __init__(self, function: Callable, hints: Callable[..., tuple] = lambda *_: (), **options: Any) -> None:
        update_wrapper(self, function)

        @lru_cache(KEPT)
        def jitted_for(outline: Hashable, compiler_options: tuple) -> Any:
            # JAX keeps a function's programs for as long as the function lives, so each outline gets a copy.
            copy = wraps(function)(lambda *arguments: function(*arguments))
            return jax.jit(copy, compiler_options=dict(compiler_options), **options)

        self._jitted_for, self._hints, self._static = jitted_for, hints, options.get("static_argnums", ())

    def jitted(self, *arguments: Any) -> Any:
        static = tuple(arguments[place] for place in self._static)
        traced = [argument for place, argument in enumerate(arguments) if place not in self._static]
        outline, hints = (static, outline_of(traced)), self._hints(*arguments)
        with _making:
            return self._jitted_for(outline, hints)

    def __call__(self, *arguments: Any) -> Any:
        return self.jitted(*arguments)(*arguments)


def program(**options: Any) -> Callable[[Callable], Program]:
    return lambda function: Program(function, **options)


def outline_of(tree: Any) -> Hashable:
    """A pytree's structure and shapes. Trees with the same outline can share a program, or be stacked."""
    leaves, structure = jax.tree.flatten(tree)
    return structure, tuple((getattr(leaf, "shape", ()), getattr(leaf, "dtype", None)) for leaf in leaves)
