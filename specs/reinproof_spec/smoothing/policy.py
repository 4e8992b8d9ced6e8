"""A policy cut in three: the stages before the noise, those that are smoothed, and those after the median."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from reinproof_spec.arrays import Array, Floats
from reinproof_spec.controller import Controller, run_stages
from reinproof_spec.errors import InputError, RunError
from reinproof_spec.frame_stack import FrameStack, split_at_history
from reinproof_spec.language.spec import GaussianNoise, History, Median, Network, Shape, Stage
from reinproof_spec.language.stages import find_stage
from reinproof_spec.models import Model
from reinproof_spec.policy.stages import size_after

_GREATEST_SIGMA = 1e30


@dataclass(frozen=True, eq=False)
class Smoothed:
    """The stages from the noise to the median: all that a worker needs to draw samples."""

    sigma: float
    stages: Sequence[Stage]
    models: Mapping[str, Model]
    input_size: int
    output_size: int

    @property
    def takes_float32(self) -> bool:
        first = self.stages[0] if self.stages else None
        return isinstance(first, Network) and self.models[first.name].input_dtype == np.float32

    def __call__(self, noisy: Array, run: Callable[[Model, Array], Array] = Model.run) -> Array:
        samples = run_stages(self.stages, self.models, noisy, run)
        if not np.isfinite(samples).all():
            raise RunError("a value before the median is NaN or infinite")
        return samples


class SmoothedPolicy(FrameStack):
    """Its input is the raw frames, wherever the history stands."""

    def __init__(
        self,
        stages: Sequence[Stage],
        models: Mapping[str, Model],
        observation_shape: Shape,
        action_count: int,
    ) -> None:
        super().__init__(stages, observation_shape, action_count)
        noise, median = find_stage(stages, GaussianNoise), find_stage(stages, Median)
        if noise is None or median is None:
            raise InputError("median smoothing needs a policy with gaussian-noise and a median")
        if not 1 / _GREATEST_SIGMA <= noise.sigma <= _GREATEST_SIGMA:
            raise InputError(
                f"sigma must be from {1 / _GREATEST_SIGMA:g} to {_GREATEST_SIGMA:g}, for float32 to hold it",
                noise.place,
            )
        first, last = stages.index(noise), stages.index(median)
        self.stages, self.models = stages, models
        self.sigma, self.draws, self.before = noise.sigma, median.draws, stages[:first]
        sizes = [self.frame_size]
        for stage in stages[:last]:
            sizes.append(size_after(stage, sizes[-1], models, action_count))
        inner = stages[first + 1 : last]
        inner_models = {stage.name: models[stage.name] for stage in inner if isinstance(stage, Network)}
        self.size = sizes[-1]
        self.smoothed = Smoothed(noise.sigma, inner, inner_models, sizes[first], self.size)
        self.controller = Controller(stages[last + 1 :], models, (self.size,), action_count)
        self.medians = self.controller.frames
        self.smooths_whole_input = find_stage(stages[last + 1 :], History) is None

    def centers(self, inputs: Floats) -> Floats:
        """The values to which the noise is added at one input: a row for each median."""
        slots = inputs.reshape(self.frames, -1)
        frames, actions = slots[:, : self.frame_size], slots[:, self.frame_size :]
        if not self.smooths_whole_input:
            return run_stages(self.before, {}, frames, Model.run)
        each_frame, all_frames = split_at_history(self.before)
        window = np.hstack([run_stages(each_frame, {}, frames, Model.run), actions])
        return run_stages(all_frames, {}, window.reshape(1, -1), Model.run)

    def controller_inputs(self, inputs: Floats, medians: Array) -> Floats:
        """What the controller is given at one input, if its centers have these medians."""
        values = np.empty(self.controller.input_size)
        values[self.controller.perturbable] = np.ravel(medians)
        if not self.smooths_whole_input:
            values[~self.controller.perturbable] = inputs[~self.perturbable]
        return values
