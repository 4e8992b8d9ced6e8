"""A graph's exact function, in float64."""

from collections.abc import Callable

import numpy as np

from reinproof_spec.arrays import Array, Floats
from reinproof_spec.graph.matrices import apply, map_weights
from reinproof_spec.graph.nodes import Activation, Affine, Function, Graph
from reinproof_spec.graph.rounding import LARGEST


def _product(x: Floats) -> Floats:
    return x * np.roll(x, x.shape[-1] // 2, axis=-1) / 2


def _gelu(x: Floats) -> Floats:
    from scipy.special import ndtr  # slow to import

    return np.asarray(x * ndtr(x))


FUNCTIONS: dict[Function, Callable[[Floats], Floats]] = {
    "relu": lambda x: np.maximum(x, 0),
    "step": lambda x: np.heaviside(x, 0),
    "product": _product,
    "square": np.square,
    "cube": lambda x: x * x * x,
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "exp": np.exp,
    "tanh": np.tanh,
    "sin": np.sin,
    "cos": np.cos,
    "softplus": lambda x: np.logaddexp(x, 0),
    "silu": lambda x: x / (1 + np.exp(-x)),
    "gelu": _gelu,
    "gelu_tanh": lambda x: x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x * x * x))) / 2,
    "mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
}
_NUMBERS_AT_ONCE = 2**15


def evaluate(graph: Graph, inputs: Array) -> Floats:
    """[B, input size] -> [B, output size], with no rounding allowance. Overflow gives inf or NaN."""
    step = max(32, _NUMBERS_AT_ONCE // max(node.size for node in graph.nodes))
    starts = range(0, max(len(inputs), 1), step)
    return np.concatenate([_node_values(graph, inputs[start : start + step])[-1] for start in starts])


def rounding_scale(graph: Graph, inputs: Array) -> Floats:
    """How far the nodes' allowances move each output if they add like independent errors.

    This is an estimate for telling rounding from a faulty import. No proof rests on it.
    """
    values = _node_values(graph, inputs)
    magnitudes, errors = [np.abs(values[0])], [np.zeros_like(values[0])]
    with np.errstate(all="ignore"):
        for node, value in zip(graph.nodes, values, strict=True):
            if isinstance(node, Affine):
                magnitude = node.bias_magnitude + sum(
                    apply(map_weights(np.abs, term), magnitudes[source]) for source, term in node.terms
                )
                carried = np.sqrt(
                    sum(
                        apply(map_weights(np.square, term), errors[source] ** 2)
                        for source, term in node.terms
                    )
                )
            elif isinstance(node, Activation):
                magnitude = np.abs(value)
                carried = _carried(node, values[node.source], errors[node.source])
            else:
                continue
            magnitudes.append(magnitude)
            own = np.where(
                magnitude <= LARGEST, node.relative_error * magnitude + node.absolute_error, np.inf
            )
            errors.append(carried + own)
    return errors[-1]


def _carried(node: Activation, argument: Floats, error: Floats) -> Floats:
    function = FUNCTIONS[node.function]
    if node.function == "product":
        return function(np.abs(argument) + error) - function(np.abs(argument))
    moved = function(argument + np.multiply.outer([-1, 1], error)) - function(argument)
    return np.asarray(np.abs(moved).max(axis=0) + node.argument_error * np.abs(argument))


def _node_values(graph: Graph, inputs: Array) -> list[Floats]:
    values = [np.asarray(inputs, np.float64).reshape(len(inputs), graph.input_size)]
    with np.errstate(all="ignore"):
        for node in graph.nodes:
            if isinstance(node, Affine):
                parts = (apply(term, values[source]) for source, term in node.terms)
                values.append(sum(parts, start=node.bias))
            elif isinstance(node, Activation):
                values.append(FUNCTIONS[node.function](values[node.source]))
    return values
