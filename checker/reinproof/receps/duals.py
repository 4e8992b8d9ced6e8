"""The f-divergence duals of Mu et al., "Reward Certification for Policy Smoothed Reinforcement Learning".

Theorem. If D_f(Q || P) <= e, then for any eta and nu >= 0, E_Q[x] >= eta - nu e - E_P[(nu f)*(eta - x)].
So every feasible point gives a bound, and Hoeffding's inequality bounds the last term if the point was chosen
without the returns. Feasibility and Hoeffding's range come from the declared range, never from the sample.
Returns are rescaled to x in [0, 1]. Total variation is the hockey-stick divergence of slope 1.
"""

import math
from dataclasses import dataclass

import numpy as np

from reinproof.receps.budgets import Budget
from reinproof_spec.arrays import Floats
from reinproof_spec.language.spec import Divergence

_LARGEST_TERM = 1e6
_ROUNDING = 2.0**-40  # of the terms, which may cancel


@dataclass(frozen=True)
class DualPoint:
    """`order` is the hockey stick's slope lambda, or the Renyi order beta."""

    divergence: Divergence
    eta: float
    nu: float
    order: float

    def cost(self, budget: Budget) -> float:
        if self.divergence == "renyi":
            return math.copysign(self.nu * budget.moment(self.order), self.order - 1)
        return self.nu * budget.hockey_stick(self.order)

    def loss(self, shares: Floats) -> Floats:
        """The conjugate at eta - x, less its constant, which is part of the cost. It falls as x grows."""
        if self.divergence != "renyi":
            return self.order * np.maximum(self.eta - shares, 0)
        beta = self.order
        gaps = np.maximum(self.eta - shares, 0) if beta > 1 else shares - self.eta
        with np.errstate(all="ignore"):
            return abs(beta - 1) * self.nu * (gaps / (beta * self.nu)) ** (beta / (beta - 1))

    def value(self, shares: Floats, budget: Budget, slack: float) -> float:
        """The bound on the attacked mean of x, or -inf if the point is unusable. See `hoeffding_slack`."""
        if self.divergence == "renyi":
            feasible = self.nu > 0 and (self.order > 1 or self.eta < 0)
        else:
            feasible = self.nu >= max(self.eta, 0)
        cost, (worst, best) = self.cost(budget), self.loss(np.array([0.0, 1.0]))
        if not (feasible and all(abs(term) <= _LARGEST_TERM / 2 for term in (self.eta, cost, worst))):
            return -math.inf
        rounding = _ROUNDING * (abs(self.eta) + abs(cost) + abs(worst))
        return float(self.eta - cost - self.loss(shares).mean() - (worst - best) * slack - rounding)


def hoeffding_slack(count: int, alpha: float) -> float:
    """How far the mean of `count` draws may fall short of their expectation, as a share of their range."""
    return math.sqrt(math.log(1 / alpha) / (2 * count))


def rescaled(returns: Floats, return_range: tuple[float, float]) -> Floats:
    low, high = return_range
    return (returns - low) / (high - low)
