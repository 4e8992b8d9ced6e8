"""What training reports to its caller, while it runs and when it ends."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

Progress = Callable[[str, int, int], None]
"""Receives the phase's label, how much of it is done, and the total."""


@dataclass(frozen=True)
class Trained:
    """A spec that is ready to check, its models, and figures from the last round of training."""

    spec: Path
    models: tuple[Path, ...]
    figures: dict[str, float]
