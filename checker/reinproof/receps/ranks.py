"""Simultaneous confidence limits at the order statistics of a sample.

For any distribution, P(J >= the k-th smallest of n draws) is at least a Beta(n - k + 1, k) variable, and
these variables are jointly the order statistics of n uniform numbers. So the chance that some limit fails can
be computed exactly, without the data. A union bound over the ranks would waste 10 to 100 times more.
"""

import math
from functools import lru_cache

import numpy as np
from scipy.special import betaincinv, gammaln, xlogy

from reinproof_spec.arrays import Floats, Integers


@lru_cache(maxsize=16)
def ranks(count: int) -> Integers:
    """Every rank near the ends, and between them steps that cost the band far less than its width."""
    chosen = [1]
    while (rank := chosen[-1]) < count:
        chosen.append(rank + max(1, min(min(rank, count - rank) // 128, count // 2048)))
    return np.array(chosen)


def weights(count: int) -> Floats:
    """Each rank's share of the error rate.

    The first few failures decide a bound at a large budget, and the middle is where DKW is hard to beat.
    """
    rank = ranks(count)
    share = rank / count
    return 1 + 24 / rank**2 + 26 * (4 * share * (1 - share)) ** 4


def survival_limits(count: int, level: float, alpha: float) -> Floats:
    """A lower limit on P(J >= the k-th smallest return) for each rank k."""
    rank = ranks(count)
    return np.minimum.accumulate(
        betaincinv(count - rank + 1, rank, np.minimum(alpha, level * weights(count)))
    )


def union_level(count: int, alpha: float) -> float:
    """The level that a union bound allows."""
    return alpha / float(weights(count).sum())


def miss_probability(count: int, limits: Floats) -> float:
    """The probability that some limit fails, by following a Poisson process that ends at `count` points."""
    log_factorials = gammaln(np.arange(count + 1) + 1.0)

    def poisson(points: Integers, mean: float) -> Floats:
        return np.exp(xlogy(points, mean) - mean - log_factorials[points])

    def reach(variance: float) -> float:
        return 10 * math.sqrt(variance) + 26

    masses, fewest, previous, miss = np.ones(1), 0, 1.0, 0.0
    for rank, limit in zip(ranks(count).tolist(), limits.tolist(), strict=True):
        mean, previous = count * (previous - limit), limit
        low, high = max(0, int(mean - reach(mean))), min(count, int(mean + reach(mean)))
        masses, fewest = np.convolve(masses, poisson(np.arange(low, high + 1), mean)), fewest + low
        short = masses[: max(0, rank - fewest)]
        miss += float(short @ poisson(count - fewest - np.arange(len(short)), count * limit))
        most = min(count, int(count * (1 - limit) + reach(count * limit * (1 - limit))))
        masses, fewest = masses[len(short) : most - fewest + 1], fewest + len(short)
    return miss / float(poisson(np.array([count]), count)[0])


@lru_cache(maxsize=16)
def calibrated_level(count: int, alpha: float) -> float:
    """A level whose miss probability is a little under 0.999 alpha.

    It has three significant digits, so that every CPU arrives at the same one.
    """
    best, level = union_level(count, 0.998 * alpha), alpha / 150
    for _ in range(8):
        level = float(f"{level:.3g}")
        spent = miss_probability(count, survival_limits(count, level, alpha)) / alpha
        if spent < 0.999:
            best = max(best, level)
            if spent > 0.97:
                break
        level = min(alpha, level * (0.985 / spent) ** 1.1)
    return best


@lru_cache(maxsize=16)
def calibrated_limits(count: int, alpha: float) -> Floats:
    return survival_limits(count, calibrated_level(count, alpha), alpha)
