"""Draws the smoothed policy's samples again, and counts them. It judges nothing."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from reinproof_spec.arrays import Integers
from reinproof_spec.smoothing import SmoothedPolicy, draw_samples
from reinproof_verify.checks import ReplayOptions
from reinproof_verify.median.evidence import Boxes


class BoxUse(NamedTuple):
    """A node relies on one of a reason's boxes to hold the median at `center`."""

    node: str
    reason: int
    position: int  # which of the remembered medians
    center: bytes  # float64


def count_beyond(
    uses: Sequence[BoxUse],
    boxes: Boxes,
    policy: SmoothedPolicy,
    samples: int,
    seed: int,
    options: ReplayOptions,
) -> Integers:
    """For each use, the most samples that lie strictly beyond any one end of its box."""
    numbers = {center: i for i, center in enumerate(dict.fromkeys(use.center for use in uses))}
    centers = np.stack([np.frombuffer(center) for center in numbers])
    beyond, done = np.zeros((len(uses), 2, policy.size), np.int64), 0
    for part in draw_samples(policy.smoothed, centers, samples, seed, options.workers):
        for counts, (_, reason, position, center) in zip(beyond, uses, strict=True):
            counts[0] += (part[numbers[center]] < boxes.lower[reason, position]).sum(axis=0)
            counts[1] += (part[numbers[center]] > boxes.upper[reason, position]).sum(axis=0)
        options.progress("drawing samples", done := done + part.shape[1], samples)
    return beyond.max(axis=(1, 2))
