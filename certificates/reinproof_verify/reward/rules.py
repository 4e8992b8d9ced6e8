"""The rules of docs/format/reward.md: a claim follows from the stored returns, and those replay."""

import math
from typing import cast

import numpy as np

from reinproof_spec.arrays import Floats, Integers
from reinproof_spec.language.dispatch import is_smoothed
from reinproof_spec.language.spec import GaussianNoise, RandomAction, RewardQuery, Spec
from reinproof_spec.perturbation import for_each_sensor, shift_of
from reinproof_spec.policy import FittedPolicy
from reinproof_verify.answers import FreshSampleError, ReplayError, require, require_each
from reinproof_verify.reward import bands
from reinproof_verify.reward.budgets import (
    NO_ATTACK,
    Budget,
    GaussianShift,
    RandomisedResponse,
    shift_per_step,
)
from reinproof_verify.reward.duals import dual_value
from reinproof_verify.reward.evidence import Curve, RewardEvidence, StoredAttack
from reinproof_verify.reward.replay import Sample

_PILOT_EPISODES = 32
_MOST_THRESHOLDS = 64
_MOST_VIOLATION_EPISODES = 10_000
_LARGEST_L0_BUDGET = 2000


def budget_at(spec: Spec, policy: FittedPolicy, radius: float) -> Budget:
    """Without noise, any attack may be told from none."""
    attacker = spec.perturbation
    if radius == 0 or not is_smoothed(attacker, spec.policy):
        return GaussianShift(math.inf) if radius else NO_ATTACK
    if attacker.target == "observation":
        sigma, shape = cast(GaussianNoise, spec.policy[0]).sigma, policy.observation_shape
        if attacker.scope == "per-episode":
            return GaussianShift(shift_of(radius, attacker.errors, sigma))
        errors, sigmas = for_each_sensor(attacker.errors or 1.0, shape), for_each_sensor(sigma, shape)
        return GaussianShift(shift_per_step(radius, attacker.norm, errors, sigmas, spec.query.horizon))
    chance, others = cast(RandomAction, spec.policy[-1]).probability, cast(int, policy.decoder.choices) - 1
    unlikely, likely = sorted([1 - chance, chance / others])
    return RandomisedResponse(likely, unlikely, min(math.floor(radius), spec.query.horizon))


def require_columns(evidence: RewardEvidence, query: RewardQuery, violated: bool) -> None:
    """The evidence has the columns that the query calls for, at their lengths, and no other.

    The pilot's episodes, and never the returns that are being bounded, choose the kind of band.
    """
    low, high = query.return_range
    exact, pilot = query.divergence == "exact", evidence.pilot_returns
    is_narrow = 1 <= math.floor(high) - math.floor(low) <= _MOST_THRESHOLDS
    is_whole = query.event or (pilot is not None and (pilot == np.floor(pilot)).all())
    is_attacked = violated and evidence.attack and evidence.violation_returns is not None
    violations = min(query.episodes, _MOST_VIOLATION_EPISODES)
    _require_column("returns", evidence.returns, True, query.episodes)
    _require_column("pilot.returns", pilot, exact and is_narrow and not query.event, _PILOT_EPISODES)
    _require_column("band.level", evidence.band_level, exact and not is_whole)
    _require_column("curve.radii", evidence.curve.radii if evidence.curve else None, exact)
    _require_column("dual.point", evidence.dual_point, not exact)
    _require_column("violation.returns", evidence.violation_returns, is_attacked, violations)


def _require_column(name: str, column: Floats | None, is_used: object, length: int | None = None) -> None:
    if column is None:
        require(not is_used, f"column {name!r} is missing")
    else:
        require(is_used, f"the claim makes no use of the columns {[name]}")
        require(
            length in (None, len(column)),
            f"column {name!r}: expected shape {[length]}, found {[len(column)]}",
        )


def require_attack(attack: StoredAttack, spec: Spec, slopes_shape: tuple[int, int]) -> None:
    query = cast(RewardQuery, spec.query)
    require(is_smoothed(spec.perturbation, spec.policy), "a claim with no attack has no attack's columns")
    steps, horizon = attack.steps, query.horizon
    require(1 <= steps <= horizon, f"expected an attack on 1 to {horizon} steps, found {steps}")
    expected, actual = list(slopes_shape), list(attack.slopes.shape)
    require(actual == expected, f"column 'attack.slopes': expected shape {expected}, found {actual}")
    count, most = attack.returns.shape[1], query.episodes
    require(count <= most, f"expected 1 to {most} attacked episodes, found {count}")


