"""What a preflight reports. Messages may hold the user's own text, unescaped."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from reinproof_spec.errors import ReinproofError

Level = Literal["ok", "warning", "error"]
Topic = Literal[
    "models",
    "simulator",
    "policy",
    "reference",
    "operators",
    "observations",
    "return",
    "predicate",
    "cost",
    "starts",
    "attack",
]


@dataclass(frozen=True)
class LintFinding:
    """`check` refuses a spec with an `error`. A `warning` is probably not what was meant."""

    topic: Topic
    level: Level
    message: str
    cause: ReinproofError | None = None  # the error that `check` would end with, which may have a place


@dataclass
class LintLog:
    """The findings so far."""

    findings: list[LintFinding] = field(default_factory=list)
    nominal_return: float | None = None

    @property
    def passed(self) -> bool:
        return _has_no_error(self.findings)

    @contextmanager
    def attempt(self, topic: Topic) -> Iterator[None]:
        """An error becomes a finding, and the steps that do not depend on this one still run."""
        try:
            yield
        except ReinproofError as error:
            if all(finding.message != str(error) for finding in self.findings):
                self.findings.append(LintFinding(topic, "error", str(error), error))

    def ok(self, topic: Topic, message: str) -> None:
        self.findings.append(LintFinding(topic, "ok", message))


@dataclass(frozen=True)
class Preflight:
    spec: Path
    question: str  # the spec, in plain words
    findings: tuple[LintFinding, ...]
    nominal_return: float | None = None  # the policy's mean with no attack, if it could be run

    @property
    def passed(self) -> bool:
        return _has_no_error(self.findings)


def _has_no_error(findings: Iterable[LintFinding]) -> bool:
    return all(finding.level != "error" for finding in findings)
