"""Removes a final ArgMax or softmax from a program, which leaves the scores that they read."""

import math

import numpy as np

from reinproof_spec.models.program import RESHAPES, Program, Step


def before_argmax(program: Program, name: str) -> list[str]:
    """The scores of each head, if the tensor holds the index of the best score of each. Otherwise nothing."""
    while (step := program.producers.get(name)) and (
        step.operator in RESHAPES or _keeps_index(step, program)
    ):
        name = step.inputs[0]
    if step and step.operator == "ArgMax" and program.size(name) == 1:
        if step.attributes.get("select_last_index"):
            raise step.refusal("breaks ties towards the last action. Export the scores that it reads")
        return [step.inputs[0]]
    if step is None or program.dtypes[name].kind == "f":
        return []
    if step.operator == "Concat" and program.size(name) == max(program.shapes[name]):
        heads = [before_argmax(program, part) for part in step.inputs]
        if all(heads):
            return [scores for head in heads for scores in head]
    choice = next((each for each in program.steps if each.operator in ("ArgMax", "ArgMin")), step)
    raise choice.refusal(
        "leads to an integer output that is not the ArgMax of scores. Export one score for each action at a "
        'batch of 1, or pick another with (output "NAME")'
    )


def before_softmax(program: Program, scores: str) -> tuple[str, int]:
    """A tensor that is in the same order as the scores, and how many operations lie between the two."""
    name, operations = scores, 0
    while step := program.producers.get(name):
        if _keeps_order(step, program):
            operations += 1
        elif step.operator not in RESHAPES:
            break
        name = step.inputs[0]
    return (name if operations else scores), operations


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
