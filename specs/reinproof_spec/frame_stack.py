"""What a policy remembers of a path: its last K raw frames, as one flat input."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from reinproof_spec.arrays import Array, Booleans, Floats, Integers, States
from reinproof_spec.errors import InputError, RunError
from reinproof_spec.language.spec import History
from reinproof_spec.language.stages import find_stage
from reinproof_spec.policy import FittedPolicy
from reinproof_spec.policy.network import RecurrentStage
from reinproof_spec.policy.stages import FittedStage, FunctionStage, Runner
from reinproof_spec.policy.window import Window

Memories = dict[RecurrentStage, Floats]
"""What each recurrent network carries to the next step. It is empty at an episode's start."""


class Slots(NamedTuple):
    """The parts of an input, each with a row for every slot. A part that the policy lacks has no columns."""

    frames: Array
    actions: Array
    padding: Array  # under (pad zeros), 1 in a slot that comes before the episode's first frame
    states: Array  # those that the policy reads, in the newest slot, and zeros in the others


class FrameStack:
    """The input of a policy with discrete actions: K equal slots of raw frames, wherever its history stands.

    `perturbable` marks the frames' coordinates. `attackable` leaves out those that are zero padding.
    """

    def __init__(self, policy: FittedPolicy, slots: History | None = None) -> None:
        self.fitted, self.action_count = policy, policy.decoder.choices or 0
        self.history = history = slots or find_stage(policy.declared, History) or History(1)
        self.frames, self.frame_size = history.frames, int(np.prod(policy.observation_shape))
        widths = (
            self.frame_size,
            history.with_actions * policy.decoder.encoding_size,
            history.pad == "zeros",
            sum(part.size for part in policy.states.values()),
        )
        self._ends = np.cumsum(widths)
        self._parts = [slice(*span) for span in pairwise([0, *self._ends.tolist()])]
        self.perturbable: Booleans = np.tile(np.arange(self._ends[-1]) < self.frame_size, self.frames)
        self.input_size = len(self.perturbable)

    def split(self, inputs: Array) -> Slots:
        """The slots' parts, as views of one input or of each in a batch."""
        slots = inputs.reshape(*inputs.shape[:-1], self.frames, -1)
        return Slots(*[slots[..., part] for part in self._parts])

    def attackable(self, inputs: Floats) -> Booleans:
        is_frame = ~self.split(inputs).padding.any(axis=-1)
        return self.perturbable & is_frame.repeat(self._ends[-1], axis=-1)

    def steps_in_slots(self, step: int) -> Integers:
        """Which step's frame each slot holds at this step of a path, or -1 for zero padding."""
        return np.arange(step + 1 - self.frames, step + 1).clip(min=-(self.history.pad == "zeros"))

    def inputs(
        self, observations: Sequence[Array], actions: Sequence[int], states: Sequence[States] = (None,)
    ) -> Floats:
        """The input at the end of a path, where `actions[-1]` led to `observations[-1]`.

        Give the whole path, or at least its last K observations, actions and states.
        """
        inputs = np.zeros(self.input_size)
        self._fill(self.split(inputs), observations, actions, states)
        if not np.isfinite(inputs).all():
            raise RunError("the simulator gave an observation that is NaN or infinite")
        return inputs

    def _fill(
        self, slots: Slots, observations: Sequence[Array], actions: Sequence[int], states: Sequence[States]
    ) -> None:
        recent = observations[-self.frames :]
        missing = self.frames - len(recent)
        slots.frames[missing:] = [np.ravel(observation) for observation in recent]
        slots.padding[:missing] = 1
        if self.history.pad == "first":
            slots.frames[:missing] = slots.frames[missing]
        if self.history.with_actions and len(taken := actions[-self.frames :]):
            slots.actions[-len(taken) :] = self.fitted.decoder.encode(np.array(taken))
        slots.states[-1:] = self.fitted.read_states(states[-1], 1)

    def legal(self, inputs: Floats) -> Booleans | None:
        """Which scores the mask allows, at one input or at each in a batch. None if there is no mask."""
        return self.fitted.legal(self.split(inputs).states[..., -1, :]) if self.fitted.states else None

    def representable(self, inputs: Array) -> Floats:
        return self.fitted.representable(inputs)


class WindowFunction:
    """Stages without noise, as a function of the slots.

    Those before the history apply to each frame on its own, and those after it to all frames together.
    """

    def __init__(self, stages: Sequence[FittedStage[Any]]) -> None:
        self.history = next((stage for stage in stages if isinstance(stage, Window)), None)
        at = stages.index(self.history) if self.history else -1
        self.each_frame = function_stages(stages[: max(at, 0)])
        self.all_frames = function_stages(stages[at + 1 :])

    def __call__(self, slots: Slots, run: Runner, memories: Memories | None = None) -> Array:
        """A batch of one result. Each network is given one row at a time."""
        values = np.vstack([apply_all(self.each_frame, frame[None], run) for frame in slots.frames])
        if self.history:
            values = self.history.join(
                np.where(slots.padding.any(axis=1, keepdims=True), 0, values), slots.actions
            )
        return apply_all(self.all_frames, values, run, slots.states[-1:], memories=memories)


def function_stages(stages: Sequence[FittedStage[Any]]) -> list[FunctionStage[Any]]:
    """The same stages with their type narrowed. InputError if one is noise or a history."""
    for stage in stages:
        if not isinstance(stage, FunctionStage):
            raise InputError(
                "this stage cannot be part of a policy whose actions are bounded", stage.declared.place
            )
    return [stage for stage in stages if isinstance(stage, FunctionStage)]


def apply_all(
    stages: Sequence[FunctionStage[Any]],
    values: Array,
    run: Runner,
    *states: Array,
    memories: Memories | None = None,
) -> Array:
    """Recurrent networks need `memories`, and update them."""
    for stage in stages:
        values = np.atleast_2d(values)  # `run_as_exported` gives one flat row
        values = np.hstack([values, *states]) if stage.reads_states else values
        if isinstance(stage, RecurrentStage) and memories is not None:
            values, memories[stage] = stage.step(values, memories.get(stage), run)
        else:
            values = stage.apply(values, run)
    return values
