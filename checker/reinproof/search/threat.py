"""What an attacker may do to a frame, in the exact terms of docs/format/safety.md."""

from collections import Counter
from fractions import Fraction
from typing import TYPE_CHECKING

import numpy as np
from torch import Tensor

from reinproof.bounds import Region
from reinproof.search.settings import DEFAULT_SETTINGS, SearchSettings
from reinproof_spec.arrays import Array, Floats, Integers
from reinproof_spec.frame_stack import FrameStack
from reinproof_spec.language.spec import Spec
from reinproof_spec.perturbation import FrameLimits, perturbed_frame

if TYPE_CHECKING:
    from gymnasium import spaces

# Rounding to the policy's input type can push a frame out of the ball, so it is pulled in until it fits.
_SHRINKAGES = (1.0, *(1 - 2.0**-power for power in (22, 19, 16, 13, 10, 8, 6, 5, 4, 3, 2, 1)))


class Threat:
    def __init__(
        self,
        spec: Spec,
        frame_stack: FrameStack,
        observation_space: "spaces.Box",
        settings: SearchSettings = DEFAULT_SETTINGS,
    ) -> None:
        self.norm = spec.perturbation.norm
        self.frame_stack = frame_stack
        self.frame_size = frame_stack.frame_size
        self._offset_type = np.int8 if self.frame_size > settings.max_float_offsets else np.float32
        self._limits = FrameLimits.of(spec.perturbation, observation_space)
        self.low, self.high = self._limits.low, self._limits.high
        self._errors = self._limits.errors
        self.has_one_error = spec.perturbation.errors is None
        self.input_errors = np.zeros(frame_stack.input_size)
        """How far each input of the policy can move at radius 1."""
        self.input_errors[frame_stack.perturbable] = np.tile(self._errors, frame_stack.frames)

    def path_region(self, frames: Tensor, radius: float) -> Region:
        """All that an attack can make of a path's frames, which are given as one row."""
        steps = frames.shape[1] // self.frame_size
        errors, low, high = (np.tile(each, steps) for each in (self._errors, self.low, self.high))
        return Region.ball(frames, radius, self.norm, frames=steps, scales=errors, floor=low, ceiling=high)

    def limits(self, inputs: Floats) -> tuple[Floats, Floats]:
        """The floor and the ceiling within which an attacker must keep these inputs of the policy."""
        floor, ceiling = inputs.copy(), inputs.copy()
        floor[..., self.frame_stack.perturbable] = np.tile(self.low, self.frame_stack.frames)
        ceiling[..., self.frame_stack.perturbable] = np.tile(self.high, self.frame_stack.frames)
        free = self.frame_stack.attackable(inputs)
        return np.where(free, np.minimum(floor, inputs), inputs), np.where(
            free, np.maximum(ceiling, inputs), inputs
        )

    def frame(self, observation: Array, scale: float, offset: Array) -> Floats:
        """What the policy sees in place of an observation."""
        clean = np.asarray(observation, np.float64)
        frame = perturbed_frame(clean.ravel(), scale, offset, self._limits, self.frame_stack.representable)
        return frame.reshape(clean.shape)

    def window_places(self, steps: int) -> Integers:
        """For each step of a path, where its frames' coordinates lie in the path's; -1 for zero padding."""
        held = np.array([self.frame_stack.steps_in_slots(step) for step in range(steps)])[..., None]
        return np.where(held < 0, -1, held * self.frame_size + np.arange(self.frame_size)).reshape(steps, -1)

    def no_offsets(self, steps: int) -> Array:
        return np.zeros((steps, self.frame_size), self._offset_type)

    def encode(self, observation: Array, proposed: Floats, radius: float) -> tuple[float, Array] | None:
        """The scale and offset of an allowed frame near a flat one, or None if rounding leaves none."""
        change = self._in_errors(proposed - np.ravel(observation))
        offset = self.no_offsets(1)[0]
        largest = float(np.abs(change).max())
        if largest == 0:
            return 0.0, offset
        unit = largest / 127 if offset.dtype == np.int8 else largest
        offset[:] = np.rint(change / unit) if offset.dtype == np.int8 else change / unit
        for shrinkage in _SHRINKAGES:
            if self.allows(observation, self.frame(observation, unit * shrinkage, offset), radius):
                return unit * shrinkage, offset
        return None

    def distance(self, observation: Array, frame: Floats) -> float:
        change = self._in_errors(np.ravel(frame - observation))
        return float(np.linalg.norm(change, 2 if self.norm == "l2" else np.inf))

    def _in_errors(self, change: Floats) -> Floats:
        """`frame` never moves a sensor whose error is 0."""
        return change / np.where(self._errors > 0, self._errors, np.inf)

    def allows(self, observation: Array, frame: Floats, radius: float) -> bool:
        """Whether the frame is within the radius and the limits, in exact arithmetic."""
        clean = np.asarray(observation, np.float64)
        floor, ceiling = self._limits.around(clean.ravel())
        if not ((floor <= frame.ravel()) & (frame.ravel() <= ceiling)).all():
            return False
        distance = self.distance(clean, frame)
        if abs(distance - radius) > 1e-9 * radius:
            return distance < radius
        pairs = (frame.ravel() + 1j * clean.ravel())[self._errors > 0]
        counts = Counter(zip(pairs.tolist(), self._errors[self._errors > 0].tolist(), strict=True))
        gaps = [abs(Fraction(pair.real) - Fraction(pair.imag)) / Fraction(error) for pair, error in counts]
        if self.norm == "l2":
            return (
                sum(n * gap**2 for n, gap in zip(counts.values(), gaps, strict=True)) <= Fraction(radius) ** 2
            )
        return max(gaps) <= radius
