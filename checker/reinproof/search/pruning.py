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
        forest, scorer = self._forest, self._bounder.scorer
        excluded, (nodes, actions) = np.zeros(len(edges), bool), np.divmod(edges, forest.actions)
        is_deep = forest.horizon - forest.depth[nodes] >= _LEAST_STEPS_LEFT
        tried = np.flatnonzero(is_deep & (forest.gap[edges] > 0) & (radii > 0))
        if not (len(tried) and scorer.is_small and self._bounds.has_room_to_spare):
            return excluded
        region = self._bounder.region(forest.inputs(nodes[tried]), radii[tried])
        can_choose = scorer.can_choose(region, actions[tried])
        _, slack = pgd(scorer.network, can_choose, steps=_PGD_STEPS, restarts=1, enough=0)
        if len(tried := tried[(slack > 0).cpu().numpy()]):
            decisions = self._bounds.refine(edges[tried], radii[tried], self._subdomains, "crown")
            excluded[tried] = [decision.refutation is not None for decision in decisions]
        return excluded
