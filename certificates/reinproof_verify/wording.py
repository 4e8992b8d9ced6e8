"""Phrases that the back ends' sentences share. Rounding never lets the words promise more than the claim."""

from __future__ import annotations

from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from typing import TYPE_CHECKING

from reinproof_spec.sensors import MOST_SENSORS_LISTED, sensors_of

if TYPE_CHECKING:
    from reinproof_spec.language.spec import Spec
    from reinproof_verify.claim import Claim

_DIGITS = 4
OF_STARTS = "of the starts that reset gives"


def rounded_down(value: float, digits: int = _DIGITS) -> str:
    return _rounded(_decimal(value), digits, ROUND_FLOOR)


def rounded_up(value: float, digits: int = _DIGITS) -> str:
    return _rounded(_decimal(value), digits, ROUND_CEILING)


def percent(share: float) -> str:
    """Rounded down, so that 0.99999 is never 100%."""
    return _rounded(_decimal(share) * 100, 6, ROUND_FLOOR) + "%"


def percent_left(share: float) -> str:
    """The rest of the whole, rounded down."""
    return _rounded(Context(rounding=ROUND_FLOOR).subtract(100, _decimal(share) * 100), 6, ROUND_FLOOR) + "%"


def clean_return(mean: float | None) -> str:
    return (
        "" if mean is None else f"With no attack, whole episodes have a mean return of {rounded_down(mean)}."
    )


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def agent_comparison(steps: int | None) -> str:
    """A claim's `reference_steps`, in a sentence."""
    if steps:
        return f"The policy was compared with its agent on {counted(steps, 'recorded step')}, and agrees."
    cause = "the spec declares no reference" if steps is None else "its reference cannot tell policies apart"
    return f"The policy was not compared with its agent: {cause}."


def attacks(spec: Spec, radius: float, *, up: bool = False) -> str:
    perturbation = spec.perturbation
    if perturbation.target == "action":
        return f"changes to {counted(int(radius), 'action')} per episode"
    kind = f"clipped {perturbation.norm}" if perturbation.clipped else perturbation.norm
    size = attack_size(spec, radius, up=up, named=True)
    shared = " (less where several sensors move)" * bool(perturbation.errors and perturbation.norm != "linf")
    return f"{kind} attacks up to {size} {perturbation.scope.replace('-', ' ')}{shared}"


def attack_size(spec: Spec, radius: float, *, up: bool = False, named: bool = False) -> str:
    """A radius in the observation's own units: one number, or each sensor's error."""
    rounding, listed = ROUND_CEILING if up else ROUND_FLOOR, spec.perturbation.errors
    if listed is None or radius == 0:
        return _rounded(_decimal(radius), _DIGITS, rounding)

    def size(error: float) -> str:
        return _rounded(Context(prec=40).multiply(_decimal(radius), _decimal(error)), _DIGITS, rounding)

    if len(listed.values) > MOST_SENSORS_LISTED:
        return f"[{size(min(listed.values))} to {size(max(listed.values))}, by sensor]"
    if named:
        sensors = zip(sensors_of(spec.environment, len(listed.values)), listed.values, strict=True)
        return f"[{', '.join(f'{it.name}: {size(error)} {it.unit}'.rstrip() for it, error in sensors)}]"
    return f"[{', '.join(map(size, listed.values))}]"


def against(spec: Spec, radius: float, *, up: bool = False) -> str:
    return f"against {attacks(spec, radius, up=up)}" if radius else "with no attack"


def requirement(value: float, claim: Claim) -> str:
    """Rounded with the figure if it is met and away from it if not, so they compare as the verdict says."""
    return rounded_down(value) if claim.verdict == "certified" else rounded_up(value)


def _decimal(value: float) -> Decimal:
    """The shortest decimal that reads back as `value`, so that 0.3 is not rounded down to 0.2999."""
    return Decimal(repr(float(value) + 0.0))


def _rounded(value: Decimal, digits: int, rounding: str) -> str:
    whole_digits = min(value.adjusted() + 1, 9)
    short = Context(prec=max(digits, whole_digits), rounding=rounding).normalize(value)
    return f"{short:f}" if -7 < short.adjusted() < 9 else f"{short:e}"
