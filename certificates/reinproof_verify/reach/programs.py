"""Runs a straight-line program on affine forms."""

from collections.abc import Sequence

import numpy as np

from reinproof_spec.arrays import Array
from reinproof_spec.dynamics.program import Program
from reinproof_verify.reach.forms import OPERATORS, Form, choose, interval, widened

NO_CASE = -1


def conditions_of(program: Program) -> list[int]:
    """The values that an `ite` tests."""
    return sorted({each.operands[0] for each in program.instructions if each.operator == "ite"})


class Interpreter:
    """Runs one program. It frees each value after its last use, so it holds at most `most_held` at once."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self.conditions = {value: number for number, value in enumerate(conditions_of(program))}
        last_use = {value: at for at, each in enumerate(program.instructions) for value in each.operands}
        self._spent: list[list[int]] = [[] for _ in program.instructions]
        for value in last_use.keys() - set(program.outputs):
            self._spent[last_use[value]].append(value)
        self.most_held = program.inputs + int(np.cumsum([1, *(1 - len(each) for each in self._spent)]).max())

    def run(self, inputs: Sequence[Form], cases: Array | None = None) -> list[Form]:
        """`cases` is [conditions, batch], and holds 0, 1 or NO_CASE."""
        values = dict(enumerate(inputs))
        for at, (operator, operands, constant, rounding) in enumerate(self._program.instructions):
            forms = [values[operand] for operand in operands]
            if operator == "constant":
                result = interval(np.asarray(constant), np.asarray(constant))
            elif operator == "ite" and cases is not None:
                result = choose(_assumed(forms[0], cases[self.conditions[operands[0]]]), *forms[1:])
            else:
                result = OPERATORS[operator](*forms)
            values[self._program.inputs + at] = widened(result, rounding) if rounding else result
            for value in self._spent[at]:
                del values[value]
        return [values[output] for output in self._program.outputs]


def _assumed(condition: Form, case: Array) -> Form:
    applies = (case != NO_CASE) & ~np.isnan(condition.lo + condition.hi)
    return interval(np.where(applies, case, condition.lo), np.where(applies, case, condition.hi))
