"""Intervals and lines for every node of a graph ("Intervals" in docs/format/bounds.md).

Theorem. For every input in a region, and every runtime that keeps to the graph's allowances, each
node's value lies in its interval and between its lines. Rounding is a bounded error at each node, so a
linear function of the values is at least its back-substituted form. It assumes that `fits` holds: no
magnitude comes near float32's overflow.
"""

from collections.abc import Mapping
from typing import cast

import numpy as np

from reinproof_spec.arrays import Booleans, Floats, Integers
from reinproof_spec.graph.nodes import Activation, Affine
from reinproof_verify.bounds import activations
from reinproof_verify.bounds.functions import Interval
from reinproof_verify.bounds.layers import Layers
from reinproof_verify.bounds.regions import Ball, Regions
from reinproof_verify.bounds.rows import Rows
from reinproof_verify.bounds.substitution import (
    ActivationStep,
    AffineStep,
    Step,
    fuse,
    rows_at_once,
    substitute,
    unit_rows,
)

OWN_ROUNDING = 2.0**-32
GREATEST_MAGNITUDE = 1e37
_OFF = 2.0**-79  # the most that a neuron may be from 0 and still be left out of a narrowing


def finite_or_lowest(bounds: Floats) -> Floats:
    """A lower bound that is not finite becomes -inf: an overflowed sum can be +inf whatever its true sign."""
    return np.where(np.isfinite(bounds), bounds, -np.inf)


def allowance(node: Affine | Activation, magnitude: Floats, argument: Interval | None = None) -> Floats:
    """A node's noise, for a runtime's rounding and this check's. `argument` is an activation's."""
    noise = (node.relative_error + OWN_ROUNDING) * magnitude + node.absolute_error
    if argument and isinstance(node, Activation) and node.argument_error:
        noise += node.argument_error * np.maximum(-argument[0], argument[1])
    return noise


class Intervals:
    """Interval arithmetic, a node at a time, on a batch of boxes. Arrays are [regions, coordinates]."""

    def __init__(self, layers: Layers, lower: Floats, upper: Floats) -> None:
        self.layers = layers
        self.intervals: dict[int, Interval] = {0: (lower, upper)}
        self.magnitude: dict[int, Floats] = {0: np.maximum(-lower, upper)}
        self.rounding_error: dict[int, Floats] = {}

    @property
    def fits(self) -> Booleans:
        # Magnitudes are not negative, so one sum for the whole batch settles most.
        if sum(each.sum() for each in self.magnitude.values()) <= GREATEST_MAGNITUDE:
            return np.ones(len(self.magnitude[0]), bool)
        return np.all([(each <= GREATEST_MAGNITUDE).all(axis=1) for each in self.magnitude.values()], axis=0)

    def add_activation(self, index: int, node: Activation) -> None:
        least, greatest = activations.image(node.function, *self.intervals[node.source])
        magnitude = np.maximum(-least, greatest)
        noise = self.rounding_error[index] = allowance(node, magnitude, self.intervals[node.source])
        self.intervals[index], self.magnitude[index] = (least - noise, greatest + noise), magnitude + noise

    def add_affine(self, index: int, node: Affine) -> None:
        radius = np.zeros_like(self.magnitude[0], shape=(len(self.magnitude[0]), node.size))
        middle, magnitude = radius + node.bias, radius + node.bias_magnitude
        for source, weight, absolute in self.layers.terms[index]:
            lower, upper = self.intervals[source]
            middle += (upper + lower) / 2 @ weight.T
            radius += (upper - lower) / 2 @ absolute.T
            magnitude += self.magnitude[source] @ absolute.T
        noise = self.rounding_error[index] = allowance(node, magnitude)
        radius += noise
        self.intervals[index], self.magnitude[index] = (middle - radius, middle + radius), magnitude + noise

    def intersect(self, index: int, lower: Floats, upper: Floats) -> None:
        own_lower, own_upper = self.intervals[index]
        np.maximum(own_lower, lower, out=own_lower)
        np.minimum(own_upper, upper, out=own_upper)