def require_in_range(sample: Sample, query: RewardQuery) -> None:
    (low, high), least, greatest = query.return_range, sample.returns.min(), sample.returns.max()
    message = f"{sample.column!r} runs from {least} to {greatest}, outside the return range {[low, high]}"
    require(low <= least and greatest <= high, message)


def require_bound(claimed: float, evidence: RewardEvidence, spec: Spec, policy: FittedPolicy) -> None:
    """The claim's bound, and each bound of its curve. The evidence must have passed `require_columns`."""
    query = cast(RewardQuery, spec.query)
    (low, high), budget = query.return_range, budget_at(spec, policy, query.radius)
    if query.divergence == "exact":
        band, curve = _band(evidence, query), cast(Curve, evidence.curve)
        largest = _LARGEST_L0_BUDGET if spec.perturbation.norm == "l0" else math.inf
        require(curve.radii[-1] <= largest, f"'curve.radii': the budgets must be at most {largest}")
        for radius, bound in zip(curve.radii.tolist(), curve.values, strict=True):
            proved = band.bound(budget_at(spec, policy, radius))
            _require_within(f"the curve's bound at {radius}", bound, low, proved)
        proved = band.bound(budget)
    else:
        point, scaled = cast(Floats, evidence.dual_point), (evidence.returns - low) / (high - low)
        proved = low + (high - low) * dual_value(
            query.divergence, point, budget, scaled, 1 - query.confidence
        )
    _require_within("the claim's bound", claimed, low, proved)


def _require_within(name: str, claimed: float, low: float, proved: float) -> None:
    require(low <= claimed <= proved, f"{name} is {claimed}, but the returns support only {low} to {proved}")


def _band(evidence: RewardEvidence, query: RewardQuery) -> bands.Band:
    (low, high), alpha = query.return_range, 1 - query.confidence
    if evidence.band_level is None:
        return bands.threshold_band(evidence.returns, low, high, alpha)
    level = float(evidence.band_level[0])
    require(0 < level < 1, f"the band's level is {level}: expected a number between 0 and 1")
    band = bands.rank_band(evidence.returns, low, alpha, level)
    miss = bands.miss_probability(band.chances, len(evidence.returns))
    require(miss <= alpha, f"the band misses with probability {miss:.6g}, and only {alpha:.6g} is allowed")
    return band


def require_verdict(verdict: str, bound: float, evidence: RewardEvidence, query: RewardQuery) -> None:
    needed = query.at_least
    message = f"the verdict is {verdict}, but the bound is {bound} and the spec requires {needed}"
    require((verdict == "certified") == (bound >= needed), message)
    if verdict == "violated":
        returns = evidence.returns if evidence.violation_returns is None else evidence.violation_returns
        upper = bands.upper_limit(returns, query.return_range[1], (1 - query.confidence) / 2, NO_ATTACK)
        require(upper < needed, f"the verdict is violated, but the mean may be {upper}, which meets {needed}")


def require_replayed(
    sample: Sample, entries: Integers, played: Floats, query: RewardQuery, where: str = ""
) -> None:
    stored = sample.returns[entries]
    require_each(
        np.abs(played - stored) <= 1e-9 * np.minimum(np.ptp(query.return_range), 1 + np.abs(played)),
        lambda i: (
            f"{sample.column}[{entries[i]}] is stored as {stored[i]}, but replays to {played[i]}{where}"
        ),
        ReplayError,
    )


def require_fresh_bound(bound: float, fresh: Floats, query: RewardQuery, budget: Budget) -> None:
    """Replay cannot expose a lucky seed. A confidence limit from the other side, on a new seed, can."""
    upper = bands.upper_limit(fresh, query.return_range[1], 1 - query.confidence, budget)
    require(
        upper >= bound, f"on a fresh seed the bound can be at most {upper}, not {bound}", FreshSampleError
    )


def require_fresh_violation(fresh: Floats, query: RewardQuery) -> None:
    lower = bands.rank_band(fresh, query.return_range[0], 1 - query.confidence).bound(NO_ATTACK)
    require(lower < query.at_least, f"on a fresh seed the mean is at least {lower}", FreshSampleError)
