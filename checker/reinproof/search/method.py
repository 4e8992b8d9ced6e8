"""Which bound to use at every node, found by a short trial that depends on no clock.

On a large network CROWN costs many simulator steps. One that was trained on intervals is bounded nearly as
well by them, so CROWN is kept for the edges of unsafe paths. On one that was not, intervals are hundreds of
times too wide, and would leave every action open.
"""

import numpy as np

from reinproof.bounds import Method, lower_bounds
from reinproof.search.protocols import ActionBounder
from reinproof_spec.arrays import Booleans, Floats

TRIAL_EDGES = 4
# What a method must multiply the radius of interval bounds by, to be worth its cost.
_CROWN_IBP_GAIN, _CROWN_GAIN = 1.1, 16


def choose_method(bounder: ActionBounder, inputs: Floats) -> Method:
    """Compare the methods on the actions whose scores are nearest the best, at these inputs."""
    if bounder.scorer.is_small:
        return "crown"
    gaps = bounder.gaps(inputs)
    closest = np.where(gaps > 0, gaps, np.inf).argsort(axis=None, kind="stable")[:TRIAL_EDGES]
    places, actions = np.divmod(closest, gaps.shape[1])
    inputs, scorer = inputs[places], bounder.scorer

    def excluded(radii: Floats, method: Method) -> Booleans:
        can_choose = scorer.can_choose(bounder.region(inputs, radii), actions)
        bounds = lower_bounds(scorer.network, can_choose.region, can_choose.rows, method)
        return (bounds > 0).any(1).cpu().numpy()

    low, high = np.full(len(places), 1e-8), np.full(len(places), 1e4)
    for _ in range(9):
        middle = np.sqrt(low * high)
        held = excluded(middle, "ibp")
        low, high = np.where(held, middle, low), np.where(held, high, middle)
    if excluded(low * _CROWN_IBP_GAIN, "crown-ibp").mean() < 0.5:
        return "ibp"
    return "crown" if excluded(low * _CROWN_GAIN, "crown").mean() >= 0.5 else "crown-ibp"
