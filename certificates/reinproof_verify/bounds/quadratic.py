"""Subdomains of method 3 ("Quadratic forms" in docs/format/bounds.md).

Theorem. On a box, and in each runtime that keeps to the graph's allowances, each node's value is an affine
form in bounded symbols. The symbol of a square or a product is in turn quadratic in the symbols of its
arguments. So an input that answers the question has total + a t + t Q t <= 0 for some t in [-1, 1], and a
tangent of a convex function below that refutes the box. It assumes that `fits` holds.

The last axis of an array is the batch, except where `activations` and `Intervals` want it first.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from reinproof_spec.arrays import Booleans, Floats, Integers
from reinproof_spec.graph.nodes import Activation, Affine
from reinproof_verify.bounds import activations
from reinproof_verify.bounds.forest import Batch, Forest, Margins
from reinproof_verify.bounds.layers import Layers
from reinproof_verify.bounds.relaxation import OWN_ROUNDING, Intervals, finite_or_lowest

_FORM_ROUNDING = 2.0**-36
_BOXES_AT_ONCE, _ENTRIES_AT_ONCE = 2**13, 2**24


class _Form(NamedTuple):
    center: Floats  # [coordinates, batch]
    coefficients: Floats  # [coordinates, symbols, batch]
    symbols: Integers  # rising: those of the node's ancestors, and then its own
    spread: Floats

    @property
    def size(self) -> Floats:
        return np.abs(self.center) + self.spread


class QuadraticCheck:
    def __init__(self, layers: Layers, forest: Forest) -> None:
        self._layers, self._forest = layers, forest
        self._terms = {
            index: [(source, np.eye(layers.nodes[index].size) @ weight) for source, weight, _ in terms]
            for index, terms in layers.terms.items()
        }

    def margins(self) -> Iterator[Margins]:
        return self._forest.margins(self._bound, np.arange(self._layers.nodes[0].size), _BOXES_AT_ONCE)

    def _bound(self, batch: Batch) -> tuple[Booleans, Floats, Sequence[Batch]]:
        trees, subdomains = self._forest.trees, batch.subdomains
        split = np.arange(len(subdomains)), trees.split_neuron[subdomains]
        point, is_leaf = trees.split_point[subdomains], trees.children[subdomains] == 0
        margin = np.where((batch.lower[split] <= point) & (point <= batch.upper[split]), np.inf, -np.inf)
        fits, leaves = np.ones(len(subdomains), bool), np.flatnonzero(is_leaf)
        step = min(_ENTRIES_AT_ONCE // self._layers.coordinates**2, 512)
        for start in range(0, len(leaves), step):
            part = leaves[start : start + step]
            forms = _Forms(self._layers, self._terms, batch.lower[part], batch.upper[part])
            fits[part], margin[part] = forms.fits, self._margin(forms, subdomains[part])
        return fits, margin, [batch.select(~is_leaf)._replace(origin="box")]

    def _margin(self, forms: "_Forms", leaves: Integers) -> Floats:
        forest = self._forest
        total, a, square = forms.quadratic(forest.row[leaves].T)
        magnitude = np.vecdot(forest.row_magnitude[leaves], forms.output.size.T)
        total -= forest.limit[leaves] + OWN_ROUNDING * (magnitude + forest.limit_magnitude[leaves])
        scale = np.abs(square).sum(axis=2)
        scaled = square / np.sqrt(scale)[:, :, None] / np.sqrt(scale)[:, None]
        # Where Q itself is not finite, neither is `scale`, and so the leaf fails.
        least = np.linalg.eigvalsh(np.where(np.isfinite(scaled), scaled, 0))[:, :1]
        shift, point = np.maximum(OWN_ROUNDING - least, 0) * scale, forest.trees.tangent[leaves]
        pull = np.vecdot(square, point[:, None]) + shift * point
        return finite_or_lowest(total - (shift + point * pull + np.abs(a + 2 * pull)).sum(axis=1))


class _Forms(Intervals):
    def __init__(
        self, layers: Layers, terms: dict[int, list[tuple[int, Floats]]], lower: Floats, upper: Floats
    ) -> None:
        super().__init__(layers, np.asfortranarray(lower), np.asfortranarray(upper))
        ends = np.cumsum([node.size for node in layers.nodes])
        self._own = [np.arange(end - node.size, end) for end, node in zip(ends, layers.nodes, strict=True)]
        self._radius = np.empty((ends[-1], len(lower)))
        self._forms: list[_Form] = []
        self._middle_and_drift: dict[int, tuple[Floats, Floats]] = {}
        none, radius = self._own[0][:0], (upper - lower).T / 2
        self._add((upper + lower).T / 2, self._blank(0, none), none, 0 * radius, radius)
        for index, node in enumerate(layers.nodes):
            if isinstance(node, Activation):
                self._activation(index, node)
            elif isinstance(node, Affine):
                self._affine(index, node, terms[index])
        self.output = self._forms[-1]

    def quadratic(self, row: Floats) -> tuple[Floats, Floats, Floats]:
        """(total, a, Q), batch first, such that the row times the output is at least total + a t + t Q t."""
        inputs, radius, batch = len(self._own[0]), self._radius, row.shape[1]
        slopes = np.zeros(radius.shape)
        slopes[self.output.symbols] = np.einsum("nb,nsb->sb", row, self.output.coefficients)
        total = (row * self.output.center).sum(axis=0)
        # [batch, inputs, symbols]: Q, and then the terms that pair an input with another symbol.
        paired = np.zeros((batch, inputs, len(radius)))
        for index, (middle, drift) in self._middle_and_drift.items():
            node, k = self.layers.activations[index], slopes[self._own[index]]
            slopes[self._own[index]] = 0
            argument, is_square = self._forms[node.source], node.function == "square"
            share = 1 if is_square else 0.5
            other = np.roll(np.arange(node.size), 0 if is_square else node.size // 2)
            scaled = argument.coefficients * radius[argument.symbols]
            count = np.count_nonzero(argument.symbols < inputs)  # all of them, or none
            rest = np.abs(scaled[:, count:]).sum(axis=1)
            left = np.ascontiguousarray((share * k[:, None] * scaled[:, :count]).T)
            paired[:, :count, argument.symbols] += left @ np.ascontiguousarray(
                scaled[other].transpose(2, 0, 1)
            )
            total += (
                share * rest * rest[other] * (np.minimum(k, 0) if is_square else -np.abs(k))
                - k * (share * argument.center * argument.center[other] + middle)
                - np.abs(k) * (drift + OWN_ROUNDING * argument.size * argument.size[other])
            ).sum(axis=0)
        slopes *= radius
        total -= np.abs(slopes[inputs:]).sum(axis=0) + 2 * np.abs(paired[:, :, inputs:]).sum(axis=(1, 2))
        square = paired[:, :, :inputs]
        return total, slopes[:inputs].T, (square + square.swapaxes(1, 2)) / 2

    def _blank(self, index: int, inherited: Integers) -> Floats:
        """A node's coefficients: 1 on each coordinate's own symbol, and 0 so far on the `inherited` ones."""
        size = len(self._own[index])
        coefficients = np.zeros((size, len(inherited) + size, self._radius.shape[1]))
        coefficients[np.arange(size), len(inherited) + np.arange(size)] = 1
        return coefficients

    def _add(
        self, center: Floats, coefficients: Floats, inherited: Integers, spread: Floats, radius: Floats
    ) -> None:
        own = self._own[len(self._forms)]
        self._radius[own] = radius
        self._forms.append(_Form(center, coefficients, np.concatenate([inherited, own]), spread + radius))

    def _affine(self, index: int, node: Affine, terms: list[tuple[int, Floats]]) -> None:
        self.add_affine(index, node)
        noise = self.rounding_error[index].T
        center, size = 0 * noise + node.bias[:, None], node.bias_magnitude[:, None]
        symbols = np.unique(np.concatenate([self._own[0][:0], *(self._forms[at].symbols for at, _ in terms)]))
        coefficients = self._blank(index, symbols)
        for at, weight in terms:
            source = self._forms[at]
            center, size = center + weight @ source.center, size + np.abs(weight) @ source.size
            part = (weight @ source.coefficients.reshape(weight.shape[1], -1)).reshape(
                node.size, -1, len(noise.T)
            )
            places = np.searchsorted(symbols, source.symbols)
            # Slices are far quicker than a list of places.
            starts = np.flatnonzero(np.diff(places, prepend=-2) > 1).tolist()
            for start, end in zip(starts, [*starts[1:], len(places)], strict=True):
                coefficients[:, places[start] : places[start] + end - start] += part[:, start:end]
        spread = np.einsum("nsb,sb->nb", np.abs(coefficients[:, : len(symbols)]), self._radius[symbols])
        self._add(center, coefficients, symbols, spread, noise + _FORM_ROUNDING * size)
        spread = self._forms[index].spread
        self.intersect(index, (center - spread).T, (center + spread).T)

    def _activation(self, index: int, node: Activation) -> None:
        self.add_activation(index, node)
        source, interval = self._forms[node.source], self.intervals[node.source]
        if node.function in ("square", "product"):
            slope = 2 * source.center.T if node.function == "square" else activations.partner(source.center.T)
        else:
            slope = activations.upper_slope(node.function, *interval)
        below, above = (each.T for each in activations.offsets(node.function, slope, *interval))
        slope, middle = slope.T, (above + below) / 2
        size = np.abs(slope) * source.size + np.abs(above) + np.abs(below)
        drift = self.rounding_error[index].T + _FORM_ROUNDING * size
        if node.function in ("square", "product"):
            self._middle_and_drift[index] = middle, drift
        coefficients = self._blank(index, source.symbols)
        np.multiply(slope[:, None], source.coefficients, out=coefficients[:, : len(source.symbols)])
        spread, radius = np.abs(slope) * source.spread, (above - below) / 2 + drift
        self._add(slope * source.center + middle, coefficients, source.symbols, spread, radius)
