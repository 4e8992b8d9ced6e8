"""The one reader of safety evidence (docs/format/safety.md), for the verifier's rules and for reports.

It checks the evidence's form, and nothing that needs a simulator or a model. The reasons for a tree's
exclusions do need the model, so `exclusions.py` reads them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np

from reinproof_spec.arrays import Array, Floats, Integers
from reinproof_spec.errors import InputError
from reinproof_spec.language.spec import SafetyQuery, Spec
from reinproof_spec.language.status import Status
from reinproof_spec.limits import MAX_TREE_NODES
from reinproof_verify.answers import require, require_each
from reinproof_verify.claim import Evidence
from reinproof_verify.columns import UNSIGNED, Columns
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

    def leaf_depths(self) -> list[int]:
        """The steps at which paths end, in order."""
        return sorted(set((self.depths[(self.edges == LEAF).any(axis=1)] + 1).tolist()))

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
    """A path to the first failure of its run. `perturbed_frame` gives what the policy saw at each step."""

    radius: float
    actions: tuple[int, ...]
    scales: Floats  # [steps]; 0 where the observation is not perturbed
    offsets: Array  # [steps, size of an observation]
    failure: Status = Status.UNSAFE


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
    return take_starts(Columns(evidence), spec)


def take_starts(
    columns: Columns, spec: Spec, action_count: int | None = None, frame_size: int | None = None
) -> list[StartEvidence]:
    """The two sizes are the simulator's. Where they are not given, the columns' lengths imply them."""
    query = cast(SafetyQuery, spec.query)
    seeds = start_seeds(query)
    radii = columns.take("tree.radius", "f64", len(seeds))
    trees = _take_trees(columns, seeds, radii, query.horizon, action_count)
    limits = _take_limits(columns, len(seeds))
    counterexamples = _take_counterexamples(columns, seeds, query.horizon, action_count, frame_size)
    if spec.format_version > 1:
        counterexamples = _with_failures(columns, counterexamples)
    return list(map(StartEvidence, seeds, map(_optional, radii), trees, limits, counterexamples))


def _take_trees(
    columns: Columns, seeds: Sequence[int], radii: Floats, horizon: int, action_count: int | None
) -> list[Tree | None]:
    counts = columns.take("tree.nodes", UNSIGNED, len(seeds))
    require_each(
        np.where(counts > 0, radii >= 0, radii == -1),
        lambda i: f"seed {seeds[i]}: a tree of {counts[i]} nodes cannot have radius {radii[i]}",
    )
    total = int(counts.sum())
    require(total <= MAX_TREE_NODES, f"the trees have {total:,} nodes, and the limit is {MAX_TREE_NODES:,}")
    edges = columns.take_rows("tree.edge", "u8", total, action_count)
    require_each(edges <= MERGED, lambda i: f"an edge has the unknown code {edges[i].max()}")
    by_start = _split(edges, counts)
    merge_counts = np.array([(codes == MERGED).sum() for codes in by_start])
    merges = _split(columns.take("tree.merge", UNSIGNED, int(merge_counts.sum())), merge_counts)
    trees = [
        Tree(codes, joined) if len(codes) else None for codes, joined in zip(by_start, merges, strict=True)
    ]
    for seed, tree in zip(seeds, trees, strict=True):
        if tree:
            _require_breadth_first(f"seed {seed}", tree, horizon)
    return trees


def _require_breadth_first(name: str, tree: Tree, horizon: int) -> None:
    edges, count = tree.edges, len(tree.edges)
    parents = np.nonzero(edges == INNER)[0]
    reached = len(parents) + 1
    require(reached == count, f"{name}: the edges lead to {reached} inner nodes, but {count} are listed")
    require_each(parents < np.arange(1, count), lambda i: f"{name}: no earlier node leads to node {i + 1}")
    require_each((edges != EXCLUDED).any(axis=1), lambda i: f"{name}: every action at node {i} is excluded")
    deepest = tree.depths[-1]
    require(deepest < horizon, f"{name}: an inner node has depth {deepest}, and the horizon is {horizon}")

    source, target = np.nonzero(edges == MERGED)[0], tree.merges
    numbered = (edges == INNER).cumsum().reshape(edges.shape)
    require_each(
        target <= numbered[edges == MERGED],
        lambda i: f"{name}: node {source[i]} merges into node {target[i]}, which is not yet numbered",
    )
    own, joined = tree.depths[source] + 1, tree.depths[target]
    require_each(own == joined, lambda i: f"{name}: a false merge: depth {own[i]} joins depth {joined[i]}")


def _take_limits(columns: Columns, count: int) -> list[LimitingPath | None]:
    """No claim rests on these, which are there for reports."""
    lengths = columns.take("limit.length", UNSIGNED, count)
    actions = _split(columns.take("limit.action", UNSIGNED, int(lengths.sum())), lengths)
    radii = _split(columns.take("limit.radius", "f64", int(lengths.sum())), lengths)
    return [
        LimitingPath(tuple(path.tolist()), tuple(map(_optional, reach))) if len(path) else None
        for path, reach in zip(actions, radii, strict=True)
    ]


def _take_counterexamples(
    columns: Columns, seeds: Sequence[int], horizon: int, action_count: int | None, frame_size: int | None
) -> list[Counterexample | None]:
    radii = columns.take("attack.radius", "f64", len(seeds))
    lengths = columns.take("attack.length", UNSIGNED, len(seeds))
    require_each(
        np.where(radii == -1, lengths == 0, (radii >= 0) & (lengths <= horizon)),
        lambda i: (
            f"seed {seeds[i]}: within a horizon of {horizon}, "
            f"no counterexample has radius {radii[i]} and {lengths[i]} steps"
        ),
    )
    actions, limit = columns.take("attack.action", UNSIGNED, int(lengths.sum())), action_count or np.inf
    require_each(actions < limit, lambda i: f"a counterexample takes action {actions[i]}, of {limit}")
    scales = columns.take("attack.scale", "f64", len(actions))
    require_each(scales >= 0, lambda i: f"a counterexample has the negative scale {scales[i]}")
    stored = columns.take_rows("attack.offset", "i8 f32", int((scales > 0).sum()), frame_size)
    offsets = np.zeros((len(actions), stored.shape[1]), stored.dtype)
    offsets[scales > 0] = stored
    by_start = (_split(column, lengths) for column in (actions, scales, offsets))
    return [
        Counterexample(float(radius), tuple(path.tolist()), units, steps) if radius >= 0 else None
        for radius, path, units, steps in zip(radii, *by_start, strict=True)
    ]


def _with_failures(columns: Columns, paths: Sequence[Counterexample | None]) -> list[Counterexample | None]:
    codes = columns.take("attack.failure", "u8", sum(path is not None for path in paths))
    require_each(codes < Status.DONE, lambda i: f"a counterexample has the unknown failure {codes[i]}")
    failures = map(Status, codes.tolist())
    return [path and replace(path, failure=next(failures)) for path in paths]


def _split(column: Array, lengths: Integers) -> list[Array]:
    return np.split(column, lengths.cumsum()[:-1])


def _optional(radius: float) -> float | None:
    return float(radius) if radius >= 0 else None
