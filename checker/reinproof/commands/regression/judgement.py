"""Whether a new claim is worse than an old one."""

from dataclasses import replace

from reinproof.commands.inspection import Unverified
from reinproof.commands.regression.comparison import Change, brief, figure_of
from reinproof_spec.language.spec import NetworkQuery, RewardQuery, SampledStarts, Spec
from reinproof_verify.certificate import Certificate
from reinproof_verify.wording import percent

_RANK = {"violated": 0, "unknown": 1, "certified": 2}
_LEAST_CONFIDENCE = 0.99  # of a fall, so that a spec with a low confidence still makes a quiet gate


def judge(old: Unverified, new: Unverified, tolerance: float) -> tuple[Change, str]:
    before, after = old.contents.claim, new.contents.claim
    figures = f"was {brief(before)}; now {brief(after)}"
    verdict_gain = _RANK[after.verdict] - _RANK[before.verdict]
    if _without_seed(old.spec) != _without_seed(new.spec):
        change: Change = "regressed" if verdict_gain < 0 else "spec changed"
        return change, f"{figures}; the baseline is of another spec, so review the change and renew it"

    (name, was), (_, now) = figure_of(before), figure_of(after)
    margin = tolerance * abs(was or 0)
    fell = was is not None and (now is None or now < was - margin)
    is_noise = was is not None and now is not None and _may_be_noise(old, new)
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
    return [it.sha256 for it in old.subjects] == [it.sha256 for it in new.subjects]


def _without_seed(spec: Spec | NetworkQuery) -> Spec | NetworkQuery:
    """Another seed asks the same question of another sample."""
    if isinstance(spec, NetworkQuery):
        return spec
    query = spec.query
    if isinstance(query, RewardQuery):
        return replace(spec, query=replace(query, seed=0))
    if isinstance(query.starts, SampledStarts):
        query = replace(query, starts=replace(query.starts, seed=0))
    if query.smoothing:
        query = replace(query, smoothing=replace(query.smoothing, seed=0))
    return replace(spec, query=query)


def _may_be_noise(old: Unverified, new: Unverified) -> bool:
    """Whether the claim is sampled, and a two-sample test finds the new sample no worse than the old."""
    spec = new.spec
    if isinstance(spec, NetworkQuery):
        return False
    confidence = max(new.contents.claim.confidence or 0, _LEAST_CONFIDENCE)
    if isinstance(spec.query, RewardQuery):
        from reinproof.receps.comparison import fell_significantly
        from reinproof_verify.reward.evidence import read_evidence

        before, after = read_evidence(old.contents.evidence), read_evidence(new.contents.evidence)
        return bool(before and after and not fell_significantly(before.returns, after.returns, confidence))
    if smoothing := spec.query.smoothing:
        from reinproof.median.comparison import sampling_spread

        fall = (old.contents.claim.radius or 0) - (new.contents.claim.radius or 0)
        return fall <= sampling_spread(spec, smoothing, new.contents.evidence, confidence)
    if isinstance(starts := spec.query.starts, SampledStarts):
        from scipy.stats import fisher_exact

        proved = [_count_proved(spec, run.contents, spec.query.radius) for run in (old, new)]
        table = [[count, starts.count - count] for count in proved]
        return bool(fisher_exact(table, alternative="greater").pvalue > 1 - confidence)
    return False


def _count_proved(spec: Spec, certificate: Certificate, radius: float) -> int:
    from reinproof_verify.safety.evidence import read_starts

    return sum(it.is_proved(radius) for it in read_starts(spec, certificate.evidence))
