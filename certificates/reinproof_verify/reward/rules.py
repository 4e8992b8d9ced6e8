"""Whether a reward claim follows from the stored returns, and whether those returns replay."""

import math
import secrets
from dataclasses import dataclass
from typing import cast

import numpy as np

from reinproof_spec.arrays import Floats, Integers
from reinproof_spec.episodes import Attack, Episodes, Plan, Stream
from reinproof_spec.language.spec import GaussianNoise, RandomAction, RewardQuery
from reinproof_spec.language.stages import find_stage
from reinproof_spec.problem import Problem
from reinproof_verify.answers import Answer, ReplayError, SubjectError, require, require_each
from reinproof_verify.audit import Audit, blame, require_figures
from reinproof_verify.claim import Claim
from reinproof_verify.columns import Columns
from reinproof_verify.reward import bands
from reinproof_verify.reward.budgets import NO_ATTACK, Budget, GaussianShift, RandomisedResponse
from reinproof_verify.reward.duals import dual_value

_PILOT_EPISODES = 32
_MOST_THRESHOLDS = 64
_MOST_VIOLATION_EPISODES = 10_000


@dataclass(frozen=True, eq=False)
class Sample:
    """The stored returns of a stream's first episodes, with a row for each budget if they were attacked."""

    column: str
    returns: Floats  # [budgets, episodes]
    stream: Stream = Stream.MAIN
    attack: Attack | None = None
    radii: tuple[float, ...] = (0.0,)

    def play(self, episodes: Episodes, rows: Integers, indices: Integers, audit: Audit) -> Floats:
        """The returns that this machine gives for these entries."""
        plan, played, done = None, [np.zeros(0)], 0
        if attack := self.attack:
            strikes, thresholds = np.full(len(rows), attack.strikes), np.full(len(rows), attack.threshold)
            plan = Plan(attack.slopes, np.array(self.radii)[rows], strikes, thresholds)
        for returns in episodes.batches(self.stream, indices, plan):
            played.append(returns)
            audit.progress(f"replaying {self.column}", done := done + len(returns), len(indices))
        return np.concatenate(played)


def check_reward(problem: Problem, claim: Claim, columns: Columns, audit: Audit) -> None:
    with blame(SubjectError):
        episodes = Episodes(problem, audit.workers)
    query = episodes.query
    require_figures(claim, radius=query.radius, confidence=query.confidence, attack_radius=None)
    if claim.bound is None:
        require_figures(claim, verdict="unknown")
        columns.require_all_taken()
        audit.answers["evidence"] = audit.answers["replay"] = Answer(
            True, "the run was stopped, and claims nothing"
        )
        return

    samples = _read_samples(columns, episodes, claim)
    _require_bound(claim.bound, samples, columns, episodes)
    _require_verdict(claim, claim.bound, samples, query)
    columns.require_all_taken()
    audit.answers["evidence"] = Answer(True, f"the bound follows from {query.episodes:,} returns")

    with blame(ReplayError):
        answer = _replay(list(samples.values()), episodes, audit)
        if audit.fresh:
            fresh = Episodes(problem, audit.workers, seed=secrets.randbits(128))
            _require_fresh_agreement(claim.verdict == "violated", claim.bound, samples, fresh, audit)
            answer = Answer(answer.holds, f"{answer.detail}; a fresh seed does not contradict the claim")
    audit.answers["replay"] = answer


def _read_samples(columns: Columns, episodes: Episodes, claim: Claim) -> dict[str, Sample]:
    query = episodes.query
    low, high = query.return_range
    samples = [Sample("returns", columns.take("returns", "f64", query.episodes)[None])]
    if (
        query.divergence == "exact"
        and not query.event
        and 1 <= math.floor(high) - math.floor(low) <= _MOST_THRESHOLDS
    ):
        samples.append(
            Sample("pilot.returns", columns.take("pilot.returns", "f64", _PILOT_EPISODES)[None], Stream.PILOT)
        )
    if "attack.slopes" in columns:
        attack = _read_attack(columns, episodes)
        radii = _read_radii(columns, "attack.radii", 16, math.inf)
        returns = columns.take("attack.returns", "f64", len(radii), None)
        count = returns.shape[1]
        require(
            1 <= count <= query.episodes, f"expected 1 to {query.episodes} attacked episodes, found {count}"
        )
        samples.append(Sample("attack.returns", returns, Stream.CURVE, attack, tuple(radii)))
        if claim.verdict == "violated" and "violation.returns" in columns:
            returns = columns.take("violation.returns", "f64", min(query.episodes, _MOST_VIOLATION_EPISODES))
            samples.append(
                Sample("violation.returns", returns[None], Stream.VIOLATION, attack, (query.radius,))
            )
    for sample in samples:
        least, greatest = sample.returns.min(), sample.returns.max()
        require(
            low <= least and greatest <= high,
            f"{sample.column!r} runs from {least} to {greatest}, outside the return range {low} to {high}",
        )
    return {sample.column: sample for sample in samples}


def _read_attack(columns: Columns, episodes: Episodes) -> Attack:
    strikes, horizon = int(columns.take("attack.strikes", "i64", 1)[0]), episodes.query.horizon
    require(1 <= strikes <= horizon, f"expected an attack of 1 to {horizon} strikes, found {strikes}")
    slopes = columns.take("attack.slopes", "f64", *episodes.slopes_shape)
    return Attack(slopes, strikes, float(columns.take("attack.threshold", "f64", 1)[0]))


def _read_radii(columns: Columns, name: str, most: int, largest: float) -> Floats:
    radii = columns.take(name, "f64", None)
    require(1 <= len(radii) <= most, f"{name!r}: expected 1 to {most} budgets, found {len(radii)}")
    require(
        radii[0] >= 0 and (np.diff(radii) > 0).all() and radii[-1] <= largest,
        f"{name!r}: the budgets must rise, from at least 0 to at most {largest}",
    )
    return radii


