"""The smoothed stages on torch, in float32: for a GPU's samples and for an attack's gradients."""

import torch
from torch import Tensor

from reinproof import bounds
from reinproof_spec.errors import InputError
from reinproof_spec.language.spec import Network, Normalize, Scale
from reinproof_spec.policy.stages import statistics
from reinproof_spec.smoothing import Smoothed


class Replica:
    def __init__(self, smoothed: Smoothed, device: str) -> None:
        self._smoothed = smoothed
        self._networks = {
            name: bounds.Network.from_graph(model.graph(), device, torch.float32)
            for name, model in smoothed.models.items()
        }
        self.widest = max((network.widest for network in self._networks.values()), default=1)

    def __call__(self, values: Tensor) -> Tensor:
        for stage in self._smoothed.stages:
            match stage:
                case Scale():
                    values = values * stage.factor
                case Normalize():
                    mean, std = (values.new_tensor(part) for part in statistics(stage, values.shape[1]))
                    values = ((values - mean) / std).clamp(-stage.clip, stage.clip)
                case Network():
                    if limits := self._smoothed.models[stage.name].input_range:
                        # The gradient passes through the rounding.
                        values = (values + (values.round() - values).detach()).clamp(*limits)
                    values = self._networks[stage.name](values.float())
        return values.float()


def replicate(smoothed: Smoothed, device: str) -> Replica | None:
    """None if a network has an operator that only onnxruntime runs."""
    try:
        return Replica(smoothed, device)
    except InputError:
        return None
