"""Lowers expressions to a straight-line program, sharing what they have in common."""

import math
import struct
from collections.abc import Callable, Sequence
from functools import reduce

from reinproof_spec.dynamics.program import Instruction, Precision, Program
from reinproof_spec.errors import InputError, Place
from reinproof_spec.language.spec import Constant, Expression, Operation, Variable
from reinproof_spec.limits import MAX_OPERATIONS

Lookup = Callable[[Variable], int]

# One unit in the last place, which is twice what a correctly rounded operation needs. That also covers a
# result that is worked out in float64 and then stored in float32. Libraries promise 4 for their functions.
_ULP = {"float64": 2.0**-52, "float32": 2.0**-23}
_ULPS = {
    **dict.fromkeys(("round", "add", "sub", "mul", "div", "square", "sqrt"), 1),
    **dict.fromkeys(("sin", "cos", "tan", "exp", "tanh"), 4),
}
_NAMES = {"+": "add", "-": "sub", "*": "mul", "/": "div", "<": "lt", "<=": "le", "==": "eq"}
_MIRRORED = {">": "lt", ">=": "le"}
_COMMUTATIVE = ("add", "mul", "min", "max", "eq", "and", "or")
_LARGEST_FLOAT32 = 3.4028234663852886e38


def nearest_float32(value: float) -> float:
    if abs(value) > _LARGEST_FLOAT32:
        return math.copysign(math.inf, value)
    return float(struct.unpack("f", struct.pack("f", value))[0])


class Builder:
    """Each method returns the number of a value. `place` is blamed if the program grows too long."""

    def __init__(self, inputs: int, precision: Precision, place: Place | None) -> None:
        self.precision = precision
        self._inputs = inputs
        self._place = place
        self._numbers: dict[Instruction, int] = {}
        self._operations = 0

    def constant(self, value: float, *, is_exact: bool = True) -> int:
        is_exact = is_exact and (self.precision == "float64" or nearest_float32(value) == value)
        return self._emit(Instruction("constant", (), value, 0.0 if is_exact else _ULP[self.precision]))

    def apply(self, operator: str, *operands: int) -> int:
        if operator == "mul" and operands[0] == operands[1]:
            operator, operands = "square", operands[:1]
        if operator in _COMMUTATIVE:
            operands = tuple(sorted(operands))
        return self._emit(Instruction(operator, operands, 0.0, _ULPS.get(operator, 0) * _ULP[self.precision]))

    def shifted(self, index: int, offset: int) -> int:
        """A sum of small whole numbers, which is exact, so that `==` can tell one action from another."""
        return self._emit(Instruction("add", (index, self.constant(float(offset)))))

    def stored(self, value: int) -> int:
        """A float64 value, as a variable of this precision holds it."""
        return value if self.precision == "float64" else self.apply("round", value)

    def lower(self, expression: Expression, lookup: Lookup) -> int:
        match expression:
            case Constant(value=value):
                return self.constant(float(value))
            case Variable():
                return lookup(expression)
            case Operation(operator=operator, operands=operands):
                return self._operation(operator, [self.lower(operand, lookup) for operand in operands])

    def inline(self, program: Program, inputs: Sequence[int]) -> list[int]:
        """The outputs of another program, which keeps its own allowances."""
        return program.interpret(inputs, lambda own, *operands: self._emit(own._replace(operands=operands)))

    def finish(self, outputs: Sequence[int]) -> Program:
        """The program, without the instructions that no output needs."""
        needed = set(outputs)
        for instruction, number in reversed(self._numbers.items()):
            if number in needed:
                needed.update(instruction.operands)
        renumbered = {number: number for number in range(self._inputs)}
        kept = []
        for instruction, number in self._numbers.items():
            if number in needed:
                kept.append(instruction._replace(operands=tuple(renumbered[n] for n in instruction.operands)))
                renumbered[number] = len(renumbered)
        return Program(self._inputs, tuple(kept), tuple(renumbered[output] for output in outputs))

    def _operation(self, operator: str, operands: list[int]) -> int:
        match operator, operands:
            case "-", [only]:
                return self.apply("neg", only)
            case ">" | ">=", [left, right]:
                return self.apply(_MIRRORED[operator], right, left)
            case "!=", _:
                return self.apply("not", self.apply("eq", *operands))
            case "clip", [value, low, high]:
                return self.apply("min", self.apply("max", value, low), high)
            case "+" | "-" | "*" | "and" | "or" | "min" | "max", _:
                name = _NAMES.get(operator, operator)
                return reduce(lambda left, right: self.apply(name, left, right), operands)
        return self.apply(_NAMES.get(operator, operator), *operands)

    def count(self, operations: int = 1) -> None:
        """Count operations against the limit. Repeats count too, so that it also bounds the time to lower."""
        self._operations += operations
        if self._operations > MAX_OPERATIONS:
            limit = f"the limit of {MAX_OPERATIONS:,} operations"
            raise InputError(f"written out, with every substep, this takes more than {limit}", self._place)

    def _emit(self, instruction: Instruction) -> int:
        self.count()
        return self._numbers.setdefault(instruction, self._inputs + len(self._numbers))
