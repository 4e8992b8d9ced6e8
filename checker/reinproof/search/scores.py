"""The network that scores the actions, and the property that an action can be chosen."""

import numpy as np
import torch
from torch import Tensor

from reinproof.bounds import Network, Property, Region
from reinproof.search.settings import DEFAULT_SETTINGS, SearchSettings
from reinproof_spec.arrays import Array, Floats, Integers
from reinproof_spec.graph.nodes import Graph


class ScoreNetwork:
    """Its `values` are batches of the network's own inputs."""

    def __init__(self, graph: Graph, device: str, settings: SearchSettings = DEFAULT_SETTINGS) -> None:
        self.network = Network.from_graph(graph, device)
        self.is_small = self.network.neuron_count <= settings.small_network
        self._device = device
        self.rival_rows = self.tensor(_rival_rows(self.network.output_size))

    def tensor(self, values: Array) -> Tensor:
        return torch.as_tensor(values, device=self._device)

    def scores(self, values: Floats) -> Floats:
        return self.network(self.tensor(values)).cpu().numpy()

    def gaps(self, values: Floats) -> Floats:
        """How far each action's score is below the best. A NaN counts as a tie, which is never excluded."""
        scores = self.scores(values)
        return np.nan_to_num(scores.max(1, keepdims=True) - scores)

    def can_choose(self, region: Region, actions: Integers) -> Property:
        """Can each action score at least as well as every other, somewhere in its region?"""
        rows = self.rival_rows[self.tensor(actions)]
        return Property(region, rows, rows.new_zeros(rows.shape[:2]))


def _rival_rows(actions: int) -> Floats:
    """For each action a, the rows e_b - e_a of the other actions b, in order."""
    units = np.eye(actions)
    return np.stack([np.delete(units, action, axis=0) - units[action] for action in range(actions)])
