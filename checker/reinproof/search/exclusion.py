"""Excluding actions by bounds on the differences of their scores, and the record of why each was excluded."""

from functools import cached_property

import numpy as np

from reinproof.bounds import Decision, Effort, Method, Refutation, decide, lower_bounds
from reinproof.search.forest import Forest
from reinproof.search.method import TRIAL_EDGES, choose_method
from reinproof.search.questions import Questions
from reinproof_spec.arrays import Booleans, Floats, Integers

Reason = tuple[float, Refutation]
"""A refutation, and the radius at which it holds."""


class Excluder:
    """The oracle of a proof. Its margins are sound bounds, and it remembers the positive ones."""

    def __init__(self, forest: Forest, questions: Questions, room: int) -> None:
        self._forest, self._questions = forest, questions
        self._room = room  # for refutations, in bytes
        self._plain: list[tuple[Integers, Floats]] = []  # excluded edges and their radii
        self._refined: dict[int, Reason] = {}

    @cached_property
    def method(self) -> Method:
        roots = self._forest.roots[self._forest.roots >= 0]
        return choose_method(self._questions, self._forest.inputs(roots[:TRIAL_EDGES]))

    def gaps(self, nodes: Integers) -> Floats:
        return self._questions.gaps(self._forest.inputs(nodes))

    def margins(self, nodes: Integers, radii: Floats, wanted: Booleans) -> Floats:
        """Bound every pair of actions, since they share the neurons' bounds, which are most of the cost."""
        questions = self._questions
        rows = questions.rows.flatten(0, 1).expand(len(nodes), -1, -1)
        bounds = lower_bounds(
            questions.network, questions.region(self._forest.inputs(nodes), radii), rows, self.method
        )
        margins = bounds.unflatten(1, questions.rows.shape[:2]).amax(-1).cpu().numpy()
        places, actions = np.nonzero(margins > 0)
        self._plain.append((nodes[places] * self._forest.actions + actions, radii[places]))
        return margins

    def refine(self, edges: Integers, radii: Floats, pieces: int, method: Method) -> list[Decision]:
        """Try to exclude each edge at its radius, by optimised slopes and branch and bound.

        A refutation for which the certificate has no room counts as a failure.
        """
        nodes, actions = np.divmod(edges, self._forest.actions)
        question = self._questions.can_choose(self._forest.inputs(nodes), actions, radii)
        outcomes = decide(
            self._questions.network, question, Effort(pieces, self._forest.run.should_stop), method
        )
        for place, (edge, radius) in enumerate(zip(edges.tolist(), radii.tolist(), strict=True)):
            if (refutation := outcomes[place].refutation) is None:
                continue
            growth = refutation.size - (self._refined[edge][1].size if edge in self._refined else 0)
            if growth > self._room:
                outcomes[place] = outcomes[place]._replace(refutation=None)
            else:
                self._refined[edge] = (radius, refutation)
                self._room -= growth
        return outcomes

    def reasons(self, edges: Integers, start_radii: Floats) -> list[Reason]:
        """Why each edge is excluded at its start's radius or more.

        The least radius that serves is taken, so the edges of a node tend to share it.
        """
        least = np.full(len(self._forest.child), np.inf)
        for excluded, radii in self._plain:
            enough = radii >= start_radii[self._forest.start_of(excluded)]
            np.minimum.at(least, excluded[enough], radii[enough])
        return [
            (radius, Refutation.plain(self.method)) if radius < np.inf else self._refined[edge]
            for edge, radius in zip(edges.tolist(), least[edges].tolist(), strict=True)
        ]
