"""A model's inputs and outputs, and their agreement with what the spec says of them."""

import math
from collections.abc import Sequence
from itertools import dropwhile
from typing import Any

import numpy as np
import onnx

from reinproof_spec.arrays import Array
from reinproof_spec.errors import InputError, Place
from reinproof_spec.language.networks import SOURCE_FORMS
from reinproof_spec.language.spec import InputSource, Network, Shape, TensorDeclaration
from reinproof_spec.limits import MAX_TENSOR_SIZE
from reinproof_spec.models.inputs import converted
from reinproof_spec.models.program import Program, prune
from reinproof_spec.models.tracing import in_order, without_functions


def chosen_output(model: onnx.ModelProto, network: Network) -> str:
    """The output that the spec names, or else the first if it fits, or else the only one that does.

    An output fits if it depends on an input, is no next state, and has the size that a query needs.
    """
    names = [output.name for output in model.graph.output]
    declared = network.declaration.output.onnx_name if network.declaration else None
    if name := network.output or declared:
        _require_among(name, names, "output", network.place)
        return name
    steps, (feeds, _) = in_order(without_functions(model).graph), input_values(model.graph, network)
    steps = [step for step in steps if step.operator not in ("Shape", "Size")]
    states = fed_back(model.graph, network)
    candidates = [
        name
        for name in names
        if name not in states
        and (name in feeds or any(read in feeds for step in prune(steps, [name]) for read in step.reads))
    ]
    sizes = {output.name: _declared_size(output) for output in model.graph.output}
    if network.output_size:
        candidates = [it for it in candidates if sizes[it] in (None, network.output_size)] or candidates[:1]
    if len(candidates) > 1 and candidates[0] != names[0]:
        form = (
            'VNN-LIB 2.0\'s (declare-output Y TYPE [SHAPE] "NAME")'
            if network.output_size
            else '(output "NAME")'
        )
        raise InputError(f"the outputs {', '.join(map(repr, candidates))} all fit. Pick one with {form}")
    return (candidates or names)[0]


def input_values(graph: onnx.GraphProto, network: Network) -> tuple[dict[str, Array], dict[str, Array]]:
    """Of the inputs that are not weights: ones, at batch 1, for each that varies, and each constant."""
    weights = {tensor.name for tensor in graph.initializer}
    inputs = [value for value in graph.input if value.name not in weights]
    for given in network.sources:
        _require_among(given.input, [value.name for value in inputs], "input", given.place)
    sources = {source.input: source for source in network.sources}
    declared = network.declaration.input.shape if network.declaration else ()
    feeds, fixed = {}, {}
    for value in inputs:
        source = sources.get(value.name)
        example = np.ones(_input_shape(value, declared, source), _input_dtype(value))
        if source and source.kind == "constant":
            fixed[value.name] = _constant(source, example)
        else:
            feeds[value.name] = example
    return feeds, fixed


def fed_back(graph: onnx.GraphProto, network: Network) -> list[str]:
    """The output that gives each memory its next state, in the order of the file's inputs."""
    memories = {source.input: source for source in network.sources if source.kind == "memory"}
    for source in memories.values():
        _require_among(source.name, [output.name for output in graph.output], "output", source.place)
    return [memories[value.name].name for value in graph.input if value.name in memories]


def bound_inputs(network: Network, program: Program, varying: Sequence[str]) -> tuple[str, ...]:
    """Of the inputs that vary, those that have a source, and the one that takes the stage's value."""
    sources = {source.input: source for source in network.sources}
    unbound = [name for name in program.inputs if name not in sources]
    if len(unbound) > 1 and not network.binds_keys:
        listed = ", ".join(f"{name!r} {list(program.shapes[name])}" for name in unbound)
        raise InputError(
            f"the output needs the inputs {listed}, and only one can take the stage's value. For the others, "
            f'write in the network form (input "{unbound[-1]}" SOURCE), where SOURCE is {SOURCE_FORMS}'
        )
    for source in (source for source in network.sources if source.kind == "memory"):
        taken, given = (program.size(name) for name in (source.input, source.name))
        if taken != given or not program.varies(source.name):
            raise InputError(
                f"the output {source.name!r} cannot be the next state of the input {source.input!r}, which "
                f"needs {taken} numbers that depend on the inputs",
                source.place,
            )
    return tuple(name for name in varying if name in sources or name in unbound)


