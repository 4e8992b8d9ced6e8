"""An affine form of the policy on a zonotope of frames ("The policy" in docs/format/reach.md).

Theorem. On each frame x + d of the zonotope, and in each runtime that keeps to the graph's allowances, a
node's value lies in its interval, and differs from y + J d by what its sources pass on plus at most its `own`
error. So a row over the outputs is within `_back(row)` of its form, if `fits` holds.

The first axis of every array is the batch, and the last is the neurons.
"""

from typing import NamedTuple

import numpy as np

from reinproof_spec.arrays import Booleans, Floats
from reinproof_spec.graph.matrices import Matrix
from reinproof_spec.graph.nodes import Activation, Affine
from reinproof_verify.bounds import activations
from reinproof_verify.bounds.layers import Layers
from reinproof_verify.bounds.relaxation import GREATEST_MAGNITUDE, allowance

_FORM_ROUNDING = 2.0**-36
_FEW_NEURONS = 32
_ENTRIES_AT_ONCE = 2**17


class Bound(NamedTuple):
    """Each row lies in [low, high], and within `error` of `center + gradient·d`."""

    center: Floats  # [batch, rows]
    gradient: Floats  # [batch, rows, sensors]
    error: Floats
    low: Floats
    high: Floats
    fits: Booleans  # [batch]: whether no magnitude comes near float32's overflow


class _Node(NamedTuple):
    y: Floats
    J: Floats  # [batch, sensors, neurons]
    error: Floats
    size: Floats
    magnitude: Floats
    lower: Floats
    upper: Floats


def bound_policy(layers: Layers, x: Floats, generators: Floats, rows: Floats) -> Bound:
    """On the frames `x + ε @ generators`, which are [batch, symbols, sensors]."""
    widest = max(node.size for node in layers.nodes)
    count = max(_ENTRIES_AT_ONCE // (widest * max(generators.shape[1], len(rows))), 1)
    parts = [
        _Pass(layers, x[at : at + count], generators[at : at + count]).bound(rows)
        for at in range(0, len(x), count)
    ]
    return Bound(*map(np.concatenate, zip(*parts, strict=True)))


class _Pass:
    def __init__(self, layers: Layers, x: Floats, generators: Floats) -> None:
        self._layers, self._generators = layers, generators
        self._own: dict[int, Floats] = {}
        self._slopes: dict[int, Floats] = {}
        identity = np.tile(np.eye(x.shape[1]), (len(x), 1, 1))
        size = np.abs(x) + (spread := self._spread(identity))
        self._nodes = [_Node(x, identity, np.zeros_like(x), size, size, x - spread, x + spread)]
        for index, node in enumerate(layers.nodes):
            if isinstance(node, Activation):
                self._nodes.append(self._activation(index, node))
            elif isinstance(node, Affine):
                self._nodes.append(self._affine(index, node))

    def bound(self, rows: Floats) -> Bound:
        last, plus, minus = self._nodes[-1], np.maximum(rows, 0).T, np.minimum(rows, 0).T
        return Bound(
            last.y @ rows.T,
            _times(last.J, rows.T).swapaxes(1, 2),
            self._back(self._layers.output, rows),
            last.lower @ plus + last.upper @ minus,
            last.upper @ plus + last.lower @ minus,
            np.all([node.magnitude.max(axis=1) <= GREATEST_MAGNITUDE for node in self._nodes], axis=0),
        )

    def _spread(self, jacobian: Floats) -> Floats:
        terms = self._generators @ jacobian
        return np.ones(terms.shape[1]) @ np.abs(terms, out=terms)

    def _activation(self, index: int, node: Activation) -> _Node:
        source = self._nodes[node.source]
        least, greatest = activations.image(node.function, source.lower, source.upper)
        s = activations.upper_slope(node.function, source.lower, source.upper)
        bottom, top = activations.offsets(node.function, s, source.lower, source.upper)
        magnitude = np.maximum(-least, greatest)
        magnitude += (noise := allowance(node, magnitude, (source.lower, source.upper)))
        self._slopes[index], self._own[index] = s, noise + (top - bottom) / 2
        return _Node(
            s * source.y + (bottom + top) / 2,
            s[:, None] * source.J,
            np.abs(s) * source.error + self._own[index],
            np.abs(s) * source.size + magnitude,
            magnitude,
            least - noise,
            greatest + noise,
        )

    def _affine(self, index: int, node: Affine) -> _Node:
        batch, _, sensors = self._generators.shape
        y = middle = np.broadcast_to(node.bias, (batch, node.size))
        size = magnitude = np.broadcast_to(node.bias_magnitude, y.shape)
        radius = error = np.zeros(y.shape)
        jacobian = np.zeros((batch, sensors, node.size))
        for number, weight, absolute in self._layers.terms[index]:
            source = self._nodes[number]
            y = y + source.y @ weight.T
            jacobian += _times(source.J, weight.T)
            middle = middle + (source.upper + source.lower) / 2 @ weight.T
            radius = radius + (source.upper - source.lower) / 2 @ absolute.T
            size = size + source.size @ absolute.T
            magnitude = magnitude + source.magnitude @ absolute.T
            error = error + source.error @ absolute.T
        noise = allowance(node, magnitude)
        own = self._own[index] = noise + _FORM_ROUNDING * size
        error = self._back(index, np.eye(node.size)) if node.size <= _FEW_NEURONS else error + own
        radius, reach = radius + noise, self._spread(jacobian) + error
        lower, upper = np.maximum(middle - radius, y - reach), np.minimum(middle + radius, y + reach)
        return _Node(y, jacobian, error, size, magnitude + noise, lower, upper)

    def _back(self, last: int, rows: Floats) -> Floats:
        """Each node's own error, weighted by its effect on each row."""
        coefficients, total = {last: rows}, np.zeros((len(self._generators), len(rows)))
        while index := max(coefficients, default=0):
            node, matrix = self._layers.nodes[index], coefficients.pop(index)
            total += (np.abs(matrix) @ self._own[index][:, :, None])[:, :, 0]
            if isinstance(node, Activation):
                passed = [(node.source, matrix * self._slopes[index][:, None])]
            else:
                terms = self._layers.terms[index]
                passed = [(source, _times(matrix, weight)) for source, weight, _ in terms if source]
            for source, part in passed:
                coefficients[source] = coefficients[source] + part if source in coefficients else part
        return total


def _times(rows: Floats, matrix: Matrix) -> Floats:
    """`rows @ matrix` as one product, which also serves a sparse matrix."""
    return (rows.reshape(-1, rows.shape[-1]) @ matrix).reshape(*rows.shape[:-1], -1)
