"""The float64 meaning of a program that has no graph form. It is slow, since it takes one row at a time.

A layer that has a graph form of its own means that. Any other step means what `onnx.reference` computes,
which is wrong for some layers: BatchNormalization and Softmax in early opsets, AveragePool with `ceil_mode`,
and grouped ConvTranspose.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator
from scipy import special

from reinproof_spec.arrays import Array, Floats
from reinproof_spec.errors import InputError, RunError
from reinproof_spec.graph.evaluation import evaluate
from reinproof_spec.models.lowering import graph_of
from reinproof_spec.models.program import Program, Step, assemble

StepFunction = Callable[[Mapping[str, Any]], Sequence[Any]]

_LAYERS = "AveragePool BatchNormalization Conv ConvTranspose GRU LSTM MaxPool Pad Resize Upsample".split()  # noqa: SIM905
_SOFTMAXES = {"LogSoftmax": special.log_softmax, "Softmax": special.softmax}
_JITTER, _JITTERED_RUNS = 2.0**-19, 16


class Float64Program:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._constants = {name: _widened(value) for name, value in program.constants.items()}
        self._functions: dict[Step, StepFunction] = {}

    def run(self, rows: Array) -> Floats:
        return self._run(rows, lambda value: value)

    def rounding_scale(self, rows: Array) -> Floats:
        """How far the outputs move if every step's operands are off by some tens of float32 roundings.

        This is an estimate for telling rounding from another meaning. No proof rests on it.
        """
        generator, exact = np.random.default_rng(0), self.run(rows)

        def jittered(value: Any) -> Any:
            is_real = isinstance(value, np.ndarray | np.generic) and value.dtype.kind == "f"
            return (
                np.asarray(value * (1 + _JITTER * generator.normal(size=value.shape))) if is_real else value
            )

        return np.max([np.abs(self._run(rows, jittered) - exact) for _ in range(_JITTERED_RUNS)], axis=0)

    def _run(self, rows: Array, disturb: Callable[[Any], Any]) -> Floats:
        program = self._program
        results = np.empty((len(rows), program.size(*program.outputs)))
        try:
            with np.errstate(all="ignore"):
                for row, result in zip(rows, results, strict=True):
                    result[:] = self._run_row(row, disturb)
        except Exception as error:  # each of the reference operators raises what it likes
            raise RunError(f"the model cannot be run in float64: {error}") from None
        return results

    def _run_row(self, row: Array, disturb: Callable[[Any], Any]) -> Floats:
        program, values = self._program, dict(self._constants)
        for name, part in program.split(row).items():
            dtype = program.dtypes[name]  # a real input is already as the model receives it
            values[name] = disturb(part.astype(np.float64 if dtype.kind == "f" else dtype))
        for step in program.steps:
            if step not in self._functions:
                self._functions[step] = _function_of(step, program)
            outputs = self._functions[step]({name: values[name] for name in step.reads if name in values})
            values.update(zip(step.outputs, map(disturb, outputs), strict=True))
        return np.concatenate([values[name] for name in program.outputs], axis=None)


def _function_of(step: Step, program: Program) -> StepFunction:
    fixed_shapes = program.shaped_by_values.isdisjoint(step.outputs)
    if step.operator in _SOFTMAXES:
        softmax = partial(_SOFTMAXES[step.operator], axis=tuple(program.reduced_axes(step)))
        return lambda values: [softmax(values[step.inputs[0]])]
    if step.operator in _LAYERS and fixed_shapes:
        with suppress(InputError):
            return _through_graph(program.between(filter(program.varies, step.inputs), step.outputs))
    return _through_reference(step, program)


def _through_graph(layer: Program) -> StepFunction:
    graph, ends = graph_of(layer), np.cumsum([layer.size(name) for name in layer.outputs])

    def function(values: Mapping[str, Any]) -> list[Array]:
        row = np.concatenate([values[name] for name in layer.inputs], axis=None)
        parts = np.split(evaluate(graph, row[None])[0], ends[:-1])
        return [
            part.reshape(layer.shapes[name]).astype(_wide(layer.dtypes[name]))
            for name, part in zip(layer.outputs, parts, strict=True)
        ]

    return function


def _through_reference(step: Step, program: Program) -> StepFunction:
    node = onnx.NodeProto.FromString(step.node.SerializeToString())
    for attribute in node.attribute:
        if attribute.name == "to" and attribute.i == onnx.TensorProto.FLOAT:
            attribute.i = onnx.TensorProto.DOUBLE
    tensors = [name for name in step.reads if name in program.shapes]
    inputs = {name: (_wide(program.dtypes[name]), program.shapes[name]) for name in tensors}
    evaluator = ReferenceEvaluator(assemble([node], inputs, step.outputs, {}, program.opset))
    return lambda values: list(evaluator.run(None, dict(values)))


def _wide(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(np.float64) if dtype.kind == "f" else dtype


def _widened(value: Array) -> Array:
    return value.astype(_wide(value.dtype))
