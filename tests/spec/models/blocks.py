"""Each boundable operator, in its various spellings, as a block that takes a [1, 2, 4, 4] tensor.

A block is given the net, the tensor and `w`, which draws weights of a shape.
"""

import numpy as np

SHAPE = [1, 2, 4, 4]
SIZE = 32


def rows(n, x, *shape):
    return n.Reshape(x, list(shape))


def reduce(n, operator, x, axes, **attributes):
    if n.opset >= (13 if operator == "ReduceSum" else 18):
        return getattr(n, operator)(x, axes, **attributes)
    return getattr(n, operator)(x, axes=axes, **attributes)


def conv(n, x, w):
    return n.Conv(x, w(2, 2, 3, 3), w(2), pads=[1, 1, 1, 1])


def batch_norm(n, x, w):
    return n.BatchNormalization(x, w(2), w(2), w(2), np.abs(w(2)) + 0.1)


def written_out_layer_norm(n, x, w):
    deviation = n.Sub(x, reduce(n, "ReduceMean", x, [-1]))
    variance = reduce(n, "ReduceMean", n.Pow(deviation, 2.0), [-1])
    return n.Add(n.Mul(n.Div(deviation, n.Sqrt(n.Add(variance, 1e-5))), w(4)), w(4))


def rms_norm(n, x, w):
    power = reduce(n, "ReduceMean", n.Mul(x, x), [-1])
    return n.Mul(n.Mul(x, n.Reciprocal(n.Sqrt(n.Add(power, 1e-3)))), w(4))


def dueling(n, x, w):
    advantage = n.dense(n.Flatten(x), w(5, SIZE), w(5))
    total = n.Add(n.dense(n.Flatten(x), w(1, SIZE), w(1)), advantage)
    return n.Sub(total, n.ReduceMean(advantage))


def gate(n, x, w):
    first, second = n.Split(x, [1, 1], axis=1, outputs=2)
    return n.Mul(first, n.Sigmoid(second))


def recurrent(operator, gates, states, steps=1, **attributes):
    """A layer of 3 units whose input and states are parts of x. It gives all its outputs."""

    def block(n, x, w):
        def part(start, *shape):
            return rows(n, n.Slice(rows(n, x, SIZE), [start], [start + int(np.prod(shape))]), *shape)

        weights = w(1, 3 * gates, 4), w(1, 3 * gates, 3), w(1, 6 * gates)
        initial = [part(20 + 3 * at, 1, 1, 3) for at in range(states)]
        layer = getattr(n, operator)
        results = layer(
            part(0, steps, 1, 4), *weights, "", *initial, hidden_size=3, outputs=gates - 1, **attributes
        )
        return n.Concat(*(rows(n, result, 1, -1) for result in results), axis=1)

    return block


def written_out_gelu(n, x, w):
    return n.Mul(n.Mul(x, n.Add(n.Erf(n.Div(x, 2**0.5)), 1.0)), 0.5)


def written_out_tanh_gelu(n, x, w):
    cubic = n.Add(x, n.Mul(0.044715, n.Pow(x, 3.0)))
    return n.Mul(n.Mul(0.5, x), n.Add(1.0, n.Tanh(n.Mul((2 / np.pi) ** 0.5, cubic))))


def torch_softplus(n, x, w, threshold=20.0):
    return n.Where(n.Greater(n.Mul(x, 3.0), threshold), x, n.Div(n.Softplus(n.Mul(x, 3.0)), 3.0))


def where_elu(n, x, w):
    return n.Where(n.Greater(x, 0.0), x, n.Sub(n.Exp(x), 1.0))


def where_clip(n, x, w):
    return n.Where(n.Less(0.75, x), 0.75, n.Where(n.Less(x, -0.5), -0.5, x))


def logic(operator):
    return lambda n, x, w: n.Where(getattr(n, operator)(n.Less(x, w(4)), n.Less(w(4, 1), x)), x, n.Tanh(x))


def comparison(operator):
    return lambda n, x, w: n.Mul(n.Cast(getattr(n, operator)(x, n.Mul(n.Tanh(x), 2.0)), to=1), 1.5)


