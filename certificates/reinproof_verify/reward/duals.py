"""The bound that a point of an f-divergence's dual gives. Any feasible point is sound, so nothing is solved.

For a return x scaled to [0, 1], weak duality gives: attacked mean of x >= eta - cost - clean mean of loss(x).
The loss falls as x rises, so Hoeffding's inequality bounds its mean with the range loss(0) - loss(1).
"""

import numpy as np

from reinproof_spec.arrays import Floats
from reinproof_spec.language.spec import Divergence
from reinproof_verify.answers import require
from reinproof_verify.reward.budgets import Budget

_LARGEST_TERM = 1e6
_ROUNDING = 2.0**-40  # of the terms, which may cancel; a wide range would magnify what is left


def dual_value(divergence: Divergence, point: Floats, budget: Budget, scaled: Floats, alpha: float) -> float:
    """A lower bound, at confidence 1 - alpha, on the attacked mean of returns scaled to [0, 1]."""
    dual = _renyi if divergence == "renyi" else _hockey_stick
    require(divergence != "total-variation" or point[2] == 1, f"total variation has order 1, not {point[2]}")
    with np.errstate(all="ignore"):
        cost, losses = dual(point, budget, np.append([0, 1], scaled))
    terms = np.array([point[0], cost, losses[0]])
    require(
        (np.abs(terms) <= _LARGEST_TERM).all(),
        f"the dual point's eta, cost and greatest loss are {terms}, and the limit is {_LARGEST_TERM:g}",
    )
    allowance = (losses[0] - losses[1]) * np.sqrt(np.log(1 / alpha) / (2 * len(scaled)))
    allowance += _ROUNDING * np.abs(terms).sum()
    return max(0.0, float(point[0] - cost - losses[2:].mean() - allowance))


def _hockey_stick(point: Floats, budget: Budget, x: Floats) -> tuple[float, Floats]:
    eta, nu, order = point
    require(
        order > 0 and nu >= max(eta, 0),
        f"the dual point {point.tolist()} is infeasible: expected lambda > 0 and nu >= max(eta, 0)",
    )
    # Cancellation could leave the divergence just below 0, which a huge nu would turn into a gain.
    return nu * np.maximum(budget.hockey_stick(order), 0), order * np.maximum(eta - x, 0)


def _renyi(point: Floats, budget: Budget, x: Floats) -> tuple[float, Floats]:
    eta, nu, order = point
    require(
        0.001 <= order <= 1000 and not 0.999 < order < 1.001,
        f"the Renyi order is {order}: expected at most 1,000, and not within 0.001 of 0 or 1",
    )
    require(
        nu > 0 and (order > 1 or eta < 0),
        f"the dual point {point.tolist()} is infeasible: expected nu > 0, and eta < 0 for an order below 1",
    )
    sign = 1 if order > 1 else -1
    losses = abs(order - 1) * nu * (np.maximum(sign * (eta - x), 0) / order / nu) ** (order / (order - 1))
    return sign * nu * budget.moment(order), losses
