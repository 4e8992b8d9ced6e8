"""What another sample could prove: before a run, to refuse one that is too small, and after an `unknown`."""

import math
from bisect import bisect_left
from dataclasses import replace

import numpy as np

from reinproof.receps import bands, duals, ranks
from reinproof.receps.budgets import Budget, GaussianBudget
from reinproof_spec.arrays import Floats
from reinproof_spec.errors import InputError
from reinproof_spec.language.spec import RewardQuery
from reinproof_spec.limits import MAX_EPISODES
from reinproof_verify.claim import Cause
from reinproof_verify.wording import rounded_down

_LARGEST_CALIBRATED = 5_000


def require_enough_episodes(query: RewardQuery, budget: Budget) -> None:
    """Refuse a sample that would miss the requirement even if every return were the greatest.

    If no sample could bear the radius, the noise is too small, and the attack may still show a violation.
    """
    best = _best_bound(query, budget, query.episodes)
    if best >= query.at_least:
        return
    unattacked, needed = (_episodes_needed(query, each) for each in (GaussianBudget(0), budget))
    if unattacked and not needed:
        return
    amount = f"at least {unattacked:,}" if unattacked else f"more than the limit of {MAX_EPISODES:,}"
    attacked = f" with no attack, and at least {needed:,} at this radius" if needed != unattacked else ""
    raise InputError(
        f"{amount} episodes are needed to prove (at-least {query.at_least!r}) at this confidence"
        f"{attacked}; {query.episodes:,} could prove at most {rounded_down(best)}: "
        + (f"write (episodes {needed}) or more" if needed else "lower the requirement"),
        query.place,
    )


def cause_of_unknown(query: RewardQuery, budget: Budget, returns: Floats) -> Cause:
    """Why the bound fell short, assuming that a larger sample would be distributed as this one is."""
    if returns.mean() < query.at_least:
        return "samples"  # a larger one would show the shortfall
    survival = np.arange(len(returns), 0, -1) / len(returns)
    of_endless_sample = bands.Band(query.return_range, np.sort(returns), survival).bound(budget)
    of_largest_sample = _best_bound(replace(query, divergence="exact"), budget, MAX_EPISODES)
    if min(of_endless_sample, of_largest_sample) < query.at_least:
        return "noise"
    if query.divergence != "exact":
        exact = bands.exact_bound(returns, query.return_range, query.confidence, budget)
        return "divergence" if exact >= query.at_least else "samples"
    return "samples"


def _episodes_needed(query: RewardQuery, budget: Budget) -> int | None:
    def suffices(count: int) -> bool:
        return _best_bound(query, budget, count) >= query.at_least

    if not suffices(MAX_EPISODES):
        return None
    most = 1
    while not suffices(most):
        most *= 2
    return bisect_left(range(most), True, lo=most // 2 + 1, key=suffices)


def _best_bound(query: RewardQuery, budget: Budget, count: int) -> float:
    """No `count` returns give a greater bound, whichever band or dual point the pilot chooses."""
    (low, high), alpha = query.return_range, 1 - query.confidence

    def at_top(chance: float, top: float = high) -> float:
        return bands.Band(query.return_range, np.array([top]), np.array([chance])).bound(budget)

    if query.divergence != "exact":
        from reinproof.receps import solver  # cvxpy takes a second to import

        slack, perfect = duals.hoeffding_slack(count, alpha), np.ones(1)
        share = solver.choose_point(query.divergence, perfect, budget, slack).value(perfect, budget, slack)
        return bands.less_margin(low, share * (high - low), high - low)
    if query.event:
        return at_top(alpha ** (1 / count))
    # Calibrating a large band takes a second, so there its level is taken to be the most that it can be.
    is_small = count <= _LARGEST_CALIBRATED
    best = at_top(float(ranks.calibrated_limits(count, alpha)[0]) if is_small else alpha ** (1 / count))
    if bands.is_narrow(query.return_range):
        thresholds = math.floor(high) - math.floor(low)
        best = max(best, at_top((alpha / thresholds) ** (1 / count), math.floor(high)))
    return best
