"""Which bound to use at every node, found by a short trial that depends on no clock.

On a large network CROWN can cost as much as a hundred simulator steps, so it is kept for the edges of unsafe
paths. One that was trained on intervals is often bounded as well by them alone as by CROWN-IBP.
"""

import numpy as np

from reinproof.bounds import Method, lower_bounds
from reinproof.tasc.questions import Questions
from reinproof_spec.arrays import Booleans, Floats

TRIAL_EDGES = 4
# What CROWN-IBP must multiply the radius of interval bounds by, to be worth its cost.
_CROWN_IBP_GAIN = 1.1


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
    return "crown-ibp" if excluded(low * _CROWN_IBP_GAIN, "crown-ibp").mean() >= 0.5 else "ibp"