def _budget(episodes: Episodes, radius: float) -> Budget:
    policy = episodes.spec.policy
    if episodes.spec.perturbation.target == "action" and (stage := find_stage(policy, RandomAction)):
        chances = 1 - stage.probability, stage.probability / (cast(int, episodes.rule.choices) - 1)
        return RandomisedResponse(max(chances), min(chances), min(math.floor(radius), episodes.query.horizon))
    noise = policy[0]
    return GaussianShift(radius / noise.sigma if isinstance(noise, GaussianNoise) else math.inf)


def _require_bound(claimed: float, samples: dict[str, Sample], columns: Columns, episodes: Episodes) -> None:
    query, returns = episodes.query, samples["returns"].returns[0]
    (low, high), alpha = query.return_range, 1 - query.confidence
    if query.divergence == "exact":
        band = _read_band(samples, columns, query)
        radii = _read_radii(
            columns, "curve.radii", 256, 2000 if episodes.spec.perturbation.norm == "l0" else math.inf
        )
        for radius, bound in zip(
            radii.tolist(), columns.take("curve.bounds", "f64", len(radii)), strict=True
        ):
            _require_within(
                f"the curve's bound at {radius}", bound, low, band.bound(_budget(episodes, radius))
            )
        proved = band.bound(_budget(episodes, query.radius))
    else:
        point, scaled = columns.take("dual.point", "f64", 3), (returns - low) / (high - low)
        proved = low + (high - low) * dual_value(
            query.divergence, point, _budget(episodes, query.radius), scaled, alpha
        )
    _require_within("the claim's bound", claimed, low, proved)


def _require_within(name: str, claimed: float, low: float, proved: float) -> None:
    require(low <= claimed <= proved, f"{name} is {claimed}, but the returns support only {low} to {proved}")


def _read_band(samples: dict[str, Sample], columns: Columns, query: RewardQuery) -> bands.Band:
    """The pilot's episodes, and never the returns that are being bounded, choose the kind of band."""
    returns, pilot = samples["returns"].returns[0], samples.get("pilot.returns")
    (low, high), alpha = query.return_range, 1 - query.confidence
    if query.event or (pilot and (pilot.returns == np.floor(pilot.returns)).all()):
        return bands.threshold_band(returns, low, high, alpha)
    level = float(columns.take("band.level", "f64", 1)[0])
    require(0 < level < 1, f"the band's level is {level}: expected a number between 0 and 1")
    band = bands.rank_band(returns, low, alpha, level)
    miss = bands.miss_probability(band.chances, len(returns))
    require(
        miss <= alpha, f"the band misses with probability {miss:.6g}, and the confidence allows {alpha:.6g}"
    )
    return band


def _require_verdict(claim: Claim, bound: float, samples: dict[str, Sample], query: RewardQuery) -> None:
    require(
        (claim.verdict == "certified") == (bound >= query.at_least),
        f"the verdict is {claim.verdict}, but the bound is {bound} and the spec requires {query.at_least}",
    )
    if claim.verdict == "violated":
        returns = samples.get("violation.returns", samples["returns"]).returns[0]
        upper = bands.upper_limit(returns, query.return_range[1], (1 - query.confidence) / 2, NO_ATTACK)
        require(
            upper < query.at_least,
            f"the verdict is violated, but the mean may be {upper}, which meets {query.at_least}",
        )


def _replay(samples: list[Sample], episodes: Episodes, audit: Audit) -> Answer:
    ends = np.cumsum([sample.returns.size for sample in samples])
    chosen = audit.choose(int(ends[-1]))
    for sample, own, end in zip(
        samples, np.split(chosen, np.searchsorted(chosen, ends[:-1])), ends, strict=True
    ):
        rows, indices = np.divmod(own - (end - sample.returns.size), sample.returns.shape[1])
        _require_replay(sample, rows, indices, episodes, audit)
    if audit.sample is None:
        return Answer(True, f"all {len(chosen):,} episodes replay")
    return Answer(None, f"only a sample was replayed: {len(chosen):,} of {ends[-1]:,} episodes")


def _require_replay(
    sample: Sample, rows: Integers, indices: Integers, episodes: Episodes, audit: Audit
) -> None:
    stored, played = sample.returns[rows, indices], sample.play(episodes, rows, indices, audit)
    require_each(
        np.abs(played - stored) <= 1e-9 * np.ptp(episodes.query.return_range),
        lambda i: (
            f"episode {indices[i]} of {sample.column!r}: {stored[i]} is stored, but it replays to {played[i]}"
        ),
        ReplayError,
    )


def _require_fresh_agreement(
    violated: bool, bound: float, samples: dict[str, Sample], fresh: Episodes, audit: Audit
) -> None:
    """Replay cannot expose a lucky seed. A confidence limit from the other side, on a new seed, can."""

    def play(sample: Sample) -> Floats:
        indices = np.arange(sample.returns.size)
        return sample.play(fresh, 0 * indices, indices, audit)

    query, returns = fresh.query, play(samples["returns"])
    (low, high), alpha = query.return_range, 1 - query.confidence
    upper = bands.upper_limit(returns, high, alpha, _budget(fresh, query.radius))
    require(
        upper >= bound,
        f"on a fresh seed the bound can be at most {upper}, but the claim is {bound}",
        ReplayError,
    )
    if violated:
        attacked = play(samples["violation.returns"]) if "violation.returns" in samples else returns
        lower = bands.rank_band(attacked, low, alpha).bound(NO_ATTACK)
        require(
            lower < query.at_least,
            f"on a fresh seed the mean is at least {lower}, which is no violation",
            ReplayError,
        )
