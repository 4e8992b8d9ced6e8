"""The verdict of a safety claim that lies between a proved radius and an attack's."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, cast

from reinproof_spec.language.spec import SafetyQuery, Spec
from reinproof_verify.conditions import why_unknown
from reinproof_verify.wording import against, attack_size, attacks

if TYPE_CHECKING:
    from reinproof_verify.claim import Claim


def bracket_sentences(
    spec: Spec,
    claim: Claim,
    *,
    scope: str,
    failure: str,
    effect: str,
    if_safe: str = "",
    partly_proved: str = "",
) -> Iterator[str]:
    """`scope` is what a safe policy is, `failure` says how it is violated, and `effect` what an attack does.

    `if_safe` comes before a proved radius, and `partly_proved` follows an unknown verdict.
    """
    query = cast(SafetyQuery, spec.query)
    required = f"(required: {attack_size(spec, query.radius, up=claim.verdict != 'certified')})"
    proved = broken = ""
    if claim.radius is not None:
        limit = ", the most that the spec searches" if claim.radius == query.search_up_to else ""
        proved = f"{if_safe}{scope} {against(spec, claim.radius)}{limit}"
    if claim.attack_radius is not None:
        broken = f"an attack of {attack_size(spec, claim.attack_radius, up=True)} {effect}"
    if claim.verdict == "certified":
        yield _capital(f"{'; '.join(filter(None, (proved, broken)))} {required}.")
        return
    if claim.verdict == "violated":
        yield f"{failure} {required}."
    else:
        asked = against(spec, query.radius, up=True)
        yield f"Unknown whether the policy is {scope} {asked}: {why_unknown(claim)}."
        yield partly_proved
        yield broken and _capital(f"{broken}.")
    yield proved and f"It is only proved {'that, ' * bool(if_safe)}{proved}."


def cause_of_failure(spec: Spec, claim: Claim) -> str:
    size = claim.attack_radius
    return f"under {attacks(spec, size, up=True)}" if size else "with no attack"


def _capital(text: str) -> str:
    return text[:1].upper() + text[1:]
