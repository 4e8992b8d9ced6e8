"""The two usual bands, for returns from 0. `g` is the Neyman-Pearson curve."""

import numpy as np
from scipy.stats import beta


def clopper_pearson(returns, high, alpha, g):
    """At each whole number up to `high`, with a union bound."""
    reached = (returns >= np.arange(1, high + 1)[:, None]).sum(axis=1)
    return g(np.nan_to_num(beta.ppf(alpha / len(reached), reached, len(returns) - reached + 1))).sum()


def dkw(returns, alpha, g):
    limits = 1 - np.arange(len(returns)) / len(returns) - np.sqrt(np.log(1 / alpha) / (2 * len(returns)))
    return np.diff(np.sort(returns), prepend=0) @ g(np.maximum(limits, 0))
