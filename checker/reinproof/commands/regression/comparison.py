"""One spec's result beside its baseline's claim."""

from dataclasses import dataclass
from typing import Literal

import msgspec

from reinproof.backends import BACKENDS
from reinproof.commands.results import Result
from reinproof_verify.claim import Claim
from reinproof_verify.output.status import Status
from reinproof_verify.wording import rounded_down

Change = Literal[
    "unchanged",
    "held",
    "improved",
    "regressed",
    "invalid baseline",
    "spec changed",
    "no baseline",
    "inconclusive",
    "error",
]

_STATUS_OF_CHANGE: dict[Change, Status] = {
    "unchanged": Status.PASSED,
    "held": Status.PASSED,
    "improved": Status.PASSED,
    "regressed": Status.FAILED,
    "invalid baseline": Status.FAILED,
    "spec changed": Status.UNKNOWN,
    "no baseline": Status.UNKNOWN,
    "inconclusive": Status.UNKNOWN,
    "error": Status.ERROR,
}


@dataclass(frozen=True)
class Comparison:
    """`reason` explains `change` in words, with both figures."""

    result: Result
    baseline: Claim | None
    change: Change
    reason: str

    @property
    def status(self) -> Status:
        if self.change == "no baseline" and self.result.verdict == "violated":
            return Status.FAILED
        return _STATUS_OF_CHANGE[self.change]

    def to_json(self) -> dict[str, object]:
        baseline = msgspec.to_builtins(self.baseline)
        return {**self.result.to_json(), "change": self.change, "reason": self.reason, "baseline": baseline}


def brief(claim: Claim | None) -> str:
    """Such as "certified, radius 0.0171"."""
    if claim is None:
        return "-"
    name, value = BACKENDS[claim.backend].compared_figure(claim)
    return claim.verdict if value is None else f"{claim.verdict}, {name} {rounded_down(value)}"
