"""A certificate's counterexample, in a few lines of text."""

from collections.abc import Iterable

from reinproof.commands.inspection import Unverified
from reinproof_spec.language.spec import NetworkQuery, RewardQuery, Spec
from reinproof_verify.wording import counted, rounded_up

_MOST_LISTED = 24


def describe_counterexample(certificate: Unverified) -> list[str]:
    """Nothing, unless the verdict is `violated`."""
    spec, evidence = certificate.spec, certificate.contents.evidence
    if certificate.contents.claim.verdict != "violated":
        return []
    if isinstance(spec, NetworkQuery):
        return [f"Counterexample: the input {_listed(evidence['network.input'].tolist())}."]
    if isinstance(spec.query, RewardQuery):
        return _low_returns(certificate)
    return _unsafe_path(certificate, spec)


def _low_returns(certificate: Unverified) -> list[str]:
    from reinproof_verify.reward.evidence import read_evidence

    reward = read_evidence(certificate.contents.evidence)
    if reward is None:
        return []
    attacked = reward.violation_returns
    returns, how = (reward.returns, "with no attack") if attacked is None else (attacked, "under attack")
    return [f"Counterexample: {counted(len(returns), 'episode')} {how} have a mean of {returns.mean():.4g}."]


def _unsafe_path(certificate: Unverified, spec: Spec) -> list[str]:
    from reinproof_verify.safety.evidence import read_starts

    broken = [
        (it.counterexample, it.seed)
        for it in read_starts(spec, certificate.contents.evidence)
        if it.counterexample
    ]
    if not broken:
        return []
    attack, seed = min(broken, key=lambda pair: pair[0].radius)
    if not attack.actions:
        return [f"Counterexample: the start state of seed {seed} is unsafe."]
    cause = f"perturbations of at most {rounded_up(attack.radius)}" if attack.radius else "no attack"
    actions = _listed(attack.actions)
    line = f"Counterexample: from seed {seed}, with {cause}, actions {actions} reach an unsafe state."
    return [line + " The policy takes them more often than the risk allows." * (spec.backend != "tasc")]


def _listed(values: Iterable[object]) -> str:
    words = [str(value) for value in values]
    return f"[{', '.join(words[:_MOST_LISTED])}{', ...' if len(words) > _MOST_LISTED else ''}]"
