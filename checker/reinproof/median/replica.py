"""The smoothed stages on torch, built from their graphs: for a GPU's samples and an attack's gradients."""

from typing import Any

import torch
from torch import Tensor

from reinproof import bounds
from reinproof_spec.errors import InputError
from reinproof_spec.graph.builder import Builder
from reinproof_spec.policy.network import NetworkStage
from reinproof_spec.policy.stages import FunctionStage
from reinproof_spec.smoothing import Smoothed


class Replica:
    def __init__(self, smoothed: Smoothed, device: str) -> None:
        self._stages = [_TorchStage(stage, device) for stage in smoothed.stages]
        self.widest = max((stage.network.widest for stage in self._stages), default=1)

    def __call__(self, values: Tensor) -> Tensor:
        for stage in self._stages:
            values = stage(values)
        return values.float()


class _TorchStage:
    """As on the workers, a network computes in float32 and any other stage in float64."""

    def __init__(self, stage: FunctionStage[Any], device: str) -> None:
        if isinstance(stage, NetworkStage):
            graph, self._dtype, self._integers = stage.model.graph(), torch.float32, stage.model.input_range
        else:
            builder = Builder(stage.input_size)
            graph = builder.finish(stage.lower(builder.input.reshape(1, -1)))
            self._dtype, self._integers = torch.float64, None
        self.network = bounds.Network.from_graph(graph, device, self._dtype)

    def __call__(self, values: Tensor) -> Tensor:
        if self._integers:
            # A straight-through estimator: the gradient ignores the rounding.
            values = (values + (values.round() - values).detach()).clamp(*self._integers)
        return self.network(values.to(self._dtype))


def replicate(smoothed: Smoothed, device: str) -> Replica | None:
    """None if a network has an operator that only onnxruntime runs."""
    try:
        return Replica(smoothed, device)
    except InputError:
        return None
