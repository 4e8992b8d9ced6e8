"""What a preflight reports. Messages may hold the user's own text, unescaped."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from reinproof_spec.errors import ReinproofError

Level = Literal["ok", "warning", "error"]
Topic = Literal["models", "simulator", "policy", "operators", "observations", "return", "predicate", "cost"]


@dataclass(frozen=True)
class LintFinding:
    """An `error` would make `check` fail or mean nothing. A `warning` is probably not what was meant."""

    topic: Topic
    level: Level
    message: str
    cause: ReinproofError | None = None  # the error that `check` would end with, which may have a place


@dataclass(frozen=True)
class Preflight:
    spec: Path
    question: str  # the spec, in plain words
    findings: tuple[LintFinding, ...]
    nominal_return: float | None = None  # the policy's mean with no attack, if it could be run

    @property
    def passed(self) -> bool:
        return all(finding.level != "error" for finding in self.findings)
