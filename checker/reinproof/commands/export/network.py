"""A graph as an ONNX model, in the few operators that verification tools have in common."""

import math
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from reinproof_spec.arrays import Array, Floats
from reinproof_spec.graph.matrices import as_matrix
from reinproof_spec.graph.nodes import Activation, Affine, Convolution, Dense, Graph, LinearMap, Sparse
from reinproof_spec.language.spec import Shape

_MOST_DENSE_ENTRIES = 2**22  # every tool reads Gemm, so a sparse map up to this size is written out in full
_OPSET, _IR_VERSION = 13, 7


def input_shape(graph: Graph) -> Shape:
    """An image if only convolutions read it, since few tools take a Reshape before one. Otherwise flat."""
    shapes = {
        term.input_shape if isinstance(term, Convolution) else (graph.input_size,)
        for node in graph.nodes
        if isinstance(node, Affine)
        for source, term in node.terms
        if source == 0
    }
    return (1, *shapes.pop()) if len(shapes) == 1 else (1, graph.input_size)


def to_onnx(graph: Graph) -> onnx.ModelProto:
    """A float32 model from X, of `input_shape`, to the scores Y."""
    writer = _Writer(input_shape(graph))
    names = ["X"]
    for node in graph.nodes:
        if isinstance(node, Affine):
            names.append(writer.affine(node, names))
        elif isinstance(node, Activation):
            names.append(writer.activation(node, names[node.source]))
    writer.shaped(names[-1], (1, graph.output_size))
    writer.nodes[-1].output[0] = "Y"
    ends = [("X", input_shape(graph)), ("Y", (1, graph.output_size))]
    x, y = ([helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)] for name, shape in ends)
    return helper.make_model(
        helper.make_graph(writer.nodes, "policy", x, y, writer.weights),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="reinproof",
    )


class _Writer:
    def __init__(self, first_shape: Shape) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self._shapes = {"X": first_shape}

    def activation(self, node: Activation, x: str) -> str:
        if node.function == "product":
            x = self.shaped(x, (1, node.size))

        def emit(operator: str, *operands: str | float, **attributes: Any) -> str:
            values = (it if isinstance(it, str) else np.array(float(it)) for it in operands)
            return self._emit(operator, self._shapes[x], *values, **attributes)

        match node.function:
            case "square":
                return emit("Mul", x, x)
            case "cube":
                return emit("Pow", x, 3)
            case "rsqrt":
                return emit("Reciprocal", emit("Sqrt", x))
            case "step":
                return emit("Cast", emit("Greater", x, 0), to=onnx.TensorProto.FLOAT)
            case "product":
                partners = np.roll(np.arange(node.size), node.size // 2)
                return emit(
                    "Mul", emit("Mul", x, self._emit("Gather", (1, node.size), x, partners, axis=1)), 0.5
                )
            case "silu":
                return emit("Mul", x, emit("Sigmoid", x))
            case "mish":
                return emit("Mul", x, emit("Tanh", emit("Softplus", x)))
            case "gelu":
                gate = emit("Erf", emit("Div", x, math.sqrt(2)))
            case "gelu_tanh":
                cubic = emit("Add", x, emit("Mul", emit("Pow", x, 3), 0.044715))
                gate = emit("Tanh", emit("Mul", cubic, math.sqrt(2 / math.pi)))
            case function:
                return emit(function.capitalize(), x)
        return emit("Mul", emit("Mul", x, emit("Add", gate, 1)), 0.5)

    def affine(self, node: Affine, names: list[str]) -> str:
        (source, term), *others = node.terms
        total = self._term(term, names[source], node.bias)
        for source, term in others:
            part = self.shaped(self._term(term, names[source], 0 * node.bias), self._shapes[total])
            total = self._emit("Add", self._shapes[total], total, part)
        return total

    def shaped(self, x: str, shape: Shape) -> str:
        if self._shapes[x] == shape:
            return x
        if len(shape) == 2:
            return self._emit("Flatten", shape, x, axis=1)
        return self._emit("Reshape", shape, x, np.array(shape))

    def _term(self, term: LinearMap, x: str, bias: Floats) -> str:
        if isinstance(term, Convolution):
            return self._convolution(term, x, bias)
        if isinstance(term, Sparse) and term.shape[0] * term.shape[1] > _MOST_DENSE_ENTRIES:
            return self._gathered(term, x, bias)
        weight = term.weight if isinstance(term, Dense) else as_matrix(term).toarray()
        return self._emit(
            "Gemm", (1, len(bias)), self.shaped(x, (1, weight.shape[1])), weight, bias, transB=1
        )

    def _convolution(self, term: Convolution, x: str, bias: Floats) -> str:
        shape = (1, *term.output_shape)
        by_channel = bias.reshape(shape[1], -1)
        is_uniform = bool((by_channel == by_channel[:, :1]).all())
        result = self._emit(
            "Conv",
            shape,
            self.shaped(x, (1, *term.input_shape)),
            term.weight,
            by_channel[:, 0] * is_uniform,
            kernel_shape=term.weight.shape[2:],
            strides=term.strides,
            pads=term.pads,
            dilations=term.dilations,
            group=term.groups,
        )
        return result if is_uniform else self._emit("Add", shape, result, bias.reshape(shape))

    def _gathered(self, term: Sparse, x: str, bias: Floats) -> str:
        """Each row's few entries, padded with zeros to one length."""
        matrix, shape = as_matrix(term), (1, len(bias))
        counts = np.diff(matrix.indptr)
        filled = np.arange(max(counts.max(), 1)) < counts[:, None]
        columns, values = np.zeros(filled.shape, np.int64), np.zeros(filled.shape)
        columns[filled], values[filled] = matrix.indices, matrix.data
        picked = self._emit("Gather", (1, *filled.shape), self.shaped(x, (1, term.shape[1])), columns, axis=1)
        products = self._emit("Mul", (1, *filled.shape), picked, values)
        return self._emit(
            "Add", shape, self._emit("ReduceSum", shape, products, np.array([2]), keepdims=0), bias
        )

    def _emit(self, operator: str, shape: Shape, *operands: str | Array, **attributes: Any) -> str:
        name = f"{operator.lower()}{len(self.nodes)}"
        inputs = [each if isinstance(each, str) else self._weight(each) for each in operands]
        self.nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        self._shapes[name] = shape
        return name

    def _weight(self, values: Array) -> str:
        stored = values.astype(np.float32 if values.dtype.kind == "f" else np.int64)
        self.weights.append(numpy_helper.from_array(stored, f"weight{len(self.weights)}"))
        return self.weights[-1].name
