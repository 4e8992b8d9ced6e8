"""What a back end is given, and what it gives back.

Each back end is a function `certify(problem, run) -> Finding`.
"""

import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from reinproof.workers import Workers
from reinproof_spec.simulators import SimulatorRecord
from reinproof_verify.claim import Claim, Evidence

Progress = Callable[[str, int, int | None], None]
"""Receives what is being done, how much of it is done, and the total if it is known."""


@dataclass(frozen=True)
class Run:
    """The resources for checking one spec."""

    workers: Workers
    deadline: float = math.inf  # on the clock of time.monotonic
    interrupted: threading.Event = field(default_factory=threading.Event)
    progress: Progress = lambda *_: None
    announce: Callable[[str], None] = lambda _: None
    device: str = "cpu"
    checkpoint: Path | None = None  # a file for partial work, from which a killed run resumes

    def should_stop(self) -> bool:
        return self.interrupted.is_set() or time.monotonic() >= self.deadline


@dataclass(frozen=True)
class Finding:
    """Everything that a back end puts in the certificate."""

    claim: Claim
    evidence: Evidence
    assumptions: tuple[str, ...]
    simulator: SimulatorRecord | None = None