BLOCKS = {
    **{name: logic(name) for name in ("And", "Or", "Xor")},
    **{name: comparison(name) for name in ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")},
    "Abs": lambda n, x, w: n.Abs(x),
    "Add": lambda n, x, w: n.Add(w(2, 1, 1), x),
    "Add broadcast": lambda n, x, w: n.Add(rows(n, x, SIZE), w(2, 1)),
    "Add residual": lambda n, x, w: n.Relu(n.Add(conv(n, x, w), x)),
    "AveragePool": lambda n, x, w: n.AveragePool(x, kernel_shape=[3, 3], pads=[1, 1, 1, 1]),
    "AveragePool padding": lambda n, x, w: n.AveragePool(
        x, kernel_shape=[3, 2], strides=[2, 2], pads=[1, 0, 1, 0], count_include_pad=1, ceil_mode=1
    ),
    "BatchNormalization": batch_norm,
    "BatchNormalization fused": lambda n, x, w: batch_norm(n, conv(n, x, w), w),
    "BatchNormalization flat": lambda n, x, w: batch_norm(n, n.dense(n.Flatten(x), w(2, SIZE), w(2)), w),
    "Cast": lambda n, x, w: n.Cast(x, to=1),
    "Clip": lambda n, x, w: n.Clip(x, -0.5, 0.75),
    "Clip one side": lambda n, x, w: n.Clip(n.Relu(x), "", 0.5),
    "Clip infinite": lambda n, x, w: n.Clip(x, -0.25, np.inf),
    "Clip crossed": lambda n, x, w: n.Add(n.Clip(x, 1.0, -1.0), x),
    "Concat": lambda n, x, w: n.Concat(x, w(1, 2, 4, 1), n.Tanh(x), x, axis=-1),
    "Concat batch": lambda n, x, w: n.Concat(x, n.Relu(x), axis=0),
    "Conv": conv,
    "Conv strided": lambda n, x, w: n.Conv(x, w(3, 2, 2, 3), strides=[2, 1], pads=[0, 1, 1, 2]),
    "Conv grouped": lambda n, x, w: n.Conv(x, w(4, 1, 2, 2), w(4), group=2, dilations=[2, 1]),
    "Conv upper": lambda n, x, w: n.Conv(x, w(2, 2, 2, 2), auto_pad="SAME_UPPER"),
    "Conv lower": lambda n, x, w: n.Conv(x, w(2, 2, 3, 2), auto_pad="SAME_LOWER", strides=[2, 1]),
    "Conv signal": lambda n, x, w: n.Conv(rows(n, x, 1, 2, 16), w(3, 2, 4), w(3), strides=[3], pads=[2, 1]),
    "Conv scaled": lambda n, x, w: n.Mul(conv(n, n.Div(n.Sub(x, w(2, 1, 1)), 3.0), w), w(2, 1, 1)),
    "ConvTranspose": lambda n, x, w: n.ConvTranspose(
        x, w(2, 1, 3, 3), w(2), strides=[2, 2], pads=[1, 1, 1, 1], output_padding=[1, 0], group=2
    ),
    "Cos": lambda n, x, w: n.Cos(x),
    "DepthToSpace": lambda n, x, w: n.DepthToSpace(rows(n, x, 1, 8, 2, 2), blocksize=2),
    "Div": lambda n, x, w: n.Div(x, np.abs(w(4)) + 0.1),
    "Div share": lambda n, x, w: n.Div(x, reduce(n, "ReduceSum", n.Abs(x), [-1])),
    "Div root": lambda n, x, w: n.Div(w(4), n.Sqrt(n.Add(n.Relu(x), 1.0))),
    "Dropout": lambda n, x, w: n.Dropout(x, 0.5, False),
    "Elu": lambda n, x, w: n.Elu(x, alpha=0.7),
    "Exp": lambda n, x, w: n.Exp(n.Tanh(x)),
    "Expand": lambda n, x, w: n.Expand(reduce(n, "ReduceSum", x, [1]), n.Shape(x)),
    "Flatten": lambda n, x, w: n.Flatten(x, axis=3),
    "Gather": lambda n, x, w: n.Gather(x, [[3, 0], [-1, 1]], axis=2),
    "Gather batch": lambda n, x, w: n.Gather(x, 0),
    "GatherElements": lambda n, x, w: n.GatherElements(rows(n, x, 2, 16), [[3, 0], [5, 5]], axis=1),
    "GatherND": lambda n, x, w: n.GatherND(x, [[0, 1, 2], [0, 0, 3]]),
    "Gelu written out": written_out_gelu,
    "Gelu written out with tanh": written_out_tanh_gelu,
    "Gemm": lambda n, x, w: n.dense(n.Flatten(x), w(SIZE, SIZE), w(SIZE)),
    "Gemm scaled": lambda n, x, w: n.Gemm(rows(n, x, 4, 8), w(8, 3), w(3), alpha=0.3, beta=-2.0),
    "Gemm transposed": lambda n, x, w: n.Gemm(rows(n, x, 8, 4), w(8, 3), w(4, 3), transA=1),
    "Gemm second": lambda n, x, w: n.Gemm(w(3, 8), rows(n, x, 4, 8), w(4), transB=1),
    "Gemm third": lambda n, x, w: n.Gemm(n.Flatten(x), w(SIZE, SIZE), n.Flatten(x)),
    "GlobalAveragePool": lambda n, x, w: n.GlobalAveragePool(x),
    "GlobalMaxPool": lambda n, x, w: n.GlobalMaxPool(x),
    "GRU": recurrent("GRU", 3, 1),
    "GRU torch": recurrent("GRU", 3, 1, linear_before_reset=1),
    "HardSigmoid": lambda n, x, w: n.HardSigmoid(x, alpha=0.4),
    "HardSwish": lambda n, x, w: n.HardSwish(x),
    "Identity": lambda n, x, w: n.Identity(x),
    "InstanceNormalization": lambda n, x, w: n.InstanceNormalization(x, w(2), w(2)),
    "LayerNormalization": lambda n, x, w: n.LayerNormalization(x, w(2, 4, 4), w(2, 4, 4), axis=1),
    "LayerNormalization rows": lambda n, x, w: n.LayerNormalization(x, w(4)),
    "LeakyRelu": lambda n, x, w: n.LeakyRelu(x),
    "LSTM": recurrent("LSTM", 4, 2),
    "LSTM sequence": recurrent("LSTM", 4, 0, steps=2),
    "MatMul": lambda n, x, w: n.Add(n.MatMul(n.Flatten(x), w(SIZE, SIZE)), w(SIZE)),
    "MatMul rows": lambda n, x, w: n.MatMul(n.Div(x, 100.0), w(4, 4)),
    "MatMul stacked": lambda n, x, w: n.MatMul(x, w(2, 4, 3)),
    "MatMul second": lambda n, x, w: n.MatMul(w(3, 4), x),
    "MatMul vector": lambda n, x, w: n.MatMul(w(3, SIZE), rows(n, x, SIZE)),
    "MatMul dot": lambda n, x, w: n.MatMul(x, w(4)),
    "Max": lambda n, x, w: n.Max(x, n.Transpose(x, perm=[0, 1, 3, 2]), w(4)),
    "MaxPool": lambda n, x, w: n.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2]),
    "MaxPool padding": lambda n, x, w: n.MaxPool(
        x, kernel_shape=[3, 2], strides=[2, 2], pads=[1, 0, 1, 1], dilations=[1, 2], ceil_mode=1
    ),
    "Mean": lambda n, x, w: n.Mean(x, n.Relu(x), w(4)),
    "Min": lambda n, x, w: n.Min(w(4), x, n.Neg(x)),
    "Mish written out": lambda n, x, w: n.Mul(x, n.Tanh(n.Softplus(x))),
    "Mul": lambda n, x, w: n.Mul(w(4, 1), x),
    "Mul swish": lambda n, x, w: n.Mul(x, n.Sigmoid(x)),
    "Neg": lambda n, x, w: n.Neg(x),
    "Not": lambda n, x, w: n.Where(n.Not(n.Greater(x, 0.5)), n.Neg(x), n.Sin(x)),
    "Pad": lambda n, x, w: n.Pad(x, [0, 0, 1, -1, 0, 1, 0, 2], 1.5),
    "Pad reflect": lambda n, x, w: n.Pad(x, [0, 0, 1, 2, 0, 0, 1, 0], mode="reflect"),
    "Pad pooled": lambda n, x, w: n.MaxPool(n.Pad(x, [0, 0, 1, 1, 0, 0, 1, 1]), kernel_shape=[2, 2]),
    "Pad fused": lambda n, x, w: n.Conv(n.Pad(x, [0, 0, 1, 1, 0, 0, 1, 1]), w(2, 2, 3, 3)),
    "Pow": lambda n, x, w: n.Pow(n.Add(n.Pow(x, 2.0), 1.0), -0.5),
    "Pow odd": lambda n, x, w: n.Pow(n.Tanh(x), 7.0),
    "Pow negative": lambda n, x, w: n.Pow(n.Sub(-1.0, n.Abs(x)), -3.0),
    "PRelu": lambda n, x, w: n.PRelu(x, w(2, 1, 1)),
    "Reciprocal": rms_norm,
    "Reciprocal plain": lambda n, x, w: n.Reciprocal(n.Add(n.Sin(x), 1.5)),
    "ReduceMax": lambda n, x, w: reduce(n, "ReduceMax", x, [1, 3], keepdims=0),
    "ReduceMean": dueling,
    "ReduceMin": lambda n, x, w: reduce(n, "ReduceMin", x, [-2]),
    "ReduceSum": lambda n, x, w: reduce(n, "ReduceSum", n.Tile(x, [1, 1, 2, 1]), [0, 2]),
    "Relu": lambda n, x, w: n.Relu(x),
    "Reshape": lambda n, x, w: n.Reshape(x, n.Concat(n.Gather(n.Shape(x), [0]), [-1, 2], axis=0)),
    "Resize": lambda n, x, w: n.Resize(x, "", [1.0, 1.0, 2.0, 1.5], mode="nearest"),
    "Selu": lambda n, x, w: n.Selu(x),
    "Sigmoid": lambda n, x, w: n.Sigmoid(x),
    "Sign": lambda n, x, w: n.Sign(x),
    "Sin": lambda n, x, w: n.Sin(x),
    "Slice": lambda n, x, w: n.Slice(x, [3, 0], [-9, 3], [-1, 2], [-2, 1]),
    "Softmax": lambda n, x, w: n.Softmax(n.Mul(n.Tanh(x), 4.0), axis=2),
    "Softplus": torch_softplus,
    "Softplus low threshold": lambda n, x, w: torch_softplus(n, x, w, threshold=1.0),
    "SpaceToDepth": lambda n, x, w: n.SpaceToDepth(x, blocksize=2),
    "Split": gate,
    "Sqrt": written_out_layer_norm,
    "Squeeze": lambda n, x, w: n.Squeeze(x),
    "Sub": lambda n, x, w: n.Sub(w(4), x),
    "Sum": lambda n, x, w: n.Sum(x, w(4), x, w(4, 1)),
    "Swish written out": lambda n, x, w: n.Mul(n.Sigmoid(n.Mul(1.702, x)), x),
    "Tanh": lambda n, x, w: n.Tanh(x),
    "Tile": lambda n, x, w: n.Tile(x, [2, 1, 1, 2]),
    "Transpose": lambda n, x, w: n.Transpose(x),
    "Transpose image": lambda n, x, w: conv(n, n.Transpose(rows(n, x, 1, 4, 4, 2), perm=[0, 3, 1, 2]), w),
    "Unsqueeze": lambda n, x, w: n.Unsqueeze(x, [0, 3]),
    "Where clip": where_clip,
    "Where elu": where_elu,
    "Where fixed": lambda n, x, w: n.Where(w(4) > 0, x, w(4, 1)),
    "Where jump": lambda n, x, w: n.Where(n.LessOrEqual(x, w(2, 1, 1)), w(4), n.Mul(x, x)),
    "Where values": lambda n, x, w: n.Where(n.Greater(n.Sin(x), w(4)), w(4), conv(n, x, w)),
}

