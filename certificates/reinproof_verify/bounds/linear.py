"""Subdomains of methods 0 to 2, which linear forms refute ("Subdomains" in docs/format/bounds.md).

Theorem. With weights w >= 0, an input that meets the constraints has w (rows @ y - limits) <= 0. Within a
subdomain it also has m (value - end) <= 0 for each multiplier m. A positive lower bound on the sum refutes
the subdomain.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from reinproof_spec.arrays import Booleans, Floats, Integers
from reinproof_verify.bounds import activations
from reinproof_verify.bounds.forest import Batch, Forest, Margins
from reinproof_verify.bounds.layers import Layers
from reinproof_verify.bounds.relaxation import OWN_ROUNDING, Relaxation, finite_or_lowest
from reinproof_verify.bounds.rows import Rows
from reinproof_verify.bounds.substitution import ActivationStep, substitute


class LinearCheck:
    def __init__(self, layers: Layers, forest: Forest, method: int) -> None:
        self._layers, self._forest, self._method = layers, forest, method
        self._inputs = count = layers.nodes[0].size
        self._columns = {0: slice(0, count)}  # where a Batch keeps the interval of each neuron's value
        for node in layers.activations.values():
            if node.source not in self._columns:
                self._columns[node.source] = slice(count, count := count + node.size)

    def margins(self) -> Iterator[Margins]:
        values = [0, *(node.source for node in self._layers.activations.values())]
        columns = np.r_[tuple(self._columns[index] for index in values)]
        return self._forest.margins(self._bound, columns, self._layers.batch)

    def _bound(self, batch: Batch) -> tuple[Booleans, Floats, Sequence[Batch]]:
        subdomains, trees, inputs = batch.subdomains, self._forest.trees, self._inputs
        inherits = batch.origin == "bounds"
        box = batch.lower[:, :inputs], batch.upper[:, :inputs]
        regions = self._forest.regions.select(self._forest.owner[subdomains])
        cut = (batch.cut[:, :-1], batch.cut[:, -1]) if batch.cut.size else None
        regions = replace(regions, lower=box[0], upper=box[1], cut=cut)
        inherited = {at: (batch.lower[:, own], batch.upper[:, own]) for at, own in self._columns.items()}
        substitutes = self._method == 2 or (self._method == 1 and batch.origin == "root")
        bounds = Relaxation(self._layers, regions, substitutes, inherited if inherits else {})
        lower, upper = (np.hstack([bounds.intervals[at][end] for at in self._columns]) for end in (0, 1))
        a, d = self._linear_form(subdomains, bounds)

        fits, empty = bounds.fits, (lower > upper).any(axis=1)
        has_children, neuron = trees.children[subdomains] > 0, trees.split_neuron[subdomains]
        unbounded = ~fits & (neuron >= 0) & (neuron < inputs) & (not inherits)
        margin = np.where(has_children, np.inf, finite_or_lowest(regions.least(a, np.arange(len(d))) + d))
        # Only a parent's magnitudes can rule out overflow in an empty subdomain.
        margin[empty & ~unbounded] = np.inf if inherits else -np.inf

        uncut = batch.cut[:, :0]
        boxes, passed = (
            Batch("box", subdomains, *box, uncut),
            Batch("bounds", subdomains, lower, upper, uncut),
        )
        if self._method == 2:
            shrunk = regions.with_cut(a, d)
            lower[:, :inputs], upper[:, :inputs] = shrunk.lower, shrunk.upper
            passed = passed._replace(cut=np.column_stack([a, d]))
        parents = boxes.select(unbounded), passed.select(has_children & fits & ~empty)
        return fits | empty | unbounded, margin, parents

    def _linear_form(self, subdomains: Integers, bounds: Relaxation) -> tuple[Floats, Floats]:
        layers, forest, owners = self._layers, self._forest, np.arange(len(subdomains))
        slopes, multipliers = forest.trees.slopes[subdomains], forest.trees.multipliers[subdomains]
        slope_steps = slopes.toarray() - 1 if slopes.nnz else None
        multipliers = multipliers.toarray() if multipliers.nnz else None
        seeds, steps, total = {layers.output: forest.row[subdomains]}, {}, -forest.limit[subdomains]
        magnitude = np.vecdot(forest.row_magnitude[subdomains], bounds.magnitude[layers.output])
        magnitude += forest.limit_magnitude[subdomains]
        for index, node in layers.activations.items():
            own, (lower, upper) = layers.neurons[index], bounds.intervals[node.source]
            if slope_steps is not None:
                noise = bounds.rounding_error[index]
                lines = activations.lines(node.function, lower, upper, noise, slope_steps[:, own])
                steps[index] = ActivationStep(node.source, lines)
            if multipliers is not None:
                multiplier = multipliers[:, own]
                seeds[node.source] = seeds.get(node.source, 0) + multiplier
                total -= np.vecdot(multiplier, np.where(multiplier > 0, upper, lower))
                magnitude += np.vecdot(np.abs(multiplier), bounds.magnitude[node.source])
        rows = {index: Rows(seed[None], owners) for index, seed in seeds.items()}
        a, d = substitute(bounds.steps | steps, rows)
        total = finite_or_lowest(d[0] + total - OWN_ROUNDING * magnitude)
        return a.dense()[0] if a else np.zeros((len(owners), self._inputs)), total
