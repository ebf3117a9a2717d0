"""From a traced JAX function to ONNX, one primitive at a time. All shapes are fixed."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jax.extend.core import Literal

from jclf.export.graph import Graph


class NoTwinError(Exception):
    """An operation has no twin here. The message is its name."""


class Step(NamedTuple):
    """One primitive, with its inputs as values of the graph."""

    inputs: list[str]
    types: list[Any]
    """The shape and dtype of each input."""
    result: Any
    """And those of its first output."""
    options: dict[str, Any]


Rule = Callable[[Graph, Step], Any]


def translate(graph: Graph, jaxpr: Any, inputs: Sequence[str]) -> list[str]:
    """Add a jaxpr's equations to the graph, and return its outputs."""
    consts, jaxpr = (jaxpr.consts, jaxpr.jaxpr) if hasattr(jaxpr, "consts") else ([], jaxpr)
    names = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*map(graph.constant, consts), *inputs], strict=True))

    def name_of(value: Any) -> str:
        return graph.constant(np.asarray(value.val, value.aval.dtype)) if isinstance(value, Literal) else names[value]

    for equation in _needed(jaxpr):
        kind, given, options = equation.primitive.name, list(map(name_of, equation.invars)), equation.params
        if kind in CALLS:
            results = translate(graph, options.get("jaxpr") or options["call_jaxpr"], given)
        elif kind in RULES:
            types = [value.aval for value in equation.invars]
            results = RULES[kind](graph, Step(given, types, equation.outvars[0].aval, options))
        else:
            raise NoTwinError(kind)
        names |= zip(equation.outvars, [results] if isinstance(results, str) else results, strict=True)
    return list(map(name_of, jaxpr.outvars))


def _needed(jaxpr: Any) -> list[Any]:
    """The equations that lead to an output. Flax leaves others, such as a key to check its shapes with."""
    wanted, needed = set(map(id, jaxpr.outvars)), []
    for equation in reversed(jaxpr.eqns):
        if not wanted.isdisjoint(map(id, equation.outvars)):
            wanted.update(map(id, equation.invars))
            needed.append(equation)
    return needed[::-1]


def _twin(kind: str, through: Any = None) -> Rule:
    """`through` is the one type in which ONNX Runtime has that operator."""
    if through is None:
        return lambda graph, step: graph.op(kind, *step.inputs)
    return lambda graph, step: graph.cast(graph.op(kind, graph.cast(step.inputs[0], through)), step.result.dtype)


def _same(graph: Graph, step: Step) -> str:
    return step.inputs[0]


def _one(step: Step) -> np.ndarray:
    return np.ones((), step.result.dtype)


def _logical(kind: str) -> Rule:
    def rule(graph: Graph, step: Step) -> str:
        return graph.op(kind if step.result.dtype == bool else f"Bitwise{kind}", *step.inputs)

    return rule


def _reduction(kind: str) -> Rule:
    def rule(graph: Graph, step: Step) -> str:
        x = graph.cast(step.inputs[0], np.int32) if step.result.dtype == bool else step.inputs[0]
        reduced = graph.op(kind, x, list(step.options["axes"]), keepdims=0, noop_with_empty_axes=1)
        return graph.cast(reduced, step.result.dtype)

    return rule


def _reshape(graph: Graph, step: Step) -> str:
    return graph.op("Reshape", step.inputs[0], list(step.result.shape), allowzero=1)


def _broadcast(graph: Graph, step: Step) -> str:
    shape = np.ones(step.result.ndim, np.int64)
    shape[list(step.options["broadcast_dimensions"])] = step.types[0].shape
    return graph.op("Expand", graph.op("Reshape", step.inputs[0], shape, allowzero=1), list(step.result.shape))


def _select(graph: Graph, step: Step) -> str:
    if len(step.inputs) != 3:
        raise NoTwinError("select_n of several cases")
    which, no, yes = graph.cast(step.inputs[0], bool), *step.inputs[1:]
    if step.result.dtype == bool:
        return graph.op("Or", graph.op("And", which, yes), graph.op("And", graph.op("Not", which), no))
    return graph.op("Where", which, yes, no)


def _power(graph: Graph, step: Step) -> str:
    """By multiplying, which rounds as NumPy does."""
    product = graph.op("Expand", _one(step), list(step.result.shape)) if not step.options["y"] else step.inputs[0]
    for _ in range(abs(step.options["y"]) - 1):
        product = graph.op("Mul", product, step.inputs[0])
    return graph.op("Reciprocal", product) if step.options["y"] < 0 else product


def _slice(graph: Graph, step: Step) -> str:
    options, axes = step.options, range(step.result.ndim)
    strides = options["strides"] or [1 for _ in axes]
    return graph.op("Slice", step.inputs[0], options["start_indices"], options["limit_indices"], list(axes), strides)


