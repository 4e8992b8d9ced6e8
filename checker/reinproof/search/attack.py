"""The search for counterexamples: the path to an unsafe state whose hardest step needs the least radius.

That is the proof's own problem with PGD in place of bounds, so it is a second best-first search on the same
forest. Where the tree is too wide for that, greedy walks go straight to the horizon. Each unsafe path that
either finds is handed to the back end's `PathAttacker`.
"""

from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from reinproof.search.best_first import PRECISION, BestFirstSearch
from reinproof.search.forest import UNSAFE, Forest
from reinproof.search.pgd_oracle import PgdOracle
from reinproof.search.protocols import AttackHints, PathAttacker
from reinproof.search.radii import NO_RADIUS, round_down
from reinproof_spec.arrays import Floats, Integers
from reinproof_verify.safety.evidence import Counterexample

_SLACK = 0.05
# A path is attacked only if it promises to take this share off the best radius so far.
_LEAST_GAIN = 0.005
# With a history, a path can need a larger radius than any of its steps does alone, so several are tried.
_MOST_PATHS = 6
_WALK_RADII = 4


class AttackSearch:
    """Keeps each start's smallest counterexample. A floor is a radius at which a start is proved safe."""

    def __init__(self, forest: Forest, oracle: PgdOracle, attacker: PathAttacker) -> None:
        self._forest, self._oracle, self._attacker = forest, oracle, attacker
        self._tried: dict[bytes, float] = {}  # each path, and the greatest ceiling that it was attacked with
        self._walked: set[tuple[int, float]] = set()  # starts and ceilings
        unsafe_start = Counterexample(0.0, (), np.zeros(0), np.zeros((0, 0), np.int8))
        self.counterexamples = [unsafe_start if root == UNSAFE else None for root in forest.roots]

    @property
    def radii(self) -> Floats:
        """The radius of each start's counterexample, or infinity."""
        return np.array([found.radius if found else np.inf for found in self.counterexamples])

    def improve(self, floors: Floats, ceilings: Floats, edge_budgets: Integers) -> None:
        """Look for smaller counterexamples between each start's floor and its ceiling.

        A start whose ceiling is `NO_RADIUS` is left alone.
        """
        starts = np.flatnonzero(ceilings >= 0).tolist()
        if not starts:
            return
        self._search.begin_at(floors)
        for _ in range(_MOST_PATHS):
            self._search.advance(self._goals(ceilings), edge_budgets, _SLACK)
            short = self._search.proved() < self._goals(ceilings)
            paths = {start: self._search.limiting_path(start) for start in starts if short[start]}
            for start, path in paths.items():
                if path is None:
                    self._bisect_with_walks(start, floors[start], ceilings[start])
                    continue
                self.force(start, path, floors[start], ceilings[start])
                goal = self._goals(ceilings)[start : start + 1]
                # If the path still looks the cheapest, its steps understate its radius: move on to another.
                if self._search.proved()[start] < goal:
                    self._search.exclude(path[-1:], goal)
            if all(path is None for path in paths.values()):
                break

    def force(self, start: int, path: Integers, floor: float, ceiling: float) -> bool:
        """Hand one unsafe path to the attacker. Returns whether that beat the start's counterexample."""
        if self.radii[start] == 0:
            return False
        ceiling = min(ceiling, self._radii_to_beat()[start])
        if self._tried.get(path.tobytes(), NO_RADIUS) >= ceiling or self._forest.run.should_stop():
            return False
        self._tried[path.tobytes()] = ceiling
        found = self._attack(path, float(floor), float(ceiling))
        self.counterexamples[start] = found or self.counterexamples[start]
        return found is not None

    def follow_policy(self, start: int) -> None:
        """Take the actions that the policy chooses with no attack, in case those end in an unsafe state."""
        forest, path = self._forest, []
        node = forest.roots[start]
        while node >= 0:
            action = self._attacker.unattacked_action(forest.inputs(np.array([node])))
            path.append(node * forest.actions + action)
            (node,) = forest.step(np.array(path[-1:]))
        if node == UNSAFE and path:
            self.counterexamples[start] = self._attack(np.array(path), 0, 0)

    def forcing_radii(self, edges: Integers, floor: float, ceiling: float) -> Floats:
        """About the least radius at which each edge alone can be forced, as far as it lies in this range."""
        return np.minimum(self._search.narrow(edges, floor, ceiling, _SLACK), ceiling)

    def add_witness(self, edge: int, radius: float, values: Floats) -> None:
        """Take an input of the scorer, found by branch and bound, that gives an edge within a radius."""
        self._oracle.warm_starts[edge] = values
        self._search.admit(edge, radius)
        self._tried = {
            key: given for key, given in self._tried.items() if edge not in np.frombuffer(key, np.int64)
        }

    @cached_property
    def _search(self) -> BestFirstSearch:
        """Made on first use, since a proof that succeeds needs no attack."""
        return BestFirstSearch(self._forest, self._oracle)

    def _attack(self, path: Integers, floor: float, ceiling: float) -> Counterexample | None:
        warm_starts = [self._oracle.warm_starts.get(edge) for edge in path.tolist()]
        hints = AttackHints(warm_starts, partial(self._hardest_step, path))
        found = self._attacker.attack(self._forest.trajectory(path), hints, floor, ceiling)
        return found and replace(found, failure=self._forest.failures[int(path[-1])])

    def _hardest_step(self, path: Integers, floor: float, ceiling: float) -> float:
        return float(self._search.narrow(path, floor, ceiling, PRECISION).max())

    def _radii_to_beat(self) -> Floats:
        radii = self.radii
        return np.where(np.isinf(radii), np.inf, round_down(np.minimum(radii, 1e300) * (1 - _LEAST_GAIN)))

    def _goals(self, ceilings: Floats) -> Floats:
        return np.where(self.radii > 0, np.minimum(ceilings, self._radii_to_beat()), NO_RADIUS)

    def _bisect_with_walks(self, start: int, floor: float, ceiling: float) -> None:
        """Walk at the ceiling, then halfway between the last radius that failed and the best attack."""
        if (start, ceiling) in self._walked:
            return
        self._walked.add((start, ceiling))
        failed, radius = floor, min(ceiling, self._radii_to_beat()[start])
        for _ in range(_WALK_RADII):
            gains = [self.force(start, path, floor, ceiling) for path in self._walk(start, radius)]
            if not any(gains):
                failed = radius
            if self.radii[start] > ceiling:
                break
            radius = float(round_down((max(failed, 0) + self.radii[start]) / 2))

    def _walk(self, start: int, radius: float) -> list[Integers]:
        """The greedy walks that end unsafely.

        Each step takes the lowest-scoring action that can be forced. All walks but one have a preferred
        action, which they take whenever they can.
        """
        forest, count = self._forest, self._forest.actions
        preferred = np.eye(count + 1, count, dtype=bool)
        nodes, paths = np.full(count + 1, forest.roots[start]), np.empty((count + 1, 0), np.int64)
        unsafe: list[Integers] = []
        while len(nodes):
            edges = nodes[:, None] * count + np.arange(count)
            distinct, places = np.unique(edges.ravel(), return_inverse=True)
            forcible = self._search.narrow(distinct, radius, radius, 0)[places].reshape(edges.shape) <= radius
            priority = np.where(preferred, np.inf, forest.gap[edges])
            actions = np.where(forcible, priority, -np.inf).argmax(1)
            paths = np.column_stack([paths, nodes * count + actions])
            nodes = forest.step(paths[:, -1])
            unsafe.extend(paths[nodes == UNSAFE])
            nodes, paths, preferred = nodes[nodes >= 0], paths[nodes >= 0], preferred[nodes >= 0]
        return unsafe
