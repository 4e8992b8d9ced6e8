"""Simultaneous confidence bands on the distribution of returns, and the bounds on a mean that they give."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln, xlogy

from reinproof_spec.arrays import Array, Floats, Integers
from reinproof_verify.binomial import lower_limit
from reinproof_verify.reward.budgets import Budget


@dataclass(frozen=True, eq=False)
class Band:
    """P(return >= thresholds[j]) >= chances[j] for every j. The thresholds rise from `floor`."""

    floor: float
    thresholds: Floats
    chances: Floats

    def bound(self, budget: Budget) -> float:
        """The attacked mean is at least the floor plus the integral of the least attacked tail chances."""
        return self.floor + float(
            np.diff(self.thresholds, prepend=self.floor) @ budget.least_chance(self.chances)
        )


def threshold_band(returns: Floats, low: float, high: float, alpha: float) -> Band:
    """Clopper-Pearson at each whole number in (low, high], with alpha shared equally."""
    thresholds = np.array(range(math.floor(low) + 1, math.floor(high) + 1), np.float64)
    reaching = len(returns) - np.searchsorted(np.sort(returns), thresholds)
    return Band(low, thresholds, lower_limit(reaching, len(returns), alpha / len(thresholds)))


def rank_band(returns: Floats, low: float, alpha: float, level: float | None = None) -> Band:
    """Limits at fixed ranks. Without a `level`, the union bound makes the band hold at `alpha`."""
    ranks, weights = _weighted_ranks(len(returns))
    levels = np.minimum(alpha, (alpha / weights.sum() if level is None else level) * weights)
    chances = np.minimum.accumulate(lower_limit(len(returns) - ranks + 1, len(returns), levels))
    return Band(low, np.sort(returns)[ranks - 1], chances)


def upper_limit(returns: Floats, high: float, alpha: float, budget: Budget) -> float:
    """An upper confidence limit on what `Band.bound` bounds from below: the rank band, mirrored."""
    mirrored = rank_band(-returns, -high, alpha)
    drops = np.diff(mirrored.thresholds, prepend=-high)
    kept = budget.least_chance(1 - mirrored.chances)
    # Summed up from the least return, so that rounding cannot take the limit below the range's floor.
    return float(drops @ kept - mirrored.thresholds[-1])


def miss_probability(chances: Floats, count: int) -> float:
    """The chance that, for some j, fewer than the j-th rank of `count` uniforms lie below 1 - chances[j].

    A Poisson process that ends at `count` points is a uniform sample. `alive[i]` is the chance that the
    process is at `first + i` points and has not yet missed. Tails are cut where under 1e-20 is left.
    """
    alive, first, miss = np.ones(1), 0, 0.0
    for rank, before, chance in zip(_weighted_ranks(count)[0], np.append(1, chances), chances, strict=False):
        mean = count * (before - chance)
        jumps = np.arange(max(0, int(mean - _reach(mean))), int(mean + _reach(mean)) + 1)
        alive, first = np.convolve(alive, _poisson(jumps, mean)), first + jumps[0]
        short = max(rank - first, 0)
        missed = alive[:short]
        miss += float(missed @ _poisson(count - first - np.arange(len(missed)), count * chance))
        most = min(count, int(count * (1 - chance) + _reach(count * chance * (1 - chance))))
        alive, first = alive[short : most + 1 - first], first + short
        if not len(alive):
            return 1.0
    return float(miss / _poisson(np.array(count), count))


def _weighted_ranks(count: int) -> tuple[Integers, Floats]:
    ranks = [1]
    while ranks[-1] < count:
        ranks.append(ranks[-1] + max(1, min(min(ranks[-1], count - ranks[-1]) // 128, count // 2048)))
    k = np.array(ranks)
    return k, 1 + 24 / k**2 + 26 * (4 * (k / count) * (1 - k / count)) ** 4


def _reach(variance: float) -> float:
    return 10 * math.sqrt(variance) + 25


def _poisson(counts: Array, mean: float) -> Floats:
    return np.exp(xlogy(counts, mean) - mean - gammaln(counts + 1))
