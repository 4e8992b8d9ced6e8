"""One spec's result beside its baseline's claim."""

import math
from dataclasses import asdict, dataclass
from typing import Literal

import msgspec

from reinproof.backend import Fall
from reinproof.backends import BACKENDS
from reinproof.commands.results import Result
from reinproof.output.wording import listed
from reinproof_verify.claim import Claim
from reinproof_verify.output.status import Status, worst
from reinproof_verify.wording import rounded_down

Change = Literal[
    "unchanged",
    "held",
    "improved",
    "regressed",
    "invalid baseline",
    "spec changed",
    "simulator changed",
    "no baseline",
    "inconclusive",
    "error",
]

# The gravest comes first.
_STATUS_OF_CHANGE: dict[Change, Status] = {
    "error": Status.ERROR,
    "regressed": Status.FAILED,
    "invalid baseline": Status.FAILED,
    "no baseline": Status.UNKNOWN,
    "spec changed": Status.UNKNOWN,
    "simulator changed": Status.UNKNOWN,
    "inconclusive": Status.UNKNOWN,
    "held": Status.PASSED,
    "improved": Status.PASSED,
    "unchanged": Status.PASSED,
}
_MOST_SEEDS_LISTED = 5  # for each figure; JSON has them all


@dataclass(frozen=True)
class Comparison:
    """`reason` explains `change` in words, with both figures. `falls` are the seeds behind a regression."""

    result: Result
    baseline: Claim | None
    change: Change
    reason: str
    falls: tuple[Fall, ...] = ()

    @property
    def status(self) -> Status:
        """Never better than that of `check`."""
        return worst([_STATUS_OF_CHANGE[self.change], self.result.status])

    @property
    def finding(self) -> str:
        """The change, with the verdict if that decides the status: such as "violated (unchanged)"."""
        is_decisive = self.status != _STATUS_OF_CHANGE[self.change]
        return f"{self.result.verdict} ({self.change})" if is_decisive else self.change

    @property
    def explanation(self) -> list[str]:
        """The reason, the claim if it misses its requirement, and the seeds that fell."""
        lines = [self.reason]
        if self.result.claim and self.result.status:
            lines.append(self.result.summary)
        for figure in dict.fromkeys(fall.figure for fall in self.falls):
            falls = [fall for fall in self.falls if fall.figure == figure]
            lines += map(_describe, falls[:_MOST_SEEDS_LISTED])
            if others := falls[_MOST_SEEDS_LISTED:]:
                lines.append(f"the {figure} also fell from seeds {listed(fall.seed for fall in others)}")
        return lines

    def to_json(self) -> dict[str, object]:
        return {
            **self.result.to_json(),
            "change": self.change,
            "reason": self.reason,
            "falls": [asdict(fall) for fall in self.falls],
            "baseline": msgspec.to_builtins(self.baseline),
        }


def gravest(*changes: Change) -> Change:
    return min(changes, key=list(_STATUS_OF_CHANGE).index)


def _describe(fall: Fall) -> str:
    now = "not proved" if fall.now is None else rounded_down(fall.now)
    was = "" if fall.was is None else f"was {rounded_down(fall.was)} and "
    return f"seed {fall.seed}: the {fall.figure} {was}is {now}; {fall.cause}"


def brief(claim: Claim | None) -> str:
    """Such as "certified, radius 0.0171"."""
    if claim is None:
        return "-"
    name, value = BACKENDS[claim.backend].compared_figure(claim)
    return claim.verdict if value in (None, math.inf) else f"{claim.verdict}, {name} {rounded_down(value)}"


def brief_with_return(claim: Claim | None) -> str:
    """For a table: such as "certified, radius 0.0171, return 500"."""
    if claim is None or claim.clean_return is None:
        return brief(claim)
    return f"{brief(claim)}, return {rounded_down(claim.clean_return)}"
