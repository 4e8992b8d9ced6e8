"""By how much each refutation holds. This is the arithmetic that workers run, and it judges nothing."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from reinproof_spec.arrays import Booleans, Floats, Integers
from reinproof_spec.graph.nodes import Graph
from reinproof_verify.bounds import curves
from reinproof_verify.bounds.proofs import Refutation
from reinproof_verify.bounds.regions import Regions
from reinproof_verify.bounds.relaxation import OWN_ROUNDING, Interval, Layers, Relaxation, finite_or_nothing
from reinproof_verify.bounds.rows import dense


@dataclass(frozen=True, eq=False)
class Property:
    """Has some input of the one region outputs with `rows @ y <= limits`? The refutation says no."""

    name: str
    region: Regions  # questions that share this object share one pass of bounds
    rows: Floats
    limits: Floats
    refutation: Refutation


class Margins(NamedTuple):
    """An entry for each piece, or whole question. A margin is infinite where there is nothing to show."""

    question: Integers
    piece: Integers
    fits: Booleans
    margin: Floats


def find_margins(graph: Graph, questions: Sequence[Property]) -> Margins:
    layers, groups, found = Layers(graph), dict[tuple[int, bool], list[int]](), []
    for index, question in enumerate(questions):
        groups.setdefault((question.refutation.method, question.refutation.pieces is None), []).append(index)
    with np.errstate(all="ignore"):
        for (method, whole), indices in groups.items():
            group = [questions[index] for index in indices]
            parts = _whole(layers, method, group) if whole else _Forest(layers, method, group).margins()
            found += [part._replace(question=np.array(indices)[part.question]) for part in parts]
    return Margins(*map(np.concatenate, zip(*found, strict=True)))


def _whole(layers: Layers, method: int, questions: Sequence[Property]) -> Iterator[Margins]:
    """A question without pieces is refuted if one of its rows always exceeds its limit."""
    sharing: dict[Regions, list[int]] = {}
    for index, question in enumerate(questions):
        sharing.setdefault(question.region, []).append(index)
    distinct = list(sharing)
    for start in range(0, len(distinct), layers.batch):
        regions = distinct[start : start + layers.batch]
        indices, region_of = np.array([(i, at) for at, each in enumerate(regions) for i in sharing[each]]).T
        batch = [questions[index] for index in indices]
        question_of = np.repeat(np.arange(len(batch)), [len(each.limits) for each in batch])
        rows, owners = np.concatenate([each.rows for each in batch]), region_of[question_of]
        bounds = Relaxation(layers, Regions.join(regions), substitutes=method == 1)
        least = np.maximum(bounds.least(layers.output, rows, owners), bounds.least_by_intervals(rows, owners))
        margin = np.full(len(batch), -np.inf)
        np.maximum.at(margin, question_of, least - np.concatenate([each.limits for each in batch]))
        yield Margins(indices, np.zeros(len(batch), int), bounds.fits[region_of], margin)


class _Batch(NamedTuple):
    pieces: Integers
    regions: Regions
    inherited: Mapping[int, Interval]  # empty for roots


class _Forest:
    """The pieces of several refutations, numbered together so that they are bounded in batches.

    With weights w >= 0, an input that answers the question has w (rows @ y - limits) <= 0. Within a piece it
    also has m (value - end) <= 0 for each multiplier m. A positive lower bound on the sum refutes the piece.
    """

    def __init__(self, layers: Layers, method: int, questions: Sequence[Property]) -> None:
        self.layers, self.method = layers, method
        self.regions = Regions.join([each.region for each in questions])
        trees = [(q, q.refutation.pieces) for q in questions if q.refutation.pieces]
        self.question = np.repeat(np.arange(len(trees)), [len(tree.children) for _, tree in trees])
        self.roots = np.searchsorted(self.question, np.arange(len(trees)))
        self.children = np.concatenate([tree.children for _, tree in trees])
        self.first_child = self.children.cumsum() - self.children + self.question + 1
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
            pieces, regions, inherited = waiting.pop()
            substitutes = self.method == 2 or (self.method == 1 and not inherited)
            bounds = Relaxation(self.layers, regions, substitutes, inherited)
            a, d = self._linear_form(pieces, bounds)
            values = {0, *(node.source for node in self.layers.activations.values())}
            intervals = {index: bounds.intervals[index] for index in values}
            empty = np.any([(lower > upper).any(axis=1) for lower, upper in intervals.values()], axis=0)
            margin = finite_or_nothing(regions.least(a, np.arange(len(pieces))) + d)
            margin[self.children[pieces] > 0] = np.inf
            margin[empty] = np.inf if inherited else -np.inf  # a root has inputs, so it is never excused
            question = self.question[pieces]
            yield Margins(question, pieces - self.roots[question], bounds.fits | empty, margin)
            if self.method == 2:
                regions = regions.with_cut(a, d)
                intervals[0] = regions.lower, regions.upper
            waiting += self._children(pieces, self.children[pieces] * ~empty, regions, intervals)

    def _linear_form(self, pieces: Integers, bounds: Relaxation) -> tuple[Floats, Floats]:
        output = self.layers.output
        steps, multipliers = self.slopes[pieces].toarray() - 1, self.multipliers[pieces].toarray()
        seeds, lines = {output: self.row[pieces]}, {}
        total, magnitude = (
            -self.limit[pieces],
            np.vecdot(self.row_magnitude[pieces], bounds.magnitude[output]),
        )
        for index, node in self.layers.activations.items():
            own, (lower, upper) = self.layers.neurons[index], bounds.intervals[node.source]
            lines[index] = curves.lines(node.function, lower, upper, bounds.noise[index], steps[:, own])
            multiplier = multipliers[:, own]
            seeds[node.source] = seeds.get(node.source, 0) + multiplier
            total -= np.vecdot(multiplier, np.where(multiplier > 0, upper, lower))
            magnitude += np.vecdot(np.abs(multiplier), bounds.magnitude[node.source])
        a, d = bounds.substitute(seeds, np.arange(len(pieces)), lines)
        return dense(a), finite_or_nothing(d + total - OWN_ROUNDING * magnitude)

    def _children(
        self, pieces: Integers, counts: Integers, regions: Regions, intervals: Mapping[int, Interval]
    ) -> list[_Batch]:
        parent = np.repeat(np.arange(len(pieces)), counts)
        second = np.diff(parent, prepend=-1) == 0
        inherited = _select(intervals, parent)
        neuron, point = self.split_neuron[pieces[parent]], self.split_point[pieces[parent]]
        for index, own in self.layers.neurons.items():
            lower, upper = inherited[self.layers.activations[index].source if index else 0]
            for ends, chosen, narrow in (upper, ~second, np.minimum), (lower, second, np.maximum):
                child = np.flatnonzero(chosen & (own.start <= neuron) & (neuron < own.stop))
                narrow.at(ends, (child, neuron[child] - own.start), point[child])
        regions = regions.select(parent)
        regions = Regions(*inherited[0], regions.ball, regions.cut)
        return self._batches(self.first_child[pieces[parent]] + second, regions, inherited)

    def _batches(self, pieces: Integers, regions: Regions, inherited: Mapping[int, Interval]) -> list[_Batch]:
        step = self.layers.batch
        parts = [np.arange(start, min(start + step, len(pieces))) for start in range(0, len(pieces), step)]
        return [_Batch(pieces[part], regions.select(part), _select(inherited, part)) for part in parts]


def _select(intervals: Mapping[int, Interval], chosen: Integers) -> dict[int, Interval]:
    return {index: (lower[chosen], upper[chosen]) for index, (lower, upper) in intervals.items()}
