"""Checks reward evidence: reads it, replays it, and holds both to the rules."""

import secrets
from collections.abc import Iterator, Sequence

import numpy as np

from reinproof_spec.episodes import Episodes, Stream
from reinproof_spec.problem import Problem
from reinproof_verify.answers import Answer, ReplayError, SubjectError
from reinproof_verify.checks import Progress, ReplayOptions, blame, choose, require_figures
from reinproof_verify.claim import Claim
from reinproof_verify.columns import Columns
from reinproof_verify.reward import rules
from reinproof_verify.reward.evidence import take_evidence
from reinproof_verify.reward.replay import Sample, play, samples_of

_EPISODES_ON_GYMNASIUM = 16  # of each column of returns


def check_reward(
    problem: Problem, claim: Claim, columns: Columns, options: ReplayOptions
) -> Iterator[Answer]:
    with blame(SubjectError):
        episodes = Episodes(problem, options.workers)
    query, violated = episodes.query, claim.verdict == "violated"
    require_figures(claim, radius=query.radius, confidence=query.confidence, attack_radius=None)
    if claim.bound is None:
        require_figures(claim, verdict="unknown")
        columns.require_all_taken()
        yield from 2 * [Answer(True, "the run was stopped, and claims nothing")]
        return

    evidence = take_evidence(columns)
    columns.require_all_taken()
    rules.require_columns(evidence, query, violated)
    if evidence.attack:
        rules.require_attack(evidence.attack, episodes.spec, episodes.slopes_shape)
    samples = samples_of(evidence, query.radius)
    for sample in samples:
        rules.require_in_range(sample, query)
    rules.require_bound(claim.bound, evidence, episodes.spec, episodes.rollouts.policy)
    rules.require_verdict(claim.verdict, claim.bound, evidence, query)
    yield Answer(True, f"the bound follows from {query.episodes:,} returns")

    with blame(ReplayError):
        answer = _check_replay(samples, episodes, options)
        if episodes.uses_array_dynamics:
            _check_on_gymnasium(samples, episodes.on_library(), options.progress)
        if options.fresh:
            fresh = Episodes(problem, options.workers, seed=secrets.randbits(128))
            _check_fresh_seed(claim.bound, violated, samples, fresh, options.progress)
            answer = Answer(answer.holds, f"{answer.detail}; a fresh seed does not contradict the claim")
    yield answer


def _check_replay(samples: Sequence[Sample], episodes: Episodes, options: ReplayOptions) -> Answer:
    total = sum(len(sample.returns) for sample in samples)
    chosen = choose(total, options.sample)
    for sample in samples:
        entries = chosen[(chosen >= 0) & (chosen < len(sample.returns))]
        rules.require_replayed(
            sample, entries, play(sample, entries, episodes, options.progress), episodes.query
        )
        chosen -= len(sample.returns)
    if options.sample is None:
        return Answer(True, f"all {total:,} episodes replay")
    return Answer(None, f"only a sample was replayed: {len(chosen):,} of {total:,} episodes")


def _check_on_gymnasium(samples: Sequence[Sample], episodes: Episodes, progress: Progress) -> None:
    """The checker ran the array dynamics too, so a fault in them would otherwise go unseen."""
    for sample in samples:
        entries = choose(len(sample.returns), _EPISODES_ON_GYMNASIUM)
        played = play(sample, entries, episodes, progress)
        rules.require_replayed(sample, entries, played, episodes.query, " on Gymnasium itself")


def _check_fresh_seed(
    bound: float, violated: bool, samples: Sequence[Sample], fresh: Episodes, progress: Progress
) -> None:
    query, last = fresh.query, samples[-1]
    returns = play(samples[0], np.arange(query.episodes), fresh, progress)
    rules.require_fresh_bound(
        bound, returns, query, rules.budget_at(fresh.spec, fresh.rollouts.policy, query.radius)
    )
    if violated:
        if last.stream == Stream.VIOLATION:
            returns = play(last, np.arange(len(last.returns)), fresh, progress)
        rules.require_fresh_violation(returns, query)
