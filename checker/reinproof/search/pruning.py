"""Branch and bound on an edge that the plain bound leaves open, before the search follows it.

The subtree below an edge costs the search a bound at each node, and every auditor a step of the simulator. So
far from the horizon, a proof that no attack can force the edge is the cheaper of the two.
"""

import numpy as np

from reinproof.bounds import pgd
from reinproof.search.bound_oracle import BoundOracle
from reinproof.search.forest import Forest
from reinproof.search.protocols import ActionBounder
from reinproof_spec.arrays import Booleans, Floats, Integers

_LEAST_STEPS_LEFT = 6
_PGD_STEPS = 4


class Pruner:
    def __init__(self, forest: Forest, bounder: ActionBounder, bounds: BoundOracle, subdomains: int) -> None:
        self._forest, self._bounder, self._bounds, self._subdomains = forest, bounder, bounds, subdomains

    def __call__(self, edges: Integers, radii: Floats) -> Booleans:
        """Which of these edges are now excluded at their radii."""
        forest, excluded = self._forest, np.zeros(len(edges), bool)
        if not (self._bounder.scorer.is_small and self._bounds.has_room_to_spare):
            return excluded
        is_deep = forest.horizon - forest.depth[edges // forest.actions] >= _LEAST_STEPS_LEFT
        candidates = np.flatnonzero(is_deep & (forest.gap[edges] > 0) & (radii > 0))
        for part in forest.chunks(len(candidates)):
            tried = candidates[part]
            if len(tried := tried[self._resists_pgd(edges[tried], radii[tried])]):
                decisions = self._bounds.refine(edges[tried], radii[tried], self._subdomains, "crown")
                excluded[tried] = [decision.refutation is not None for decision in decisions]
        return excluded

    def _resists_pgd(self, edges: Integers, radii: Floats) -> Booleans:
        """Most open edges can really be forced, and a few steps of PGD show that."""
        scorer, (nodes, actions) = self._bounder.scorer, np.divmod(edges, self._forest.actions)
        can_choose = scorer.can_choose(self._bounder.region(self._forest.inputs(nodes), radii), actions)
        _, slack = pgd(scorer.network, can_choose, steps=_PGD_STEPS, restarts=1, enough=0)
        return (slack > 0).cpu().numpy()
