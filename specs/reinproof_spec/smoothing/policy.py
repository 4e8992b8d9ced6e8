"""A policy cut in three: the stages before the noise, those that are smoothed, and those after the median."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from reinproof_spec.arrays import Array, Floats
from reinproof_spec.controller import Controller
from reinproof_spec.errors import InputError, NotFiniteError
from reinproof_spec.frame_stack import FrameStack, WindowFunction, apply_all, function_stages
from reinproof_spec.language.spec import GaussianNoise, History, Median, PerSensor
from reinproof_spec.language.stages import find_stage
from reinproof_spec.models import Model
from reinproof_spec.models.agreement import require_one_meaning
from reinproof_spec.policy import FittedPolicy
from reinproof_spec.policy.network import NetworkStage
from reinproof_spec.policy.stages import FunctionStage, Runner

_GREATEST_SIGMA = 1e30
_COMPARED_DRAWS = 4


@dataclass(frozen=True, eq=False)
class Smoothed:
    """The stages from the noise to the median: all that a worker needs to draw samples."""

    sigma: float | tuple[float, ...]
    stages: Sequence[FunctionStage[Any]]
    input_size: int
    output_size: int

    @property
    def takes_float32(self) -> bool:
        first = self.stages[0] if self.stages else None
        return isinstance(first, NetworkStage) and first.model.input_dtype == np.float32

    def __call__(self, noisy: Array, run: Runner = Model.run) -> Array:
        samples = apply_all(self.stages, noisy, run)
        if not np.isfinite(samples).all():
            raise NotFiniteError("a value before the median is NaN or infinite")
        return samples


class SmoothedPolicy(FrameStack):
    """A policy with a median. With its history after the median, each frame has a median of its own."""

    def __init__(self, policy: FittedPolicy) -> None:
        super().__init__(policy)
        declared, stages = policy.declared, policy.stages
        noise, median = find_stage(declared, GaussianNoise), find_stage(declared, Median)
        if noise is None or median is None:
            raise InputError("median smoothing needs a policy with gaussian-noise and a median")
        sigma = noise.sigma.values if isinstance(noise.sigma, PerSensor) else noise.sigma
        if not 1 / _GREATEST_SIGMA <= np.max(sigma) <= _GREATEST_SIGMA:
            raise InputError(
                f"sigma must be from {1 / _GREATEST_SIGMA:g} to {_GREATEST_SIGMA:g}, for float32 to hold it",
                noise.place,
            )
        first, last = declared.index(noise), declared.index(median)
        self.sigma, self.draws, self.before = noise.sigma, median.draws, declared[:first]
        self.size = stages[last].input_size
        self.before_noise = WindowFunction(stages[:first])
        inner = function_stages(stages[first + 1 : last])
        self.smoothed = Smoothed(sigma, inner, stages[first].input_size, self.size)
        after = FittedPolicy(stages[last + 1 :], stages[last].input_shape, policy.decoder)
        self.controller = Controller(after)
        if after.takes_integers and after.raw_input_network:
            network = after.raw_input_network.declared
            message = (
                f"network {network.name} takes integers, but a median is real. Export it with a float32 input"
            )
            raise InputError(message, network.place)
        self.median_count = self.controller.frames
        self.smooths_whole_input = find_stage(after.declared, History) is None

    def centers(self, inputs: Floats, run: Runner = Model.run) -> Floats:
        """The values to which the noise is added at one input: a row for each median."""
        if self.smooths_whole_input:
            return self.before_noise(self.split(inputs), run)
        return apply_all(self.before_noise.all_frames, self.split(inputs).frames, run)

    def require_one_meaning(self, inputs: Floats, lower: Floats, upper: Floats) -> None:
        """Raise InputError if a network has two meanings at a noisy input, or in the controller's box."""

        def sample(inputs: Floats, run: Runner) -> Array:
            centers = self.centers(inputs, run)[-1:]
            noise = np.random.default_rng(zlib.crc32(inputs.tobytes())).normal(
                size=(_COMPARED_DRAWS, centers.size)
            )
            return self.smoothed(centers + np.multiply(noise, self.smoothed.sigma), run)

        require_one_meaning(sample, [inputs])
        self.controller.require_one_meaning(lower, lower, upper)

    def controller_inputs(self, inputs: Floats, medians: Array) -> Floats:
        """What the controller is given at one input, if its centers have these medians."""
        values = np.empty(self.controller.input_size)
        values[self.controller.perturbable] = np.ravel(medians)
        if not self.smooths_whole_input:
            values[~self.controller.perturbable] = inputs[~self.perturbable]
            values[self.controller.perturbable & ~self.controller.attackable(values)] = 0
        return values
