"""Steer XLA to its fast kernels, by rewriting some operations of a traced function."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, Primitive, jaxpr_as_fun, primitives
from jaxtyping import Array


def with_fast_convolutions(function: Callable) -> Callable:
    """The same function, with each of its convolutions done channels-last.

    That is the only layout for which XLA has a fast CPU kernel. It transposes other convolutions into it, but not
    those inside a loop, and a convolution's gradient is one such. That makes a step 7 to 20 times slower.
    """
    return _replacing(primitives.conv_general_dilated_p, _channels_last, function)


def with_bfloat16_products(function: Callable) -> Callable:
    """The same function, but matrix products that allow it round their factors to bfloat16. Sums stay in float32.

    A product allows it if it was made under `jax.default_matmul_precision("bfloat16")`, and so do those of its
    gradient. XLA takes that permission up by itself only on a TPU.
    """
    return _replacing(primitives.dot_general_p, _in_bfloat16, function)


def _channels_last(images: Array, kernel: Array, *, dimension_numbers: Any, **options: Any) -> Array:
    (batch, channels, *space), (outputs, inputs, *window), result_axes = dimension_numbers
    last, middle = images.ndim - 1, range(1, images.ndim - 1)
    layout = jax.lax.ConvDimensionNumbers((0, last, *middle), (last, last - 1, *range(last - 1)), (0, last, *middle))
    images, kernel = images.transpose(batch, *space, channels), kernel.transpose(*window, inputs, outputs)
    result = primitives.conv_general_dilated_p.bind(images, kernel, dimension_numbers=layout, **options)
    return jnp.moveaxis(result, (0, last, *middle), result_axes)


def _in_bfloat16(left: Array, right: Array, **options: Any) -> Array:
    summed, batched = (math.prod(right.shape[axis] for axis in axes) for _, axes in options["dimension_numbers"])
    multiplications = left.size * right.size // max(1, summed * batched)
    is_thin = multiplications <= 5 * (left.size + right.size + multiplications // max(1, summed))
    allowed = options["precision"] == (jax.lax.Precision.DEFAULT,) * 2 and left.dtype == right.dtype == jnp.float32
    if allowed and not is_thin:  # A thin product spends its time fetching values, and rounding them would add to that.
        left, right = left.astype(jnp.bfloat16), right.astype(jnp.bfloat16)
        options["preferred_element_type"] = options["preferred_element_type"] or jnp.dtype("float32")
    return primitives.dot_general_p.bind(left, right, **options)


def _replacing(primitive: Primitive, rule: Callable[..., Array], function: Callable) -> Callable:
    """Operations inside the function's own loops and `jit`s are left as they are."""

    class StandIn(Primitive):
        def bind(self, *arguments: Array, **options: Any) -> Array:
            return rule(*arguments, **options)

    def rewritten(*arguments: Any) -> Any:
        traced, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
        stand_in = StandIn(rule.__name__)
        steps = [
            step.replace(primitive=stand_in) if step.primitive is primitive else step for step in traced.jaxpr.eqns
        ]
        run = jaxpr_as_fun(ClosedJaxpr(traced.jaxpr.replace(eqns=steps), traced.consts))
        return jax.tree.unflatten(jax.tree.structure(shapes), run(*jax.tree.leaves(arguments)))

    return rewritten
