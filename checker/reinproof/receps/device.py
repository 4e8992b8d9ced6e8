"""Run the rollouts' networks with torch on a device, in place of onnxruntime.

An episode is defined by the networks' float64 meaning, so the returns are those of a run on the CPU.
"""

from dataclasses import dataclass, fields, replace
from functools import cached_property

import torch

from reinproof import bounds
from reinproof.backend import Run
from reinproof.devices import without_tf32
from reinproof_spec.arrays import Array, Floats
from reinproof_spec.errors import InputError
from reinproof_spec.models import Model
from reinproof_spec.problem import Problem


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ModelOnDevice(Model):
    """Each worker makes its own copy on the device when it first runs the model."""

    device: str

    @cached_property
    def _network(self) -> bounds.Network:
        return bounds.Network.from_graph(self.graph(), self.device)

    def run(self, inputs: Array) -> Array:
        return self._evaluate(self._network.as_float32, inputs, torch.float32)

    def run_precisely(self, inputs: Array) -> Floats:
        return self._evaluate(self._network, inputs, torch.float64)

    def _evaluate(self, network: bounds.Network, inputs: Array, dtype: torch.dtype) -> Array:
        rows = torch.tensor(self.receive(inputs).reshape(len(inputs), self.input_size), device=self.device)
        with torch.no_grad(), without_tf32():
            return self._finite(network(rows.to(dtype)).cpu().numpy(), "an output")


def on_device(problem: Problem, run: Run) -> Problem:
    models = dict(problem.models)
    for name, model in problem.models.items():
        try:
            model.graph()
        except InputError as error:
            run.announce(f"The network {name} stays on the CPU. {error}")
        else:
            parts = {field.name: getattr(model, field.name) for field in fields(model)}
            models[name] = ModelOnDevice(**parts, device=run.device)
    return replace(problem, models=models)
