"""The closed-loop attack: the path to an unsafe state whose hardest step needs the least radius.

That is the proof's own problem, with gradient descent in place of bounds, so it is the same search on the
same forest. Where the tree is too wide for that, greedy walks go straight to the horizon.
"""

from abc import ABC, abstractmethod

import numpy as np

from reinproof.bounds import pgd
from reinproof.search.best_first import Search
from reinproof.search.exclusion import Excluder
from reinproof.search.forcing import PathForcer
from reinproof.search.forest import UNSAFE, Forest
from reinproof.search.questions import PolicyQuestions, Questions
from reinproof.search.radii import NO_RADIUS, round_down
from reinproof_spec.arrays import Booleans, Floats, Integers
from reinproof_verify.safety.evidence import Counterexample

_SLACK = 0.05
# A path is attacked only if it promises to take this share off the best radius so far.
_LEAST_GAIN = 0.005
# With a history, a path can need more than each of its steps does alone, so several are tried.
_MOST_PATHS = 6
_WALKS = 4


class Descent:
    """The oracle of an attack. Its margins are what a quick descent leaves, so they prove nothing."""

    def __init__(self, forest: Forest, questions: Questions, excluder: Excluder) -> None:
        self._forest, self._questions, self._excluder = forest, questions, excluder
        self.leads: dict[int, Floats] = {}

    def gaps(self, nodes: Integers) -> Floats:
        return self._questions.gaps(self._forest.inputs(nodes))

    def margins(self, nodes: Integers, radii: Floats, wanted: Booleans) -> Floats:
        margins = np.full(wanted.shape, np.nan)
        if self._excluder.method != "crown":  # then bounds are tight, and far cheaper than a descent
            bounds = self._excluder.margins(nodes, radii, wanted)
            margins, wanted = np.where(bounds > 0, bounds, np.nan), wanted & ~(bounds > 0)
        places, actions = np.nonzero(wanted)
        if not len(places):
            return margins
        inputs = self._forest.inputs(nodes)[places]
        question = self._questions.can_choose(inputs, actions, radii[places])
        edges = (nodes[places] * self._forest.actions + actions).tolist()
        guesses = self._questions.first_guesses(inputs, actions, radii[places])
        start = np.stack([self.leads.get(edge, guess) for edge, guess in zip(edges, guesses, strict=True)])
        _, slack = pgd(
            self._questions.network, question, steps=10, restarts=2, start=self._questions.tensor(start)
        )
        margins[wanted] = slack.nan_to_num(posinf=np.nan).cpu().numpy()  # overflow is no resistance
        return margins


