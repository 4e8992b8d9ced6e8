"""Lists and lengths of time in plain words."""

from collections.abc import Iterable

from reinproof_spec.language.spec import AllStarts, Perturbation, RewardQuery, Spec
from reinproof_verify.wording import counted

_TIME_UNITS = ((86_400, "day"), (3_600, "hour"), (60, "minute"))


def listed(values: Iterable[object], most: int = 24) -> str:
    words = [str(value) for value in values]
    return f"[{', '.join(words[:most])}{', ...' if len(words) > most else ''}]"


def duration(seconds: float) -> str:
    if seconds < 1:
        return "under a second"
    size, unit = next(((size, unit) for size, unit in _TIME_UNITS if seconds >= 2 * size), (1, "second"))
    return f"about {counted(round(seconds / size), unit)}"


FAILURES = ("an unsafe state", "an early end of the episode", "the horizon without the goal")
"""What a counterexample reaches, by the code of its failure."""


def radius_unit(attacker: Perturbation) -> str:
    """For an axis, such as "linf per step"."""
    multiple = ", in multiples of the listed errors" if attacker.errors else ""
    return f"{attacker.norm} {attacker.scope.replace('-', ' ')}{multiple}"


def measured(spec: Spec) -> str:
    """What a claim's `bound` is a bound on."""
    if isinstance(spec.query, RewardQuery):
        return "probability" if spec.query.event else "mean return"
    return "share of the start set" if isinstance(spec.query.starts, AllStarts) else "share of starts"
