"""Convolutions that stay fast inside a compiled loop on a CPU.

XLA has a fast CPU kernel only for one layout of the axes. It transposes other convolutions into that layout, but not
those inside a loop, and a convolution's gradient is one such. That makes a step 7 to 20 times slower. So here the
transposes are written out.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, Primitive, jaxpr_as_fun, primitives
from jaxtyping import Array


def with_fast_convolutions(function: Callable) -> Callable:
    """The same function, with each of its convolutions done channels-last."""

    def rewritten(*arguments: Any) -> Any:
        traced, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
        steps = [
            step.replace(primitive=_CHANNELS_LAST) if step.primitive is primitives.conv_general_dilated_p else step
            for step in traced.jaxpr.eqns
        ]
        results = jaxpr_as_fun(ClosedJaxpr(traced.jaxpr.replace(eqns=steps), traced.consts))(
            *jax.tree.leaves(arguments)
        )
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return rewritten


class _ChannelsLast(Primitive):
    def bind(self, images: Array, kernel: Array, *, dimension_numbers: Any, **options: Any) -> Array:
        (batch, channels, *space), (outputs, inputs, *window), result_axes = dimension_numbers
        last, middle = images.ndim - 1, range(1, images.ndim - 1)
        layout = jax.lax.ConvDimensionNumbers(
            (0, last, *middle), (last, last - 1, *range(last - 1)), (0, last, *middle)
        )
        images, kernel = images.transpose(batch, *space, channels), kernel.transpose(*window, inputs, outputs)
        result = primitives.conv_general_dilated_p.bind(images, kernel, dimension_numbers=layout, **options)
        return jax.numpy.moveaxis(result, (0, last, *middle), result_axes)


_CHANNELS_LAST = _ChannelsLast("channels_last_convolution")
