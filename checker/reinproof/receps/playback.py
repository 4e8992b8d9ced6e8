"""The worst episode of the sample that breaks a reward requirement."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from reinproof.backend import require_models
from reinproof.playback.episodes import play_episode
from reinproof.playback.values import Playback
from reinproof.workers import Workers
from reinproof_spec.arrays import Floats
from reinproof_spec.episodes import AttackBatch, Episodes, Stream
from reinproof_spec.episodes.attacker import Attacker
from reinproof_spec.episodes.rollout import Rollouts
from reinproof_spec.episodes.streams import EpisodeNoise
from reinproof_spec.errors import InputError, RunError
from reinproof_spec.language.spec import RewardQuery, Spec
from reinproof_spec.models import Model
from reinproof_spec.problem import Problem
from reinproof_verify.reward.evidence import RewardEvidence, StoredAttack
from reinproof_verify.wording import counted

_MOST_TIES = 8


class FailingSample(NamedTuple):
    returns: Floats
    stream: Stream
    radius: float
    attack: StoredAttack | None


def failing_sample(query: RewardQuery, evidence: RewardEvidence, is_violated: bool) -> FailingSample | None:
    """A violation's sample, or else the first point of the attack's curve that is below the requirement."""
    attack = evidence.attack
    if evidence.violation_returns is not None:
        return FailingSample(evidence.violation_returns, Stream.VIOLATION, query.radius, attack)
    if is_violated:
        return FailingSample(evidence.returns, Stream.MAIN, 0.0, None)
    for radius, returns in zip(attack.radii, attack.returns, strict=True) if attack else ():
        if radius > query.radius and returns.mean() < query.at_least:
            return FailingSample(returns, Stream.CURVE, float(radius), attack)
    return None


def play_worst(
    spec: Spec, models: Mapping[str, Model], sample: FailingSample, seed: int | None, workers: Workers
) -> Playback:
    require_models(models)
    rollouts = Episodes(Problem(spec, models), workers).on_library().rollouts
    query, returns = rollouts.query, sample.returns
    worst, which = np.flatnonzero(returns == returns.min())[:_MOST_TIES].tolist(), "the worst"
    if seed is not None:
        seeds = EpisodeNoise(rollouts.seed, sample.stream, np.arange(len(returns))).starts()
        if seed not in seeds:
            raise InputError(
                f"no episode of its sample begins at seed {seed}; the worst has {seeds[worst[0]]}"
            )
        worst, which = [seeds.index(seed)], "one"
    remark = (
        f"This is {which} of {counted(len(returns), 'episode')}, whose "
        f"{'share of successes' if query.event else 'mean return'} is {returns.mean():.4g}; "
        f"the spec requires {query.at_least:.10g}."
    )
    return replace(workers.submit(_play_one_of, rollouts, models, sample, worst).result(), remark=remark)


def _play_one_of(
    rollouts: Rollouts, models: Mapping[str, Model], sample: FailingSample, tied: list[int]
) -> Playback:
    """Of the tied episodes, the first in which the attack changed an action. The others fail anyway."""
    first, *others = tied
    playback = _play(rollouts, models, sample, first)
    if playback.changed.any() or not sample.attack:
        return playback
    played = (_play(rollouts, models, sample, index) for index in others)
    return next((it for it in played if it.changed.any()), playback)


def _play(rollouts: Rollouts, models: Mapping[str, Model], sample: FailingSample, index: int) -> Playback:
    query, attacker = rollouts.query, None
    if attack := sample.attack:
        each = map(np.atleast_1d, (sample.radius, attack.steps, attack.threshold))
        allowed = rollouts.spec.perturbation
        attacker = Attacker(
            AttackBatch(attack.slopes, *each), allowed, rollouts.noiseless_policy(), rollouts.limits
        )

    def failure(total: float) -> str:
        if not np.isclose(total, stored := sample.returns[index], rtol=1e-6):
            raise RunError(
                f"the episode does not replay here: it returns {total:.10g}, and the certificate says "
                f"{stored:.10g}. `reinproof verify` says why"
            )
        if not query.event:
            return f"a {'discounted ' * (query.discount < 1)}return of {total:.6g}"
        if query.event.kind == "never":
            return "its end without the forbidden event" if total else "the forbidden event"
        return "the required event" if total else "its end without the required event"

    return play_episode(rollouts, models, sample.stream, index, attacker, sample.radius, failure)
