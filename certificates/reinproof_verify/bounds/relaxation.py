"""Intervals and lines for every node of a graph, and back-substitution through them.

Theorem. For every input in a region, and every runtime that keeps to the graph's allowances, each
node's value lies in its interval and between its lines. Rounding is a bounded error at each node, so a
linear function of the values is at least its back-substituted form. It assumes that `fits` holds: no
magnitude comes near float32's overflow.
"""

from collections.abc import Mapping
from typing import cast

import numpy as np
from scipy import sparse

from reinproof_spec.arrays import Floats, Integers
from reinproof_spec.graph.matrices import Matrix, as_matrix
from reinproof_spec.graph.nodes import Activation, Affine, Graph
from reinproof_verify.bounds import activations
from reinproof_verify.bounds.regions import Ball, Regions
from reinproof_verify.bounds.rows import Rows

OWN_ROUNDING = 2.0**-32
GREATEST_MAGNITUDE = 1e37
_ENTRIES_AT_ONCE = 2**16
_WIDE = 1024

Interval = tuple[Floats, Floats]


def finite_or_lowest(bounds: Floats) -> Floats:
    """A lower bound that is not finite becomes -inf: an overflowed sum can be +inf whatever its true sign."""
    return np.where(np.isfinite(bounds), bounds, -np.inf)


def allowance(node: Affine | Activation, magnitude: Floats, argument: Interval | None = None) -> Floats:
    """A node's noise, for a runtime's rounding and this check's. `argument` is an activation's."""
    noise = (node.relative_error + OWN_ROUNDING) * magnitude + node.absolute_error
    if argument and isinstance(node, Activation) and node.argument_error:
        noise += node.argument_error * np.maximum(-argument[0], argument[1])
    return noise


def number_neurons(graph: Graph) -> dict[int, slice]:
    """The numbers of the neurons of the input and of each activation, by node."""
    neurons, count = {}, 0
    for index, node in enumerate(graph.nodes):
        if not isinstance(node, Affine):
            neurons[index] = slice(count, count := count + node.size)
    return neurons


class Layers:
    """A graph with its linear maps as matrices, and the facts about its shape that the bounds need."""

    def __init__(self, graph: Graph) -> None:
        self.nodes, self.output = graph.nodes, len(graph.nodes) - 1
        self.neurons = number_neurons(graph)
        self.activations = {i: node for i, node in enumerate(graph.nodes) if isinstance(node, Activation)}
        # How many regions or rows to take at once. A wide graph is quickest with one region.
        widest = max(node.size for node in graph.nodes)
        self.batch = _ENTRIES_AT_ONCE // widest if widest <= _WIDE else 1
        self.terms: dict[int, list[tuple[int, Matrix, Matrix]]] = {}
        # The exact matrix, with respect to the input, of each node that no activation comes before.
        self.linear: dict[int, Matrix] = {0: sparse.eye_array(graph.input_size, format="csr")}
        for index, node in enumerate(graph.nodes):
            if isinstance(node, Affine):
                matrices = [(source, as_matrix(linear_map)) for source, linear_map in node.terms]
                self.terms[index] = [(source, matrix, abs(matrix)) for source, matrix in matrices]
                if matrices and all(source in self.linear for source, _ in matrices):
                    self.linear[index] = sum(matrix @ self.linear[source] for source, matrix in matrices)


