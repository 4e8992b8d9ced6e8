"""Small ONNX models. Each `write_*` function returns the path that it wrote."""

from itertools import pairwise

import numpy as np
import onnx
from onnx import helper, numpy_helper

from reinproof_spec.language import parse_spec
from reinproof_spec.language.spec import Network
from reinproof_spec.models import load_model
from reinproof_spec.problem import networks_of

REWARD = """(spec-version <1.0>)
(declare-environment "CartPole-v1" (declare-state S Real [4] "state"))
(declare-policy (gaussian-noise 0.01) STAGES (action argmax))
(declare-perturbation observation l2 per-episode)
(certify-reward (horizon 50) (return-range 0 50) (episodes 60) (confidence 0.9) (radius 0.001) (at-least 30))
"""


class Net:
    """A graph written one operator at a time: `net.Gemm(net.input, weight, bias, transB=1)`.

    An operand that is not a tensor's name becomes a weight: int64 if it holds integers, and else float32.
    """

    def __init__(self, input_shape, dtype=np.float32, opset=17):
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.input = "input"
        self.inputs = [helper.make_tensor_value_info(self.input, element, input_shape)]
        self.nodes, self.weights, self.opset = [], [], opset

    def __getattr__(self, operator):
        if not operator[0].isupper():
            raise AttributeError(operator)

        def add(*operands, outputs=1, **attributes):
            name = f"{operator.lower()}{len(self.nodes)}"
            results = [name] if outputs == 1 else [f"{name}.{at}" for at in range(outputs)]
            inputs = [each if isinstance(each, str) else self.weight(each) for each in operands]
            self.nodes.append(helper.make_node(operator, inputs, results, name, **attributes))
            return name if outputs == 1 else results

        return add

    def another_input(self, name, shape, dtype=np.float32):
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.inputs.append(helper.make_tensor_value_info(name, element, shape))
        return name

    def weight(self, value, dtype=None):
        value = np.asarray(value)
        dtype = dtype or {"i": np.int64, "f": np.float32}.get(value.dtype.kind, value.dtype)
        self.weights.append(numpy_helper.from_array(value.astype(dtype), f"weight{len(self.weights)}"))
        return self.weights[-1].name

    def dense(self, x, weight, bias):
        return self.Gemm(x, np.asarray(weight, float), np.asarray(bias, float), transB=1)

    def model(self, *outputs):
        results = [onnx.ValueInfoProto(name=name) for name in outputs]
        graph = helper.make_graph(self.nodes, "test", self.inputs, results, self.weights)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=9)
        return onnx.shape_inference.infer_shapes(model)

    def save(self, path, *outputs, **options):
        path.parent.mkdir(parents=True, exist_ok=True)
        onnx.save(self.model(*outputs), path, **options)
        return path


def load(path, output=None):
    """The `Model` in a file."""
    return load_model(Network("net", path.name, output), path)


def load_with(path, clauses):
    """The `Model` in a file, with these forms inside its `network` stage."""
    text = REWARD.replace("STAGES", f'(network net "{path.name}" {clauses})')
    return load_model(*networks_of(parse_spec(text, path.with_suffix(".rlspec"))), path)


def random_layers(sizes, seed=0):
    """A (weight [outputs, inputs], bias) pair for each step between the sizes."""
    rng = np.random.default_rng(seed)
    return [(rng.normal(size=(m, n)) / np.sqrt(n), rng.normal(size=m) / 4) for n, m in pairwise(sizes)]


def write_mlp(
    path, layers, activation="Relu", *, input_shape=None, dtype=np.float32, argmax=False, **options
):
    """A perceptron of (weight [outputs, inputs], bias) layers. `options` are those of `onnx.save`."""
    net = Net(input_shape or [1, np.shape(layers[0][0])[1]], dtype)
    x = net.input if dtype == np.float32 else net.Cast(net.input, to=onnx.TensorProto.FLOAT)
    x = net.Flatten(x) if input_shape else x
    for weight, bias in layers[:-1]:
        x = getattr(net, activation)(net.dense(x, weight, bias))
    x = net.dense(x, *layers[-1])
    return net.save(path, net.ArgMax(x, axis=1, keepdims=0) if argmax else x, **options)


def write_random_mlp(path, sizes, activation="Relu", *, seed=0, **options):
    return write_mlp(path, random_layers(sizes, seed), activation, **options)


def write_cnn(path, image_shape=(1, 8, 8), outputs=3, *, channels=(4, 4), dtype=np.float32, seed=0):
    """3x3 convolutions of stride 2, then a dense layer. A uint8 image is divided by 255 inside."""
    rng = np.random.default_rng(seed)
    net = Net([1, *image_shape], dtype)
    x = net.input if dtype == np.float32 else net.Div(net.Cast(net.input, to=onnx.TensorProto.FLOAT), 255.0)
    depth, height, width = image_shape
    for count in channels:
        weight = rng.normal(size=(count, depth, 3, 3)) / np.sqrt(9 * depth)
        x = net.Relu(net.Conv(x, weight, rng.normal(size=count) / 4, strides=[2, 2], pads=[1, 1, 1, 1]))
        depth, height, width = count, (height + 1) // 2, (width + 1) // 2
    [last] = random_layers([depth * height * width, outputs], seed)
    return net.save(path, net.dense(net.Flatten(x), *last))
