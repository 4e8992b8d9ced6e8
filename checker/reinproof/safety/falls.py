"""Which starts of a safety certificate have lost radius, and what now limits each."""

from collections.abc import Sequence

from reinproof.backend import Fall
from reinproof.output.wording import FAILURES
from reinproof_spec.language.spec import SafetyQuery, Spec
from reinproof_verify.safety.evidence import StartEvidence
from reinproof_verify.wording import attack_size


def fallen_starts(
    spec: Spec,
    query: SafetyQuery,
    old: Sequence[StartEvidence],
    new: Sequence[StartEvidence],
    tolerance: float,
) -> list[Fall]:
    """The weakest comes first. A start that the baseline did not sample has fallen if it is not proved."""
    before = {start.seed: start for start in old}

    def has_fallen(start: StartEvidence) -> bool:
        former = before.get(start.seed)
        if not start.is_proved(query.radius) and (former is None or former.is_proved(query.radius)):
            return True
        if former is None or former.radius is None:
            return False
        return start.radius is None or start.radius < former.radius * (1 - tolerance)

    def fall(start: StartEvidence) -> Fall:
        was = before[start.seed].radius if start.seed in before else None
        return Fall(start.seed, "radius", was, start.radius, *_limit(spec, start))

    return sorted(map(fall, filter(has_fallen, new)), key=lambda it: -1 if it.now is None else it.now)


def _limit(spec: Spec, start: StartEvidence) -> tuple[int | None, str]:
    if path := start.counterexample:
        attack = f"an attack of {attack_size(spec, path.radius, up=True)}" if path.radius else "no attack"
        return len(
            path.actions
        ), f"with {attack} it reaches {FAILURES[path.failure]} at step {len(path.actions)}"
    if start.limit:
        step = len(start.limit.actions)
        return step, f"a path that fails at step {step} cannot be ruled out"
    return None, "the search ended before it proved more"
