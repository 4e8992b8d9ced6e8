"""Whether a reward claim follows from the stored returns."""

import math
import secrets
from typing import cast

import numpy as np

from reinproof_spec.episodes import Episodes
from reinproof_spec.language.spec import GaussianNoise, RandomAction, RewardQuery
from reinproof_spec.problem import Problem
from reinproof_verify.answers import Answer, ReplayError, SubjectError, require
from reinproof_verify.audit import Audit, blame, require_figures
from reinproof_verify.claim import Claim
from reinproof_verify.columns import Columns
from reinproof_verify.reward import bands
from reinproof_verify.reward.budgets import NO_ATTACK, Budget, GaussianShift, RandomisedResponse
from reinproof_verify.reward.duals import dual_value
from reinproof_verify.reward.samples import Sample, read_radii, read_samples, replay_samples


def check_reward(problem: Problem, claim: Claim, columns: Columns, audit: Audit) -> None:
    with blame(SubjectError):
        episodes = Episodes(problem, audit.workers)
    query, violated = episodes.query, claim.verdict == "violated"
    require_figures(claim, radius=query.radius, confidence=query.confidence, attack_radius=None)
    if claim.bound is None:
        require_figures(claim, verdict="unknown")
        columns.require_all_taken()
        stopped = Answer(True, "the run was stopped, and claims nothing")
        audit.answers.update(evidence=stopped, replay=stopped)
        return

    samples = read_samples(columns, episodes, violated)
    _require_bound(claim.bound, samples, columns, episodes)
    _require_verdict(claim.verdict, claim.bound, samples, query)
    columns.require_all_taken()
    audit.answers["evidence"] = Answer(True, f"the bound follows from {query.episodes:,} returns")

    with blame(ReplayError):
        answer = replay_samples(samples, episodes, audit)
        if audit.fresh:
            fresh = Episodes(problem, audit.workers, seed=secrets.randbits(128))
            _require_fresh_agreement(violated, claim.bound, samples, fresh, audit)
            answer = Answer(answer.holds, f"{answer.detail}; a fresh seed does not contradict the claim")
    audit.answers["replay"] = answer


def _budget(episodes: Episodes, radius: float) -> Budget:
    """Dispatch puts the noise first under an attack on observations, and random-action last under l0."""
    policy = episodes.spec.policy
    if episodes.spec.perturbation.target == "observation":
        return GaussianShift(radius / cast(GaussianNoise, policy[0]).sigma)
    chance, others = cast(RandomAction, policy[-1]).probability, cast(int, episodes.decoder.choices) - 1
    unlikely, likely = sorted([1 - chance, chance / others])
    return RandomisedResponse(likely, unlikely, min(math.floor(radius), episodes.query.horizon))


def _require_bound(claimed: float, samples: dict[str, Sample], columns: Columns, episodes: Episodes) -> None:
    query, budget = episodes.query, _budget(episodes, episodes.query.radius)
    low, high = query.return_range
    if query.divergence == "exact":
        band = _read_band(samples, columns, query)
        largest = 2000 if episodes.spec.perturbation.norm == "l0" else math.inf
        radii = read_radii(columns, "curve.radii", 256, largest).tolist()
        for radius, bound in zip(radii, columns.take("curve.bounds", "f64", len(radii)), strict=True):
            proved = band.bound(_budget(episodes, radius))
            _require_within(f"the curve's bound at {radius}", bound, low, proved)
        proved = band.bound(budget)
    else:
        point, scaled = (
            columns.take("dual.point", "f64", 3),
            (samples["returns"].returns - low) / (high - low),
        )
        value = dual_value(query.divergence, point, budget, scaled, 1 - query.confidence)
        proved = low + (high - low) * value
    _require_within("the claim's bound", claimed, low, proved)


def _require_within(name: str, claimed: float, low: float, proved: float) -> None:
    require(low <= claimed <= proved, f"{name} is {claimed}, but the returns support only {low} to {proved}")


def _read_band(samples: dict[str, Sample], columns: Columns, query: RewardQuery) -> bands.Band:
    """The pilot's episodes, and never the returns that are being bounded, choose the kind of band."""
    returns, pilot = samples["returns"].returns, samples.get("pilot.returns")
    (low, high), alpha = query.return_range, 1 - query.confidence
    if query.event or (pilot and (pilot.returns == np.floor(pilot.returns)).all()):
        return bands.threshold_band(returns, low, high, alpha)
    level = float(columns.take("band.level", "f64", 1)[0])
    require(0 < level < 1, f"the band's level is {level}: expected a number between 0 and 1")
    band = bands.rank_band(returns, low, alpha, level)
    miss = bands.miss_probability(band.chances, len(returns))
    require(miss <= alpha, f"the band misses with probability {miss:.6g}, and only {alpha:.6g} is allowed")
    return band


def _require_verdict(verdict: str, bound: float, samples: dict[str, Sample], query: RewardQuery) -> None:
    needed = query.at_least
    message = f"the verdict is {verdict}, but the bound is {bound} and the spec requires {needed}"
    require((verdict == "certified") == (bound >= needed), message)
    if verdict == "violated":
        returns = samples.get("violation.returns", samples["returns"]).returns
        upper = bands.upper_limit(returns, query.return_range[1], (1 - query.confidence) / 2, NO_ATTACK)
        require(upper < needed, f"the verdict is violated, but the mean may be {upper}, which meets {needed}")


def _require_fresh_agreement(
    violated: bool, bound: float, samples: dict[str, Sample], fresh: Episodes, audit: Audit
) -> None:
    """Replay cannot expose a lucky seed. A confidence limit from the other side, on a new seed, can."""
    query = fresh.query
    (low, high), alpha = query.return_range, 1 - query.confidence
    returns = samples["returns"].play(fresh, np.arange(query.episodes), audit)
    upper = bands.upper_limit(returns, high, alpha, _budget(fresh, query.radius))
    require(upper >= bound, f"on a fresh seed the bound can be at most {upper}, not {bound}", ReplayError)
    if violated:
        if attacked := samples.get("violation.returns"):
            returns = attacked.play(fresh, np.arange(len(attacked.returns)), audit)
        lower = bands.rank_band(returns, low, alpha).bound(NO_ATTACK)
        require(lower < query.at_least, f"on a fresh seed the mean is at least {lower}", ReplayError)
