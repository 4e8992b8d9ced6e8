"""Removes a final ArgMax or softmax from a program, which leaves the scores that they read."""

import math

import numpy as np

from reinproof_spec.models.program import RESHAPES, Program, Step


def before_argmax(program: Program) -> Program | None:
    """The program for the scores, if the output is the index of the best of them."""
    name = program.output
    while (step := program.producers.get(name)) and (
        step.operator in RESHAPES or _keeps_index(step, program)
    ):
        name = step.inputs[0]
    if step and step.operator == "ArgMax" and math.prod(program.shapes[name]) == 1:
        if step.attributes.get("select_last_index"):
            raise step.refusal("breaks ties towards the last action. Export the scores that it reads")
        return program.up_to(step.inputs[0])
    if step and program.dtypes[name].kind != "f":
        choice = next((each for each in program.steps if each.operator in ("ArgMax", "ArgMin")), step)
        raise choice.refusal(
            "leads to an integer output that is not one ArgMax over scores. Export one score for each action "
            '(for MultiDiscrete, each joint action) at a batch of 1, or pick another with (output "NAME")'
        )
    return None


def before_softmax(program: Program) -> tuple[Program, int]:
    """The program for scores in the same order as the output, and how many operations were left off."""
    name, operations = program.output, 0
    while step := program.producers.get(name):
        if _keeps_order(step, program):
            operations += 1
        elif step.operator not in RESHAPES:
            break
        name = step.inputs[0]
    return (program.up_to(name) if operations else program), operations


def _keeps_index(step: Step, program: Program) -> bool:
    return step.operator == "Cast" and program.dtypes[step.output] in (np.int32, np.int64, np.float32)


def _keeps_order(step: Step, program: Program) -> bool:
    """Whether it is a softmax or a log-softmax, in any spelling, over all of the scores."""
    if step.operator in ("Softmax", "LogSoftmax"):
        return _spans_all(step, program)
    last = program.producers.get(step.inputs[-1]) if step.operator in ("Log", "Sub") else None
    if last is None:
        return False
    if step.operator == "Log":
        return last.operator == "Softmax" and _spans_all(last, program)
    return (
        last.operator == "ReduceLogSumExp" and last.inputs[0] == step.inputs[0] and _spans_all(last, program)
    )


def _spans_all(step: Step, program: Program) -> bool:
    shape = program.shapes[step.inputs[0]]
    return math.prod(shape[axis] for axis in program.reduced_axes(step)) == math.prod(shape)
