"""Rewrites a batch-1 program to run many rows at once, each with its batch-1 meaning.

Every tensor of the new model holds the rows' batch-1 tensors one after another. Each operator's rule
reshapes its operands so that the operator cannot mix rows, whatever the export did with its own batch
axis. An operator without a rule leaves the model to be run row by row.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper

from reinproof_spec.arrays import Array
from reinproof_spec.errors import InputError
from reinproof_spec.language.spec import Shape
from reinproof_spec.models.program import RESHAPES, Program, Step, assemble

SCORES = "reinproof.scores"


class _NoRuleError(Exception):
    """The rows cannot be shown to stay apart."""


class _Batch:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.nodes: list[NodeProto] = []
        self.constants = dict(program.constants)
        # For each batch-1 tensor: its name in the new model, and its shape there after the first axis.
        self.held: dict[str, tuple[str, Shape]] = {it: (it, (program.size(it),)) for it in program.inputs}

    def constant(self, value: Array | Sequence[int]) -> str:
        name = f"reinproof.constant{len(self.constants)}"
        self.constants[name] = value if isinstance(value, np.ndarray) else np.array(value, np.int64)
        return name

    def emit(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"reinproof.value{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def shaped(self, name: str, tail: Shape) -> str:
        """The tensor as [-1, *tail]."""
        held, current = self.held[name]
        if 0 in tail:
            raise _NoRuleError
        return held if current == tail else self.emit("Reshape", held, self.constant([-1, *tail]))

    def stacked(self, name: str) -> str:
        """The tensor with a new first axis for the rows, even if it is a constant."""
        shape = self.program.shapes[name]
        if self.program.varies(name):
            return self.shaped(name, shape)
        count = self.emit("Gather", self.emit("Shape", self.program.inputs[0]), self.constant([0]))
        return self.emit("Expand", name, self.emit("Concat", count, self.constant(shape), axis=0))

    def copy(self, step: Step, inputs: Sequence[str], drop: int = 0, **changes: Any) -> None:
        """Repeat the step. Its results' first axis holds the rows, and replaces their first `drop` axes."""
        attributes = {name: value for name, value in (step.attributes | changes).items() if value != []}
        node = helper.make_node(step.operator, inputs, step.node.output, **attributes)
        self.nodes.append(node)
        for name in step.outputs:
            self.held[name] = name, self.program.shapes[name][drop:]

    def arguments(self, step: Step) -> list[str]:
        """The inputs after the first, which must be constants."""
        if not self.program.varies(step.inputs[0]) or any(map(self.program.varies, step.inputs[1:])):
            raise _NoRuleError
        return list(step.inputs[1:])

    def shifted(self, step: Step, axis: int) -> int:
        return int(axis) % len(self.program.shapes[step.inputs[0]]) + 1


def batched_model(program: Program) -> bytes | None:
    """A model from each input as [B, its size] to SCORES [B, output size], or None if a step has no rule."""
    batch = _Batch(program)
    try:
        for step in program.steps:
            if step.operator not in _RULES or not all(name in program.shapes for name in step.reads):
                return None
            _RULES[step.operator](batch, step)
        if not all(map(program.varies, program.outputs)):
            return None
        parts = [batch.shaped(name, (program.size(name),)) for name in program.outputs]
    except (_NoRuleError, InputError):
        return None
    if len(parts) == 1:
        batch.nodes.append(helper.make_node("Identity", parts, [SCORES]))
    else:
        parts = [batch.emit("Cast", part, to=TensorProto.DOUBLE) for part in parts]
        batch.nodes.append(helper.make_node("Concat", parts, [SCORES], axis=1))
    inputs = {name: (program.dtypes[name], ("rows", program.size(name))) for name in program.inputs}
    return assemble(batch.nodes, inputs, [SCORES], batch.constants, program.opset).SerializeToString()


def _reshape(batch: _Batch, step: Step) -> None:
    batch.arguments(step)
    batch.held[step.output] = batch.held[step.inputs[0]]


def _pointwise(batch: _Batch, step: Step) -> None:
    arguments = batch.arguments(step)
    name, tail = batch.held[step.inputs[0]]
    batch.copy(step, [name, *arguments])
    batch.held[step.output] = step.output, tail


def _broadcast(batch: _Batch, step: Step, drop: int | None = None) -> None:
    shapes = batch.program.shapes
    result = shapes[step.output]
    drop = int(result[:1] == (1,)) if drop is None else drop
    inputs = [
        batch.shaped(name, ((1,) * (len(result) - len(shapes[name])) + shapes[name])[drop:])
        if batch.program.varies(name)
        else name
        for name in step.inputs
    ]
    batch.copy(step, inputs, drop)


