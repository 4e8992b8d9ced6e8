"""Branch and bound, spent only where a path reaches an unsafe state.

To prove a goal, every known unsafe path that costs less must lose an edge. An edge is the harder to exclude
the nearer the goal is to the radius that forces it, so the cut of least total difficulty is chosen, and
proved in one batch.
"""

from collections import defaultdict

import numpy as np

from reinproof.bounds import Method
from reinproof.search.attack import Attacker
from reinproof.search.best_first import Search
from reinproof.search.exclusion import Excluder
from reinproof.search.forest import UNSAFE
from reinproof.search.radii import round_down
from reinproof_spec.arrays import Floats, Integers

# An edge's difficulty runs from 0, at the radius of the plain bound, to 1, at the radius that forces it.
# The pieces that it takes grow about as exp(GROWTH * difficulty).
GROWTH = 6.0
# An easier edge is raised past the goal to this difficulty, which costs little and saves a second proof.
EASY = 0.6
# Slopes and splits alone seldom multiply the radius of interval bounds by more than this. CROWN can.
_REACH_WITHOUT_CROWN = 2


class Refiner:
    def __init__(self, search: Search, excluder: Excluder, attacker: Attacker, batch_size: int) -> None:
        self._search, self._excluder, self._attacker = search, excluder, attacker
        self._batch_size = batch_size
        self._plain_radii: dict[int, float] = {}
        self._failures: dict[int, list[tuple[float, int]]] = defaultdict(list)  # radii and pieces

    def cut(self, start: int, goal: float, ceiling: float, pieces: int) -> bool:
        """Raise some edges to the goal, or learn that they resist. Say False if no cut is left to try."""
        edges = self._search.dangerous_edges(start, goal)
        if not len(edges):
            return False
        forced = self._attacker.radii_to_force(edges, goal, max(4 * goal, 1e-12))
        estimates = zip(edges.tolist(), self._search.estimates(edges).tolist(), strict=True)
        plain = np.array([self._plain_radii.setdefault(edge, estimate) for edge, estimate in estimates])
        hopeful = (forced > goal) & (self._failed_at(edges, pieces) > goal)
        plain = np.clip(plain, forced / 100, forced / 1.1)
        with np.errstate(invalid="ignore", divide="ignore"):
            difficulty = np.clip(np.log(goal / plain) / np.log(forced / plain), 0, 1)
            costs = np.where(hopeful, np.exp(GROWTH * difficulty), np.inf)
        chosen = self._cheapest_cut(start, edges, costs)
        if not len(chosen):
            return False
        # The hardest come first: if they resist, the others are not worth proving.
        chosen = chosen[np.argsort(-difficulty[chosen], kind="stable")][: self._batch_size]
        edges, plain, forced = edges[chosen], plain[chosen], forced[chosen]
        further = np.clip(round_down(plain * (forced / plain) ** EASY), goal, ceiling)
        method = "crown" if goal > _REACH_WITHOUT_CROWN * plain.min() else self._excluder.method
        self._raise(edges, np.where(further < self._failed_at(edges, 0), further, goal), pieces, method)
        return True

    def _failed_at(self, edges: Integers, pieces: int) -> Floats:
        """The least radius at which each edge has resisted at least so many pieces."""
        failures = (self._failures.get(edge, ()) for edge in edges.tolist())
        return np.array(
            [min((at for at, given in tries if given >= pieces), default=np.inf) for tries in failures]
        )

    def _cheapest_cut(self, start: int, edges: Integers, costs: Floats) -> Integers:
        """Places in `edges` that meet every unsafe path, or none if all such sets cost infinitely much.

        An edge is cut if that is cheaper than cutting everything below it. `edges` is in order of depth.
        """
        forest = self._search.forest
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

    def _raise(self, edges: Integers, radii: Floats, pieces: int, method: Method) -> None:
        outcomes = self._excluder.refine(edges, radii, pieces, method)
        proved = np.array([outcome.refutation is not None for outcome in outcomes])
        self._search.exclude(edges[proved], radii[proved])
        for edge, radius, outcome in zip(edges.tolist(), radii.tolist(), outcomes, strict=True):
            if outcome.refutation is None:
                self._failures[edge].append((radius, pieces))
            if outcome.candidate is not None:
                self._attacker.learn(edge, radius, outcome.candidate.cpu().numpy())
