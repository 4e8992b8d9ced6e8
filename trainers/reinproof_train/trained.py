"""What training gives back."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Trained:
    """A spec that is ready to check, its models, and figures from the last round of training."""

    spec: Path
    models: tuple[Path, ...]
    figures: dict[str, float]