def check_declaration(network: Network, program: Program) -> None:
    """A declaration describes the input that takes the stage's value, or else the one that it names."""
    if declaration := network.declaration:
        sourced = {source.input for source in network.sources}
        described = min(program.inputs, key=lambda it: (it in sourced, it != declaration.input.onnx_name))
        _check_tensor(declaration.input, "input", described, program)
        _check_tensor(declaration.output, "output", program.outputs[0], program)


def _declared_size(value: onnx.ValueInfoProto) -> int | None:
    """At batch 1, or None if the file leaves it open."""
    tensor = value.type.tensor_type
    lengths = [dimension.dim_value for dimension in tensor.shape.dim]
    is_known = tensor.HasField("shape") and all(length > 0 for length in lengths[1:])
    return math.prod(max(length, 1) for length in lengths) if is_known else None


def _require_among(name: str, names: Sequence[str], role: str, place: Place | None) -> None:
    if name not in names:
        raise InputError(f"there is no {role} {name!r}. The {role}s are {', '.join(map(repr, names))}", place)


def _constant(source: InputSource, example: Array) -> Array:
    numbers, name = np.array(source.numbers), source.input
    if numbers.size not in (1, example.size):
        raise InputError(
            f"the input {name!r} takes {example.size} numbers, but its constant has {numbers.size}",
            source.place,
        )
    held = converted(numbers, example.dtype)
    if not (np.isfinite(held) if example.dtype.kind == "f" else held == numbers).all():
        raise InputError(
            f"the input {name!r} is {example.dtype}, and cannot hold this constant", source.place
        )
    return np.resize(held, example.shape)


def _input_dtype(value: onnx.ValueInfoProto) -> np.dtype[Any]:
    element = value.type.tensor_type.elem_type
    if element in onnx.helper.get_all_tensor_dtypes():
        dtype = onnx.helper.tensor_dtype_to_np_dtype(element)
        if dtype.kind in "biu" or dtype in (np.float32, np.float64):
            return dtype
    raise InputError(
        f"the input {value.name!r} is not a float32, float64 or integer tensor. Export it as float32"
    )


def _input_shape(value: onnx.ValueInfoProto, declared: Shape, source: InputSource | None) -> Shape:
    tensor = value.type.tensor_type
    lengths = [max(dimension.dim_value, 0) for dimension in tensor.shape.dim]  # 0 where it is left open
    if source and len(lengths) == 3 and lengths[0] and lengths[2]:
        lengths[1] = lengths[1] or 1  # recurrent state has its batch axis second
    if not tensor.HasField("shape") or 0 in lengths[1:]:
        if not declared or (lengths and len(lengths) != len(declared)):
            raise InputError(
                f"the shape of the input {value.name!r} is left open. Export it with only the batch axis "
                "dynamic, or give the whole shape in a declare-network"
            )
        lengths = [length or given for length, given in zip(lengths or declared, declared, strict=True)]
    shape = tuple(length or 1 for length in lengths)
    if math.prod(shape) > MAX_TENSOR_SIZE:
        raise InputError(f"the input {value.name!r} exceeds the limit of {MAX_TENSOR_SIZE:,} numbers")
    return shape


def _check_tensor(declared: TensorDeclaration, role: str, name: str, program: Program) -> None:
    shape, dtype = program.shapes[name], program.dtypes[name]
    if declared.onnx_name not in (None, name):
        found = f"is named {name!r}, not {declared.onnx_name!r}"
    elif _without_batch(declared.shape) != _without_batch(shape):
        found = f"has shape {list(shape)}, not {list(declared.shape)}"
    elif declared.type.lower() not in ("real", dtype.name):
        found = f"has type {dtype.name}, not {declared.type}"
    else:
        return
    raise InputError(f"the {role} {found} as {declared.name} is declared", declared.place)


def _without_batch(shape: Shape) -> Shape:
    return tuple(dropwhile(lambda length: length == 1, shape))
