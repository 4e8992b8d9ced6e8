"""What a policy remembers of a path: its last K raw frames, as one flat input."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from reinproof_spec.arrays import Array, Booleans, Floats
from reinproof_spec.errors import InputError, RunError
from reinproof_spec.language.spec import History
from reinproof_spec.policy import FittedPolicy
from reinproof_spec.policy.stages import FittedStage, FunctionStage, Runner
from reinproof_spec.policy.window import Window


class FrameStack:
    """The input of a policy with discrete actions: a `Window` of raw frames, wherever its history stands."""

    def __init__(self, policy: FittedPolicy) -> None:
        self.fitted, self.action_count = policy, policy.decoder.size
        history = next((stage for stage in policy.declared if isinstance(stage, History)), History(1))
        self.window = Window(history, policy.observation_shape, self.action_count)
        self.frames, self.frame_size = history.frames, self.window.input_size
        frames, actions = self.window.split(np.zeros(self.window.output_shape(), bool))
        self.perturbable: Booleans = self.window.join(~frames, actions)[0]
        self.input_size = len(self.perturbable)

    def inputs(self, observations: Sequence[Array], actions: Sequence[int]) -> Floats:
        """The input at the end of a path, where `actions[-1]` led to `observations[-1]`.

        Give the whole path, or at least its last K observations and actions.
        """
        recent = observations[-self.frames :]
        taken = [*[-1] * len(recent), *actions[-self.frames :]][-len(recent) :]  # -1 encodes as zeros
        window = np.empty((1, 0))
        for observation, action in zip(recent, self.fitted.decoder.encode(np.array(taken)), strict=True):
            frame = np.asarray(observation, np.float64).reshape(1, self.frame_size)
            window = self.window.push(window if window.size else None, frame, action[None])
        if not np.isfinite(window).all():
            raise RunError("the simulator gave an observation that is NaN or infinite")
        return window[0]

    def representable(self, inputs: Array) -> Floats:
        return self.fitted.representable(inputs)


class WindowFunction:
    """Stages without noise, as a function of a window of raw frames.

    Those before the history apply to each frame on its own, and those after it to all frames together.
    """

    def __init__(self, stages: Sequence[FittedStage[Any]], raw: Window) -> None:
        self.raw, self.history = raw, next((stage for stage in stages if isinstance(stage, Window)), raw)
        at = stages.index(self.history) if self.history in stages else None
        self.each_frame = [] if at is None else function_stages(stages[:at])
        self.all_frames = function_stages(stages if at is None else stages[at + 1 :])

    def __call__(self, inputs: Floats, run: Runner) -> Array:
        """A batch of one result. Each network is given one row at a time."""
        frames, actions = self.raw.split(inputs)
        computed = np.vstack([apply_all(self.each_frame, frame[None], run) for frame in frames])
        return apply_all(self.all_frames, self.history.join(computed, actions), run)


def function_stages(stages: Sequence[FittedStage[Any]]) -> list[FunctionStage[Any]]:
    """The same stages, once none is found to have noise or memory."""
    for stage in stages:
        if not isinstance(stage, FunctionStage):
            raise InputError(
                "this stage cannot be part of a policy whose actions are bounded", stage.declared.place
            )
    return [stage for stage in stages if isinstance(stage, FunctionStage)]


def apply_all(stages: Sequence[FunctionStage[Any]], values: Array, run: Runner) -> Array:
    for stage in stages:
        values = stage.apply(values, run)
    return values
