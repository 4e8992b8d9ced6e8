"""The oracle of the attack's search. Its margins are what a short PGD leaves, so they prove nothing."""

import numpy as np

from reinproof.bounds import pgd
from reinproof.search.bound_oracle import BoundOracle
from reinproof.search.forest import Forest
from reinproof.search.protocols import ActionBounder
from reinproof_spec.arrays import Booleans, Floats, Integers


class PgdOracle:
    def __init__(self, forest: Forest, bounder: ActionBounder, bounds: BoundOracle) -> None:
        self._forest, self._bounder, self._bounds = forest, bounder, bounds
        self.warm_starts: dict[int, Floats] = {}  # by edge, an input of the scorer that gives its action

    def margins(self, nodes: Integers, radii: Floats, wanted: Booleans) -> Floats:
        margins = np.full(wanted.shape, np.nan)
        # A method cheaper than CROWN is chosen only where it is tight, and it costs far less than PGD.
        if self._bounds.method != "crown":
            bounds = self._bounds.margins(nodes, radii, wanted)
            margins, wanted = np.where(bounds > 0, bounds, np.nan), wanted & ~(bounds > 0)
        places, actions = np.nonzero(wanted)
        if not len(places):
            return margins
        scorer, inputs = self._bounder.scorer, self._forest.inputs(nodes)[places]
        can_choose = scorer.can_choose(self._bounder.region(inputs, radii[places]), actions)
        edges = (nodes[places] * self._forest.actions + actions).tolist()
        guesses = self._bounder.first_guesses(inputs, actions, radii[places])
        start = np.stack([self.warm_starts.get(*pair) for pair in zip(edges, guesses, strict=True)])
        _, slack = pgd(scorer.network, can_choose, steps=10, restarts=2, start=scorer.tensor(start))
        # A margin that overflowed does not show that the action is hard to force.
        margins[wanted] = slack.nan_to_num(posinf=np.nan).cpu().numpy()
        return margins
