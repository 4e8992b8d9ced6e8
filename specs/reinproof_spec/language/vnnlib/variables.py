"""A query's variables, numbered with the flat inputs first and the flat outputs after them."""

import math
import re
from dataclasses import dataclass

from reinproof_spec.errors import InputError
from reinproof_spec.language import terms, values
from reinproof_spec.language.clauses import Clauses
from reinproof_spec.language.declarations import read_declaration
from reinproof_spec.language.spec import Network, Shape
from reinproof_spec.language.syntax import Form, Node, Word, suggestion
from reinproof_spec.language.vnnlib.floats import FLOAT_TYPES, FloatType

_SCALAR = re.compile(r"([XY])_(0|[1-9][0-9]{0,8})")
_MOST_NAMES_SUGGESTED = 1_000


@dataclass(frozen=True)
class Variables:
    network: Network
    input_size: int
    output_size: int
    tensors: dict[str, tuple[int, Shape]]  # each name's first variable, and its shape

    @property
    def has_integer_inputs(self) -> bool:
        return self.network.declaration is not None and "int" in self.network.declaration.input.type

    def float_type(self, number: int, node: Node) -> FloatType | None:
        """The type of the constants that this variable meets. None if they are exact, as in format 1."""
        declaration = self.network.declaration
        if declaration is None or node.document.format_version == 1:
            return None
        return FLOAT_TYPES.get((declaration.input if number < self.input_size else declaration.output).type)

    def number(self, word: Word) -> int:
        if word.text not in self.tensors:
            hint = suggestion(word.text, self.tensors) if len(self.tensors) <= _MOST_NAMES_SUGGESTED else ""
            raise word.error(f"{word} is not declared{hint}")
        first, shape = self.tensors[word.text]
        if not shape and type(word) is Word:
            return first
        flat = 0
        for position, size in zip(terms.index(word, shape), shape, strict=True):
            flat = flat * size + position
        return first + flat

    def input_name(self, number: int) -> str:
        if self.network.declaration is None:
            return f"X_{number}"
        tensor = self.network.declaration.input
        index: list[int] = []
        for size in reversed(tensor.shape):
            number, position = divmod(number, size)
            index.insert(0, position)
        return f"{tensor.name}{index or ''}"


def read_variables(clauses: Clauses) -> Variables:
    if "declare-const" in clauses:
        clauses.forbid("declare-network", "use either 1.0's declare-const or 2.0's declare-network, not both")
        return _read_scalars(clauses.every("declare-const"))
    declaration = read_declaration(clauses.form("declare-network", "NAME ..."))
    for extra in clauses.every("declare-network")[1:]:
        raise extra.error("a query about several networks is not supported: merge them into one model")
    inputs, outputs = declaration.input, declaration.output
    input_size = math.prod(inputs.shape)
    return Variables(
        Network(declaration.name, "", outputs.onnx_name, declaration, place=declaration.place),
        input_size,
        math.prod(outputs.shape),
        {inputs.name: (0, inputs.shape), outputs.name: (input_size, outputs.shape)},
    )


def _read_scalars(forms: list[Form]) -> Variables:
    """VNN-LIB 1.0 names the inputs X_0, X_1, ... and the outputs Y_0, Y_1, ..."""
    declared: dict[str, set[int]] = {"X": set(), "Y": set()}
    for form in forms:
        name, element_type = form.take("NAME", "Real")
        parts = _SCALAR.fullmatch(name.text) if isinstance(name, Word) else None
        if parts is None:
            raise name.mismatch("an input such as X_0 or an output such as Y_0")
        values.keyword(element_type, "the type Real", ("Real",))
        if int(parts[2]) in declared[parts[1]]:
            raise name.error(f"{name} is declared twice")
        declared[parts[1]].add(int(parts[2]))
    place = forms[0].place
    for letter, numbers in declared.items():
        for number in range(max(len(numbers), 1)):
            if number not in numbers:
                raise InputError(f"{letter}_{number} is not declared: number them from 0, with no gap", place)
    names = [f"{letter}_{number}" for letter, numbers in declared.items() for number in range(len(numbers))]
    tensors: dict[str, tuple[int, Shape]] = {name: (number, ()) for number, name in enumerate(names)}
    return Variables(Network("network", "", place=place), len(declared["X"]), len(declared["Y"]), tensors)
