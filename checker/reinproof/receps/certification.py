"""From a `certify-reward` spec to a finding: play the episodes, bound their mean, then attack."""

import contextlib

from reinproof.backend import Finding, Run
from reinproof.receps import bands
from reinproof.receps.attacks import attack_evidence
from reinproof.receps.bare_network import require_same_as_bare_network
from reinproof.receps.bounding import bound_returns, pilot_size
from reinproof.receps.budgets import budget_at
from reinproof.receps.checkpoint import play_resumably
from reinproof.receps.episodes import episodes_of
from reinproof.receps.prospects import cause_of_unknown
from reinproof_spec.arrays import Array, Floats
from reinproof_spec.episodes import Stream
from reinproof_spec.executors import StoppedError
from reinproof_spec.language.dispatch import is_smoothed
from reinproof_spec.problem import Problem
from reinproof_verify.backends import assumptions_for
from reinproof_verify.claim import Claim, Verdict


def certify_reward(problem: Problem, run: Run) -> Finding:
    """A run that is stopped before its last episode claims nothing, because their number is fixed."""
    episodes = episodes_of(problem, run)
    spec, query = episodes.spec, episodes.query

    def finding(verdict: Verdict, bound: float | None, evidence: dict[str, Array]) -> Finding:
        cause = None
        if verdict == "unknown" and bound is not None:
            budget = budget_at(spec, query.radius, episodes.decoder.choices, episodes.sensors)
            cause = cause_of_unknown(query, budget, evidence["returns"])
        claim = Claim(verdict, "receps", query.radius, bound=bound, confidence=query.confidence, cause=cause)
        return Finding(claim, evidence, assumptions_for(spec, episodes.facts), episodes.facts.record)

    run.keep(finding("unknown", None, {}))
    try:
        run.progress("pilot episodes", 0, None)
        pilot = episodes.returns(Stream.PILOT, range(pilot_size(query)))
        returns = play_resumably(episodes, run)
    except StoppedError:
        run.announce(f"stopped before the last of {query.episodes:,} episodes; run it again to resume")
        return finding("unknown", None, {})

    bound, evidence = bound_returns(spec, query, episodes.decoder.choices, episodes.sensors, returns, pilot)
    evidence["returns"] = returns

    def violates(sample: Floats) -> bool:
        return bands.shows_mean_below(query.at_least, sample, query.return_range, (1 - query.confidence) / 2)

    verdict: Verdict = (
        "certified" if bound >= query.at_least else "violated" if violates(returns) else "unknown"
    )
    if not is_smoothed(spec.perturbation, spec.policy):
        try:
            require_same_as_bare_network(
                episodes, returns, query.at_least if verdict == "violated" else bound
            )
        except StoppedError:
            return finding("unknown", None, {})
        return finding(verdict, bound, evidence)
    run.keep(finding(verdict, bound, dict(evidence)))
    with contextlib.suppress(StoppedError):  # the bound is complete without an attack
        evidence |= attack_evidence(episodes, run, violates if verdict == "unknown" else None)
    return finding("violated" if "violation.returns" in evidence else verdict, bound, evidence)
