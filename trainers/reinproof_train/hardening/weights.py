"""The weights that hardening trains, as one flat vector, and the way back into their ONNX files."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from onnx import numpy_helper

from reinproof_spec.arrays import Array
from reinproof_spec.models import load_model
from reinproof_spec.models.program import RESHAPES, Step, prune
from reinproof_spec.models.tracing import in_order, without_functions
from reinproof_spec.problem import Problem

_LAYERS = ("Gemm", "MatMul", "Conv")
_MOVES = RESHAPES | {"Cast", "Transpose"}
_REALS = (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE)


@dataclass(frozen=True, eq=False)
class Weights:
    """Those of the layers that the policy's output needs. A critic and any normalisation are left alone."""

    problem: Problem

    @cached_property
    def original(self) -> Array:
        return np.concatenate([np.zeros(0), *self._original_tensors], dtype=np.float32)

    @property
    def scales(self) -> Array:
        """For each weight, the typical size of those in its tensor."""
        tensors = self._original_tensors
        sizes = np.array([np.sqrt(np.mean(np.square(tensor))) for tensor in tensors], np.float32)
        return np.where(sizes > 0, sizes, sizes.mean()).repeat([tensor.size for tensor in tensors])

    def export(self, values: Array) -> dict[str, bytes]:
        """Each network's file, in which nothing else has changed. External weights are moved inside."""
        files, rest = {}, values
        _ = self._original_tensors  # before the tensors are written to
        for name, (proto, tensors) in self._files.items():
            for tensor in tensors:
                old = numpy_helper.to_array(tensor)
                for field in ("float_data", "double_data"):
                    tensor.ClearField(field)
                tensor.raw_data = rest[: old.size].astype(old.dtype.newbyteorder("<")).tobytes()
                rest = rest[old.size :]
            files[name] = proto.SerializeToString()
        return files

    def load(self, values: Array) -> Problem:
        """The problem with these weights, read as `check` would read it."""
        models = {}
        with TemporaryDirectory() as folder:
            for name, content in self.export(values).items():
                (path := Path(folder, "hardened.onnx")).write_bytes(content)
                models[name] = load_model(self.problem.models[name].network, path)
        return Problem(self.problem.spec, models)

    @cached_property
    def _original_tensors(self) -> list[Array]:
        return [numpy_helper.to_array(it).flatten() for _, tensors in self._files.values() for it in tensors]

    @cached_property
    def _files(self) -> dict[str, tuple[onnx.ModelProto, list[onnx.TensorProto]]]:
        files = {}
        for name, model in self.problem.models.items():
            proto = onnx.ModelProto.FromString(model.exported.content)
            steps = prune(in_order(without_functions(proto).graph), model.exported.outputs)
            stored = _stored_tensors(proto.graph)
            names = dict.fromkeys(_layer_operands(steps))
            files[name] = proto, [stored[it] for it in names if it in stored]
        return files


def _stored_tensors(graph: onnx.GraphProto) -> dict[str, onnx.TensorProto]:
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    tensors |= {node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"}
    return {name: tensor for name, tensor in tensors.items() if tensor.data_type in _REALS}


def _layer_operands(steps: list[Step]) -> Iterator[str]:
    """Where each operand of a layer comes from. A bias may be added in a step of its own."""
    producers = {step.output: step for step in steps}

    def origin(name: str) -> str:
        while name in producers and producers[name].operator in _MOVES:
            name = producers[name].inputs[0]
        return name

    results = {step.output for step in steps if step.operator in _LAYERS}
    for step in steps:
        origins = list(map(origin, step.inputs))
        if step.operator in _LAYERS or (step.operator == "Add" and not results.isdisjoint(origins)):
            yield from origins
