"""Runs of the deployed policy on a fixed list of frames, with noise that can be drawn again."""

from collections.abc import Sequence

import numpy as np

from reinproof_spec.arrays import Array
from reinproof_spec.policy.pipeline import FreshNoise, Policy
from reinproof_spec.smoothing.policy import SmoothedPolicy
from reinproof_spec.smoothing.sampling import TRIAL_STREAM, generator

TRIALS = 32


def count_followers(
    policy: SmoothedPolicy,
    frames: Sequence[Array],
    actions: Sequence[int],
    seed: int,
    start: int,
    trials: int = TRIALS,
) -> int:
    """In how many independent runs the policy, given each frame in turn, chooses every one of the actions."""

    def follows(trial: int) -> bool:
        noise = FreshNoise(generator(seed, TRIAL_STREAM, start, trial))
        run = Policy(policy.fitted, noise, in_float64=False)
        return all(
            run.execute(run.intend(np.reshape(frame, (1, -1))))[0] == action
            for frame, action in zip(frames, actions, strict=True)
        )

    return sum(map(follows, range(trials)))