def _dynamic_slice(graph: Graph, step: Step) -> str:
    sizes = np.array(step.result.shape)
    starts = graph.op(
        "Concat", *(graph.op("Reshape", graph.cast(own, np.int64), [1]) for own in step.inputs[1:]), axis=0
    )
    starts = graph.op("Min", graph.op("Max", starts, 0 * sizes), np.array(step.types[0].shape) - sizes)
    return graph.op("Slice", step.inputs[0], starts, graph.op("Add", starts, sizes))


def _reverse(graph: Graph, step: Step) -> str:
    axes = list(step.options["dimensions"])
    return graph.op("Slice", step.inputs[0], [-1] * len(axes), [-(2**62)] * len(axes), axes, [-1] * len(axes))


def _pad(graph: Graph, step: Step) -> str:
    before, after, between = zip(*step.options["padding_config"], strict=True)
    if any(between):
        raise NoTwinError("pad between values")
    return graph.op("Pad", step.inputs[0], [*before, *after], step.inputs[1])


def _iota(graph: Graph, step: Step) -> str:
    shape, axis = step.result.shape, step.options["dimension"]
    counts = np.arange(shape[axis], dtype=step.result.dtype).reshape(-1, *[1] * (len(shape) - axis - 1))
    return graph.op("Expand", counts, list(shape))


def _gather(graph: Graph, step: Step) -> str:
    """Only indexing along one axis, such as x[:, columns]."""
    layout, (source, indices) = step.options["dimension_numbers"], step.types
    axis, depth = layout.start_index_map[0], indices.ndim - 1
    whole = tuple(1 if place == axis else size for place, size in enumerate(source.shape))
    as_in_onnx = (*range(axis), *range(axis + depth, step.result.ndim))
    is_plain = layout.start_index_map == layout.collapsed_slice_dims == (axis,) and not layout.operand_batching_dims
    if not (is_plain and step.options["slice_sizes"] == whole and layout.offset_dims == as_in_onnx):
        raise NoTwinError("gather along several axes")
    return graph.op("Gather", step.inputs[0], graph.op("Reshape", step.inputs[1], indices.shape[:-1]), axis=axis)


def _product(graph: Graph, step: Step) -> str:
    """Any product is a batch of matrix products, once its axes are sorted and merged."""
    sides = []
    for side, (summed, batched) in enumerate(zip(*step.options["dimension_numbers"], strict=True)):
        shape = step.types[side].shape
        free = [axis for axis in range(len(shape)) if axis not in (*summed, *batched)]
        groups = [batched] * bool(batched) + ([summed, free] if side else [free, summed])
        ordered = graph.cast(step.inputs[side], step.result.dtype)
        if shape:
            ordered = graph.op("Transpose", ordered, perm=[axis for group in groups for axis in group])
        sides.append(graph.op("Reshape", ordered, [math.prod(shape[axis] for axis in group) for group in groups]))
    return graph.op("Reshape", graph.op("MatMul", *sides), list(step.result.shape))


def _convolution(graph: Graph, step: Step) -> str:
    options = step.options
    if max(options["lhs_dilation"]) > 1 or options["batch_group_count"] > 1:
        raise NoTwinError("transposed convolution")
    *layouts, result_layout = options["dimension_numbers"]
    images, kernel = (
        graph.op("Transpose", graph.cast(own, np.float32), perm=layout)
        for own, layout in zip(step.inputs, layouts, strict=True)
    )
    pads = [pair[end] for end in (0, 1) for pair in options["padding"]]
    window = {"strides": options["window_strides"], "dilations": options["rhs_dilation"], "pads": pads}
    result = graph.op("Conv", images, kernel, group=options["feature_group_count"], **window)
    return graph.cast(graph.op("Transpose", result, perm=np.argsort(result_layout).tolist()), step.result.dtype)


def _pooling(kind: str) -> Rule:
    """ONNX pools over all but the first two axes, so two of size 1 are put in front."""

    def rule(graph: Graph, step: Step) -> str:
        options, shape = step.options, step.types[0].shape
        window, strides = options["window_dimensions"], options["window_strides"]
        moved = [axis for axis in range(len(shape)) if (window[axis], strides[axis]) != (1, 1)]
        if not moved or max(*options["base_dilation"], *options["window_dilation"]) > 1:
            raise NoTwinError("dilated pooling")
        order = [*(axis for axis in range(len(shape)) if axis not in moved), *moved]
        x = graph.op("Transpose", graph.cast(step.inputs[0], np.float32), perm=order)
        x = graph.op("Reshape", x, [1, -1, *(shape[axis] for axis in moved)])
        layout: dict = {"kernel_shape": [window[axis] for axis in moved], "strides": [strides[axis] for axis in moved]}
        layout["pads"] = [options["padding"][axis][end] for end in (0, 1) for axis in moved]
        if kind == "max":
            x = graph.op("MaxPool", x, **layout)
        else:
            x = graph.op(
                "Mul", graph.op("AveragePool", x, count_include_pad=1, **layout), np.float32(math.prod(window))
            )
        x = graph.op("Reshape", x, [step.result.shape[axis] for axis in order])
        return graph.cast(graph.op("Transpose", x, perm=np.argsort(order).tolist()), step.result.dtype)

    return rule


