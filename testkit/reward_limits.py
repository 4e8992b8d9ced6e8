"""Two standard confidence bands as baselines for the reward bound, for returns of at least 0.

`g` maps an event's probability without attack to its least probability under attack (Neyman-Pearson).
"""

import numpy as np
from scipy.stats import beta


def clopper_pearson(returns, high, alpha, g):
    """The bound from a Clopper-Pearson limit at each whole number up to `high`, with a union bound."""
    reached = (returns >= np.arange(1, high + 1)[:, None]).sum(axis=1)
    return g(np.nan_to_num(beta.ppf(alpha / len(reached), reached, len(returns) - reached + 1))).sum()


def dkw(returns, alpha, g):
    """The bound from the one-sided Dvoretzky-Kiefer-Wolfowitz inequality."""
    limits = 1 - np.arange(len(returns)) / len(returns) - np.sqrt(np.log(1 / alpha) / (2 * len(returns)))
    return np.diff(np.sort(returns), prepend=0) @ g(np.maximum(limits, 0))
