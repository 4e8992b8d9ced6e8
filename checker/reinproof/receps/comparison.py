"""Tells a real fall in a certified bound from the luck of the seed."""

import numpy as np
from scipy.stats import hypergeom

from reinproof_spec.arrays import Floats

_THRESHOLDS_PER_TAIL = 32


def fell_significantly(old: Floats, new: Floats, confidence: float) -> bool:
    """Whether the new returns fall at or below some threshold significantly more often than the old.

    Every bound falls only if that happens. This is Fisher's exact test at each threshold, with a union bound.
    The thresholds come from the pooled returns, and crowd at the ends, where a few episodes move a bound a
    long way. If both samples have one distribution, the chance of True is at most 1 - confidence.
    """
    pooled = np.sort(np.concatenate((old, new)))
    from_end = np.geomspace(1, len(pooled) / 2, _THRESHOLDS_PER_TAIL).astype(np.int64)
    at = pooled[np.concatenate((from_end - 1, -from_end))]
    # A threshold just under each return is tested too, since a common return would hide rarer, lower ones.
    counts = np.unique([np.searchsorted(pooled, at, "left"), np.searchsorted(pooled, at, "right")])
    counts = counts[(counts > 0) & (counts < len(pooled))]
    of_new = np.searchsorted(np.sort(new), pooled[counts - 1], "right")
    chances = hypergeom.sf(of_new - 1, len(pooled), len(new), counts)
    return bool((chances * len(counts) <= 1 - confidence).any())
