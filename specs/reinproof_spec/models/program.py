"""The part of an ONNX model that some outputs need, at batch 1, with its constants and shapes worked out."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from reinproof_spec.arrays import Array
from reinproof_spec.errors import InputError
from reinproof_spec.language.spec import FORMAT_VERSION, Shape

RESHAPES = frozenset({"Dropout", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"})
"""Operators that leave the values and their order alone."""
WINDOWED = frozenset({"AveragePool", "Conv", "ConvTranspose", "MaxPool"})
LARGE_TENSOR = 2**18
"""From this many values on, it pays not to copy a tensor into a model."""


@dataclass(frozen=True, eq=False)
class Step:
    """One ONNX node."""

    node: onnx.NodeProto

    @property
    def operator(self) -> str:
        return self.node.op_type

    @property
    def inputs(self) -> Sequence[str]:
        return self.node.input

    @property
    def output(self) -> str:
        return self.outputs[0]

    @cached_property
    def outputs(self) -> list[str]:
        return [name for name in self.node.output if name]

    @cached_property
    def attributes(self) -> dict[str, Any]:
        return {attribute.name: helper.get_attribute_value(attribute) for attribute in self.node.attribute}

    @cached_property
    def reads(self) -> list[str]:
        """Every tensor that it uses, including those that the body of an If or a Loop captures."""
        names = [name for step in self.with_nested() for name in step.inputs]
        names += [output.name for body in self._bodies for output in body.output]
        return [name for name in names if name]

    @property
    def _bodies(self) -> list[onnx.GraphProto]:
        return [attribute.g for attribute in self.node.attribute if attribute.HasField("g")]

    def with_nested(self) -> Iterator["Step"]:
        yield self
        for body in self._bodies:
            for node in body.node:
                yield from Step(node).with_nested()

    def refusal(self, reason: str) -> InputError:
        name = self.node.name or next(iter(self.outputs), "")
        operator = self.operator if str(self.operator).isprintable() else repr(self.operator)
        return InputError(f"node {name!r} ({operator}) {reason}")


@dataclass(frozen=True, eq=False)
class Program:
    """Every step depends on the inputs' values. Everything else is among the constants.

    It is a function from its inputs, flattened and laid end to end, to its outputs, laid out likewise.
    """

    steps: tuple[Step, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    constants: Mapping[str, Array]
    shapes: Mapping[str, Shape]
    dtypes: Mapping[str, np.dtype[Any]]
    opset: int
    folded: tuple["Program", ...]  # each windowed layer that gave a constant, as if its first operand varied
    shaped_by_values: frozenset[str]  # the tensors whose shapes may differ from `shapes` in another run
    format_version: int = FORMAT_VERSION  # of the certificate whose lowering it has

    @cached_property
    def producers(self) -> dict[str, Step]:
        return {name: step for step in self.steps for name in step.outputs}

    def up_to(self, outputs: Sequence[str]) -> "Program":
        return self.between(self.inputs, outputs)

    def between(self, inputs: Iterable[str], outputs: Sequence[str]) -> "Program":
        """The steps that lead from some of the tensors to others."""
        given = tuple(dict.fromkeys(inputs))
        return replace(
            self, steps=tuple(prune(self.steps, outputs, given)), inputs=given, outputs=tuple(outputs)
        )

    def size(self, *names: str) -> int:
        return sum(math.prod(self.shapes[name]) for name in names)

    def split(self, rows: Array) -> dict[str, Array]:
        """[..., the inputs' size] -> each input as [..., *its shape]."""
        parts = np.split(rows, np.cumsum([self.size(name) for name in self.inputs[:-1]], dtype=int), axis=-1)
        return {
            name: part.reshape((*rows.shape[:-1], *self.shapes[name]))
            for name, part in zip(self.inputs, parts, strict=True)
        }

    def varies(self, name: str) -> bool:
        return bool(name) and name not in self.constants

    def setting(self, step: Step, attribute: str, position: int, default: Any = None) -> Any:
        """A parameter that is an attribute in early opsets, and a constant input in later ones."""
        if position >= len(step.inputs) or not step.inputs[position]:
            return step.attributes.get(attribute, default)
        if self.varies(step.inputs[position]):
            raise step.refusal(f"takes its {attribute} from the observation. Make it a constant")
        return self.constants[step.inputs[position]]

    def reduced_axes(self, step: Step) -> list[int]:
        """The axes that a Reduce or Softmax operator works over, counted from 0."""
        rank = len(self.shapes[step.inputs[0]])
        if step.operator.endswith("Softmax"):
            axis = step.attributes.get("axis", -1 if self.opset >= 13 else 1) % rank
            return [axis] if self.opset >= 13 else list(range(axis, rank))
        axes = sorted({int(axis) % rank for axis in self.setting(step, "axes", 1, ())})
        return axes if axes or step.attributes.get("noop_with_empty_axes") else list(range(rank))


def prune(steps: Sequence[Step], outputs: Iterable[str], given: Sequence[str] = ()) -> list[Step]:
    needed, kept = set(outputs).difference(given), []
    for step in reversed(steps):
        if needed.intersection(step.outputs):
            needed.update(name for name in step.reads if name not in given)
            kept.append(step)
    return kept[::-1]


def assemble(
    nodes: Sequence[onnx.NodeProto],
    inputs: Mapping[str, tuple[np.dtype[Any], Sequence[int | str]]],
    outputs: Iterable[str],
    constants: Mapping[str, Array],
    opset: int,
) -> onnx.ModelProto:
    """A model of these nodes, with the constants that they use."""
    used = dict.fromkeys(name for node in nodes for name in Step(node).reads if name in constants)
    model = onnx.ModelProto(ir_version=10)
    model.opset_import.extend([helper.make_opsetid("", opset), helper.make_opsetid("ai.onnx.ml", 3)])
    model.graph.name = "reinproof"
    model.graph.node.extend(nodes)
    model.graph.initializer.extend(numpy_helper.from_array(constants[name], name) for name in used)
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
    for name, (dtype, shape) in inputs.items():
        element = helper.np_dtype_to_tensor_dtype(dtype)
        model.graph.input.append(helper.make_tensor_value_info(name, element, shape))
    return model
