"""`--fresh` for sampled starts: new seeds, decided by a prover that is not trusted, test the claim.

The prover's evidence is verified like any other, so a proved start is safe and a broken one is not. A true
bound is rejected with probability at most 1 - confidence, which the two looks at the sample share.
"""

import secrets
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import cast

from reinproof_spec.errors import RunError
from reinproof_spec.language.spec import FORMAT_VERSION, SafetyQuery, SampledStarts, Spec
from reinproof_spec.problem import Problem
from reinproof_verify.answers import Answer, FreshSampleError, InvalidError, require
from reinproof_verify.binomial import lower_limit
from reinproof_verify.checks import Prover
from reinproof_verify.claim import Claim
from reinproof_verify.columns import Columns, decode_evidence
from reinproof_verify.safety.evidence import StartEvidence
from reinproof_verify.wording import rounded_down, rounded_up

LEAST_STARTS = 256
"""The least size of a fresh sample. A smaller one could hardly contradict a claim."""

VerifyStarts = Callable[[Problem, Claim, Columns], Sequence[StartEvidence]]


def check_fresh_starts(problem: Problem, claim: Claim, prove: Prover, verify: VerifyStarts) -> Answer:
    """The test passes only if the claim stands with every undecided start counted against it."""
    query = cast(SafetyQuery, cast(Spec, problem.spec).query)
    sample, bound = cast(SampledStarts, query.starts), claim.bound or 0
    total, alpha = max(sample.count, LEAST_STARTS), (1 - sample.confidence) / 2
    ceiling = sample.at_least if claim.verdict == "violated" else 1  # a violation claims a share below it
    proved = broken = 0
    starts: list[StartEvidence] = []
    for count in total // 4, total:
        starts += _decide(problem, count - len(starts), prove, verify)
        proved = sum(start.is_proved(query.radius) for start in starts)
        broken = sum(start.is_broken(query.radius) for start in starts)
        least, most = _limits(proved, broken, count, alpha)
        found = f"of {count:,} fresh starts, {proved:,} are proved safe and {broken:,} fail"
        message = f"{found}, so at most {rounded_up(most)} of all are safe, and not {rounded_down(bound)}"
        require(most >= bound, message, FreshSampleError)
        message = f"{found}, so at least {rounded_down(least)} of all are safe, which is no violation"
        require(least < ceiling, message, FreshSampleError)
        if bound <= least and most <= ceiling:
            return Answer(True, f"{found}, which confirms the claim")
    least, most = _limits(total - broken, total - proved, total, alpha)
    if most >= bound and least < ceiling:
        return Answer(True, f"{found}, which does not contradict the claim")
    return Answer(None, f"{found}; the test is inconclusive, since the others were not decided")


def _limits(safe: int, failing: int, count: int, alpha: float) -> tuple[float, float]:
    return float(lower_limit(safe, count, alpha)), 1 - float(lower_limit(failing, count, alpha))


def _decide(problem: Problem, count: int, prove: Prover, verify: VerifyStarts) -> Sequence[StartEvidence]:
    spec = cast(Spec, problem.spec)
    query = cast(SafetyQuery, spec.query)
    sample = replace(cast(SampledStarts, query.starts), count=count, seed=secrets.randbits(128))
    # The spec keeps the meaning that it was parsed with. Only its new evidence is in today's format.
    fresh = replace(
        spec, query=replace(query, starts=sample, search_up_to=None), format_version=FORMAT_VERSION
    )
    problem = replace(problem, spec=fresh)
    claim, columns = prove(problem)
    try:
        return verify(problem, claim, Columns(decode_evidence(columns)))
    except InvalidError as error:
        raise RunError(f"the proof for the fresh starts is invalid, so they test nothing: {error}") from error
