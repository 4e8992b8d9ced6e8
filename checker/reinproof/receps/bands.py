"""The `exact` bound: a confidence band on the returns' survival function, moved by the Neyman-Pearson curve.

Theorem. If returns are at least lo and P(J >= t_j) >= p_j for all j, then under any attack within the budget
the mean return is at least lo + sum of (t_j - t_(j-1)) g(p_j). The band does not depend on the budget, so the
bound holds for all budgets together.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import betaincinv

from reinproof.receps import ranks
from reinproof.receps.budgets import Budget
from reinproof_spec.arrays import Floats

_MOST_THRESHOLDS = 64
_ROUNDING_MARGIN = 1e-7


@dataclass(frozen=True)
class Band:
    """P(J >= thresholds[j]) >= survival[j] for all j together. `level` is a rank band's base level."""

    return_range: tuple[float, float]
    thresholds: Floats
    survival: Floats
    level: float | None = None

    def bound(self, budget: Budget) -> float:
        low, top = self.return_range[0], float(self.thresholds[-1])
        gain = math.fsum(np.diff(self.thresholds, prepend=low) * budget.least_probability(self.survival))
        return less_margin(low, gain, top - low)


def less_margin(low: float, gain: float, span: float) -> float:
    """low + gain, where the gain is a part of `span`, lowered to stay under another machine's figure."""
    return low + max(0.0, gain - _ROUNDING_MARGIN * span)


def is_narrow(return_range: tuple[float, float]) -> bool:
    """Whether the range holds so few whole numbers that a union bound over them can beat the rank band."""
    return 1 <= math.floor(return_range[1]) - math.floor(return_range[0]) <= _MOST_THRESHOLDS


def rank_band(returns: Floats, return_range: tuple[float, float], alpha: float) -> Band:
    count = len(returns)
    thresholds = np.sort(returns)[ranks.ranks(count) - 1]
    limits = ranks.calibrated_limits(count, alpha)
    return Band(return_range, thresholds, limits, ranks.calibrated_level(count, alpha))


def threshold_band(returns: Floats, return_range: tuple[float, float], alpha: float) -> Band:
    """Clopper-Pearson limits at the whole numbers of the range, with a union bound."""
    thresholds = np.arange(math.floor(return_range[0]) + 1, math.floor(return_range[1]) + 1, dtype=np.float64)
    below = np.searchsorted(np.sort(returns), thresholds)
    reached = len(returns) - below
    limits = betaincinv(np.maximum(reached, 1), below + 1, alpha / len(thresholds))
    return Band(return_range, thresholds, np.where(reached > 0, limits, 0))


def choose_band(
    returns: Floats, return_range: tuple[float, float], alpha: float, pilot: Floats | None
) -> Band:
    """The band for these returns. Only `pilot`, which must be independent of them, informs the choice."""
    whole = pilot is not None and is_narrow(return_range) and bool((pilot == np.floor(pilot)).all())
    return (threshold_band if whole else rank_band)(returns, return_range, alpha)


def exact_bound(
    returns: Floats,
    return_range: tuple[float, float],
    confidence: float,
    budget: Budget,
    pilot: Floats | None = None,
) -> float:
    """A lower confidence limit on the attacked mean return, from independent unattacked returns."""
    returns = np.asarray(returns, np.float64)
    if not (len(returns) and return_range[0] <= returns.min() and returns.max() <= return_range[1]):
        raise ValueError(f"there must be at least one return, and all must lie in {list(return_range)}")
    return choose_band(returns, return_range, 1 - confidence, pilot).bound(budget)


def upper_limit(returns: Floats, high: float, alpha: float) -> float:
    """An upper confidence limit on the mean of returns that never exceed `high`: the rank band, mirrored."""
    count = len(returns)
    thresholds = np.sort(returns)[count - ranks.ranks(count)]
    at_most = ranks.survival_limits(count, ranks.union_level(count, alpha), alpha)
    return high + math.fsum(np.diff(thresholds, prepend=high) * at_most)


def shows_mean_below(limit: float, returns: Floats, return_range: tuple[float, float], alpha: float) -> bool:
    """Whether an upper confidence limit on the mean is below `limit`, by enough to be so on any machine."""
    low, high = return_range
    return upper_limit(returns, high, alpha) + _ROUNDING_MARGIN * (high - low) < limit