def _per_item(batch: _Batch, step: Step) -> None:
    """Operators that are defined on each item of the first axis alone."""
    arguments = batch.arguments(step)
    if len(step.outputs) > 1:
        raise _NoRuleError
    tail = batch.program.shapes[step.inputs[0]][1:]
    batch.copy(step, [batch.shaped(step.inputs[0], tail), *arguments], drop=1)


def _gemm(batch: _Batch, step: Step) -> None:
    bias = batch.program.shapes[step.inputs[2]] if any(step.inputs[2:]) else ()
    if step.attributes.get("transA") or (len(bias) == 2 and bias[0] > 1):
        raise _NoRuleError
    _per_item(batch, step)


def _matmul(batch: _Batch, step: Step) -> None:
    left, right = (batch.program.shapes[name] for name in step.inputs)
    if len(right) == 2 and not batch.program.varies(step.inputs[1]):
        batch.copy(step, [batch.shaped(step.inputs[0], left[-1:]), step.inputs[1]])
        batch.held[step.output] = step.output, right[-1:]
    elif len(right) == 1 and len(left) == 2 and not batch.program.varies(step.inputs[0]):
        transposed = batch.constant(batch.constants[step.inputs[0]].T.copy())
        batch.copy(step, [batch.shaped(step.inputs[1], right), transposed])
    elif min(len(left), len(right)) >= 2:
        _broadcast(batch, step, drop=0)
    else:
        raise _NoRuleError


def _resize(batch: _Batch, step: Step) -> None:
    shapes = batch.program.shapes
    if any(step.inputs[3:]) or shapes[step.inputs[0]][0] != 1 or "axes" in step.attributes:
        raise _NoRuleError
    if batch.program.setting(step, "scales", 2 if len(step.inputs) > 2 else 1)[0] != 1:
        raise _NoRuleError
    if step.attributes.get("coordinate_transformation_mode") == b"tf_crop_and_resize":
        raise _NoRuleError
    _per_item(batch, step)


def _along_axis(default: int) -> Callable[[_Batch, Step], None]:
    def rule(batch: _Batch, step: Step) -> None:
        arguments = batch.arguments(step)
        axis = batch.shifted(step, step.attributes.get("axis", default))
        batch.copy(step, [batch.stacked(step.inputs[0]), *arguments], axis=axis)

    return rule


def _softmax(batch: _Batch, step: Step) -> None:
    batch.copy(step, [batch.stacked(step.inputs[0])], axis=batch.program.reduced_axes(step)[0] + 1)


def _reduce(batch: _Batch, step: Step) -> None:
    batch.arguments(step)
    axes = [axis + 1 for axis in batch.program.reduced_axes(step)]
    if not axes:
        raise _NoRuleError
    if batch.program.opset >= (13 if step.operator == "ReduceSum" else 18):
        batch.copy(step, [batch.stacked(step.inputs[0]), batch.constant(axes)])
    else:
        batch.copy(step, [batch.stacked(step.inputs[0])], axes=axes)


def _concat(batch: _Batch, step: Step) -> None:
    axis = batch.shifted(step, step.attributes["axis"])
    batch.copy(step, [batch.stacked(name) for name in step.inputs], axis=axis)


def _transpose(batch: _Batch, step: Step) -> None:
    order = step.attributes.get("perm", range(len(batch.program.shapes[step.output]))[::-1])
    batch.copy(step, [batch.stacked(step.inputs[0])], perm=[0, *(axis + 1 for axis in order)])


def _gather(batch: _Batch, step: Step) -> None:
    if batch.program.varies(step.inputs[0]) or step.attributes.get("axis", 0) != 0:
        _along_axis(0)(batch, step)
    else:  # a table of embeddings
        batch.copy(step, [step.inputs[0], batch.stacked(step.inputs[1])])


def _one_hot(batch: _Batch, step: Step) -> None:
    arguments = batch.arguments(step)
    axis = step.attributes.get("axis", -1)
    batch.copy(step, [batch.stacked(step.inputs[0]), *arguments], axis=axis + (axis >= 0))


