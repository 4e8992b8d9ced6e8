"""From returns to a bound and its evidence, by the divergence that the spec asks for."""

import numpy as np

from reinproof.receps import bands, duals
from reinproof.receps.budgets import Budget, budget_at, curve_radii
from reinproof_spec.arrays import Array, Floats
from reinproof_spec.language.spec import RewardQuery, Spec

_BAND_PILOT_EPISODES = 32
_DUAL_PILOT_EPISODES = 1000


def pilot_size(query: RewardQuery) -> int:
    """How many separate episodes choose the band or the dual point."""
    if query.divergence != "exact":
        return min(query.episodes, _DUAL_PILOT_EPISODES)
    return _BAND_PILOT_EPISODES if not query.event and bands.is_narrow(query.return_range) else 0


def bound_returns(
    spec: Spec, query: RewardQuery, actions: int | None, sensors: int, returns: Floats, pilot: Floats
) -> tuple[float, dict[str, Array]]:
    """The bound at the spec's radius, and its columns. `actions` counts the discrete actions."""
    alpha, budget = 1 - query.confidence, budget_at(spec, query.radius, actions, sensors)
    if query.divergence != "exact":
        return _dual_bound(query, budget, returns, pilot)
    if query.event:
        band = bands.threshold_band(returns, query.return_range, alpha)
    else:
        band = bands.choose_band(returns, query.return_range, alpha, pilot)
    radii = curve_radii(spec, query, sensors)
    curve = [band.bound(budget_at(spec, radius, actions, sensors)) for radius in radii.tolist()]
    evidence = {"curve.radii": radii, "curve.bounds": np.array(curve)}
    if len(pilot):
        evidence["pilot.returns"] = pilot
    if band.level is not None:
        evidence["band.level"] = np.array([band.level])
    return band.bound(budget), evidence


def _dual_bound(
    query: RewardQuery, budget: Budget, returns: Floats, pilot: Floats
) -> tuple[float, dict[str, Array]]:
    from reinproof.receps import solver  # cvxpy takes a second to import

    slack = duals.hoeffding_slack(len(returns), 1 - query.confidence)
    point = solver.choose_point(query.divergence, duals.rescaled(pilot, query.return_range), budget, slack)
    share = point.value(duals.rescaled(returns, query.return_range), budget, slack)
    evidence = {"dual.point": np.array([point.eta, point.nu, point.order], np.float64)}
    low, high = query.return_range
    return bands.less_margin(low, share * (high - low), high - low), evidence
