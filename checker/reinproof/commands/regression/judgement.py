"""Whether a new certificate is worse than an old one, and why."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from reinproof.backend import Fall, Unverified
from reinproof.backends import BACKENDS
from reinproof.commands.regression.comparison import Change, brief, gravest
from reinproof.commands.regression.returns import fallen_episodes, fell_significantly
from reinproof_spec.errors import InputError
from reinproof_spec.language import parse_spec
from reinproof_spec.language.spec import NetworkQuery, Spec
from reinproof_verify.certificate import Certificate
from reinproof_verify.wording import percent, rounded_down

if TYPE_CHECKING:
    from reinproof_verify.clean_episodes import CleanEpisodes

_RANK = {"violated": 0, "unknown": 1, "certified": 2}
_LEAST_CONFIDENCE = 0.99  # of a fall, so that a spec with a low confidence still makes a quiet gate


@dataclass(frozen=True)
class Judgement:
    change: Change
    reasons: tuple[str, ...] = ()
    falls: tuple[Fall, ...] = ()

    def __add__(self, other: Judgement) -> Judgement:
        return Judgement(
            gravest(self.change, other.change), self.reasons + other.reasons, self.falls + other.falls
        )

    def noting(self, reason: str) -> Judgement:
        return self + Judgement(self.change, (reason,))


def asks_the_same(old: Unverified, spec: Spec | NetworkQuery) -> bool:
    """A spec is read as the baseline's format read it, so that its documented upgrade is no change."""
    if spec.format_version != old.spec.format_version:
        with suppress(InputError):
            spec = parse_spec(spec.text, spec.path, old.spec.format_version)
    backend = BACKENDS[spec.backend]
    return old.spec.backend == spec.backend and backend.without_seed(old.spec) == backend.without_seed(spec)


def judge_claims(old: Unverified, new: Unverified, tolerance: float) -> Judgement:
    before, after = old.contents.claim, new.contents.claim
    backend = BACKENDS[new.spec.backend]
    figures = f"was {brief(before)}; now {brief(after)}"
    if isinstance(new.spec, Spec) and new.spec.perturbation.errors:
        figures += " (in multiples of the listed errors)"
    verdict_gain = _RANK[after.verdict] - _RANK[before.verdict]
    if not asks_the_same(old, new.spec):
        renew = "the baseline is of another spec, so review the change and renew it"
        return Judgement("regressed" if verdict_gain < 0 else "spec changed", (figures, renew))

    def regressed(reason: str) -> Judgement:
        reasons = figures, reason, *backend.causes_of_fall(new)
        return Judgement("regressed", reasons, tuple(backend.fallen_seeds(old, new, tolerance)))

    name, was, now = backend.compared_figures(before, after)
    margin = 0 if was == math.inf else tolerance * abs(was or 0)
    fell = was is not None and (now is None or now < was - margin)
    confidence = max(after.confidence or 0, _LEAST_CONFIDENCE)
    is_noise = was is not None and now is not None and backend.fall_is_sampling_noise(old, new, confidence)
    if verdict_gain < 0:
        # With the same models, only another sample can have moved a bound across the requirement.
        if is_noise and after.verdict == "unknown" and _have_same_models(old.contents, new.contents):
            advice = "the requirement is within sampling noise, so draw more samples"
            return Judgement("inconclusive", (figures, advice))
        return regressed("the verdict is worse")
    if fell and is_noise:
        return Judgement("held", (figures, "the fall is not statistically significant"))
    if fell:
        return regressed(f"the {name} fell by more than {percent(tolerance)}")
    rose = now is not None and (was is None or now > was + margin)
    return Judgement("improved" if rose or verdict_gain > 0 else "held", (figures,))


def judge_returns(old: CleanEpisodes | None, new: CleanEpisodes | None, tolerance: float) -> Judgement:
    """`improved` here means only that the return is known to be no worse."""
    if old is None:
        now = f" with today's {rounded_down(new.mean)}" if new else ""
        return Judgement("held", (f"the baseline has no return to compare{now}, so renew it",))
    was = rounded_down(old.mean)
    if new is None:
        return Judgement("inconclusive", (f"the return was {was}, and this run could not measure it",))
    if new.mean >= old.mean - tolerance * abs(old.mean):
        return Judgement("improved", (f"the return was {was} and is {rounded_down(new.mean)}",))
    fall = f"the return fell from {was} to {rounded_down(new.mean)}"
    if fell_significantly(old, new):
        return Judgement("regressed", (fall,), tuple(fallen_episodes(old, new, tolerance)))
    return Judgement("held", (f"{fall}, which is within the noise between seeds",))


def _have_same_models(old: Certificate, new: Certificate) -> bool:
    before, after = ([it.sha256 for it in each.subjects if not it.is_reference] for each in (old, new))
    return before == after