class Attacker(ABC):
    def __init__(self, forest: Forest, questions: Questions, excluder: Excluder) -> None:
        self._forest, self._questions = forest, questions
        self._descent = Descent(forest, questions, excluder)
        self._search = Search(forest, self._descent)
        self._tried: dict[bytes, float] = {}  # each path, and the greatest radius that it was given
        self._walked: set[tuple[int, float]] = set()
        unsafe_start = Counterexample(0.0, (), np.zeros(0), np.zeros((0, 0), np.int8))
        self.counterexamples = [unsafe_start if root == UNSAFE else None for root in forest.roots]

    @property
    def radii(self) -> Floats:
        """Each start's best counterexample, or infinity."""
        return np.array([found.radius if found else np.inf for found in self.counterexamples])

    def attack(self, floors: Floats, ceilings: Floats, allowances: Integers) -> None:
        """Look for better counterexamples between each start's proved radius and its ceiling.

        A start whose ceiling is `NO_RADIUS` is left alone.
        """
        starts = np.flatnonzero(ceilings >= 0).tolist()
        if not starts:
            return
        self._search.begin_at(floors)
        for _ in range(_MOST_PATHS):
            self._search.advance(self._goals(ceilings), allowances, _SLACK)
            wanting = self._search.proved() < self._goals(ceilings)
            paths = {start: self._search.limiting_path(start) for start in starts if wanting[start]}
            for start, path in paths.items():
                if path is None:
                    self._walk_ever_lower(start, floors[start], ceilings[start])
                else:
                    self.force(start, path, floors[start], ceilings[start])
                    goal = self._goals(ceilings)[start : start + 1]
                    if self._search.proved()[start] < goal:  # it needs more than it seemed to: pass over it
                        self._search.exclude(path[-1:], goal)
            if all(path is None for path in paths.values()):
                break

    def force(self, start: int, path: Integers, floor: float, ceiling: float) -> bool:
        """Attack one unsafe path with full strength. Say whether it beat the start's best counterexample."""
        ceiling = min(ceiling, self._better_than_best()[start])
        if self._tried.get(path.tobytes(), NO_RADIUS) >= ceiling or self._forest.run.should_stop():
            return False
        self._tried[path.tobytes()] = ceiling
        found = self._least(path, float(floor), float(ceiling))
        self.counterexamples[start] = found or self.counterexamples[start]
        return found is not None

    def follow_policy(self, start: int) -> None:
        """Take the actions that the models choose with no attack, in case those end in an unsafe state."""
        forest, path = self._forest, []
        node = forest.roots[start]
        while node >= 0:
            action = self._choice(node)
            path.append(node * forest.actions + action)
            (node,) = forest.step(np.array(path[-1:]))
        if node == UNSAFE and path:
            self.counterexamples[start] = self._least(np.array(path), 0, 0)

    def radii_to_force(self, edges: Integers, floor: float, ceiling: float) -> Floats:
        """About the least radius at which each edge alone can be forced, as far as it lies in this range."""
        self._search.narrow(edges, floor, ceiling, _SLACK)
        return np.minimum(self._search.high[edges], ceiling)

    def learn(self, edge: int, radius: float, inputs: Floats) -> None:
        """Take up an input, found by other means, with which the policy takes an edge."""
        self._descent.leads[edge] = inputs
        self._search.admit(edge, radius)
        self._tried = {
            key: given for key, given in self._tried.items() if edge not in np.frombuffer(key, np.int64)
        }

    @abstractmethod
    def _least(self, path: Integers, floor: float, ceiling: float) -> Counterexample | None:
        """The smallest attack found that forces a path, between a safe radius and a ceiling."""

    @abstractmethod
    def _choice(self, node: int) -> int:
        """The policy's action with no attack."""

    def _better_than_best(self) -> Floats:
        radii = self.radii
        return np.where(np.isinf(radii), np.inf, round_down(np.minimum(radii, 1e300) * (1 - _LEAST_GAIN)))

    def _goals(self, ceilings: Floats) -> Floats:
        return np.where(self.radii > 0, np.minimum(ceilings, self._better_than_best()), NO_RADIUS)

    def _walk_ever_lower(self, start: int, floor: float, ceiling: float) -> None:
        if (start, ceiling) in self._walked:
            return
        self._walked.add((start, ceiling))
        failed, radius = floor, min(ceiling, self._better_than_best()[start])
        for _ in range(_WALKS):
            gains = [self.force(start, path, floor, ceiling) for path in self._walk(start, radius)]
            if not any(gains):
                failed = radius
            if self.radii[start] > ceiling:
                break
            radius = float(round_down((max(failed, 0) + self.radii[start]) / 2))

    def _walk(self, start: int, radius: float) -> list[Integers]:
        """The greedy walks that end unsafely. One forces the worst action; each other favours one action."""
        forest, count = self._forest, self._forest.actions
        favourites = np.eye(count + 1, count, dtype=bool)
        nodes, paths = np.full(count + 1, forest.roots[start]), np.empty((count + 1, 0), np.int64)
        unsafe: list[Integers] = []
        while len(nodes):
            edges = nodes[:, None] * count + np.arange(count)
            self._search.narrow(np.unique(edges), radius, radius, 0)
            appeal = np.where(favourites, np.inf, self._search.gaps(edges))
            actions = np.where(self._search.high[edges] <= radius, appeal, -np.inf).argmax(1)
            paths = np.column_stack([paths, nodes * count + actions])
            nodes = forest.step(paths[:, -1])
            unsafe.extend(paths[nodes == UNSAFE])
            nodes, paths, favourites = nodes[nodes >= 0], paths[nodes >= 0], favourites[nodes >= 0]
        return unsafe


class PolicyAttacker(Attacker):
    """Its counterexamples are what the unedited models do."""

    _questions: PolicyQuestions

    def _least(self, path: Integers, floor: float, ceiling: float) -> Counterexample | None:
        return PathForcer(self._forest, self._questions, path, self._descent.leads).least(floor, ceiling)

    def _choice(self, node: int) -> int:
        return self._questions.controller.act(self._forest.inputs(np.array([node]))[0])
