"""Boxes around the median, in the place that balls around the observation have in `reinproof.tasc`."""

import numpy as np

from reinproof.bounds import Region
from reinproof.median.boxes import Boxes
from reinproof.search.attack import Attacker
from reinproof.search.best_first import PRECISION
from reinproof.search.questions import Questions
from reinproof_spec.arrays import Array, Floats, Integers
from reinproof_spec.smoothing import SmoothedPolicy
from reinproof_verify.safety.evidence import Counterexample


class BoxQuestions(Questions):
    """Its network is the controller, though it is asked about the whole policy's inputs."""

    def __init__(self, policy: SmoothedPolicy, boxes: Boxes) -> None:
        # The controller is small beside what is sampled, so a device would only add latency.
        super().__init__(policy.controller.graph, "cpu")
        self.policy, self._boxes = policy, boxes

    def medians(self, inputs: Floats) -> Floats:
        """What the controller would be given, with no attack, by a median of very many draws."""
        return self._for_controller(inputs, self._boxes.medians(self._centers(inputs)))

    def ends(self, inputs: Floats, radii: Floats) -> tuple[Array, Array]:
        """The ends of the boxes of each input's centers in turn."""
        return self._boxes.ends(self._centers(inputs), np.repeat(radii, self.policy.medians))

    def scores(self, inputs: Floats) -> Floats:
        return super().scores(self.medians(inputs))

    def region(self, inputs: Floats, radii: Floats) -> Region:
        lower, upper = (self._for_controller(inputs, end) for end in self.ends(inputs, radii))
        return Region.box(lower, upper)

    def first_guesses(self, inputs: Floats, actions: Integers, radii: Floats) -> Floats:
        return self.medians(inputs)

    def _centers(self, inputs: Floats) -> Floats:
        return np.concatenate([self.policy.centers(row) for row in inputs])

    def _for_controller(self, inputs: Floats, medians: Array) -> Floats:
        pairs = zip(inputs, medians.reshape(len(inputs), -1), strict=True)
        return np.stack([self.policy.controller_inputs(*pair) for pair in pairs])


class BoxAttacker(Attacker):
    """An attacker who may put each median anywhere in its box.

    No bound can pass the radius at which it succeeds, so the search aims there. A real attacker is weaker, so
    its counterexamples are only paths worth attacking, and never evidence.
    """

    def _least(self, path: Integers, floor: float, ceiling: float) -> Counterexample | None:
        self._search.narrow(path, floor, ceiling, PRECISION)
        radius, steps = float(self._search.high[path].max()), len(path)
        if radius > ceiling:
            return None
        actions = tuple((path % self._forest.actions).tolist())
        return Counterexample(radius, actions, np.zeros(steps), np.zeros((steps, 0), np.int8))

    def _choice(self, node: int) -> int:
        return int(self._descent.gaps(np.array([node]))[0].argmin())
