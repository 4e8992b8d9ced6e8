"""The network that scores the actions, and the property that an action can be chosen."""

import numpy as np
import torch
from torch import Tensor

from reinproof.bounds import Network, Property, Region
from reinproof.search.settings import DEFAULT_SETTINGS, SearchSettings
from reinproof_spec.arrays import Array, Booleans, Floats, Integers
from reinproof_spec.controller import Controller
from reinproof_spec.graph.nodes import Graph
from reinproof_spec.policy.actions import DiscreteDecoder

_MASKED_DEFICIT = 1.0  # any positive number, at every radius


class ScoreNetwork:
    """Its `values` are batches of the network's own inputs.

    An action chooses one score in each head. Its rivals are the heads' other scores, and it can be taken
    only where none of the legal ones is greater. An unrolled network's outputs are the scores of every step,
    of which each input picks one.
    """

    def __init__(
        self,
        graph: Graph,
        device: str,
        settings: SearchSettings = DEFAULT_SETTINGS,
        controller: Controller | None = None,
    ) -> None:
        """With no `controller`, each output is the score of one action."""
        self.network = Network.from_graph(graph, device)
        self.is_small = self.network.neuron_count <= settings.small_network
        self._controller, self._device = controller, device
        self.rivals, self.chosen = rivals_of(
            controller.decoder if controller else DiscreteDecoder((graph.output_size,))
        )
        self._steps = controller.scored_steps if controller else 1
        units = np.eye(self.network.output_size // self._steps)
        self.rival_rows = self.tensor(units[self.rivals] - units[self.chosen])
        # Joint actions share their rows, so each is bounded once.
        pairs, places = np.unique(self.chosen * len(units) + self.rivals, return_inverse=True)
        self.distinct_rows = self.tensor(units[pairs % len(units)] - units[pairs // len(units)])
        self._places = places.reshape(self.rivals.shape)

    def tensor(self, values: Array) -> Tensor:
        return torch.as_tensor(values, device=self._device)

    def scores(self, values: Floats) -> Floats:
        return self.scores_among(self.network(self.tensor(values)), values)

    def scores_among(self, outputs: Tensor, values: Floats) -> Floats:
        by_step = outputs.unflatten(1, (self._steps, -1)).cpu().numpy()
        return by_step[
            np.arange(len(values)), self._controller.scored_step(values) if self._controller else 0
        ]

    def on_outputs(self, rows: Tensor, region: Region) -> Tensor:
        """[batch, rows, scores] -> the same combinations of each region's scores, over all the outputs."""
        if not self._controller or self._steps == 1:
            return rows
        picked = np.eye(self._steps)[self._controller.scored_step(region.lower.cpu().numpy())]
        return (self.tensor(picked)[:, None, :, None] * rows[:, :, None]).flatten(2)

    def deficits(self, values: Floats) -> Floats:
        """By how much each action's best rival beats it."""
        scores = self.scores(values)
        return self._greatest(scores[:, self.rivals] - scores[:, self.chosen], values)

    def gaps(self, values: Floats) -> Floats:
        """How far each action's score is below the best. A NaN counts as a tie, which is never excluded."""
        return np.nan_to_num(np.maximum(self.deficits(values), 0))

    def margins(self, region: Region, bounds: Tensor) -> Floats:
        """Lower bounds on the `deficits` in each region, from those on the `distinct_rows`."""
        return self._greatest(bounds.cpu().numpy()[:, self._places], region.lower.cpu().numpy())

    def can_choose(self, region: Region, actions: Integers) -> Property:
        """Is each action legal, and as good as its legal rivals somewhere in its region?"""
        rows = self.on_outputs(self.rival_rows[self.tensor(actions)], region)
        if (masks := self._masks(region.lower.cpu().numpy())) is None:
            return Property(region, rows, rows.new_zeros(rows.shape[:2]))
        counts, is_legal = (self.tensor(mask[np.arange(len(actions)), actions]) for mask in masks)
        # The condition becomes 0 <= 1 for a masked rival, and 0 <= -1 for a masked action.
        limits = torch.where(is_legal[:, None], (~counts).to(rows.dtype), -_MASKED_DEFICIT)
        return Property(region, rows * (counts & is_legal[:, None])[..., None], limits)

    def _masks(self, values: Floats) -> tuple[Booleans, Booleans] | None:
        """Which of each action's rivals are legal, and which actions."""
        legal = self._controller.legal(values) if self._controller else None
        return None if legal is None else (legal[:, self.rivals], np.asarray(legal[:, self.chosen].all(-1)))

    def _greatest(self, by_rival: Floats, values: Floats) -> Floats:
        if (masks := self._masks(values)) is None:
            return by_rival.max(axis=-1, initial=-np.inf)
        return np.where(
            masks[1], np.where(masks[0], by_rival, -1).max(axis=-1, initial=-np.inf), _MASKED_DEFICIT
        )


def rivals_of(decoder: DiscreteDecoder) -> tuple[Integers, Integers]:
    """For each action, the scores that it does not choose, and the one that it chooses over each."""
    is_chosen = decoder.encode(np.arange(decoder.choices)) == 1
    rivals, chosen = (np.nonzero(it)[1].reshape(decoder.choices, -1) for it in (~is_chosen, is_chosen))
    return rivals, chosen.repeat(np.array(decoder.heads) - 1, axis=1)