def _top_k(graph: Graph, step: Step) -> list[str]:
    outputs = [graph.new_name(), graph.new_name()]
    graph.ops("TopK", [step.inputs[0], [step.options["k"]]], outputs, axis=step.options.get("axis", -1))
    return [outputs[0], graph.cast(outputs[1], np.int32)]


def _place_of(kind: str) -> Rule:
    def rule(graph: Graph, step: Step) -> str:
        return graph.cast(graph.op(kind, step.inputs[0], axis=step.options["axes"][0], keepdims=0), step.result.dtype)

    return rule


def _split(graph: Graph, step: Step) -> list[str]:
    sizes = list(map(int, step.options["sizes"]))
    return graph.ops("Split", [step.inputs[0], sizes], [graph.new_name() for _ in sizes], axis=step.options["axis"])


def _stack(graph: Graph, step: Step) -> str:
    axis = step.options["axis"]
    return graph.op("Concat", *(graph.op("Unsqueeze", own, [axis]) for own in step.inputs), axis=axis)


CALLS = ("jit", "pjit", "closed_call", "custom_jvp_call", "custom_vjp_call", "remat", "remat2", "checkpoint")
RULES: dict[str, Rule] = {
    **{kind.lower(): _twin(kind) for kind in ("Add", "Sub", "Mul", "Div", "Max", "Min", "Neg", "Abs", "Sign", "Pow")},
    **{kind.lower(): _twin(kind) for kind in ("Exp", "Log", "Sqrt", "Tanh", "Floor", "Ceil", "Round")},
    **{kind.lower(): _twin(kind, np.float32) for kind in ("Sin", "Cos", "Tan", "Atan", "Erf", "Sinh", "Cosh", "Asinh")},
    **{kind.lower(): _logical(kind) for kind in ("And", "Or", "Xor", "Not")},
    **dict.fromkeys(("copy", "copy_p", "stop_gradient", "name", "sharding_constraint"), _same),
    **dict.fromkeys(("reshape", "squeeze", "expand_dims"), _reshape),
    "add_any": _twin("Add"),
    "logistic": _twin("Sigmoid"),
    "eq": _twin("Equal"),
    "lt": _twin("Less"),
    "le": _twin("LessOrEqual"),
    "gt": _twin("Greater"),
    "ge": _twin("GreaterOrEqual"),
    "ne": lambda graph, step: graph.op("Not", graph.op("Equal", *step.inputs)),
    "is_finite": lambda graph, step: graph.op("Less", graph.op("Abs", *step.inputs), step.types[0].dtype.type(np.inf)),
    "square": lambda graph, step: graph.op("Mul", *step.inputs, *step.inputs),
    "rsqrt": lambda graph, step: graph.op("Reciprocal", graph.op("Sqrt", *step.inputs)),
    "log1p": lambda graph, step: graph.op("Log", graph.op("Add", *step.inputs, _one(step))),
    "expm1": lambda graph, step: graph.op("Sub", graph.op("Exp", *step.inputs), _one(step)),
    "erfc": lambda graph, step: graph.op("Sub", _one(step), RULES["erf"](graph, step)),
    "clamp": lambda graph, step: graph.op("Min", graph.op("Max", *step.inputs[:2]), step.inputs[2]),
    "convert_element_type": lambda graph, step: graph.cast(step.inputs[0], step.result.dtype),
    "transpose": lambda graph, step: graph.op("Transpose", *step.inputs, perm=step.options["permutation"]),
    "concatenate": lambda graph, step: graph.op("Concat", *step.inputs, axis=step.options["dimension"]),
    "cumsum": lambda graph, step: graph.op(
        "CumSum", *step.inputs, np.int64(step.options["axis"]), reverse=int(step.options["reverse"])
    ),
    "reduce_sum": _reduction("ReduceSum"),
    "reduce_prod": _reduction("ReduceProd"),
    "reduce_max": _reduction("ReduceMax"),
    "reduce_min": _reduction("ReduceMin"),
    "reduce_or": _reduction("ReduceMax"),
    "reduce_and": _reduction("ReduceMin"),
    "reduce_window_max": _pooling("max"),
    "reduce_window_sum": _pooling("sum"),
    "argmax": _place_of("ArgMax"),
    "argmin": _place_of("ArgMin"),
    "broadcast_in_dim": _broadcast,
    "select_n": _select,
    "integer_pow": _power,
    "slice": _slice,
    "dynamic_slice": _dynamic_slice,
    "rev": _reverse,
    "pad": _pad,
    "iota": _iota,
    "gather": _gather,
    "dot_general": _product,
    "conv_general_dilated": _convolution,
    "top_k": _top_k,
    "split": _split,
    "stack": _stack,
}
