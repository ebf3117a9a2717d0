"""The ONNX file of a model: its inputs, a loop over blocks of rows, and its outputs. docs/handover.md describes it."""

import json
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array
from onnx import helper

from jclf.data.arrays import category_codes
from jclf.data.encoding import Encoding, encode_with
from jclf.data.schema import UNSEEN, Column, Schema
from jclf.data.tables.cells import BLANKS
from jclf.data.wording import set_apart
from jclf.errors import InputError
from jclf.export.graph import Graph, declared
from jclf.export.primitives import NoTwinError, translate
from jclf.models.built_in import BuiltIn
from jclf.training.devices import host_float64
from jclf.training.memo import Params
from jclf.version import __version__

OPSETS, IR_VERSION = {"": 18, "ai.onnx.ml": 2}, 8
OUTPUTS = ("probabilities", "prediction", "possible")
MOST_BLOCK_ROWS, BLOCK_VALUES = 64, 4_000_000
MOST_BYTES = 2_000_000_000
UNITS = {"number": "A number", "date": "Days since 1970-01-01", "time": "Hours", "clock": "Hours"}


def onnx_bytes(
    candidate: BuiltIn, params: Params, schema: Schema, encoding: Encoding, classes: np.ndarray, decide: Callable
) -> bytes:
    """`decide` turns the candidate's labels and probabilities into the model's labels, and any further outputs."""
    if candidate.form.features != "pixels":
        raise InputError(
            f"{candidate} cannot be exported: it takes pretrained features, whose network and resizing of images are "
            "not part of the model. Sweep with --features pixels."
        )
    if texts := [column.name for column in schema.columns if column.word is not None]:
        raise InputError(f"The column {texts[0]!r} cannot be exported: ONNX cannot cut free text into jclf's words.")

    if sum(getattr(array, "nbytes", 0) for array in params.values()) > MOST_BYTES:
        raise InputError(f"{candidate} cannot be exported: an ONNX file holds at most 2 GB.")

    def predict(x: Array) -> dict[str, Array]:
        labels, probabilities = candidate.apply_with_labels(params, encode_with(jnp, encoding, x))
        labels, more = decide(labels, probabilities)
        return {"probabilities": probabilities.astype(np.float32), "prediction": labels.astype(np.int64), **more}

    graph = Graph()
    inputs, x = _image_input(graph, schema) if schema.image_shape else _table_inputs(graph, schema)
    try:
        found = _in_blocks(graph, predict, x, schema.width)
    except NoTwinError as error:
        raise InputError(f"{candidate} cannot be exported: it uses JAX's {error}, which jclf cannot write.") from None

    labels = classes.astype(object) if classes.dtype.kind == "U" else classes
    found["prediction"] = graph.op("Gather", labels, found["prediction"])
    types: dict[str, Any] = {"probabilities": np.float32, "prediction": labels.dtype, "possible": bool}
    outputs = []
    for name in (name for name in OUTPUTS if name in found):
        graph.ops("Identity", [found[name]], [name])
        outputs.append(declared(name, types[name], ["rows"] if name == "prediction" else ["rows", len(classes)]))

    model = helper.make_model(
        graph.finished(repr(candidate), inputs, outputs),
        opset_imports=[helper.make_opsetid(*pair) for pair in OPSETS.items()],
        ir_version=IR_VERSION,
        producer_name="jclf",
        producer_version=__version__,
    )
    helper.set_model_props(model, {"classes": json.dumps(classes.tolist()), "target": schema.target or ""})
    return model.SerializeToString()


def _image_input(graph: Graph, schema: Schema) -> tuple[list[Any], str]:
    pixels = declared("pixels", np.uint8 if schema.byte_valued else np.float64, ["rows", *(schema.image_shape or ())])
    return [pixels], graph.op("Reshape", graph.cast("pixels", np.float64), [-1, schema.width])


def _table_inputs(graph: Graph, schema: Schema) -> tuple[list[Any], str]:
    """An input for each source column, and their values laid out as in `Dataset.x`."""
    inputs, columns = [], []
    for name, column in zip(set_apart(schema.places, OUTPUTS), schema.columns, strict=True):
        if column.levels is None:
            inputs.append(declared(name, np.float64, ["rows"], f"{UNITS[column.reading.kind]}. NaN is a blank."))
        else:
            inputs.append(declared(name, object, ["rows"], f"One of {json.dumps(column.levels)}. '' is a blank."))
            name = graph.cast(_codes(graph, name, column), np.float64)
        columns.append(graph.op("Unsqueeze", name, [1]))
    return inputs, graph.op("Concat", *columns, axis=1)


def _codes(graph: Graph, texts: str, column: Column) -> str:
    """ONNX matches text exactly, so it is given jclf's own reading of the spellings that are likely."""
    spellings = list(BLANKS)
    for level in column.levels or ():
        spellings += [level, level.lower(), level.upper(), level.title(), level.capitalize(), f"{level}.0"]
    spellings = list(dict.fromkeys(form for text in spellings for form in (text, f" {text}", f"{text} ")))
    codes = category_codes(column, pd.Series(spellings, dtype=object))[0]
    known = np.flatnonzero(codes != UNSEEN)
    table = {"keys_strings": [spellings[place] for place in known], "values_floats": codes[known].tolist()}
    return graph.op("LabelEncoder", texts, domain="ai.onnx.ml", default_float=float(UNSEEN), **table)


def _in_blocks(graph: Graph, predict: Callable[[Array], dict[str, Array]], x: str, width: int) -> dict[str, str]:
    """A trace has fixed shapes, so the rows are padded to whole blocks. That also bounds the memory."""

    def traced(rows: int) -> Any:
        with host_float64():  # Large offsets, and ties between neighbours, need it.
            return jax.make_jaxpr(predict, return_shape=True)(jax.ShapeDtypeStruct((rows, width), np.float64))

    one, two = (sum(value.aval.size for step in traced(n)[0].eqns for value in step.outvars) for n in (2, 4))
    size = int(np.clip(BLOCK_VALUES // max(1, (two - one) // 2), 1, MOST_BLOCK_ROWS))
    (jaxpr, shapes), body, block = traced(size), graph.inner(), graph.new_name()
    results = [body.op("Identity", result) for result in translate(body, jaxpr, [block])]
    names = sorted(shapes)
    kinds = [
        declared(result, shapes[name].dtype, shapes[name].shape) for name, result in zip(names, results, strict=True)
    ]

    rows = graph.op("Shape", x, end=1)
    spare = graph.op(
        "Max", graph.op("Mod", graph.op("Neg", rows), [size]), graph.op("Sub", [size], rows)
    )  # at least a block
    padding = graph.op("Concat", [0, 0], spare, [0], axis=0)
    blocks = graph.op("Reshape", graph.op("Pad", x, padding), [-1, size, width])
    loop = body.finished("block", [declared(block, np.float64, [size, width])], kinds)
    stacked = graph.ops("Scan", [blocks], [graph.new_name() for _ in names], body=loop, num_scan_inputs=1)
    return {
        name: graph.op("Slice", graph.op("Reshape", own, [-1, *shapes[name].shape[1:]]), [0], rows)
        for name, own in zip(names, stacked, strict=True)
    }
