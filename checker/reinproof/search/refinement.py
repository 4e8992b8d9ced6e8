"""Branch and bound, spent only where a path reaches an unsafe state.

To prove a goal, every known unsafe path that costs less must have one of its edges excluded: those edges are
a cut. An edge is harder to exclude when the goal is nearer the radius that forces it, so the cut of least
total difficulty is chosen, and proved in one batch.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from reinproof.bounds import Method
from reinproof.search.bound_oracle import BoundOracle
from reinproof.search.forest import UNSAFE, Forest
from reinproof.search.radii import round_down
from reinproof_spec.arrays import Floats, Integers

# An edge's difficulty runs from 0, at the radius of the plain bound, to 1, at the radius that forces it.
# The subdomains that it takes grow about as exp(_GROWTH * difficulty).
_GROWTH = 6.0
# An easier edge is proved beyond the goal, up to this difficulty. That costs little and saves a later proof.
_EASY = 0.6
# Slopes and splits alone seldom multiply the radius of interval bounds by more than this. CROWN can.
_REACH_WITHOUT_CROWN = 2


class Candidates(NamedTuple):
    """The edges of one start's unsafe paths, in order of depth."""

    start: int
    edges: Integers
    plain_radii: Floats  # about where the plain bound stops excluding each
    forcing_radii: Floats  # about where an attack can force each


class Refinement(NamedTuple):
    """What branch and bound found on a cut."""

    excluded: Integers
    radii: Floats  # at which those edges are now excluded
    witnesses: list[tuple[int, float, Floats]]  # an edge, a radius, and an input of the scorer that gives it


class Refiner:
    """Chooses cuts and tries to prove them. It remembers its failures, and changes no search."""

    def __init__(self, forest: Forest, bounds: BoundOracle, batch_size: int) -> None:
        self._forest, self._bounds, self._batch_size = forest, bounds, batch_size
        self._plain_radii: dict[int, float] = {}  # by edge, as first estimated: refining moves the estimate
        self._failures: dict[int, list[tuple[float, int]]] = defaultdict(list)  # radii and subdomains

    def cut(self, candidates: Candidates, goal: float, ceiling: float, subdomains: int) -> Refinement | None:
        """Try to exclude a cut's edges, at the goal or up to the ceiling. None if no cut is left to try."""
        start, edges, forced = candidates.start, candidates.edges, candidates.forcing_radii
        estimates = zip(edges.tolist(), candidates.plain_radii.tolist(), strict=True)
        plain = np.array([self._plain_radii.setdefault(edge, estimate) for edge, estimate in estimates])
        feasible = (forced > goal) & (self._failed_at(edges, subdomains) > goal)
        plain = np.clip(plain, forced / 100, forced / 1.1)
        with np.errstate(invalid="ignore", divide="ignore"):
            difficulty = np.clip(np.log(goal / plain) / np.log(forced / plain), 0, 1)
            costs = np.where(feasible, np.exp(_GROWTH * difficulty), np.inf)
        chosen = self._cheapest_cut(start, edges, costs)
        if not len(chosen):
            return None
        # The hardest come first: if they fail, the others are not worth proving.
        chosen = chosen[np.argsort(-difficulty[chosen], kind="stable")][: self._batch_size]
        edges, plain, forced = edges[chosen], plain[chosen], forced[chosen]
        further = np.clip(round_down(plain * (forced / plain) ** _EASY), goal, ceiling)
        method = "crown" if goal > _REACH_WITHOUT_CROWN * plain.min() else self._bounds.method
        radii = np.where(further < self._failed_at(edges, 0), further, goal)
        return self._branch_and_bound(edges, radii, subdomains, method)

    def _failed_at(self, edges: Integers, subdomains: int) -> Floats:
        """The least radius at which each edge has failed with at least this many subdomains."""
        failures = (self._failures.get(edge, ()) for edge in edges.tolist())
        return np.array(
            [min((at for at, given in tries if given >= subdomains), default=np.inf) for tries in failures]
        )

    def _cheapest_cut(self, start: int, edges: Integers, costs: Floats) -> Integers:
        """The positions in `edges` of the cheapest cut, or none if every cut's cost is infinite.

        An edge is cut if that is cheaper than cutting everything below it. `edges` is in order of depth.
        """
        forest = self._forest
        parents, children = (edges // forest.actions).tolist(), forest.child[edges].tolist()
        below: dict[int, float] = defaultdict(float, {UNSAFE: np.inf})
        for place in reversed(range(len(edges))):
            below[parents[place]] += min(costs[place], below[children[place]])
        reached, chosen = {int(forest.roots[start])}, []
        if below[int(forest.roots[start])] < np.inf:
            for place, (parent, child) in enumerate(zip(parents, children, strict=True)):
                if parent in reached and costs[place] <= below[child]:
                    chosen.append(place)
                elif parent in reached:
                    reached.add(child)
        return np.array(chosen, np.int64)

    def _branch_and_bound(
        self, edges: Integers, radii: Floats, subdomains: int, method: Method
    ) -> Refinement:
        decisions = self._bounds.refine(edges, radii, subdomains, method)
        proved = np.array([decision.refutation is not None for decision in decisions])
        witnesses = []
        for edge, radius, decision in zip(edges.tolist(), radii.tolist(), decisions, strict=True):
            if decision.refutation is None:
                self._failures[edge].append((radius, subdomains))
            if decision.candidate is not None:
                witnesses.append((edge, radius, decision.candidate.cpu().numpy()))
        return Refinement(edges[proved], radii[proved], witnesses)
