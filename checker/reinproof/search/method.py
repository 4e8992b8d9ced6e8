"""Which bound to use at every node, found by a short trial that depends on no clock.

On a large network CROWN costs many simulator steps. One that was trained on intervals is bounded nearly as
well by them, so CROWN is kept for the edges of unsafe paths. On one that was not, intervals are hundreds of
times too wide, and would leave every action open.
"""

import numpy as np

from reinproof.bounds import Method, lower_bounds
from reinproof.search.questions import Questions
from reinproof_spec.arrays import Booleans, Floats

TRIAL_EDGES = 4
# What a method must multiply the radius of interval bounds by, to be worth its cost.
_CROWN_IBP_GAIN, _CROWN_GAIN = 1.1, 16


def choose_method(questions: Questions, inputs: Floats) -> Method:
    """The method that suits the closest rivals of the best actions at these inputs."""
    if questions.is_small:
        return "crown"
    gaps = questions.gaps(inputs)
    closest = np.where(gaps > 0, gaps, np.inf).argsort(axis=None, kind="stable")[:TRIAL_EDGES]
    places, actions = np.divmod(closest, gaps.shape[1])
    inputs, network = inputs[places], questions.network

    def excluded(radii: Floats, method: Method) -> Booleans:
        question = questions.can_choose(inputs, actions, radii)
        return (lower_bounds(network, question.region, question.rows, method) > 0).any(1).cpu().numpy()

    low, high = np.full(len(places), 1e-8), np.full(len(places), 1e4)
    for _ in range(9):
        middle = np.sqrt(low * high)
        held = excluded(middle, "ibp")
        low, high = np.where(held, middle, low), np.where(held, high, middle)
    if excluded(low * _CROWN_IBP_GAIN, "crown-ibp").mean() < 0.5:
        return "ibp"
    return "crown" if excluded(low * _CROWN_GAIN, "crown").mean() >= 0.5 else "crown-ibp"
