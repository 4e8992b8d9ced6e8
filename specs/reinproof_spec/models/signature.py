"""A model's inputs and outputs, and their agreement with what the spec says of them."""

import math
from itertools import dropwhile
from typing import Any

import numpy as np
import onnx

from reinproof_spec.arrays import Array
from reinproof_spec.errors import InputError
from reinproof_spec.language.spec import Network, Shape, TensorDeclaration
from reinproof_spec.limits import MAX_TENSOR_SIZE
from reinproof_spec.models.program import Program


def chosen_output(graph: onnx.GraphProto, network: Network) -> str:
    names = [output.name for output in graph.output]
    declared = network.declaration.output.onnx_name if network.declaration else None
    name = network.output or declared or names[0]
    if name not in names:
        raise InputError(f"there is no output {name!r}. The outputs are {', '.join(map(repr, names))}")
    return name


def example_feeds(graph: onnx.GraphProto, network: Network) -> dict[str, Array]:
    """Ones, at batch 1, for each input that is not a weight."""
    weights = {tensor.name for tensor in graph.initializer}
    declared = network.declaration.input.shape if network.declaration else ()
    return {
        value.name: np.ones(_input_shape(value, declared), _input_dtype(value))
        for value in graph.input
        if value.name not in weights
    }


def check_declaration(network: Network, program: Program) -> None:
    if network.declaration:
        _check_tensor(network.declaration.input, "input", program.input, program)
        _check_tensor(network.declaration.output, "output", program.output, program)


def _input_dtype(value: onnx.ValueInfoProto) -> np.dtype[Any]:
    element = value.type.tensor_type.elem_type
    if element in onnx.helper.get_all_tensor_dtypes():
        dtype = onnx.helper.tensor_dtype_to_np_dtype(element)
        if dtype.kind in "biu" or dtype in (np.float32, np.float64):
            return dtype
    raise InputError(
        f"the input {value.name!r} is not a float32, float64 or integer tensor. Export it as float32"
    )


def _input_shape(value: onnx.ValueInfoProto, declared: Shape) -> Shape:
    tensor = value.type.tensor_type
    lengths = [max(dimension.dim_value, 0) for dimension in tensor.shape.dim]  # 0 where it is left open
    if not tensor.HasField("shape") or 0 in lengths[1:]:
        if not declared or (lengths and len(lengths) != len(declared)):
            raise InputError(
                f"the shape of the input {value.name!r} is left open. Export it with only the batch axis "
                "dynamic, or give the whole shape in a declare-network"
            )
        lengths = [length or given for length, given in zip(lengths or declared, declared, strict=True)]
    shape = tuple(length or 1 for length in lengths)
    if math.prod(shape) > MAX_TENSOR_SIZE:
        raise InputError(f"the input {value.name!r} exceeds the limit of {MAX_TENSOR_SIZE:,} numbers")
    return shape


def _check_tensor(declared: TensorDeclaration, role: str, name: str, program: Program) -> None:
    shape, dtype = program.shapes[name], program.dtypes[name]
    if declared.onnx_name not in (None, name):
        found = f"is named {name!r}, not {declared.onnx_name!r}"
    elif _without_batch(declared.shape) != _without_batch(shape):
        found = f"has shape {list(shape)}, not {list(declared.shape)}"
    elif declared.type.lower() not in ("real", dtype.name):
        found = f"has type {dtype.name}, not {declared.type}"
    else:
        return
    raise InputError(f"the {role} {found} as {declared.name} is declared", declared.place)


def _without_batch(shape: Shape) -> Shape:
    return tuple(dropwhile(lambda length: length == 1, shape))
