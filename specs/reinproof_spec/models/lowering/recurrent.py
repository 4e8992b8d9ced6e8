"""LSTM and GRU layers, with the gates in ONNX's order and its default activations."""

from collections.abc import Callable

import numpy as np

from reinproof_spec.arrays import Floats
from reinproof_spec.graph.builder import Tensor, combine
from reinproof_spec.graph.functions import concatenate, sigmoid, tanh
from reinproof_spec.models.lowering.layers import times
from reinproof_spec.models.lowering.operands import Operands, Rule

_ACTIVATIONS = {"LSTM": [b"Sigmoid", b"Tanh", b"Tanh"], "GRU": [b"Sigmoid", b"Tanh"]}


class _Layer:
    """The weights of each gate, and the sums that they make of an input x and a hidden state h."""

    def __init__(self, operands: Operands) -> None:
        _require_plain(operands)
        self.size = operands.weights(2).shape[-1]
        self._on_input, self._on_state = (
            operands.weights(at).reshape(-1, self.size, operands.weights(at).shape[-1]) for at in (1, 2)
        )
        gates = len(self._on_input)
        self._biases = np.broadcast_to(operands.weights(3), (1, 2 * gates * self.size)).reshape(2, gates, -1)

    def of_input(self, x: Tensor, gates: slice) -> Tensor:
        return _gate_sums(x, self._on_input[gates], self._biases[0, gates])

    def of_state(self, h: Tensor, gates: slice) -> Tensor:
        return _gate_sums(h, self._on_state[gates], self._biases[1, gates])

    def total(self, *parts: Tensor) -> Tensor:
        """A runtime may add the products of one part, one at a time, to the sum of the other."""
        return combine([(part, 1.0) for part in parts], roundings=self._on_input.shape[-1] + self.size + 2)

    def gates(self, x: Tensor, h: Tensor, gates: slice) -> Tensor:
        return self.total(self.of_input(x, gates), self.of_state(h, gates))


def _gate_sums(x: Tensor, weights: Floats, biases: Floats) -> Tensor:
    """[batch, inputs] -> [gates, batch, hidden size]."""
    sums = times(x, weights.reshape(-1, weights.shape[-1]).T, biases.ravel())
    return sums.view(sums.index.reshape(x.shape[0], *biases.shape).swapaxes(0, 1))


def _lstm_cell(operands: Operands, layer: _Layer, x: Tensor, state: list[Tensor]) -> list[Tensor]:
    hidden, cell = state
    opened = sigmoid(layer.gates(x, hidden, slice(0, 3)))
    write, read, keep = map(opened.view, opened.index)
    candidate = tanh(layer.gates(x, hidden, slice(3, 4))).reshape(*cell.shape)
    cell = combine(
        [(operands.product(keep, cell), 1.0), (operands.product(write, candidate), 1.0)], roundings=2
    )
    return [operands.product(read, tanh(cell)), cell]


def _gru_cell(operands: Operands, layer: _Layer, x: Tensor, state: list[Tensor]) -> list[Tensor]:
    [hidden], last = state, slice(2, 3)
    opened = sigmoid(layer.gates(x, hidden, slice(0, 2)))
    keep, reset = map(opened.view, opened.index)
    if operands.attribute("linear_before_reset"):
        remembered = operands.product(reset, layer.of_state(hidden, last))
    else:
        remembered = layer.of_state(operands.product(reset, hidden), last)
    candidate = tanh(layer.total(layer.of_input(x, last), remembered)).reshape(*hidden.shape)
    # (1 - keep) candidate + keep hidden, with one product. Each sum's roundings cover one of those two terms.
    change = combine([(hidden, 1.0), (candidate, -1.0)], roundings=4)
    return [combine([(candidate, 1.0), (operands.product(keep, change), 1.0)], roundings=4)]


def _unrolled(cell: Callable[[Operands, _Layer, Tensor, list[Tensor]], list[Tensor]], states: int) -> Rule:
    def rule(operands: Operands) -> list[Tensor]:
        layer, sequence = _Layer(operands), operands.x
        state = [_initial(operands, 5 + at, (sequence.shape[1], layer.size)) for at in range(states)]
        hidden = []
        for index in sequence.index:
            state = cell(operands, layer, sequence.view(index), state)
            hidden.append(state[0])
        results = zip(operands.step.node.output, [concatenate(hidden), *state], strict=False)
        return [result for name, result in results if name]

    return rule


def _initial(operands: Operands, position: int, shape: tuple[int, int]) -> Tensor:
    if operands.varies(position):
        return operands.tensor(position).reshape(*shape)
    anchor = operands.x.view(np.zeros((1, *shape), np.int64))
    return combine([(anchor, 0.0)], operands.weights(position), roundings=0).reshape(*shape)


def _require_plain(operands: Operands) -> None:
    step = operands.step
    if (
        operands.attribute("direction", b"forward") != b"forward"
        or operands.attribute("activations", _ACTIVATIONS[step.operator]) != _ACTIVATIONS[step.operator]
        or "clip" in step.attributes
        or operands.attribute("input_forget")
        or operands.attribute("layout")
        or any([*step.inputs[4:5], *step.inputs[7:]])
    ):
        raise step.refusal(
            "can be bounded only as torch exports a forward layer: with the default activations, and no "
            "clipping, peepholes or sequence lengths. Export it so, or use certify-reward"
        )


RULES: dict[str, Rule] = {"GRU": _unrolled(_gru_cell, 1), "LSTM": _unrolled(_lstm_cell, 2)}
