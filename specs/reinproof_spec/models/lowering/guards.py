"""Leaves out the steps that replace NaN and infinity, as `torch.nan_to_num` writes them.

They change no finite value, and a bound on a value that may not be finite says nothing.
"""

from dataclasses import replace

import numpy as np
from onnx import helper

from reinproof_spec.models.program import Program, Step


def without_guards(program: Program) -> Program:
    steps = [
        Step(helper.make_node("Identity", step.inputs[2:], step.outputs, step.node.name))
        if _is_guard(step, program)
        else step
        for step in program.steps
    ]
    return replace(program, steps=tuple(steps)).up_to(program.outputs)


def _is_guard(step: Step, program: Program) -> bool:
    return (
        step.operator == "Where"
        and program.shapes[step.inputs[2]] == program.shapes[step.output]
        and _implies_not_finite(step.inputs[0], step.inputs[2], program)
    )


def _implies_not_finite(condition: str, value: str, program: Program) -> bool:
    step = program.producers.get(_before_widening(condition, program))
    if step and step.operator == "And":
        return any(_implies_not_finite(part, value, program) for part in step.inputs)
    is_test = step is not None and step.operator in ("IsInf", "IsNaN")
    return bool(
        step and is_test and _before_widening(step.inputs[0], program) == _before_widening(value, program)
    )


def _before_widening(name: str, program: Program) -> str:
    while (step := program.producers.get(name)) and step.operator == "Cast":
        if not np.can_cast(program.dtypes[step.inputs[0]], program.dtypes[name]):
            break
        name = step.inputs[0]
    return name