def _slice(batch: _Batch, step: Step) -> None:
    arguments = batch.arguments(step)
    every_axis = range(len(batch.program.setting(step, "starts", 1)))
    axes = [batch.shifted(step, axis) for axis in batch.program.setting(step, "axes", 3, every_axis)]
    if arguments:
        shifted = batch.constant(np.array(axes, batch.program.dtypes[arguments[0]]))
        batch.copy(step, [batch.stacked(step.inputs[0]), *arguments[:2], shifted, *arguments[3:]])
    else:
        batch.copy(step, [batch.stacked(step.inputs[0])], axes=axes)


def _pad(batch: _Batch, step: Step) -> None:
    arguments = batch.arguments(step)
    if any(arguments[2:]):
        raise _NoRuleError
    before, after = np.reshape(batch.program.setting(step, "pads", 1), (2, -1)).tolist()
    pads = [0, *before, 0, *after]
    if arguments:
        batch.copy(step, [batch.stacked(step.inputs[0]), batch.constant(pads), *arguments[1:]])
    else:
        batch.copy(step, [batch.stacked(step.inputs[0])], pads=pads)


def _expand(batch: _Batch, step: Step) -> None:
    batch.arguments(step)
    source, result = batch.program.shapes[step.inputs[0]], batch.program.shapes[step.output]
    if batch.program.size(step.inputs[0]) == batch.program.size(step.output):
        _reshape(batch, step)
    else:
        padded = (1,) * (len(result) - len(source)) + source
        batch.copy(step, [batch.shaped(step.inputs[0], padded), batch.constant([1, *result])])


def _tile(batch: _Batch, step: Step) -> None:
    repeats = batch.constants[batch.arguments(step)[0]]
    batch.copy(step, [batch.stacked(step.inputs[0]), batch.constant([1, *repeats])])


def _recurrent(batch: _Batch, step: Step) -> None:
    """One time step of one direction, whose own batch axis takes the rows."""
    program, inputs = batch.program, list(step.inputs)
    is_one_step = program.shapes[inputs[0]][:2] == (1, 1) and program.shapes[inputs[1]][0] == 1
    weights = [*inputs[1:4], *inputs[7:]]
    if (
        not is_one_step
        or step.attributes.get("layout")
        or any(inputs[4:5])
        or any(map(program.varies, weights))
    ):
        raise _NoRuleError
    for at, name in enumerate(inputs):
        if name and at in (0, 5, 6):
            inputs[at] = batch.emit(
                "Reshape", batch.stacked(name), batch.constant([1, -1, program.size(name)])
            )
    batch.copy(step, inputs)
    for name in step.outputs:
        size = program.size(name)
        batch.held[name] = batch.emit("Reshape", name, batch.constant([-1, size])), (size,)


_FAMILIES: dict[Callable[[_Batch, Step], None], str] = {
    _reshape: " ".join(RESHAPES),
    _pointwise: "Abs Acos Acosh Asin Asinh Atan Atanh Cast Ceil Celu Clip Cos Cosh Elu Erf Exp Floor Gelu "
    "HardSigmoid HardSwish IsInf IsNaN LeakyRelu Log Mish Neg Not Reciprocal Relu Round Selu Sigmoid Sign "
    "Sin Sinh Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu",
    _broadcast: "Add And Div Equal Greater GreaterOrEqual Less LessOrEqual Max Mean Min Mod Mul Or Pow PRelu "
    "Sub Sum Where Xor",
    _per_item: "AveragePool BatchNormalization Conv ConvTranspose DepthToSpace GlobalAveragePool "
    "GlobalLpPool GlobalMaxPool GroupNormalization InstanceNormalization LpPool LRN MaxPool SpaceToDepth",
    _reduce: "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd "
    "ReduceSum ReduceSumSquare",
    _along_axis(-1): "LayerNormalization LpNormalization RMSNormalization TopK",
    _along_axis(0): "ArgMax ArgMin Split",
    _softmax: "LogSoftmax Softmax",
    _resize: "Resize Upsample",
    _concat: "Concat",
    _expand: "Expand",
    _gather: "Gather",
    _gemm: "Gemm",
    _matmul: "MatMul",
    _one_hot: "OneHot",
    _pad: "Pad",
    _recurrent: "GRU LSTM",
    _slice: "Slice",
    _tile: "Tile",
    _transpose: "Transpose",
}
_RULES = {operator: rule for rule, operators in _FAMILIES.items() for operator in operators.split()}

STATICALLY_SHAPED = frozenset(_RULES)
"""Operators whose results' shapes do not depend on the values of their first input."""

ONE_STEP_A_RESULT = frozenset(it for it, rule in _RULES.items() if rule in (_reshape, _pointwise, _broadcast))
"""Those that read one value of each input for each value of the result."""
