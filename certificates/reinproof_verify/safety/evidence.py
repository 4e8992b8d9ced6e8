"""Safety evidence as values, read from the columns of docs/format/safety.md.

The reasons for a tree's exclusions are not here: they belong to the oracle that made them.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from reinproof_spec.arrays import Array, Floats, Integers
from reinproof_spec.errors import InputError
from reinproof_spec.language.spec import SafetyQuery, Spec
from reinproof_verify.claim import Evidence
from reinproof_verify.safety.starts import start_seeds

EXCLUDED, INNER, LEAF, MERGED = range(4)


@dataclass(frozen=True, eq=False)
class Tree:
    """Inner nodes in breadth-first order, with a code for each action. Node 0 is the start."""

    edges: Array  # [inner nodes, actions]
    merges: Integers  # the node that each MERGED edge joins

    @cached_property
    def children(self) -> Integers:
        """The inner node to which each edge leads, or -1."""
        children = np.full(self.edges.shape, -1)
        children[self.edges == INNER] = np.arange(1, len(self.edges))
        children[self.edges == MERGED] = self.merges
        return children

    @cached_property
    def parents(self) -> list[tuple[int, int]]:
        """The node and the action that lead to node 1, node 2 and so on."""
        return [(node, action) for node, action in np.argwhere(self.edges == INNER).tolist()]

    @cached_property
    def depths(self) -> Integers:
        depths = [0]
        for parent, _ in self.parents:
            depths.append(depths[parent] + 1)
        return np.array(depths)

    def path(self, node: int) -> tuple[int, ...]:
        """The actions that lead from the start to an inner node."""
        actions = []
        while node:
            node, action = self.parents[node - 1]
            actions.append(action)
        return tuple(reversed(actions))

    def exclusions(self) -> list[tuple[int, int]]:
        """Each inner node and action that a bound excludes, in the order of the `exclusion.reason` column."""
        return [(node, action) for node, action in np.argwhere(self.edges == EXCLUDED).tolist()]


@dataclass(frozen=True, eq=False)
class Counterexample:
    """A path to an unsafe state. `Threat.frame` gives what the policy saw at each step."""

    radius: float
    actions: tuple[int, ...]
    scales: Floats  # [steps]; 0 where the observation is not perturbed
    offsets: Array  # [steps, size of an observation]


@dataclass(frozen=True)
class LimitingPath:
    """The unsafe path that holds a radius down, and the largest radius at which each action was excluded."""

    actions: tuple[int, ...]
    radii: tuple[float | None, ...]


@dataclass(frozen=True, eq=False)
class StartEvidence:
    seed: int
    radius: float | None = None
    tree: Tree | None = None
    limit: LimitingPath | None = None
    counterexample: Counterexample | None = None

    @property
    def attack_radius(self) -> float | None:
        return self.counterexample.radius if self.counterexample else None

    def is_proved(self, requirement: float) -> bool:
        return self.radius is not None and self.radius >= requirement

    def is_broken(self, requirement: float) -> bool:
        return self.attack_radius is not None and self.attack_radius <= requirement


def read_starts(spec: Spec, evidence: Evidence) -> list[StartEvidence]:
    """What a certificate holds for each start. Only its form is checked: this is no verification."""
    if not isinstance(spec.query, SafetyQuery):
        raise InputError("the certificate's spec has no safety query")
    seeds = start_seeds(spec.query)
    radii = _column(evidence, "tree.radius", "f", len(seeds))
    parts = _read_trees(evidence, len(seeds)), _read_limits(evidence, len(seeds))
    attacks = _read_counterexamples(evidence, len(seeds))
    return [
        StartEvidence(seed, _optional(radius), tree, limit, attack)
        for seed, radius, tree, limit, attack in zip(seeds, radii, *parts, attacks, strict=True)
    ]


def _read_trees(evidence: Evidence, count: int) -> list[Tree | None]:
    sizes = _column(evidence, "tree.nodes", "u", count)
    edges = _as_rows(evidence, "tree.edge", "u", int(sizes.sum()))
    by_start = _split(edges, sizes)
    merge_counts = np.array([(codes == MERGED).sum() for codes in by_start])
    merges = _split(_column(evidence, "tree.merge", "u", int(merge_counts.sum())), merge_counts)
    trees: list[Tree | None] = []
    for codes, joined in zip(by_start, merges, strict=True):
        parents = np.nonzero(codes == INNER)[0]
        if len(codes) and (
            len(parents) != len(codes) - 1
            or (parents > np.arange(len(parents))).any()
            or (joined >= len(codes)).any()
            or (codes > MERGED).any()
        ):
            raise InputError("the certificate's column tree.edge does not describe a tree")
        trees.append(Tree(codes, joined.astype(np.int64)) if len(codes) else None)
    return trees


def _read_limits(evidence: Evidence, count: int) -> list[LimitingPath | None]:
    lengths = _column(evidence, "limit.length", "u", count)
    actions = _split(_column(evidence, "limit.action", "u", int(lengths.sum())), lengths)
    radii = _split(_column(evidence, "limit.radius", "f", int(lengths.sum())), lengths)
    return [
        LimitingPath(tuple(path.tolist()), tuple(map(_optional, reach))) if len(path) else None
        for path, reach in zip(actions, radii, strict=True)
    ]


def _read_counterexamples(evidence: Evidence, count: int) -> list[Counterexample | None]:
    radii = _column(evidence, "attack.radius", "f", count)
    lengths = _column(evidence, "attack.length", "u", count)
    actions = _column(evidence, "attack.action", "u", int(lengths.sum()))
    scales = _column(evidence, "attack.scale", "f", len(actions))
    stored = _as_rows(evidence, "attack.offset", "if", int((scales > 0).sum()))
    offsets = np.zeros((len(actions), stored.shape[1]), stored.dtype)
    offsets[scales > 0] = stored
    by_start = (_split(column, lengths) for column in (actions, scales, offsets))
    return [
        Counterexample(float(radius), tuple(path.tolist()), units, steps) if radius >= 0 else None
        for radius, path, units, steps in zip(radii, *by_start, strict=True)
    ]


def _column(evidence: Evidence, name: str, kinds: str, length: int | None = None) -> Array:
    column = evidence.get(name)
    if (
        column is None
        or column.ndim != 1
        or column.dtype.kind not in kinds
        or length not in (None, len(column))
    ):
        raise InputError(f"the certificate's column {name} is missing, or has the wrong type or length")
    return column


def _as_rows(evidence: Evidence, name: str, kinds: str, rows: int) -> Array:
    """A column cut into so many equal rows, whose width only the simulator could tell."""
    width = max(1, len(_column(evidence, name, kinds)) // max(rows, 1))
    return _column(evidence, name, kinds, rows * width).reshape(rows, width)


def _split(column: Array, lengths: Array) -> list[Array]:
    return np.split(column, np.cumsum(lengths, dtype=np.int64)[:-1])


def _optional(radius: float) -> float | None:
    return float(radius) if radius >= 0 else None
