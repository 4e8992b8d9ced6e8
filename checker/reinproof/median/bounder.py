"""What the median back end gives the search: boxes around the medians, and an attacker within those boxes."""

import numpy as np

from reinproof.bounds import Region
from reinproof.median.boxes import Boxes
from reinproof.search import AttackHints, ScoreNetwork, SearchSettings, Trajectory
from reinproof_spec.arrays import Array, Floats, Integers
from reinproof_spec.models.agreement import SpotChecks
from reinproof_spec.smoothing import SmoothedPolicy
from reinproof_verify.safety.evidence import Counterexample


class BoxBounder:
    """An `ActionBounder` whose scorer is the controller: the stages after the median."""

    def __init__(self, policy: SmoothedPolicy, boxes: Boxes, settings: SearchSettings) -> None:
        self.policy, self._boxes = policy, boxes
        # The controller is small beside what is sampled, so a device would only add latency.
        self.scorer = ScoreNetwork(policy.controller.graph, "cpu", settings, policy.controller)
        self._spot_checks = SpotChecks()

    @property
    def is_full(self) -> bool:
        return self._boxes.is_full

    def gaps(self, inputs: Floats) -> Floats:
        return self.scorer.gaps(self.medians(inputs))

    def region(self, inputs: Floats, radii: Floats) -> Region:
        lower, upper = (self._for_controller(inputs, end) for end in self.ends(inputs, radii))
        for at in self._spot_checks.due(len(inputs)):
            self.policy.require_one_meaning(inputs[at], lower[at], upper[at])
        return Region.box(lower, upper)

    def first_guesses(self, inputs: Floats, actions: Integers, radii: Floats) -> Floats:
        return self.medians(inputs)

    def medians(self, inputs: Floats) -> Floats:
        """What the controller would be given, with no attack, by a median of very many draws."""
        return self._for_controller(inputs, self._boxes.medians(self._centers(inputs)))

    def ends(self, inputs: Floats, radii: Floats) -> tuple[Array, Array]:
        """The lower and upper ends of the boxes, with a row for each center of each input."""
        return self._boxes.ends(self._centers(inputs), np.repeat(radii, self.policy.median_count))

    def _centers(self, inputs: Floats) -> Floats:
        return np.concatenate([self.policy.centers(row) for row in inputs])

    def _for_controller(self, inputs: Floats, medians: Array) -> Floats:
        pairs = zip(inputs, medians.reshape(len(inputs), -1), strict=True)
        return np.stack([self.policy.controller_inputs(*pair) for pair in pairs])


class BoxAttacker:
    """A `PathAttacker` who may put each median anywhere in its box.

    No bound can pass the radius at which it succeeds, so the search aims there. A real attacker is weaker, so
    these counterexamples only mark the paths that `attack_starts` tries, and are never evidence.
    """

    def __init__(self, bounder: BoxBounder) -> None:
        self._bounder = bounder

    def unattacked_action(self, inputs: Floats) -> int:
        return int(self._bounder.gaps(inputs)[0].argmin())

    def attack(
        self, path: Trajectory, hints: AttackHints, floor: float, ceiling: float
    ) -> Counterexample | None:
        radius, steps = hints.hardest_step(floor, ceiling), len(path.actions)
        if radius > ceiling:
            return None
        actions = tuple(path.actions.tolist())
        return Counterexample(radius, actions, np.zeros(steps), np.zeros((steps, 0), np.int8))
