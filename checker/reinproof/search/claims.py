"""The claim that follows from what was found for each start."""

import math
from bisect import bisect_left
from collections.abc import Sequence

from scipy.special import betaincinv

from reinproof.search.progress import BRACKET
from reinproof_spec.errors import InputError
from reinproof_spec.language.spec import BackendName, SafetyQuery, SampledStarts
from reinproof_spec.limits import MAX_STARTS
from reinproof_verify.claim import Cause, Claim, Verdict
from reinproof_verify.safety.evidence import StartEvidence
from reinproof_verify.wording import rounded_down

# Subtracted from a confidence limit, so that the verifier accepts it even if it rounds differently.
_ROUNDING = 1e-9


def claim_for(query: SafetyQuery, starts: Sequence[StartEvidence], backend: BackendName) -> Claim:
    proved = sum(start.is_proved(query.radius) for start in starts)
    broken = sum(start.is_broken(query.radius) for start in starts)
    attack_radius = min((s.attack_radius for s in starts if s.attack_radius is not None), default=None)
    if not isinstance(query.starts, SampledStarts):
        radii = [start.radius for start in starts if start.radius is not None]
        radius = min(radii) if len(radii) == len(starts) else None
        verdict, smoothing = _verdict(proved == len(starts), broken > 0), query.smoothing
        return Claim(
            verdict, backend, radius, attack_radius, confidence=smoothing.confidence if smoothing else None
        )
    confidence, at_least = query.starts.confidence, query.starts.at_least
    bound = max(0.0, _lower_limit(proved, len(starts), confidence) - _ROUNDING)
    upper = 1 - _lower_limit(broken, len(starts), confidence)
    verdict = _verdict(bound >= at_least, upper + _ROUNDING < at_least)
    return Claim(verdict, backend, query.radius, attack_radius, bound, confidence)


def require_enough_starts(query: SafetyQuery) -> None:
    """Refuse a sample that would miss the requirement even if every start were proved."""
    sample = query.starts
    if not isinstance(sample, SampledStarts):
        return

    def best(count: int) -> float:
        return max(0.0, _lower_limit(count, count, sample.confidence) - _ROUNDING)

    if best(sample.count) >= sample.at_least:
        return
    needed = bisect_left(range(MAX_STARTS + 1), sample.at_least, key=best)
    amount, way_out = f"at least {needed:,}", f"write (sample-starts {needed}) or more"
    if needed > MAX_STARTS:
        amount, way_out = f"more than the limit of {MAX_STARTS:,}", "lower the requirement"
    raise InputError(
        f"{amount} sampled starts are needed to prove (at-least {sample.at_least!r}) at this confidence, "
        f"and {sample.count:,} could prove at most {rounded_down(best(sample.count))}: {way_out}",
        query.place,
    )


def cause_of_unknown(
    query: SafetyQuery, starts: Sequence[StartEvidence], was_stopped: bool, was_full: bool
) -> Cause | None:
    """Why the verdict is `unknown`, or None if the search only ran out of effort or time."""
    radius = query.radius
    undecided = [start for start in starts if not (start.is_proved(radius) or start.is_broken(radius))]
    if isinstance(sample := query.starts, SampledStarts):
        proved = sum(start.is_proved(radius) for start in starts)
        most_safe = _lower_limit(proved + len(undecided), sample.count, sample.confidence)
        least_safe = 1 - _lower_limit(sample.count - proved, sample.count, sample.confidence)
        if not undecided or most_safe < sample.at_least <= least_safe:
            return "samples"
    if all(
        (start.attack_radius or math.inf) * (1 - 2 * BRACKET) <= (start.radius or 0) for start in undecided
    ):
        return "bracket"
    if was_full:
        return "size"
    if was_stopped:
        return None
    if query.smoothing:
        return "spread"
    # With no attack, only a near tie between two scores leaves more than one action open.
    return "rounding" if all(start.radius is None for start in undecided) else None


def _verdict(certified: bool, violated: bool) -> Verdict:
    return "violated" if violated else "certified" if certified else "unknown"


def _lower_limit(successes: int, trials: int, confidence: float) -> float:
    """The one-sided Clopper-Pearson limit on the probability of success, for independent trials."""
    return float(betaincinv(successes, trials - successes + 1, 1 - confidence)) if successes else 0.0
