"""Finds the Where nodes that have a tighter form than a choice between two unrelated values.

Theorem. With s = 1 where x > t and 0 elsewhere, Where(x > t, f(x), g(x)) is

    f(max(x, t)) + g(min(x, t)) - f(t) + (f(t) - g(t)) s.

The branch that is taken gets x itself, and rounds as it does in the runtime. The other gets t, so what it
would do at x, be that to overflow, plays no part. Where the branches meet at t, there is no step.
"""

from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np
from onnx import helper

from reinproof_spec.arrays import Floats
from reinproof_spec.errors import InputError
from reinproof_spec.graph import evaluate, functions, logic
from reinproof_spec.graph.builder import Builder, Tensor, combine
from reinproof_spec.graph.rounding import UNIT
from reinproof_spec.models.lowering.operands import Fused, Operands
from reinproof_spec.models.lowering.polynomials import polynomial
from reinproof_spec.models.program import Program, Step

Lower = Callable[[Program, Tensor], list[Tensor]]

_SOFTPLUS_THRESHOLD = 20  # torch's default, from which softplus(x) is x to within a thirtieth of a rounding


class _Choice(NamedTuple):
    """`above` where `greater` > `lesser`, and else `below`."""

    greater: str
    lesser: str
    above: str
    below: str


def without_threshold(program: Program, step: Step) -> Step | None:
    """Leaves out the Where of Where(beta x > 20, x, Softplus(beta x) / beta), as torch writes Softplus."""
    choice = _choice(program, step)
    if not choice or polynomial(program, choice.lesser, ()).get((), 0) < _SOFTPLUS_THRESHOLD:
        return None
    x, softplus, beta = choice.above, program.producers.get(choice.below), 1.0
    if softplus and softplus.operator == "Div":
        beta = polynomial(program, softplus.inputs[1], ()).get((), 0)
        softplus = program.producers.get(softplus.inputs[0])
    if not (softplus and softplus.operator == "Softplus" and beta > 0):
        return None
    if any(_factor(program, name, x) != beta for name in (choice.greater, softplus.inputs[0])):
        return None
    return Step(helper.make_node("Identity", [choice.below], step.outputs, step.node.name))


def fused_choice(program: Program, step: Step, elementwise: Collection[str], lower: Lower) -> Step | None:
    """A Where as a maximum, a minimum, or a function of one tensor made of `elementwise` operators."""
    if not (choice := _choice(program, step)):
        return None
    compared = [choice.greater, choice.lesser]
    if all(map(program.varies, compared)):
        if {choice.above, choice.below} != set(compared):
            return None
        operator = "Max" if choice.above == choice.greater else "Min"
        return Step(helper.make_node(operator, compared, step.outputs, step.node.name))
    sign = 1 if program.varies(choice.greater) else -1
    x, threshold = compared[::sign]
    if program.shapes[x] != program.shapes[step.output] or program.dtypes[x].kind != "f":
        return None
    limit = np.broadcast_to(program.constants[threshold], program.shapes[x]).astype(np.float64)
    right, left = (_factor(program, name, x) for name in (choice.above, choice.below)[::sign])
    if right == 1 and left > 0 and not limit.any():
        return Fused.ending_at(step, [x], lambda operands: functions.leaky_relu(operands.x, left))
    branches = [_branch(program, x, name, elementwise) for name in (choice.above, choice.below)]
    above, below = branches
    if not (above and below and set(above.steps).isdisjoint(below.steps)):
        return None
    return _joined(step, (above, below), sign, limit, lower)


def _joined(
    step: Step, branches: tuple[Program, Program], sign: int, limit: Floats, lower: Lower
) -> Step | None:
    """The theorem's form, where the first branch is taken if sign x > sign limit."""
    try:
        first, second = (_value_at(branch, limit, lower) for branch in branches)
    except InputError:  # lowering the whole program will report it
        return None
    size = np.maximum(np.abs(first), np.abs(second))
    if not size.max() <= logic.LARGE:
        return None
    jump = np.abs(first - second)
    meet = bool((jump <= 4 * UNIT * size).all())

    def rule(operands: Operands) -> Tensor:
        x, sides = operands.x, np.reshape([sign, -sign], (2, *[1] * limit.ndim))
        varying = [branch.varies(branch.outputs[0]) for branch in branches]
        parts: list[tuple[Tensor, Floats | float]] = []
        bias = second + np.zeros_like(limit)
        # To a branch x is an input, so it would take a cast of x to float32 as already counted.
        casts = int(operands.program.dtypes[operands.step.inputs[0]] == np.float64)
        if any(varying):
            beyond = functions.relu(combine([(x, sides[varying])], -sides[varying] * limit, roundings=0))
            for index, at in zip(beyond.index, np.flatnonzero(varying), strict=True):
                argument = combine([(beyond.view(index), sides[at])], limit, roundings=casts)
                parts.append((lower(branches[at], argument)[0].reshape(*limit.shape), 1.0))
                bias = bias - (first, second)[at]
        if not (meet and parts):
            parts.append((logic.exceeds(x, limit) if sign > 0 else logic.exceeds(limit, x), first - second))
        slack = float(jump.max()) if meet else 0.0
        return combine(parts, bias, roundings=0, bias_magnitude=size, absolute=slack)

    return Fused.ending_at(step, branches[0].inputs, rule)


def _choice(program: Program, step: Step) -> _Choice | None:
    if step.operator != "Where" or program.dtypes[step.output].kind != "f":
        return None
    test, (_, if_true, if_false) = program.producers.get(step.inputs[0]), step.inputs
    while test and test.operator == "Not":
        test, if_true, if_false = program.producers.get(test.inputs[0]), if_false, if_true
    match test and [test.operator, *test.inputs]:
        case ["Greater", greater, lesser] | ["Less", lesser, greater]:
            return _Choice(greater, lesser, if_true, if_false)
        case ["LessOrEqual", greater, lesser] | ["GreaterOrEqual", lesser, greater]:
            return _Choice(greater, lesser, if_false, if_true)
    return None


def _factor(program: Program, name: str, x: str) -> float:
    """The number by which one node multiplies x to give the tensor, or else 0."""
    if name == x:
        return 1.0
    step = program.producers.get(name)
    if not (step and step.operator == "Mul" and x in step.inputs):
        return 0.0
    return polynomial(program, step.inputs[int(step.inputs[0] == x)], ()).get((), 0.0)


def _branch(program: Program, x: str, name: str, elementwise: Collection[str]) -> Program | None:
    """The tensor as an elementwise function of x alone, if it is one."""
    branch = program.between([x], [name])
    reads = {name}.union(*(step.reads for step in branch.steps))
    is_elementwise = all(isinstance(step, Fused) or step.operator in elementwise for step in branch.steps)
    known = all(it == x or it in branch.producers for it in reads if program.varies(it))
    return branch if is_elementwise and known else None


def _value_at(branch: Program, x: Floats, lower: Lower) -> Floats:
    if not branch.varies(branch.outputs[0]):
        return np.asarray(branch.constants[branch.outputs[0]], np.float64)
    builder = Builder(x.size)
    graph = builder.finish(lower(branch, builder.input)[0])
    return evaluate(graph, x.reshape(1, -1)).reshape(x.shape)
