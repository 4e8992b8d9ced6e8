"""Runs in float64 a program that has no graph form. It is slow, and serves only to settle near-ties."""

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from reinproof_spec.arrays import Array, Floats
from reinproof_spec.errors import RunError
from reinproof_spec.models.program import Program, assemble


def run_in_float64(program: Program, rows: Array) -> Floats:
    nodes = [onnx.NodeProto.FromString(step.node.SerializeToString()) for step in program.steps]
    for attribute in (attribute for node in nodes for attribute in node.attribute):
        if attribute.name == "to" and attribute.i == onnx.TensorProto.FLOAT:
            attribute.i = onnx.TensorProto.DOUBLE
    constants = {name: _widened(value) for name, value in program.constants.items()}
    parts = {name: _widened(part.astype(program.dtypes[name])) for name, part in program.split(rows).items()}
    inputs = {name: (part.dtype, program.shapes[name]) for name, part in parts.items()}
    model = assemble(nodes, inputs, program.outputs, constants, program.opset)
    try:
        evaluator = ReferenceEvaluator(model)
        with np.errstate(all="ignore"):
            results = [
                evaluator.run(None, {name: part[row] for name, part in parts.items()})
                for row in range(len(rows))
            ]
    except Exception as error:  # each of the reference operators raises what it likes
        raise RunError(f"the model cannot be run in float64: {error}") from None
    flat = [np.concatenate(outputs, axis=None) for outputs in results]
    return np.array(flat, np.float64).reshape(len(rows), program.size(*program.outputs))


def _widened(value: Array) -> Array:
    return value.astype(np.float64) if value.dtype.kind == "f" else value
