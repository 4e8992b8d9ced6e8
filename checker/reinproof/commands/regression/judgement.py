"""Whether a new claim is worse than an old one."""

from dataclasses import replace

from reinproof.backend import Unverified
from reinproof.backends import BACKENDS
from reinproof.commands.regression.comparison import Change, brief
from reinproof_spec.language.spec import SafetyQuery, Spec
from reinproof_verify.certificate import Certificate
from reinproof_verify.wording import percent

_RANK = {"violated": 0, "unknown": 1, "certified": 2}
_LEAST_CONFIDENCE = 0.99  # of a fall, so that a spec with a low confidence still makes a quiet gate


def judge(old: Unverified, new: Unverified, tolerance: float) -> tuple[Change, str]:
    before, after = old.contents.claim, new.contents.claim
    backend = BACKENDS[new.spec.backend]
    figures = f"was {brief(before)}; now {brief(after)}"
    verdict_gain = _RANK[after.verdict] - _RANK[before.verdict]
    asked = new.spec
    if isinstance(asked, Spec) and isinstance(asked.query, SafetyQuery):
        figures += " (in multiples of the listed errors)" * bool(asked.perturbation.errors)
        if old.spec.format_version == 1:  # it allowed an early end, so the new claim is at least as strong
            asked = replace(asked, query=replace(asked.query, allows_termination=True))
    if old.spec.backend != asked.backend or backend.without_seed(old.spec) != backend.without_seed(asked):
        change: Change = "regressed" if verdict_gain < 0 else "spec changed"
        return change, f"{figures}; the baseline is of another spec, so review the change and renew it"

    (name, was), (_, now) = backend.compared_figure(before), backend.compared_figure(after)
    margin = tolerance * abs(was or 0)
    fell = was is not None and (now is None or now < was - margin)
    confidence = max(after.confidence or 0, _LEAST_CONFIDENCE)
    is_noise = was is not None and now is not None and backend.may_be_noise(old, new, confidence)
    if verdict_gain < 0:
        # With the same models, only another sample can have moved a bound across the requirement.
        if is_noise and after.verdict == "unknown" and _have_same_models(old.contents, new.contents):
            return (
                "inconclusive",
                f"{figures}; the requirement is within sampling noise, so draw more samples",
            )
        return "regressed", f"{figures}; the verdict is worse"
    if fell and is_noise:
        return "held", f"{figures}; the fall is not statistically significant"
    if fell:
        return "regressed", f"{figures}; the {name} fell by more than {percent(tolerance)}"
    rose = now is not None and (was is None or now > was + margin)
    return "improved" if rose or verdict_gain > 0 else "held", figures


def _have_same_models(old: Certificate, new: Certificate) -> bool:
    before, after = ([it.sha256 for it in each.subjects if not it.is_reference] for each in (old, new))
    return before == after
