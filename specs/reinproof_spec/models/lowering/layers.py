"""Operators that combine many elements: matrix products, convolutions, pooling and normalisation."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from reinproof_spec.arrays import Array, Floats, Integers
from reinproof_spec.graph import functions
from reinproof_spec.graph.builder import Tensor, affine, combine, distinct, layer_of, rows_of
from reinproof_spec.graph.matrices import as_matrix, from_matrix, window_positions
from reinproof_spec.graph.nodes import Convolution, LinearMap
from reinproof_spec.language.spec import Shape
from reinproof_spec.limits import MAX_TENSOR_SIZE
from reinproof_spec.models.lowering.operands import Operands, Rule

_EPSILON = float(np.float32(1e-5))


def times(x: Tensor, weight: Array, bias: Floats | float = 0.0) -> Tensor:
    """x @ weight + bias, for a weight of shape [..., inputs, outputs]."""
    x = distinct(x)
    inputs, outputs = weight.shape[-2:]
    shape = (*np.broadcast_shapes(x.shape[:-2], weight.shape[:-2]), x.shape[-2], outputs)
    linear_map: LinearMap
    if math.prod(shape) == outputs and x.node_size <= 2 * inputs:
        linear_map = layer_of(x, weight.reshape(inputs, outputs))
    elif math.prod(shape) == outputs:
        return times(x.packed(), weight, bias)
    else:
        columns = np.broadcast_to(x.index[..., None, :], (*shape, inputs))
        values = np.broadcast_to(weight.swapaxes(-1, -2)[..., None, :, :], (*shape, inputs))
        linear_map = rows_of(x, columns.reshape(-1, inputs), values.reshape(-1, inputs))
    return affine([(x, linear_map)], shape, bias, roundings=inputs + 1, additions=inputs)


def _transposed(x: Tensor) -> Tensor:
    return x.view(x.index.swapaxes(-1, -2))


def _require_one_constant_factor(operands: Operands) -> None:
    if operands.varies(0) == operands.varies(1):
        raise operands.step.refusal(
            "can be bounded only if exactly one of its matrices is a constant. For attention, use "
            "certify-reward, or a (median ...) stage after the network"
        )


def _matmul(operands: Operands) -> Tensor:
    _require_one_constant_factor(operands)
    position = 0 if operands.varies(0) else 1
    weight = operands.matrix(1 - position)
    factor = _scalar_before(operands, position)
    if 0 < abs(factor) < 1:  # onnxruntime applies it after the product, which could overflow first
        return functions.scale(_matrix_product(operands, weight.astype(np.float64) / factor), factor)
    return _matrix_product(operands, weight)


def _scalar_before(operands: Operands, position: int) -> float:
    """The product of the scalars by which an input has just been multiplied."""
    factor = 1.0
    while (earlier := operands.producer(position)) and earlier.step.operator in ("Div", "Mul", "Transpose"):
        operands, position = earlier, 0 if earlier.varies(0) else 1
        if earlier.step.operator != "Transpose":
            if earlier.varies(1 - position) or (scalar := earlier.weights(1 - position)).size > 1:
                break
            divides = earlier.step.operator == "Div" and position == 0
            factor *= 1 / scalar.item() if divides else scalar.item()
    return factor


def _matrix_product(operands: Operands, weight: Array) -> Tensor:
    if operands.varies(0):
        x = operands.x
        return times(x.view(np.atleast_2d(x.index)), weight if weight.ndim > 1 else weight[:, None])
    x, weight = operands.tensor(1), np.atleast_2d(weight)
    x = _transposed(x) if len(x.shape) > 1 else x.reshape(1, -1)
    return _transposed(times(x, weight.swapaxes(-1, -2)))


def _gemm(operands: Operands) -> Tensor:
    _require_one_constant_factor(operands)
    alpha, beta = operands.attribute("alpha", 1.0), operands.attribute("beta", 1.0)
    flip_left, flip_right = operands.attribute("transA"), operands.attribute("transB")
    if operands.varies(0):
        x = _transposed(operands.x) if flip_left else operands.x
        weight = operands.matrix(1).T if flip_right else operands.matrix(1)
        if alpha == beta == 1 and not operands.varies(2):
            return times(x, weight, operands.weights(2))
        product = times(x, weight)
    else:
        x = operands.tensor(1) if flip_right else _transposed(operands.tensor(1))
        product = _transposed(times(x, operands.weights(0) if flip_left else operands.weights(0).T))
    # A runtime may scale and add each block of the sum on its own.
    if operands.varies(2):
        return combine([(product, alpha), (operands.tensor(2), beta)], roundings=3)
    return combine([(product, alpha)], beta * operands.weights(2), roundings=3)


def _geometry(
    operands: Operands, inputs: Shape, outputs: Shape, kernel: Sequence[int]
) -> tuple[list[int], list[int], list[int]]:
    """The strides, the pads (all leading ones, then all trailing ones) and the dilations of a window."""
    rank = len(kernel)
    strides, dilations = (operands.attribute(name) or [1] * rank for name in ("strides", "dilations"))
    mode = operands.attribute("auto_pad", b"NOTSET")
    if not mode.startswith(b"SAME"):
        return strides, (mode != b"VALID" and operands.attribute("pads")) or [0] * 2 * rank, dilations
    spans = (np.array(outputs) - 1) * strides + (np.array(kernel) - 1) * dilations + 1
    if (spans - inputs < -1).any():
        raise operands.step.refusal("has a negative auto_pad, on which runtimes disagree. Give explicit pads")
    totals = np.maximum(spans - inputs, 0)
    leading = (totals + (mode == b"SAME_LOWER")) // 2
    return strides, [*leading.tolist(), *(totals - leading).tolist()], dilations


def _convolution(operands: Operands, inputs: Shape, outputs: Shape) -> Convolution:
    weight = operands.weights(1)
    if inputs[0] != 1 or weight.ndim > 4:
        raise operands.step.refusal(
            "can be bounded only on one image of one or two dimensions. Stack the frames as channels"
        )
    strides, pads, dilations = _geometry(operands, inputs[2:], outputs[2:], weight.shape[2:])
    if weight.ndim == 3:  # a signal is an image of one row
        weight, strides, dilations = weight[:, :, None], [1, *strides], [1, *dilations]
        inputs, outputs = (1, inputs[1], 1, inputs[2]), (1, outputs[1], 1, outputs[2])
        pads = [0, pads[0], 0, pads[1]]
    return Convolution(
        weight=weight,
        input_shape=(inputs[1], inputs[2], inputs[3]),
        output_shape=(outputs[1], outputs[2], outputs[3]),
        strides=(strides[0], strides[1]),
        pads=(pads[0], pads[1], pads[2], pads[3]),
        dilations=(dilations[0], dilations[1]),
        groups=operands.attribute("group", 1),
    )


def _per_channel(values: Floats, shape: Shape) -> Floats:
    return values.reshape(-1, *[1] * (len(shape) - 2)) if values.ndim == 1 else values


def _conv(operands: Operands) -> Tensor:
    x, shape = operands.x.packed(), operands.result_shape
    convolution = _convolution(operands, x.shape, shape)
    bias = _per_channel(operands.weights(2), shape)
    return affine([(x, convolution)], shape, bias, roundings=convolution.weight[0].size + 1)


def _conv_transpose(operands: Operands) -> Tensor:
    if operands.attribute("output_shape"):
        raise operands.step.refusal("can be bounded only with explicit pads. Export it without output_shape")
    x, shape = operands.x.packed(), operands.result_shape
    forward = _convolution(operands, shape, x.shape)
    bias = _per_channel(operands.weights(2), shape)
    roundings = forward.weight[:, 0].size + 1
    return affine([(x, from_matrix(as_matrix(forward).T))], shape, bias, roundings=roundings)


def _windows(operands: Operands, x: Tensor) -> tuple[Integers, Integers]:
    """Each window's coordinates in x's node, and its positions in one channel (-1 in the padding)."""
    inputs, outputs, kernel = x.shape[2:], operands.result_shape[2:], operands.attribute("kernel_shape")
    strides, pads, dilations = _geometry(operands, inputs, outputs, kernel)
    leading, trailing = np.reshape(pads, (2, -1))
    room = (leading + inputs + trailing - (np.array(kernel) - 1) * dilations - 1) / strides
    counts = 1 + (np.ceil(room) if operands.attribute("ceil_mode") else np.floor(room))
    if (np.minimum(counts, np.ceil((leading + inputs) / strides)) != outputs).any():
        raise operands.step.refusal(
            "has another number of windows in onnxruntime than in the ONNX standard. Give explicit pads"
        )
    positions = window_positions(inputs, outputs, kernel, strides, pads, dilations)
    if (positions < 0).all(axis=1).any():
        raise operands.step.refusal("has a window that lies wholly in the padding. Use less padding")
    # Repeating an element of the window in place of the padding leaves its maximum unchanged.
    filled = np.where(positions < 0, positions.max(axis=1, keepdims=True), positions)
    return x.index.reshape(-1, math.prod(inputs))[:, filled], positions


def _max_pool(operands: Operands) -> Tensor:
    return functions.greatest(operands.x.view(_windows(operands, operands.x)[0]))


def _average_pool(operands: Operands) -> Tensor:
    x = distinct(operands.x)
    columns, positions = _windows(operands, x)
    count = positions.shape[1]
    inside = np.broadcast_to(positions >= 0, columns.shape)
    summing = rows_of(x, columns.reshape(-1, count), inside.reshape(-1, count))
    sums = affine([(x, summing)], columns.shape[:2], roundings=count)
    counted = positions >= 0
    if operands.attribute("count_include_pad"):  # but not the part of a window that overhangs the padding
        inputs, outputs, kernel = x.shape[2:], operands.result_shape[2:], operands.attribute("kernel_shape")
        strides, pads, dilations = _geometry(operands, inputs, outputs, kernel)
        padded = np.add(inputs, np.reshape(pads, (2, -1)).sum(axis=0)).tolist()
        counted = window_positions(padded, outputs, kernel, strides, [0] * len(kernel), dilations) >= 0
    return functions.scale(sums, 1 / counted.sum(axis=1))


def _gathered(x: Tensor, axes: Sequence[int]) -> Tensor:
    """x with the axes moved to the end and joined."""
    moved = np.moveaxis(x.index, axes, range(-len(axes), 0))
    return x.view(moved.reshape(*moved.shape[: moved.ndim - len(axes)], -1))


def _reduction(function: Callable[[Tensor], Tensor]) -> Rule:
    def rule(operands: Operands) -> Tensor:
        is_pool = operands.step.operator.startswith("Global")
        axes = range(2, len(operands.x.shape)) if is_pool else operands.program.reduced_axes(operands.step)
        return function(_gathered(operands.x, axes))

    return rule


def _softmax(operands: Operands) -> Tensor:
    x, axes = operands.x, operands.program.reduced_axes(operands.step)
    if x.index.size * math.prod(x.shape[axis] for axis in axes) > MAX_TENSOR_SIZE:
        raise operands.step.refusal("is too wide to be bounded. Export the scores that it reads")
    result = functions.softmax(_gathered(x, axes))
    origins = _gathered(x.view(np.arange(x.index.size).reshape(x.shape)), axes).index
    return result.view(result.index.ravel()[np.argsort(origins.ravel())])


def _batch_normalization(operands: Operands) -> Tensor:
    """A runtime folds this into one factor and one offset, whose own terms may cancel."""
    x = operands.x
    weight, bias, mean, variance = (_per_channel(operands.weights(at), x.shape) for at in range(1, 5))
    epsilon = operands.attribute("epsilon", _EPSILON)
    if (variance < 0).any() or epsilon < 0 or not (variance + epsilon).all():
        raise operands.step.refusal("has a variance that is not positive. Export an earlier checkpoint")
    factor = weight / np.sqrt(variance + epsilon)
    magnitude = np.abs(bias) + np.abs(mean * factor)
    return combine([(x, factor)], bias - mean * factor, bias_magnitude=magnitude, roundings=8)


def _layer_normalization(operands: Operands) -> Tensor:
    if operands.attribute("stash_type", 1) != 1:
        raise operands.step.refusal("keeps its statistics in another type than float32. Set stash_type to 1")
    return _normalized(operands, operands.attribute("axis", -1), operands.weights(1), operands.weights(2))


def _instance_normalization(operands: Operands) -> Tensor:
    weight, bias = (_per_channel(operands.weights(at), operands.x.shape) for at in (1, 2))
    return _normalized(operands, 2, weight, bias)


def _normalized(operands: Operands, axis: int, weight: Floats, bias: Floats) -> Tensor:
    x = operands.x
    standard = functions.standardize(
        x.reshape(*x.shape[:axis], -1), operands.attribute("epsilon", _EPSILON), operands.product
    )
    return combine([(standard.reshape(*x.shape), weight)], bias, roundings=4)


RULES: dict[str, Rule] = {
    "AveragePool": _average_pool,
    "BatchNormalization": _batch_normalization,
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "Gemm": _gemm,
    "GlobalAveragePool": _reduction(functions.mean),
    "GlobalMaxPool": _reduction(functions.greatest),
    "InstanceNormalization": _instance_normalization,
    "LayerNormalization": _layer_normalization,
    "MatMul": _matmul,
    "MaxPool": _max_pool,
    "ReduceMax": _reduction(functions.greatest),
    "ReduceMean": _reduction(functions.mean),
    "ReduceMin": _reduction(lambda x: functions.negate(functions.greatest(functions.negate(x)))),
    "ReduceSum": _reduction(functions.total),
    "Softmax": _softmax,
}
