"""Excluding actions by bounds on the differences of their scores, and the record of why each was excluded."""

from copy import copy
from functools import cached_property

import numpy as np

from reinproof.bounds import Decision, Effort, Method, Refutation, decide, lower_bounds
from reinproof.search.forest import Forest
from reinproof.search.method import TRIAL_EDGES, choose_method
from reinproof.search.protocols import ActionBounder
from reinproof_spec.arrays import Booleans, Floats, Integers

Reason = tuple[float, Refutation]
"""A refutation, and the radius at which it holds."""


class BoundOracle:
    """The oracle of a proof. Its margins are sound bounds, and it remembers the positive ones."""

    def __init__(self, forest: Forest, bounder: ActionBounder, room: int) -> None:
        self._forest, self._bounder = forest, bounder
        self._room = self._first_room = room  # for refutations, in bytes
        self._plain: list[tuple[Integers, Floats]] = []  # excluded edges and their radii
        self._refined: dict[int, Reason] = {}

    @cached_property
    def method(self) -> Method:
        roots = self._forest.roots[self._forest.roots >= 0]
        return choose_method(self._bounder, self._forest.inputs(roots[:TRIAL_EDGES]))

    @property
    def has_room_to_spare(self) -> bool:
        """Whether half of the room is left, which is kept for the refutations that a proof must have."""
        return self._room > self._first_room // 2

    def margins(self, nodes: Integers, radii: Floats, wanted: Booleans) -> Floats:
        """Bound every pair of actions, since they share the neurons' bounds, which are most of the cost."""
        scorer, region = self._bounder.scorer, self._bounder.region(self._forest.inputs(nodes), radii)
        rows = scorer.on_outputs(scorer.distinct_rows.expand(len(nodes), -1, -1), region)
        bounds = lower_bounds(scorer.network, region, rows, self.method)
        margins = scorer.margins(region, bounds)
        places, actions = np.nonzero(margins > 0)
        self._plain.append((nodes[places] * self._forest.actions + actions, radii[places]))
        return margins

    def fork(self) -> "BoundOracle":
        """An oracle that knows what this one does, and whose margins this one will not remember."""
        forked = copy(self)
        forked._plain = self._plain.copy()
        return forked

    def refine(self, edges: Integers, radii: Floats, subdomains: int, method: Method) -> list[Decision]:
        """Try to exclude each edge at its radius, by optimised slopes and branch and bound.

        A refutation for which the certificate has no room counts as a failure.
        """
        nodes, actions = np.divmod(edges, self._forest.actions)
        scorer, region = self._bounder.scorer, self._bounder.region(self._forest.inputs(nodes), radii)
        effort = Effort(subdomains, self._forest.run.should_stop)
        decisions = decide(scorer.network, scorer.can_choose(region, actions), effort, method)
        for place, (edge, radius) in enumerate(zip(edges.tolist(), radii.tolist(), strict=True)):
            if (refutation := decisions[place].refutation) is None:
                continue
            growth = refutation.size - (self._refined[edge][1].size if edge in self._refined else 0)
            if growth > self._room:
                decisions[place] = decisions[place]._replace(refutation=None)
            else:
                self._refined[edge] = (radius, refutation)
                self._room -= growth
        return decisions

    def reasons(self, edges: Integers, start_radii: Floats) -> list[Reason]:
        """Why each edge is excluded at its start's radius or more.

        The least radius that serves is taken, so the edges of a node tend to share it.
        """
        least = np.full(len(self._forest.child), np.inf)
        for excluded, radii in self._plain:
            enough = radii >= start_radii[self._forest.start_of(excluded)]
            np.minimum.at(least, excluded[enough], radii[enough])
        radii = np.unique(least[edges]).tolist()
        plain = {radius: (radius, Refutation.plain(self.method)) for radius in radii}  # shared by millions
        return [
            plain[radius] if radius < np.inf else self._refined[edge]
            for edge, radius in zip(edges.tolist(), least[edges].tolist(), strict=True)
        ]
