"""The `ActionBounder` of a policy with no noise: a ball around each frame, and the whole policy as scorer."""

import numpy as np
import torch

from reinproof.bounds import Property, Region, estimate_bounds
from reinproof.search import ScoreNetwork, SearchSettings, Threat
from reinproof_spec.arrays import Floats, Integers
from reinproof_spec.controller import Controller
from reinproof_spec.models.agreement import SpotChecks


class BallBounder:
    is_full = False  # it keeps nothing

    def __init__(self, controller: Controller, threat: Threat, device: str, settings: SearchSettings) -> None:
        self.controller, self.threat = controller, threat
        self.scorer = ScoreNetwork(controller.graph, device, settings, controller)
        self._spot_checks = SpotChecks()

    def gaps(self, inputs: Floats) -> Floats:
        return self.scorer.gaps(inputs)

    def region(self, inputs: Floats, radii: Floats) -> Region:
        floor, ceiling = self.threat.limits(inputs)
        region = Region.ball(
            self.scorer.tensor(inputs),
            radii,
            self.threat.norm,
            frames=self.controller.frames,
            scales=self.threat.input_errors,
            floor=floor,
            ceiling=ceiling,
        )
        for at in self._spot_checks.due(len(inputs)):
            lower, upper = (np.asarray(end[at].cpu()) for end in (region.lower, region.upper))
            self.controller.require_one_meaning(inputs[at], lower, upper)
        return region

    def can_choose(self, inputs: Floats, actions: Integers, radii: Floats) -> Property:
        return self.scorer.can_choose(self.region(inputs, radii), actions)

    def first_guesses(self, inputs: Floats, actions: Integers, radii: Floats) -> Floats:
        """The inputs themselves, for a small network.

        Robust training of a large network can leave no gradient near the input. Its CROWN-IBP bound still has
        one, so the guess is the point of the region that lies furthest down that gradient.
        """
        if self.scorer.is_small:
            return inputs
        can_choose = self.can_choose(inputs, actions, radii)
        single = can_choose.to(torch.float32)
        shift = torch.zeros_like(single.region.lower, requires_grad=True)
        with torch.enable_grad():
            box = Region.box(single.region.lower + shift, single.region.upper + shift)
            bounds = estimate_bounds(self.scorer.network, box, single.rows, "crown-ibp")
            (gradient,) = torch.autograd.grad(bounds.amax(1).sum(), shift)
        return np.asarray(can_choose.region.minimizer(gradient.double().nan_to_num()).cpu())
