"""By how much each refutation holds. Workers run this arithmetic, and `refute.py` judges the result."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from reinproof_spec.arrays import Booleans, Floats, Integers
from reinproof_spec.graph.nodes import Graph
from reinproof_verify.bounds import activations
from reinproof_verify.bounds.proofs import Refutation
from reinproof_verify.bounds.regions import Regions
from reinproof_verify.bounds.relaxation import OWN_ROUNDING, Interval, Layers, Relaxation, finite_or_lowest
from reinproof_verify.bounds.rows import dense


@dataclass(frozen=True, eq=False)
class Property:
    """No input in the region gives outputs y with `rows @ y <= limits`, as the refutation claims to show."""

    name: str
    region: Regions  # properties that share this object share one pass of bounds
    rows: Floats
    limits: Floats
    refutation: Refutation


class Margins(NamedTuple):
    """An entry for each subdomain, or whole property. A margin is infinite where there is nothing to show."""

    owner: Integers  # the number of the property
    subdomain: Integers
    fits: Booleans
    margin: Floats


def find_margins(graph: Graph, properties: Sequence[Property]) -> Margins:
    layers, groups, found = Layers(graph), dict[tuple[int, bool], list[int]](), []
    for index, prop in enumerate(properties):
        groups.setdefault((prop.refutation.method, prop.refutation.subdomains is None), []).append(index)
    with np.errstate(all="ignore"):
        for (method, whole), indices in groups.items():
            group = [properties[index] for index in indices]
            parts = _whole(layers, method, group) if whole else _Forest(layers, method, group).margins()
            found += [part._replace(owner=np.array(indices)[part.owner]) for part in parts]
    return Margins(*map(np.concatenate, zip(*found, strict=True)))


def _whole(layers: Layers, method: int, properties: Sequence[Property]) -> Iterator[Margins]:
    """A property without subdomains holds if one of its rows always exceeds its limit."""
    sharing: dict[Regions, list[int]] = {}
    for index, prop in enumerate(properties):
        sharing.setdefault(prop.region, []).append(index)
    distinct = list(sharing)
    for start in range(0, len(distinct), layers.batch):
        regions = distinct[start : start + layers.batch]
        indices, region_of = np.array([(i, at) for at, each in enumerate(regions) for i in sharing[each]]).T
        batch = [properties[index] for index in indices]
        property_of = np.repeat(np.arange(len(batch)), [len(each.limits) for each in batch])
        rows, owners = np.concatenate([each.rows for each in batch]), region_of[property_of]
        bounds = Relaxation(layers, Regions.join(regions), substitutes=method == 1)
        least = np.maximum(bounds.least(layers.output, rows, owners), bounds.least_by_intervals(rows, owners))
        margin = np.full(len(batch), -np.inf)
        np.maximum.at(margin, property_of, least - np.concatenate([each.limits for each in batch]))
        yield Margins(indices, np.zeros(len(batch), int), bounds.fits[region_of], margin)


class _Batch(NamedTuple):
    subdomains: Integers
    regions: Regions
    inherited: Mapping[int, Interval]  # empty for roots


class _Forest:
    """The subdomains of several refutations, numbered together so that they are bounded in batches.

    With weights w >= 0, an input that meets the constraints has w (rows @ y - limits) <= 0. Within a
    subdomain it also has m (value - end) <= 0 for each multiplier m. A positive lower bound on the sum
    refutes the subdomain.
    """

    def __init__(self, layers: Layers, method: int, properties: Sequence[Property]) -> None:
        self.layers, self.method = layers, method
        self.regions = Regions.join([each.region for each in properties])
        trees = [(q, q.refutation.subdomains) for q in properties if q.refutation.subdomains]
        self.owner = np.repeat(np.arange(len(trees)), [len(tree.children) for _, tree in trees])
        self.roots = np.searchsorted(self.owner, np.arange(len(trees)))
        self.children = np.concatenate([tree.children for _, tree in trees])
        self.first_child = self.children.cumsum() - self.children + self.owner + 1
        self.split_neuron = np.concatenate([tree.split_neuron for _, tree in trees])
        self.split_point = np.concatenate([tree.split_point for _, tree in trees])
        self.slopes = sparse.vstack([tree.slopes for _, tree in trees], format="csr")
        self.multipliers = sparse.vstack([tree.multipliers for _, tree in trees], format="csr")
        self.row = np.concatenate([tree.weights @ q.rows for q, tree in trees])
        self.row_magnitude = np.concatenate([tree.weights @ np.abs(q.rows) for q, tree in trees])
        self.limit = np.concatenate(
            [tree.weights @ (q.limits + OWN_ROUNDING * np.abs(q.limits)) for q, tree in trees]
        )

    def margins(self) -> Iterator[Margins]:
        # Depth first over batches, so that memory follows a tree's depth and not its width.
        waiting = self._batches(self.roots, self.regions, {})
        while waiting:
            subdomains, regions, inherited = waiting.pop()
            substitutes = self.method == 2 or (self.method == 1 and not inherited)
            bounds = Relaxation(self.layers, regions, substitutes, inherited)
            a, d = self._linear_form(subdomains, bounds)
            values = {0, *(node.source for node in self.layers.activations.values())}
            intervals = {index: bounds.intervals[index] for index in values}
            empty = np.any([(lower > upper).any(axis=1) for lower, upper in intervals.values()], axis=0)
            margin = finite_or_lowest(regions.least(a, np.arange(len(subdomains))) + d)
            margin[self.children[subdomains] > 0] = np.inf
            margin[empty] = np.inf if inherited else -np.inf  # a root cannot be empty
            prop = self.owner[subdomains]
            yield Margins(prop, subdomains - self.roots[prop], bounds.fits | empty, margin)
            if self.method == 2:
                regions = regions.with_cut(a, d)
                intervals[0] = regions.lower, regions.upper
            waiting += self._children(subdomains, self.children[subdomains] * ~empty, regions, intervals)

    def _linear_form(self, subdomains: Integers, bounds: Relaxation) -> tuple[Floats, Floats]:
        output = self.layers.output
        steps, multipliers = self.slopes[subdomains].toarray() - 1, self.multipliers[subdomains].toarray()
        seeds, lines = {output: self.row[subdomains]}, {}
        total, magnitude = (
            -self.limit[subdomains],
            np.vecdot(self.row_magnitude[subdomains], bounds.magnitude[output]),
        )
        for index, node in self.layers.activations.items():
            own, (lower, upper) = self.layers.neurons[index], bounds.intervals[node.source]
            lines[index] = activations.lines(
                node.function, lower, upper, bounds.rounding_error[index], steps[:, own]
            )
            multiplier = multipliers[:, own]
            seeds[node.source] = seeds.get(node.source, 0) + multiplier
            total -= np.vecdot(multiplier, np.where(multiplier > 0, upper, lower))
            magnitude += np.vecdot(np.abs(multiplier), bounds.magnitude[node.source])
        a, d = bounds.substitute(seeds, np.arange(len(subdomains)), lines)
        return dense(a), finite_or_lowest(d + total - OWN_ROUNDING * magnitude)

    def _children(
        self, subdomains: Integers, counts: Integers, regions: Regions, intervals: Mapping[int, Interval]
    ) -> list[_Batch]:
        parent = np.repeat(np.arange(len(subdomains)), counts)
        second = np.diff(parent, prepend=-1) == 0
        inherited = _select(intervals, parent)
        neuron, point = self.split_neuron[subdomains[parent]], self.split_point[subdomains[parent]]
        for index, own in self.layers.neurons.items():
            lower, upper = inherited[self.layers.activations[index].source if index else 0]
            for ends, chosen, narrow in (upper, ~second, np.minimum), (lower, second, np.maximum):
                child = np.flatnonzero(chosen & (own.start <= neuron) & (neuron < own.stop))
                narrow.at(ends, (child, neuron[child] - own.start), point[child])
        regions = regions.select(parent)
        regions = Regions(*inherited[0], regions.ball, regions.cut)
        return self._batches(self.first_child[subdomains[parent]] + second, regions, inherited)

    def _batches(
        self, subdomains: Integers, regions: Regions, inherited: Mapping[int, Interval]
    ) -> list[_Batch]:
        step = self.layers.batch
        parts = [
            np.arange(start, min(start + step, len(subdomains))) for start in range(0, len(subdomains), step)
        ]
        return [_Batch(subdomains[part], regions.select(part), _select(inherited, part)) for part in parts]


def _select(intervals: Mapping[int, Interval], chosen: Integers) -> dict[int, Interval]:
    return {index: (lower[chosen], upper[chosen]) for index, (lower, upper) in intervals.items()}
