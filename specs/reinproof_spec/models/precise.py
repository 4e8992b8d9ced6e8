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
    rows, shape = _widened(rows), program.shapes[program.input]
    model = assemble(nodes, {program.input: (rows.dtype, shape)}, [program.output], constants, program.opset)
    try:
        evaluator = ReferenceEvaluator(model)
        with np.errstate(all="ignore"):
            results = [evaluator.run(None, {program.input: row.reshape(shape)}) for row in rows]
    except Exception as error:  # each of the reference operators raises what it likes
        raise RunError(f"the model cannot be run in float64: {error}") from None
    return np.array(results, np.float64).reshape(
        len(rows), np.prod(program.shapes[program.output], dtype=int)
    )


def _widened(value: Array) -> Array:
    return value.astype(np.float64) if value.dtype.kind == "f" else value
