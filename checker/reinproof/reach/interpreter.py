"""Runs a straight-line program over affine forms."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from reinproof.reach import forms
from reinproof.reach.curves import CURVES
from reinproof.reach.forms import Form, between
from reinproof_spec.arrays import Array, Booleans
from reinproof_spec.dynamics.program import Instruction, Program

_OPERATORS: dict[str, Callable[..., Form]] = {
    "round": lambda a: a,
    "neg": forms.negate,
    "add": forms.add,
    "sub": forms.subtract,
    "mul": forms.multiply,
    "div": forms.divide,
    "abs": forms.absolute,
    "min": forms.minimum,
    "max": forms.maximum,
    "ite": forms.choose,
    "and": lambda a, b: between(np.minimum(a.lower, b.lower), np.minimum(a.upper, b.upper)),
    "or": lambda a, b: between(np.maximum(a.lower, b.lower), np.maximum(a.upper, b.upper)),
    "not": lambda a: between(1 - a.upper, 1 - a.lower),
    **{name: partial(forms.compare, name) for name in ("lt", "le", "eq")},
    **{name: partial(forms.curve, name) for name in CURVES},
}


class Outcome(NamedTuple):
    outputs: list[Form]
    jumps: Booleans
    """[conditions, batch]: where an `ite` is open, and its branches are far enough apart to take in turn."""


class Interpreter:
    """Works out the constants once, and drops each value after its last use, to stay in cache."""

    def __init__(self, program: Program) -> None:
        self._outputs = program.outputs
        self._constants: dict[int, Form] = {}
        self._steps: list[tuple[int, Instruction]] = []
        with np.errstate(all="ignore"):
            for number, instruction in enumerate(program.instructions, program.inputs):
                if instruction.operator != "ite" and all(
                    it in self._constants for it in instruction.operands
                ):
                    self._constants[number] = _apply(
                        instruction, [self._constants[it] for it in instruction.operands]
                    )
                else:
                    self._steps.append((number, instruction))
        last_use = {it: number for number, instruction in self._steps for it in instruction.operands}
        self._expiring: dict[int, list[int]] = {}
        for value in last_use.keys() - set(program.outputs):
            self._expiring.setdefault(last_use[value], []).append(value)
        self.conditions = sorted({it.operands[0] for it in program.instructions if it.operator == "ite"})

    def __call__(self, inputs: Sequence[Form]) -> list[Form]:
        return self.under_cases(inputs, np.full((len(self.conditions), 1), -1)).outputs

    def under_cases(self, inputs: Sequence[Form], cases: Array) -> Outcome:
        """`cases` is [conditions, batch]: the truth value that each condition is taken to have, or -1."""
        values = self._constants | dict(enumerate(inputs))
        jumps = np.zeros((len(self.conditions), len(inputs[0].center)), bool)
        for number, instruction in self._steps:
            operands = [values[it] for it in instruction.operands]
            if instruction.operator == "ite":
                index = self.conditions.index(instruction.operands[0])
                operands[0] = _assume(operands[0], cases[index])
                jumps[index] |= _jumps(*operands)
            values[number] = _apply(instruction, operands)
            for value in self._expiring.get(number, ()):
                del values[value]
        return Outcome([values[it] for it in self._outputs], jumps)


def _apply(instruction: Instruction, operands: Sequence[Form]) -> Form:
    if instruction.operator == "constant":
        result = between(instruction.constant, instruction.constant)
    else:
        result = _OPERATORS[instruction.operator](*operands)
    return forms.rounded(result, instruction.rounding) if instruction.rounding else result


def _assume(condition: Form, case: Array) -> Form:
    keeps = (case < 0) | np.isnan(condition.lower)
    return between(np.where(keeps, condition.lower, case), np.where(keeps, condition.upper, case))


def _jumps(condition: Form, a: Form, b: Form) -> Booleans:
    is_open = condition.lower < condition.upper
    if not is_open.any():
        return is_open
    gap = forms.subtract(a, b)
    return is_open & (np.maximum(gap.lower, -gap.upper) > 0)
