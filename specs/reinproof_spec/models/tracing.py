"""From an ONNX model to a `Program`, refusing whatever is not a function of its inputs.

onnxruntime runs the model once and shows every tensor. That gives each shape, and the value of each
tensor that does not depend on the input's values, without a second implementation of any operator.
"""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.inliner import inline_local_functions

from reinproof_spec.arrays import Array
from reinproof_spec.errors import InputError, RunError
from reinproof_spec.models.batching import STATICALLY_SHAPED
from reinproof_spec.models.program import LARGE_TENSOR, RESHAPES, WINDOWED, Program, Step, assemble, prune
from reinproof_spec.models.sessions import Level, Session

MODELLED_REALS = ("float32", "float64")
_STANDARD_DOMAINS = ("", "ai.onnx", "ai.onnx.ml")
_SAMPLERS = frozenset(
    {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
)
_SHAPED_BY_REAL_ARGUMENTS = frozenset({"OneHot", "Resize", "Upsample"})
_TAKE_INFINITE_LIMITS = frozenset({"Clip", "Max", "Min", "Pad", "Where"})


def trace(
    model: onnx.ModelProto, feeds: Mapping[str, Array], fixed: Mapping[str, Array], outputs: Sequence[str]
) -> Program:
    """The program for `outputs`, whose inputs are those of `feeds` that it reads.

    `feeds` has an example of each input that varies, and `fixed` the value of each that does not.
    """
    model = without_functions(model)
    opset = next((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), 1)
    # Copies, since one node keeps its whole model in memory.
    steps = [Step(deepcopy(step.node)) for step in prune(in_order(model.graph), outputs)]
    for step in (nested for outer in steps for nested in outer.with_nested()):
        if step.node.domain not in _STANDARD_DOMAINS:
            raise step.refusal(
                f"is from the custom domain {step.node.domain!r}. Export with standard ONNX operators, and "
                "before any runtime's optimiser"
            )
    weights = {**_weights(model.graph), **fixed}
    values = {**weights, **feeds, **_run_once(steps, feeds, weights, opset)}
    windowed = [step for step in steps if step.operator in WINDOWED]
    steps, varying, varying_shape = _varying_steps(steps, feeds, values)
    steps = prune(steps, outputs)
    read = {name for step in steps for name in step.reads if name in values}.union(outputs)
    constants = {name: values[name] for name in read - varying if name in values}
    for step in steps:
        _require_deterministic(step, constants)
        if step.operator == "Dropout" and not read.isdisjoint(step.outputs[1:]):
            raise step.refusal("has its mask used, as in training. Call eval() before exporting the module")
        _require_finite_reals(step, values, constants)
    arrays = {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
    for output in outputs:
        if output not in arrays:
            raise InputError(f"the output {output!r} is not a tensor. Export the scores as one")
    program = Program(
        steps=tuple(steps),
        inputs=tuple(name for name in feeds if name in read),
        outputs=tuple(outputs),
        constants=constants,
        shapes={name: value.shape for name, value in arrays.items()},
        dtypes={name: value.dtype for name, value in arrays.items()},
        opset=opset,
        folded=(),
        shaped_by_values=frozenset(varying_shape),
    )
    folded = [
        replace(program, steps=(step,), constants={name: values[name] for name in step.reads[1:]})
        for step in windowed
        if step.output not in varying
    ]
    return replace(program, folded=tuple(folded))


def without_functions(model: onnx.ModelProto) -> onnx.ModelProto:
    """The model with the bodies of its own functions written out."""
    if not model.functions:
        return model
    try:
        return inline_local_functions(model)
    except (RuntimeError, ValueError, onnx.checker.ValidationError) as error:
        raise InputError(f"the model's functions cannot be expanded: {error}") from None


def in_order(graph: onnx.GraphProto) -> list[Step]:
    steps = [Step(node) for node in graph.node]
    producers = {name: position for position, step in enumerate(steps) for name in step.outputs}
    needs = {
        position: [producers[name] for name in step.reads if name in producers]
        for position, step in enumerate(steps)
    }
    if all(source < position for position, sources in needs.items() for source in sources):
        return steps
    try:
        return [steps[position] for position in TopologicalSorter(needs).static_order()]
    except CycleError as error:
        raise steps[error.args[1][0]].refusal("depends on its own result. Export the model again") from None


def _weights(graph: onnx.GraphProto) -> dict[str, Array]:
    weights = {}
    for tensor in graph.initializer:
        try:
            weights[tensor.name] = numpy_helper.to_array(tensor)
        except (KeyError, TypeError, ValueError):
            raise InputError(f"the weights {tensor.name!r} are damaged. Export the model again") from None
    return weights


def _run_once(
    steps: Sequence[Step], feeds: Mapping[str, Array], weights: Mapping[str, Array], opset: int
) -> dict[str, Array]:
    names = [name for step in steps for name in step.outputs]
    if not names:
        return {}
    read = {name: weights[name] for step in steps for name in step.reads if name in weights}
    feeds = {
        name: it for name, it in read.items() if it.size >= LARGE_TENSOR and it.dtype in MODELLED_REALS
    } | {**feeds}
    inputs = {name: (value.dtype, value.shape) for name, value in feeds.items()}
    constants = {name: value for name, value in read.items() if name not in feeds}
    model = assemble([step.node for step in steps], inputs, names, constants, opset)
    try:
        values = Session(model.SerializeToString(), Level.ORT_DISABLE_ALL).run(names, feeds)
    except RunError as error:
        raise InputError(str(error)) from None
    return dict(zip(names, values, strict=True))


def _varying_steps(
    steps: Sequence[Step], feeds: Mapping[str, Array], values: Mapping[str, Array]
) -> tuple[list[Step], set[str], set[str]]:
    """The steps whose results can differ between runs, those results, and those whose shapes can too."""
    kept, varying, varying_shape = [], set(feeds), set[str]()
    for step in steps:
        if step.operator in ("Shape", "Size") and step.inputs[0] not in varying_shape:
            continue
        random = any(
            inner.operator in _SAMPLERS or inner.operator == "Dropout" for inner in step.with_nested()
        )
        tensors = all(isinstance(values[name], np.ndarray) for name in step.outputs)
        if tensors and not random and varying.isdisjoint(step.reads):
            continue
        kept.append(step)
        varying.update(step.outputs)
        arguments = [values[name] for name in step.inputs[1:] if name in varying]
        if (
            not tensors
            or not varying_shape.isdisjoint(step.reads)
            or step.operator not in STATICALLY_SHAPED
            or (arguments and step.operator in _SHAPED_BY_REAL_ARGUMENTS)
            or any(argument.dtype.kind == "i" for argument in arguments)
        ):
            varying_shape.update(step.outputs)
    return kept, varying, varying_shape


def _require_deterministic(outer: Step, constants: Mapping[str, Array]) -> None:
    for step in outer.with_nested():
        if step.operator in _SAMPLERS:
            raise step.refusal(
                "draws random numbers. Export the deterministic policy (deterministic=True in "
                "Stable-Baselines3), and put any noise in the spec"
            )
        if step.operator == "Dropout":
            switch = step.inputs[2] if len(step.inputs) > 2 else ""
            training = bool(switch) and (switch not in constants or constants[switch].any())
        else:
            training = step.operator == "BatchNormalization" and (
                len(step.outputs) > 1 or step.attributes.get("training_mode", 0)
            )
        if training:
            raise step.refusal("is in training mode. Call eval() on the module before exporting it")


def _require_finite_reals(step: Step, values: Mapping[str, Array], constants: Mapping[str, Array]) -> None:
    for name in step.outputs:
        value = values[name]
        is_other_real = (
            isinstance(value, np.ndarray)
            and value.dtype.kind not in "biu"
            and value.dtype not in MODELLED_REALS
        )
        if is_other_real and step.operator not in RESHAPES:
            raise step.refusal(
                f"computes in {value.dtype}, and only float32 and float64 are modelled. Call float() on the "
                "module before exporting it"
            )
    numbers = {name: constants[name] for name in step.reads if name in constants}
    numbers |= {name: np.array(value) for name, value in step.attributes.items() if isinstance(value, float)}
    for name, value in numbers.items():
        if value.dtype.kind != "f" or np.isfinite(value).all():
            continue
        if np.isnan(value).any() or step.operator not in _TAKE_INFINITE_LIMITS:
            raise step.refusal(
                f"has NaN or infinite values in {name!r}. Training may have diverged: export an earlier "
                "checkpoint"
            )
