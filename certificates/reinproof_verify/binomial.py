"""The Clopper-Pearson limit."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv

from reinproof_spec.arrays import Floats


def lower_limit(successes: ArrayLike, trials: int, alpha: ArrayLike) -> Floats:
    """For independent trials, the chance of success is at least this, except with probability `alpha`."""
    count = np.asarray(successes)
    limit = betaincinv(np.maximum(count, 1), trials - count + 1, alpha)
    return np.where((count > 0) & (limit > 0), limit, 0.0)  # SciPy gives NaN for a vanishing alpha
