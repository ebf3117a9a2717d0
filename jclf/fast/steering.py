"""Steer XLA to its fast kernels. Every option for the compiler, and every test of a chip, is here.

Each of these gains at least a tenth on the work that it is for: docs/methods.md has the figures.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, Primitive, jaxpr_as_fun, primitives
from jaxtyping import Array, PyTree

from jclf.core.losses import Batch
from jclf.training.devices import SMALL_CELLS
from jclf.training.networks import Setup
from jclf.training.programs import Steering
from jclf.training.recipe import kernels

WIDE_VECTORS = (("xla_cpu_prefer_vector_width", 512),)
SHORT_STEPS = (
    ("xla_cpu_experimental_ynn_fusion_type", "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"),
    ("xla_cpu_scheduler_type", "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"),
)
"""Small sums stay out of XLA's kernel library, and kernels run one after another. Both avoid waiting for a thread."""
SMALL_NETWORK = 500_000
COMPILE_QUICKLY = (("xla_backend_optimization_level", 0),)
"""For a module's `init`, which runs once. Optimising its random generators takes far longer than running them."""


@cache
def has_avx512_bfloat16() -> bool:
    """Whether the CPU has 512-bit vectors and bfloat16 products. Only Linux is asked."""
    flags = Path("/proc/cpuinfo")
    return flags.exists() and "avx512_bf16" in flags.read_text()


def has_fast_bfloat16() -> bool:
    device = jax.local_devices()[0]
    if device.platform == "cpu":
        return has_avx512_bfloat16()
    return not str(getattr(device, "compute_capability", "")).startswith(("5.", "6.", "7."))  # NVIDIA before Ampere


def usable_precision(precision: str) -> str:
    """What this hardware makes of a request."""
    if precision == "bfloat16":
        return precision if has_fast_bfloat16() and not jax.config.jax_disable_jit else "float32"
    return precision if jax.default_backend() == "gpu" and has_fast_bfloat16() else "float32"


def wide_vectors(*_: Any) -> tuple[tuple[str, Any], ...]:
    return WIDE_VECTORS if has_avx512_bfloat16() else ()


def steering(params: PyTree, data: Batch, batch_size: int | None = None, precision: str = "float32") -> Steering:
    """For training these parameters on these rows, at a precision that is usable."""
    options, in_minibatches = wide_vectors(), batch_size is not None
    convolves = any(kernel.ndim > 2 for kernel in kernels(params))
    rewrites: list[Callable[[Callable], Callable]] = []
    is_small = sum(leaf.size for leaf in jax.tree.leaves(params)) < SMALL_NETWORK
    if is_small and in_minibatches and not convolves:
        # Sharing so small an update among cores is slower than doing it on one, as its weights change caches.
        options += (("xla_cpu_multi_thread_eigen", False),)
    if is_small and (in_minibatches or data.x.size <= SMALL_CELLS) and not convolves:
        options += SHORT_STEPS
    if convolves and jax.default_backend() == "cpu" and not jax.config.jax_disable_jit:
        rewrites.append(with_fast_convolutions)
    if precision == "bfloat16":
        rewrites.append(with_bfloat16_products)
    if in_minibatches:
        rewrites.append(with_rows_fetched_first)
    return Steering(options, tuple(rewrites))


def steered(setup: Setup, precision: str) -> Setup:
    """A network's setup, with the precision that it will really get and the steering that suits it."""
    problem, params, precision = setup.problem, setup.starts[0]["params"], usable_precision(precision)
    chosen = steering(params, problem.data, problem.batch_size, precision)
    return setup._replace(
        problem=replace(problem, recipe=replace(problem.recipe, precision=precision, steering=chosen))
    )


def with_rows_fetched_first(step: Callable) -> Callable:
    """A barrier keeps fetching a batch a plain copy, which is faster than fusing it into what follows."""
    return lambda state, batch, key: step(state, jax.lax.optimization_barrier(batch), key)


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
