"""Translates a program to the graph form, one small function an operator."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from reinproof_spec.errors import InputError
from reinproof_spec.graph.builder import Builder, Tensor
from reinproof_spec.graph.evaluation import evaluate, rounding_scale
from reinproof_spec.graph.functions import concatenate
from reinproof_spec.graph.nodes import Graph
from reinproof_spec.limits import MAX_TENSOR_SIZE
from reinproof_spec.models.differences import TwoMeaningsError, unexplained
from reinproof_spec.models.inputs import converted
from reinproof_spec.models.lowering import comparisons, elementwise, indices, layers, layout, recurrent
from reinproof_spec.models.lowering.gates import fused_gate
from reinproof_spec.models.lowering.guards import without_guards
from reinproof_spec.models.lowering.operands import Fused, Operands, Rule
from reinproof_spec.models.lowering.piecewise import fused_choice, without_threshold
from reinproof_spec.models.program import WINDOWED, Program, Step

_FORMAT_1_RULES = elementwise.RULES | layers.RULES | layout.RULES | recurrent.RULES | indices.RULES
RULES: dict[str, Rule] = _FORMAT_1_RULES | elementwise.FORMAT_2_RULES | comparisons.RULES
_ELEMENTWISE = {*elementwise.RULES, *elementwise.FORMAT_2_RULES, *comparisons.RULES, "Cast", "Identity"}
_EXACT_IN_ANY_TYPE = {*layout.RULES, *indices.RULES, *comparisons.TRUTH_RULES}

_LOGITS = "Export the scores that it reads"
_WAYS_OUT = {
    "ArgMax": _LOGITS,
    "Erf": "Only an Erf that is part of a Gelu can be",
    "LogSoftmax": _LOGITS,
    "ReduceLogSumExp": _LOGITS,
}
_WAY_OUT = (
    "Use the operators in docs/models.md, or a method that takes the network as a black box: certify-reward, "
    "or a (median ...) stage after it"
)


def simplified(program: Program) -> Program:
    """The program with each function that it writes out as one step, which has a tighter bound."""
    program = without_guards(program)
    if program.format_version == 1:
        return program
    choices = partial(fused_choice, elementwise=_ELEMENTWISE, lower=lower_program)
    for find in (without_threshold, fused_gate, choices):
        program = _rewritten(program, find)
    return program


def _rewritten(program: Program, find: Callable[[Program, Step], Step | None]) -> Program:
    steps = list(program.steps)
    for position, step in enumerate(steps):
        if found := find(program, step):
            steps[position] = found
            if step.operator == "Where":  # a later one may have it as a branch
                program = replace(program, steps=tuple(steps))
    return replace(program, steps=tuple(steps)).up_to(program.outputs)


def lower_program(program: Program, value: Tensor) -> list[Tensor]:
    """Append the program to the value's graph, and return each of its outputs, flattened."""
    tensors = {name: value.view(index) for name, index in program.split(value.index.ravel()).items()}
    rules = RULES if program.format_version > 1 else _FORMAT_1_RULES
    for step in program.steps:
        rule = step.rule if isinstance(step, Fused) else rules.get(step.operator)
        if rule is None:
            raise step.refusal(f"cannot be bounded. {_WAYS_OUT.get(step.operator, _WAY_OUT)}")
        if step.operator not in _EXACT_IN_ANY_TYPE and program.dtypes[step.output].kind != "f":
            raise step.refusal(
                "does integer arithmetic, which cannot be bounded. Cast the input to float first"
            )
        if any(name in program.producers and name not in tensors for name in step.reads):
            raise step.refusal(f"reads a side output of another node, which cannot be bounded. {_WAY_OUT}")
        result = rule(Operands(program, step, tensors))
        for name, tensor in zip(step.outputs, result if isinstance(result, list) else [result], strict=False):
            if not 0 < tensor.index.size <= MAX_TENSOR_SIZE:
                raise step.refusal(f"must give between 1 and {MAX_TENSOR_SIZE:,} numbers to be bounded")
            tensors[name] = tensor.reshape(*program.shapes[name])
    if not all(name in tensors for name in program.outputs):
        raise program.steps[-1].refusal(f"gives a side output, which cannot be bounded. {_WAY_OUT}")
    return [tensors[name].reshape(-1) for name in program.outputs]


def graph_of(program: Program) -> Graph:
    builder = Builder(program.size(*program.inputs))
    return builder.finish(concatenate(lower_program(program, builder.input)))


def require_same_windows(program: Program) -> None:
    """Compare each windowed operator of a program that can be lowered with onnxruntime, on its own.

    A runtime's geometry can differ from the standard's, and in a whole model the layers before may hide that.
    """
    for layer in program.folded:
        try:
            require_same_windows(layer)
        except TwoMeaningsError:
            raise
        except InputError:  # a layer that has no graph form is taken as onnxruntime gives it
            continue
    for step in (step for step in program.steps if step.operator in WINDOWED):
        name = step.inputs[0]
        graph = graph_of(program.between([name], [step.output]))
        images = converted(
            np.random.default_rng(0).normal(size=(2, *program.shapes[name])), program.dtypes[name]
        )
        results = Operands(program, step, {}).run(*({name: image} for image in images))
        rows, found = images.reshape(len(images), -1), np.array([outputs[0].ravel() for outputs in results])
        if unexplained(rows, found, evaluate(graph, rows), partial(rounding_scale, graph)):
            reason = "has windows that onnxruntime computes unlike the ONNX standard"
            raise TwoMeaningsError(
                step.refusal(f"{reason}. Upgrade onnxruntime, or give explicit pads").message
            )
