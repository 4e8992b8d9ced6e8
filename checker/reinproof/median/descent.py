"""Gradient descent through the noise and the median, on all the frames of a path together.

`reinproof.bounds.pgd` returns its best point, which under noise is the one with the most favourable draws.
This returns its last.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from reinproof.bounds.region import Ball
from reinproof.median.bounder import BoxBounder
from reinproof.median.replica import Replica, replicate
from reinproof.search import Forest, Threat
from reinproof_spec.arrays import Array, Floats, Integers
from reinproof_spec.frame_stack import apply_all
from reinproof_spec.models import Model
from reinproof_spec.policy.stages import FunctionStage
from reinproof_spec.smoothing import SmoothedPolicy

_STEPS, _FIRST_STEP_SIZE, _LAST_STEP_SIZE = 12, 0.7, 0.15  # sizes are shares of the radius
_WARM_UP_RADII = (4, 2)  # multiples of the first radius
# A step takes its median over as many draws as fit in so many numbers, within these limits.
_NUMBERS_A_STEP, _FEWEST_DRAWS, _MOST_DRAWS = 2**18, 9, 255


@dataclass(frozen=True)
class ClosedLoop:
    """The simulator's states, the attacker's limits and the policy."""

    forest: Forest
    threat: Threat
    bounder: BoxBounder

    @cached_property
    def replica(self) -> Replica | None:
        return replicate(self.bounder.policy.smoothed, "cpu")


class PathDescent:
    """`inputs` and `frames` are the path's, by step and with no attack."""

    def __init__(
        self, loop: ClosedLoop, replica: Replica, inputs: Floats, frames: Floats, actions: Sequence[int]
    ) -> None:
        self._threat, self._scorer, self._replica = loop.threat, loop.bounder.scorer, replica
        self._policy = policy = loop.bounder.policy
        self._clean = torch.as_tensor(frames.reshape(1, -1))
        self._frames, self._steps = self._clean, len(frames)
        self._rows = loop.bounder.scorer.rival_rows[list(actions)].float()
        centers = np.stack([policy.centers(row) for row in inputs])
        # Each coordinate of a center depends on one number of a frame, so one difference gives all slopes.
        nudge = 1e-6 * (np.abs(inputs).max() or 1)
        nudged = np.stack([policy.centers(row + nudge * policy.attackable(row)) for row in inputs])
        self._centers, self._slopes = _float32(centers), _float32((nudged - centers) / nudge)
        sources = _sources(policy, loop.threat.window_places(self._steps))
        self._sources = torch.as_tensor(sources.reshape(centers.shape))
        self._unattacked = _float32(loop.bounder.medians(inputs))
        self._is_median = torch.as_tensor(policy.controller.perturbable)
        self._is_free = torch.as_tensor(policy.controller.attackable(self._unattacked.numpy()))
        self._draws = min(max(_NUMBERS_A_STEP // centers.size, _FEWEST_DRAWS), _MOST_DRAWS)
        self._sigma = _float32(np.array(policy.smoothed.sigma))
        self._generator = torch.Generator().manual_seed(0)

    def __call__(self, radius: float) -> Floats:
        """Frames within the radius that favour the path, starting from the last that were found."""
        if self._frames is self._clean:
            # Adversarial training leaves misleading gradients near the clean frames, so begin further out.
            for times in _WARM_UP_RADII:
                self._pgd(times * radius)
        return self._pgd(radius)

    def _pgd(self, radius: float) -> Floats:
        region = self._threat.path_region(self._clean, radius)
        ball = cast(Ball, region.l2)
        frames, momentum = region.project(self._frames), torch.zeros_like(self._frames)
        for step_size in np.geomspace(_FIRST_STEP_SIZE, _LAST_STEP_SIZE, _STEPS).tolist():
            with torch.enable_grad():
                slacks = (self._rows @ self._scores(frames.requires_grad_()).unsqueeze(-1)).amax((1, 2))
                # Steps whose action does not yet win get nine times the weight of those where it does.
                (gradient,) = torch.autograd.grad(slacks.relu().sum() + slacks.sum() / 8, frames)
            momentum.lerp_(gradient.nan_to_num(), 0.5)
            frames = region.project(frames.detach() - step_size * radius * ball.scales * ball.unit(momentum))
        self._frames = frames
        return frames.numpy().reshape(self._steps, -1)

    def _scores(self, frames: Tensor) -> Tensor:
        """From the path's flat frames to each step's scores, under new noise at each call."""
        centers = self._centers + self._slopes * (frames - self._clean).flatten().float()[self._sources]
        noise = self._sigma * torch.randn((self._draws, *centers.shape), generator=self._generator)
        samples = self._replica((centers + noise).flatten(0, 2)).reshape(self._draws, self._steps, -1)
        # The median's own gradient is that of a single draw, so the mean's stands in for it.
        mean, values = samples.mean(0), self._unattacked.clone()
        values[:, self._is_median] = mean + (samples.median(0).values - mean).detach()
        return self._scorer.network.as_float32(values.where(self._is_free, self._unattacked))


def _sources(policy: SmoothedPolicy, places: Integers) -> Integers:
    """For each coordinate of each step's centers, the place in the flat frames that it depends on."""
    before = policy.before_noise

    def moved(stages: Sequence[FunctionStage[Any]], rows: Array) -> Array:
        return apply_all([stage for stage in stages if stage.only_rearranges], rows, Model.run)

    # A past action and zero padding depend on no frame. Their slope is 0, so any place will do.
    rows = moved(before.each_frame, places.reshape(-1, policy.frame_size))
    if before.history:
        actions = policy.split(np.zeros(policy.input_size, np.int64)).actions
        rows = np.vstack([before.history.join(frames, actions) for frames in np.split(rows, len(places))])
    return moved(before.all_frames, rows).astype(np.int64)


def _float32(values: Array) -> Tensor:
    return torch.as_tensor(values, dtype=torch.float32)
