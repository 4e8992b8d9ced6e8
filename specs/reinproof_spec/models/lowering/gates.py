"""Finds SiLU, GELU and Mish where an exporter or a user wrote them out, as x times a gate."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from reinproof_spec.graph import functions
from reinproof_spec.graph.nodes import Function
from reinproof_spec.models.lowering.operands import Fused
from reinproof_spec.models.lowering.polynomials import ancestors, is_close, polynomial
from reinproof_spec.models.program import Program, Step

_TANH_FACTOR = math.sqrt(2 / math.pi)


class _Reading(NamedTuple):
    """f(inner x) is inner x times the gate's result; or, if `centred`, x times (1 + that result) / 2."""

    x: str
    function: Function
    inner: float = 1.0
    centred: bool = False


def fused_gate(program: Program, step: Step) -> Step | None:
    """The step as one gated function, if it ends one."""
    if step.operator not in ("Add", "Div", "Mul"):
        return None
    for gate in ancestors(program, step.output):
        for x, function, inner, centred in _readings(program, gate):
            found, both = polynomial(program, step.output, (x, gate)), tuple(sorted((x, gate)))
            factor = found.get(both, 0)
            if factor and found == dict.fromkeys([both, (x,)] if centred else [both], factor):
                return _fused(step, x, function, inner, 2 * factor if centred else factor / inner)
    return None


def _fused(step: Step, x: str, function: Function, inner: float, outer: float) -> Fused:
    return Fused.ending_at(step, [x], lambda operands: functions.gated(operands.x, function, inner, outer))


def _readings(program: Program, name: str) -> Iterator[_Reading]:
    """Each way in which the tensor is a gate."""
    gate = program.producers.get(name)
    if gate is None or gate.operator not in ("Erf", "Sigmoid", "Tanh"):
        return
    for x in ancestors(program, gate.inputs[0]):
        argument, source = polynomial(program, gate.inputs[0], (x,)), program.producers.get(x)
        match gate.operator:
            case "Sigmoid" if argument.keys() == {(x,)}:
                yield _Reading(x, "silu", argument[x,])
            case "Erf" if is_close(argument, {(x,): math.sqrt(0.5)}):
                yield _Reading(x, "gelu", centred=True)
            case "Tanh" if is_close(argument, {(x,): _TANH_FACTOR, (x, x, x): _TANH_FACTOR * 0.044715}):
                yield _Reading(x, "gelu_tanh", centred=True)
            case "Tanh" if argument == {(x,): 1} and source and source.operator == "Softplus":
                yield _Reading(source.inputs[0], "mish")
