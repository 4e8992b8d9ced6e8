"""What a verification or a check concludes, and the exit status that it means."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from reinproof_verify.output.failures import explain
from reinproof_verify.output.status import Status
from reinproof_verify.wording import agent_comparison

if TYPE_CHECKING:  # `--help` has no time for these
    from reinproof_spec.language.spec import BackendName
    from reinproof_verify.answers import Answer, Verification
    from reinproof_verify.claim import Claim, Verdict


_STATUS_OF_VERDICT = {
    "certified": Status.PASSED,
    "violated": Status.FAILED,
    "error": Status.ERROR,
    "unknown": Status.UNKNOWN,
}


@dataclass(frozen=True, kw_only=True)
class Conclusion:
    """`claim` is what has been established. Without one, there are no figures."""

    claim: Claim | None = None
    summary: str = ""  # the claim in one sentence
    error: BaseException | None = None
    seconds: float = 0.0

    @property
    def verdict(self) -> Verdict | Literal["error"]:
        if self.error:
            return "error"
        return self.claim.verdict if self.claim else "unknown"

    @property
    def backend(self) -> BackendName | None:
        return self.claim.backend if self.claim else None

    @property
    def radius(self) -> float | None:
        """Safety: the largest radius proved for every seed. Reward: the query's."""
        return self.claim.radius if self.claim else None

    @property
    def attack_radius(self) -> float | None:
        """Safety: the smallest radius of a counterexample that was found."""
        return self.claim.attack_radius if self.claim else None

    @property
    def bound(self) -> float | None:
        """The certified lower bound on the mean return, or on the share of safe start states."""
        return self.claim.bound if self.claim else None

    @property
    def confidence(self) -> float | None:
        return self.claim.confidence if self.claim else None

    @property
    def clean_return(self) -> float | None:
        """The mean return of whole episodes with no attack."""
        return self.claim.clean_return if self.claim else None

    @property
    def reference_steps(self) -> int | None:
        """On how many recorded steps the policy acts as its agent does. None without a reference."""
        return self.claim.reference_steps if self.claim else None

    @property
    def agent_comparison(self) -> str:
        """`reference_steps` in a sentence, if the claim is about a policy."""
        return agent_comparison(self.reference_steps) if self.backend not in (None, "network") else ""

    @property
    def message(self) -> str | None:
        return explain(self.error) if self.error else None

    @property
    def status(self) -> Status:
        return _STATUS_OF_VERDICT[self.verdict]

    def to_json(self) -> dict[str, object]:
        names = (
            "verdict",
            "backend",
            "radius",
            "attack_radius",
            "bound",
            "confidence",
            "clean_return",
            "reference_steps",
            "message",
            "summary",
        )
        return {name: getattr(self, name) for name in names} | {"seconds": round(self.seconds, 3)}


@dataclass(frozen=True, kw_only=True)
class Audit(Conclusion):
    """The outcome of verifying one certificate.

    Unless `valid` is True nothing is established, so the verdict is `unknown` and the figures are None,
    whatever the certificate says. `valid` is None after an error, or an inconclusive test.
    """

    certificate: Path
    valid: bool | None = None
    fault: str = ""  # why `valid` is not True
    answers: dict[str, Answer] = field(default_factory=dict)  # signer, subject, evidence, replay
    differences: tuple[str, ...] = ()  # the versions that it was made with, where this machine has others

    @classmethod
    def of(cls, certificate: Path, found: Verification, seconds: float) -> Audit:
        return cls(
            certificate=certificate,
            valid=found.valid,
            claim=found.claim if found.valid else None,
            summary=found.summary,
            fault=found.message,
            answers=found.answers,
            differences=found.differences,
            seconds=seconds,
        )

    @property
    def message(self) -> str | None:
        return super().message or self.fault or None

    @property
    def finding(self) -> str:
        """The outcome in a word or two."""
        if self.error:
            return "error"
        return {True: f"valid, {self.verdict}", False: "invalid", None: "inconclusive"}[self.valid]

    @property
    def status(self) -> Status:
        return Status.FAILED if self.valid is False else super().status

    def to_json(self) -> dict[str, object]:
        answers = {name: {"holds": it.holds, "detail": it.detail} for name, it in self.answers.items()}
        return {
            "certificate": str(self.certificate),
            "valid": self.valid,
            **super().to_json(),
            "answers": answers,
            "differences": list(self.differences),
        }
