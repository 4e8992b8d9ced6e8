"""What a policy remembers of a path: its last K raw frames, as one flat input."""

import math
from collections.abc import Sequence

import numpy as np

from reinproof_spec.arrays import Array, Booleans, Floats
from reinproof_spec.errors import RunError
from reinproof_spec.language.spec import History, Shape, Stage
from reinproof_spec.policy.stages import encode_actions, push_frame


class FrameStack:
    """The layout of the input of a run of stages.

    It is the K raw frames, oldest first, each followed by the one-hot of the action before it if the history
    is `with-actions`. Stages before the history apply to each frame on its own.
    """

    def __init__(self, stages: Sequence[Stage], observation_shape: Shape, action_count: int) -> None:
        self.action_count = action_count
        self._history = next((stage for stage in stages if isinstance(stage, History)), History(1))
        self.frames = self._history.frames
        self.frame_size = math.prod(observation_shape)
        slot_size = self.frame_size + self._history.with_actions * action_count
        self.input_size = self.frames * slot_size
        self.perturbable: Booleans = np.tile(np.arange(slot_size) < self.frame_size, self.frames)

    def inputs(self, observations: Sequence[Array], actions: Sequence[int]) -> Floats:
        """The input at the end of a path, where `actions[-1]` led to `observations[-1]`.

        Give the whole path, or at least its last K observations and actions.
        """
        recent = observations[-self.frames :]
        taken = [*[-1] * len(recent), *actions[-self.frames :]][-len(recent) :]  # -1 encodes as zeros
        window = np.empty((1, 0))
        for observation, action in zip(
            recent, encode_actions(np.array(taken), self.action_count), strict=True
        ):
            frame = np.asarray(observation, np.float64).reshape(1, self.frame_size)
            window = push_frame(self._history, window if window.size else None, frame, action[None])
        if not np.isfinite(window).all():
            raise RunError("the simulator gave an observation that is NaN or infinite")
        return window[0]

    def representable(self, inputs: Array) -> Floats:
        """Inputs or frames of any shape, rounded to what the first stage receives."""
        return np.asarray(inputs, np.float64)


def split_at_history(stages: Sequence[Stage]) -> tuple[Sequence[Stage], Sequence[Stage]]:
    """The stages that apply to each frame, and those that apply to all frames together."""
    split = next((at for at, stage in enumerate(stages) if isinstance(stage, History)), None)
    return ((), stages) if split is None else (stages[:split], stages[split + 1 :])
