"""The policy as the bound engine sees it: can an attacker force this action at this node?"""

from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import Tensor

from reinproof.bounds import Network, Property, Region, lower_bounds
from reinproof.search.threat import Threat
from reinproof_spec.arrays import Array, Floats, Integers
from reinproof_spec.controller import Controller
from reinproof_spec.graph.nodes import Graph

# Up to this many neurons, CROWN costs less than the simulator steps that it saves.
SMALL_NETWORK = 2048
# A counterexample wins by some tens of float32's last bits, so that another processor agrees.
_SHARE_OF_SCORES = 2.0**-19
# Where large values cancel, rounding moves the scores further than that, so a multiple of it is added.
_TIMES_ROUNDING = 8


def rival_rows(actions: int) -> Floats:
    """For each action a, the rows e_b - e_a of the other actions b, in order."""
    units = np.eye(actions)
    return np.stack([np.delete(units, action, axis=0) - units[action] for action in range(actions)])


class Questions(ABC):
    """Questions about batches of the policy's inputs, which are [batch, inputs] arrays."""

    def __init__(self, graph: Graph, device: str) -> None:
        self.network = Network.from_graph(graph, device)
        self.is_small = self.network.neuron_count <= SMALL_NETWORK
        self._device = device
        self.rows = self.tensor(rival_rows(self.network.output_size))

    def tensor(self, values: Array) -> Tensor:
        return torch.as_tensor(values, device=self._device)

    def scores(self, inputs: Floats) -> Floats:
        return self.network(self.tensor(inputs)).cpu().numpy()

    def gaps(self, inputs: Floats) -> Floats:
        """How far each action's score is below the best."""
        scores = self.scores(inputs)
        return np.nan_to_num(scores.max(1, keepdims=True) - scores)

    @abstractmethod
    def region(self, inputs: Floats, radii: Floats) -> Region:
        """Everything that an attack of each radius can bring to the network."""

    def can_choose(self, inputs: Floats, actions: Integers, radii: Floats) -> Property:
        """Can the action score at least as well as every other?"""
        rows = self.rows[self.tensor(actions)]
        return Property(self.region(inputs, radii), rows, rows.new_zeros(rows.shape[:2]))

    def first_guesses(self, inputs: Floats, actions: Integers, radii: Floats) -> Floats:
        """Where a descent should begin.

        Robust training of a large network can leave no gradient near the input. Its bound still has one,
        which points to the corner of the region that the bound fears most.
        """
        if self.is_small:
            return inputs
        question = self.can_choose(inputs, actions, radii)
        rough = question.to(torch.float32)
        shift = torch.zeros_like(rough.region.lower, requires_grad=True)
        with torch.enable_grad():
            box = Region.box(rough.region.lower + shift, rough.region.upper + shift)
            bounds = lower_bounds(self.network.as_float32, box, rough.rows, "crown-ibp")
            (gradient,) = torch.autograd.grad(bounds.amax(1).sum(), shift)
        return question.region.minimizer(gradient.double().nan_to_num()).cpu().numpy()


class PolicyQuestions(Questions):
    """The network is the whole policy, and the region a ball around its input."""

    def __init__(self, controller: Controller, threat: Threat, device: str) -> None:
        super().__init__(controller.graph, device)
        self.controller, self.threat = controller, threat

    def winning_margins(self, inputs: Floats) -> Floats:
        """By how much a counterexample's action must beat the others, near each of these inputs."""
        scores = self.scores(inputs)
        rounding = np.abs(self.network.as_float32(self.tensor(inputs).float()).cpu().numpy() - scores)
        return _SHARE_OF_SCORES * np.abs(scores).max(1) + _TIMES_ROUNDING * rounding.max(1)

    def region(self, inputs: Floats, radii: Floats) -> Region:
        floor, ceiling = self.threat.limits(inputs)
        return Region.ball(
            self.tensor(inputs),
            radii,
            self.threat.norm,
            frames=self.controller.frames,
            perturbable=self.controller.perturbable,
            floor=floor,
            ceiling=ceiling,
        )