NEW_BLOCKS = {
    "Gelu": lambda n, x, w: n.Gelu(x),
    "Gelu tanh": lambda n, x, w: n.Gelu(x, approximate="tanh"),
    "Mish": lambda n, x, w: n.Mish(x),
    "Swish": lambda n, x, w: n.Swish(x, alpha=-0.7),
}
"""The operators of opsets up to 24."""

OLD_BLOCKS = {
    "Clip": lambda n, x, w: n.Clip(x, min=-0.5),
    "Dropout": lambda n, x, w: n.Dropout(x, ratio=0.5),
    "Pad": lambda n, x, w: n.Pad(x, pads=[0, 0, 1, 0, 0, 0, 0, 2], value=0.5),
    "ReduceSum": lambda n, x, w: n.ReduceSum(x, axes=[1]),
    "Slice": lambda n, x, w: n.Slice(x, starts=[0, 1], ends=[1, 2]),
    "Softmax": lambda n, x, w: n.Softmax(x, axis=2),
    "Split": lambda n, x, w: n.Sub(*n.Split(x, axis=1, outputs=2)),
    "Squeeze": lambda n, x, w: n.Unsqueeze(n.Squeeze(x, axes=[0]), axes=[2]),
    "Upsample": lambda n, x, w: n.Upsample(x, [1.0, 1.0, 2.0, 2.0]),
}
"""The spellings of opset 9."""