class Relaxation:
    """The bounds of one graph over a batch of regions. Arrays are [regions, coordinates]."""

    def __init__(
        self, layers: Layers, regions: Regions, substitutes: bool, inherited: Mapping[int, Interval] = {}
    ) -> None:
        self.layers, self.regions = layers, regions
        self.intervals: dict[int, Interval] = {0: (regions.lower, regions.upper)}
        self.magnitude: dict[int, Floats] = {0: np.maximum(-regions.lower, regions.upper)}
        self.rounding_error: dict[int, Floats] = {}
        self.lines: dict[int, activations.Lines] = {}
        # For linear nodes: the exact value at the ball's center, and how far rounding may drift from it.
        self._centered = {0: (regions.ball.center, 0 * regions.lower)} if regions.ball else {}
        for index, node in enumerate(layers.nodes):
            if isinstance(node, Activation):
                self._activation(index, node)
            elif isinstance(node, Affine):
                self._affine(index, node)
                self._narrow(index, node, substitutes, inherited.get(index))
        self.fits = np.all([(m <= GREATEST_MAGNITUDE).all(axis=1) for m in self.magnitude.values()], axis=0)

    def substitute(
        self, seeds: Mapping[int, Matrix], owners: Integers, lines: Mapping[int, activations.Lines]
    ) -> tuple[Matrix, Floats]:
        """(a, d) such that the sum over nodes of `seeds[node] @ value` is at least `a x + d`."""
        coefficients, total = dict(seeds), np.zeros(len(owners))

        def add(index: int, matrix: Matrix) -> None:
            coefficients[index] = coefficients[index] + matrix if index in coefficients else matrix

        while index := max(coefficients, default=0):
            node, matrix = self.layers.nodes[index], coefficients.pop(index)
            rows = Rows(matrix, owners)
            if isinstance(node, Affine):
                total += matrix @ node.bias - rows.dot(
                    np.abs(rows.entries), rows.beside(self.rounding_error[index])
                )
                for source, weight, _ in self.layers.terms[index]:
                    add(source, matrix @ weight)
            elif isinstance(node, Activation):
                positive = np.maximum(rows.entries, 0)
                negative = rows.entries - positive
                lower_slope, lower_offset, upper_slope, upper_offset = map(rows.beside, lines[index])
                total += rows.dot(positive, lower_offset) + rows.dot(negative, upper_offset)
                positive *= lower_slope
                negative *= upper_slope
                add(node.source, rows.matrix_of(np.add(positive, negative, out=positive)))
        if not coefficients:
            return np.zeros((len(owners), self.layers.nodes[0].size)), total
        return coefficients[0], total

    def least(self, index: int, matrix: Matrix, owners: Integers) -> Floats:
        """The back-substituted lower bound of each row times a node's value, with default lines."""
        bounds, step = [np.zeros(0)], max(self.layers.batch, 32)
        for start in range(0, len(owners), step):
            part = slice(start, start + step)
            a, d = self.substitute({index: matrix[part]}, owners[part], self.lines)
            bounds.append(self.regions.least(a, owners[part]) + d)
        return finite_or_lowest(np.concatenate(bounds))

    def least_by_intervals(self, matrix: Floats, owners: Integers) -> Floats:
        """A lower bound of each row times the output, from the intervals of the output's sources."""
        index, node = self.layers.output, cast(Affine, self.layers.nodes[-1])
        total = matrix @ node.bias - np.vecdot(np.abs(matrix), self.rounding_error[index][owners])
        for source, weight, _ in self.layers.terms[index]:
            regions = Regions(*self.intervals[source]) if source else self.regions
            total += regions.least(matrix @ weight, owners)
        return finite_or_lowest(total)

    def _add_rounding(self, index: int, node: Affine | Activation, magnitude: Floats) -> Floats:
        argument = self.intervals[node.source] if isinstance(node, Activation) else None
        self.rounding_error[index] = allowance(node, magnitude, argument)
        self.magnitude[index] = magnitude + self.rounding_error[index]
        return self.rounding_error[index]

    def _activation(self, index: int, node: Activation) -> None:
        least, greatest = activations.image(node.function, *self.intervals[node.source])
        rounding_error = self._add_rounding(index, node, np.maximum(-least, greatest))
        self.intervals[index] = least - rounding_error, greatest + rounding_error
        self.lines[index] = activations.lines(node.function, *self.intervals[node.source], rounding_error)

    def _affine(self, index: int, node: Affine) -> None:
        radius = np.zeros((len(self.regions.lower), node.size))
        middle, magnitude = radius + node.bias, radius + node.bias_magnitude
        for source, weight, absolute in self.layers.terms[index]:
            lower, upper = self.intervals[source]
            middle += (upper + lower) / 2 @ weight.T
            radius += (upper - lower) / 2 @ absolute.T
            magnitude += self.magnitude[source] @ absolute.T
        radius += self._add_rounding(index, node, magnitude)
        self.intervals[index] = middle - radius, middle + radius

    def _narrow(self, index: int, node: Affine, substitutes: bool, inherited: Interval | None) -> None:
        functions = {each.function for each in self.layers.activations.values() if each.source == index}
        lower, upper = self.intervals[index]
        others = [inherited] if inherited else []
        if self.regions.ball and index in self.layers.linear:
            others.append(self._around_center(index, node, self.regions.ball))
        if not functions:
            return
        for other_lower, other_upper in others:
            np.maximum(lower, other_lower, out=lower)
            np.minimum(upper, other_upper, out=upper)
        if substitutes and (index not in self.layers.linear or self.regions.cut):
            unstable = owners, coordinates = np.nonzero(
                np.any([activations.bends(each, lower, upper) for each in functions], axis=0)
            )
            count = 2 * len(owners)
            signs = (np.tile([1.0, -1.0], len(owners)), coordinates.repeat(2), np.arange(count + 1))
            least = self.least(index, sparse.csr_array(signs, (count, node.size)), owners.repeat(2))
            lower[unstable] = np.maximum(lower[unstable], least[0::2])
            upper[unstable] = np.minimum(upper[unstable], -least[1::2])

    def _around_center(self, index: int, node: Affine, ball: Ball) -> Interval:
        terms = self.layers.terms[index]
        value = node.bias + sum(self._centered[source][0] @ weight.T for source, weight, _ in terms)
        drift = self.rounding_error[index] + sum(
            self._centered[source][1] @ absolute.T for source, _, absolute in terms
        )
        self._centered[index] = value, drift
        reach = ball.radius[:, None] * ball.norm(self.layers.linear[index]) + drift
        return value - reach, value + reach
