"""Gradient descent through the noise and the median, on all the frames of a path together.

`reinproof.bounds.descend` keeps its best point, which under noise is only its luckiest. This keeps its last.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from reinproof.bounds import Region
from reinproof.median.questions import BoxQuestions
from reinproof.median.replica import Replica, replicate
from reinproof.search.forest import Forest
from reinproof.search.threat import Threat
from reinproof_spec.arrays import Array, Floats, Integers
from reinproof_spec.smoothing import SmoothedPolicy

_STEPS, _FIRST_STRIDE, _LAST_STRIDE = 12, 0.7, 0.15  # strides are shares of the radius
_APPROACH = (4, 2)
# A step takes its median over as many draws as fit in so many numbers, within these limits.
_NUMBERS_A_STEP, _FEWEST_DRAWS, _MOST_DRAWS = 2**18, 9, 255


@dataclass(frozen=True)
class Target:
    """The closed loop that is attacked."""

    forest: Forest
    threat: Threat
    questions: BoxQuestions

    @cached_property
    def replica(self) -> Replica | None:
        return replicate(self.questions.policy.smoothed, "cpu")


class PathDescent:
    """`inputs` and `frames` are the path's, by step and with no attack."""

    def __init__(
        self, target: Target, replica: Replica, inputs: Floats, frames: Floats, actions: Sequence[int]
    ) -> None:
        self._threat, self._questions, self._replica = target.threat, target.questions, replica
        self._policy = policy = target.questions.policy
        self._clean = torch.as_tensor(frames.reshape(1, -1))
        self._frames, self._steps = self._clean, len(frames)
        self._rows = target.questions.rows[list(actions)].float()
        centers = np.stack([policy.centers(row) for row in inputs])
        # Each coordinate of a center follows one of a frame, so a single difference gives every slope.
        nudge = 1e-6 * (np.abs(inputs).max() or 1)
        nudged = np.stack([policy.centers(row + nudge * policy.perturbable) for row in inputs])
        self._centers, self._slopes = _single(centers), _single((nudged - centers) / nudge)
        sources = _sources(policy, target.threat.window_places(self._steps))
        self._sources = torch.as_tensor(sources.reshape(centers.shape))
        self._unattacked = _single(target.questions.medians(inputs))
        self._is_median = torch.as_tensor(policy.controller.perturbable)
        self._draws = min(max(_NUMBERS_A_STEP // centers.size, _FEWEST_DRAWS), _MOST_DRAWS)
        self._generator = torch.Generator().manual_seed(0)

    def __call__(self, radius: float) -> Floats:
        """Frames within the radius that favour the path, starting from the last that were found."""
        if self._frames is self._clean:
            # Training against attacks leaves misleading gradients near the frames, so come in from outside.
            for times in _APPROACH:
                self._pgd(times * radius)
        return self._pgd(radius)

    def _pgd(self, radius: float) -> Floats:
        floor, ceiling = np.tile(self._threat.low, self._steps), np.tile(self._threat.high, self._steps)
        region = Region.ball(self._clean, radius, "l2", frames=self._steps, floor=floor, ceiling=ceiling)
        frames, momentum = region.project(self._frames), torch.zeros_like(self._frames)
        for stride in np.geomspace(_FIRST_STRIDE, _LAST_STRIDE, _STEPS).tolist():
            with torch.enable_grad():
                slacks = (self._rows @ self._scores(frames.requires_grad_()).unsqueeze(-1)).amax((1, 2))
                # A frame that serves several steps helps most those that are lost.
                (gradient,) = torch.autograd.grad(slacks.relu().sum() + slacks.sum() / 8, frames)
            momentum.lerp_(gradient.nan_to_num(), 0.5)
            direction = torch.nn.functional.normalize(momentum.reshape(self._steps, -1), eps=1e-300)
            frames = region.project(frames.detach() - stride * radius * direction.reshape(1, -1))
        self._frames = frames
        return frames.numpy().reshape(self._steps, -1)

    def _scores(self, frames: Tensor) -> Tensor:
        """From the path's flat frames to each step's scores, under new noise at each call."""
        centers = self._centers + self._slopes * (frames - self._clean).flatten().float()[self._sources]
        noise = self._policy.sigma * torch.randn((self._draws, *centers.shape), generator=self._generator)
        samples = self._replica((centers + noise).flatten(0, 2)).reshape(self._draws, self._steps, -1)
        # The median's own gradient is that of a single draw, so the mean's stands in for it.
        mean, values = samples.mean(0), self._unattacked.clone()
        values[:, self._is_median] = mean + (samples.median(0).values - mean).detach()
        return self._questions.network.as_float32(values)


def _sources(policy: SmoothedPolicy, places: Integers) -> Integers:
    """For each coordinate of each step's centers, the place in the flat frames that it follows."""
    # A past action follows none: its slope is 0.
    sources = np.zeros((len(places), policy.input_size), np.int64)
    sources[:, policy.perturbable] = places
    return sources if policy.smooths_whole_input else sources[:, policy.perturbable]


def _single(values: Array) -> Tensor:
    return torch.as_tensor(values, dtype=torch.float32)
