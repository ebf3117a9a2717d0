"""An ONNX graph under construction."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

PREFIX = "jclf:"
"""Of the names inside a graph, so that none is also the name of a user's column."""


class Graph:
    """Values are known by their names. Wherever one is wanted, an array or a number will do too."""

    def __init__(self, numbers: Iterator[int] | None = None) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self._numbers = numbers or itertools.count()

    def inner(self) -> "Graph":
        """For the body of a loop."""
        return Graph(self._numbers)

    def new_name(self) -> str:
        return f"{PREFIX}{next(self._numbers)}"

    def constant(self, array: Any) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(array), self.new_name()))
        return self.constants[-1].name

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        return self.ops(kind, inputs, [self.new_name()], **attributes)[0]

    def ops(self, kind: str, inputs: Any, outputs: list[str], **attributes: Any) -> list[str]:
        inputs = [np.array(own, np.int64) if isinstance(own, list | tuple) else own for own in inputs]
        names = [own if isinstance(own, str) else self.constant(own) for own in inputs]
        self.nodes.append(helper.make_node(kind, names, outputs, **attributes))
        return outputs

    def cast(self, value: Any, dtype: DTypeLike) -> str:
        return self.op("Cast", value, to=onnx_type(dtype))

    def finished(self, name: str, inputs: list[Any], outputs: list[Any]) -> Any:
        used = {value for node in self.nodes for value in node.input}
        return helper.make_graph(self.nodes, name, inputs, outputs, [own for own in self.constants if own.name in used])


def onnx_type(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def declared(name: str, dtype: DTypeLike, shape: Any, meaning: str = "") -> Any:
    """An input or an output."""
    return helper.make_tensor_value_info(name, onnx_type(dtype), shape, meaning)