class Relaxation(Intervals):
    """The narrowed intervals of one graph over a batch of regions, and the `steps` with its default lines."""

    def __init__(
        self, layers: Layers, regions: Regions, substitutes: bool, inherited: Mapping[int, Interval] = {}
    ) -> None:
        super().__init__(layers, regions.lower, regions.upper)
        self.regions = regions
        self.steps: dict[int, Step] = {}
        # The same steps for narrowing: fused, and with only the `_live` neurons of dense layers.
        self._short: dict[int, Step] = {}
        self._live: dict[int, Integers] = {}
        # For linear nodes: the exact value at the ball's center, and how far rounding may drift from it.
        self._centered = {0: (regions.ball.center, 0 * regions.lower)} if regions.ball else {}
        last_argument = max((node.source for node in layers.activations.values()), default=0)
        for index, node in enumerate(layers.nodes):
            if isinstance(node, Activation):
                self.add_activation(index, node)
                argument, noise = self.intervals[node.source], self.rounding_error[index]
                step = ActivationStep(node.source, activations.lines(node.function, *argument, noise))
                self.steps[index] = step
                if substitutes and index < last_argument:
                    self._shorten(index, step)
            elif isinstance(node, Affine):
                self.add_affine(index, node)
                terms = [(source, weight) for source, weight, _ in layers.terms[index]]
                self.steps[index] = AffineStep(terms, (node.bias[None], self.rounding_error[index]))
                self._short[index] = self._from_live_neurons(index, node)
                self._narrow(index, node, substitutes, inherited.get(index))

    def least(self, matrix: Floats, owners: Integers) -> Floats:
        """The back-substituted lower bound of each row times the output, with default lines."""
        bounds, step = [np.zeros(0)], rows_at_once(self.layers.widths[self.layers.output])
        for start in range(0, len(owners), step):
            rows = Rows(matrix[None, start : start + step], owners[start : start + step])
            bounds.append(self._least(self.steps, self.layers.output, rows)[0])
        return np.concatenate(bounds)

    def least_by_intervals(self, matrix: Floats, owners: Integers) -> Floats:
        """A lower bound of each row times the output, from the intervals of the output's sources."""
        index, node = self.layers.output, cast(Affine, self.layers.nodes[-1])
        total = matrix @ node.bias - np.vecdot(np.abs(matrix), self.rounding_error[index][owners])
        for source, weight, _ in self.layers.terms[index] if len(matrix) else ():
            regions = Regions(*self.intervals[source]) if source else self.regions
            total += regions.least(matrix @ weight, owners)
        return finite_or_lowest(total)

    def _least(self, steps: Mapping[int, Step], index: int, rows: Rows) -> Floats:
        a, d = substitute(steps, {index: rows})
        return finite_or_lowest(self.regions.least_of(a) + d if a else d)

    def _from_live_neurons(self, index: int, node: Affine) -> AffineStep:
        """The node's step, in which what the other neurons might add counts as noise."""
        terms, noise = [], self.rounding_error[index]
        for source, weight, absolute in self.layers.terms[index]:
            if source in self._live:
                weight, noise = weight[:, self._live[source]], noise + _OFF * absolute.sum(axis=1)
            terms.append((source, weight))
        return AffineStep(terms, (node.bias[None], noise))

    def _shorten(self, index: int, step: ActivationStep) -> None:
        self._short[index], readers, terms = step, self.layers.readers, self.layers.terms
        if len(readers[step.source]) > 1:
            return
        affine, lines = fuse(cast(AffineStep, self._short[step.source]), step.lines)
        matrices = [each for at in (step.source, *readers[index]) for _, each, _ in terms[at]]
        if all(isinstance(each, np.ndarray) for each in matrices):
            # A ReLU that is off in every region is left out. One neuron stays, to keep arrays whole.
            is_live = lines.lower_slope.any(axis=0) | lines.upper_slope.any(axis=0)
            is_live |= ~((lines.lower_offset >= -_OFF) & (lines.upper_offset <= _OFF)).all(axis=0)
            live = self._live[index] = np.flatnonzero(is_live | (np.arange(is_live.size) == 0))
            affine = AffineStep([(source, weight[live]) for source, weight in affine.terms], None)
            lines = activations.Lines(*(each.take(live, axis=1) for each in lines))
        self._short[step.source], self._short[index] = affine, ActivationStep(step.source, lines)

    def _narrow(self, index: int, node: Affine, substitutes: bool, inherited: Interval | None) -> None:
        readers = map(self.layers.activations.get, self.layers.readers[index])
        functions = {reader.function for reader in readers if reader}
        others = [inherited] if inherited else []
        if self.regions.ball and index in self.layers.linear:
            others.append(self._around_center(index, node, self.regions.ball))
        if not functions:
            return
        for other in others:
            self.intersect(index, *other)
        if substitutes and (index not in self.layers.linear or self.regions.cut):
            lower, upper = self.intervals[index]
            bends = np.any([activations.bends(each, lower, upper) for each in functions], axis=0)
            for coordinates, rows in unit_rows(self.layers, index, bends):
                at, least = (rows.owners, coordinates), self._least(self._short, index, rows)
                lower[at] = np.maximum(lower[at], least[: len(coordinates)])
                upper[at] = np.minimum(upper[at], -least[len(coordinates) :])

    def _around_center(self, index: int, node: Affine, ball: Ball) -> Interval:
        terms = self.layers.terms[index]
        value = node.bias + sum(self._centered[source][0] @ weight.T for source, weight, _ in terms)
        drift = self.rounding_error[index] + sum(
            self._centered[source][1] @ absolute.T for source, _, absolute in terms
        )
        self._centered[index] = value, drift
        reach = ball.radius[:, None] * self._norms(index, ball) + drift
        return value - reach, value + reach

    def _norms(self, index: int, ball: Ball) -> Floats:
        """The ball's norm of each row of a linear node's exact matrix."""
        known, key = self.layers.ball_norms, (index, ball.frames.tobytes())
        if key not in known:
            norms = np.zeros(self.layers.nodes[index].size)
            for coordinates, rows in unit_rows(self.layers, index, np.ones((1, len(norms)), bool)):
                if a := substitute(self.steps, {index: rows})[0]:
                    norms[coordinates] = ball.norm(a)[: len(coordinates)]
            known[key] = norms
        return known[key]
