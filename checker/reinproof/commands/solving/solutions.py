"""A query's answer and its witness, in the forms that other tools read."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from reinproof.commands.results import Result
from reinproof.output.files import write_file
from reinproof_spec.language.spec import NetworkDeclaration, TensorDeclaration

if TYPE_CHECKING:
    from reinproof.playback.values import Witness
    from reinproof_spec.arrays import Array

Answer = Literal["sat", "unsat", "timeout", "unknown", "error"]


@dataclass(frozen=True)
class Solution:
    """`result` has the certificate, or the error. With `sat` there is a witness: `inputs` and `outputs`."""

    answer: Answer
    result: Result
    witness: "Witness | None" = None
    declaration: NetworkDeclaration | None = None  # of a VNN-LIB 2.0 query

    def assignment(self) -> list[str]:
        """The witness's lines in the standard's format. Each number reads back as exactly itself."""
        lines = []
        for tensor, values in self._tensors():
            lines.append(f"{tensor.name} {tensor.type.lower()} [{','.join(map(str, tensor.shape))}]")
            lines += map(repr, values.ravel().tolist())
        return lines

    def counterexample(self) -> list[str]:
        """The witness's lines for VNN-COMP, which takes the standard's format for a 2.0 query."""
        if self.declaration or not self.witness:
            return self.assignment()
        pairs = [
            f"({tensor.name}_{at} {value!r})"
            for tensor, values in self._tensors()
            for at, value in enumerate(values.tolist())
        ]
        return ("(" + "\n ".join(pairs) + ")").split("\n")

    def result_file(self) -> bytes:
        return as_file([self.answer, *self.counterexample()])

    def serialise(self, folder: Path) -> None:
        """Write each variable as NAME.pb, an ONNX TensorProto. Without a witness, remove earlier ones."""
        from onnx.numpy_helper import from_array

        names = (self.declaration.input.name, self.declaration.output.name) if self.declaration else "XY"
        for name in names:
            (folder / f"{name}.pb").unlink(missing_ok=True)
        for tensor, values in self._tensors():
            write_file(folder / f"{tensor.name}.pb", from_array(values, tensor.name).SerializeToString())

    def _tensors(self) -> "list[tuple[TensorDeclaration, Array]]":
        """A 1.0 query's variables count as two real vectors, X and Y."""
        if self.witness is None or self.witness.outputs is None:
            return []
        parts = self.witness.inputs, self.witness.outputs
        if self.declaration:
            tensors = [self.declaration.input, self.declaration.output]
        else:
            tensors = [
                TensorDeclaration(name, "Real", it.shape) for name, it in zip("XY", parts, strict=True)
            ]
        return [
            (tensor, part.astype("float64" if tensor.type == "Real" else tensor.type).reshape(tensor.shape))
            for tensor, part in zip(tensors, parts, strict=True)
        ]


def as_file(lines: list[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()
