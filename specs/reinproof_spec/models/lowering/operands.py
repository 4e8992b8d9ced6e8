"""What an operator's rule is given."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import helper

from reinproof_spec.arrays import Array, Floats
from reinproof_spec.graph import functions
from reinproof_spec.graph.builder import Tensor
from reinproof_spec.language.spec import Shape
from reinproof_spec.models.lowering.constants import roundings_if_corrected
from reinproof_spec.models.program import Program, Step, assemble
from reinproof_spec.models.sessions import Level, Session


@dataclass(frozen=True)
class Operands:
    program: Program
    step: Step
    tensors: Mapping[str, Tensor]

    @property
    def x(self) -> Tensor:
        """The first input, which must be the one that depends on the observation."""
        if not self.varies(0):
            raise self.step.refusal("can be bounded only if the observation is its first input")
        return self.tensor(0)

    @property
    def result_shape(self) -> Shape:
        return self.program.shapes[self.step.output]

    def varies(self, position: int) -> bool:
        return position < len(self.step.inputs) and self.program.varies(self.step.inputs[position])

    def tensor(self, position: int) -> Tensor:
        return self.tensors[self.step.inputs[position]]

    def weights(self, position: int) -> Floats:
        return np.asarray(self.program.setting(self.step, "weights", position, 0.0), np.float64)

    def matrix(self, position: int) -> Array:
        """Weights in their own type, so that a large layer is not copied."""
        return np.asarray(self.program.setting(self.step, "weights", position))

    def value(self, position: int) -> Tensor | Floats:
        return self.tensor(position) if self.varies(position) else self.weights(position)

    def product(self, a: Tensor, b: Tensor) -> Tensor:
        return (functions.product if self.program.format_version > 1 else functions.product_by_squares)(a, b)

    def corrections(self, *constants: Floats | float) -> int:
        """The further roundings of an operation whose constants a runtime may correct. Format 1 has none."""
        return sum(map(roundings_if_corrected, constants)) if self.program.format_version > 1 else 0

    def require_format_2(self) -> None:
        """A model that had no graph form in format 1 keeps the float64 meaning that it had there."""
        if self.program.format_version == 1:
            raise self.step.refusal("has no bound in format 1. Check the spec again")

    def attribute(self, name: str, default: Any = None) -> Any:
        return self.step.attributes.get(name, default)

    def producer(self, position: int) -> "Operands | None":
        """The step that made an input, looking past those that change nothing."""
        step = self.program.producers.get(self.step.inputs[position])
        if step is None:
            return None
        earlier = Operands(self.program, step, self.tensors)
        return earlier.producer(0) if step.operator in ("Cast", "Identity") else earlier

    def run(self, *examples: Mapping[str, Array]) -> list[Sequence[Array]]:
        """The step's outputs in onnxruntime, for each set of values of its varying inputs."""
        inputs = {name: (value.dtype, value.shape) for name, value in examples[0].items()}
        model = assemble(
            [self.step.node], inputs, self.step.outputs, self.program.constants, self.program.opset
        )
        session = Session(model.SerializeToString(), Level.ORT_DISABLE_ALL)
        return [session.run(self.step.outputs, example) for example in examples]


Rule = Callable[[Operands], Tensor | list[Tensor]]


@dataclass(frozen=True, eq=False)
class Fused(Step):
    """Stands for several elementwise nodes that make one function, and brings its own rule."""

    rule: Rule

    @staticmethod
    def ending_at(last: Step, inputs: Sequence[str], rule: Rule) -> "Fused":
        return Fused(helper.make_node(f"fused {last.operator}", inputs, last.outputs, last.node.name), rule)
