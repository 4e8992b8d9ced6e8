"""Trainers for policies that earn certificates. Importing this package does not load torch."""

from collections.abc import Sequence
from pathlib import Path

from reinproof.output.files import PathLike
from reinproof_train.trained import Progress, Trained

__all__ = ["Trained", "train"]


def train(
    config_path: PathLike,
    *,
    out: PathLike | None = None,
    device: str = "cpu",
    workers: int | None = None,
    imports: Sequence[str] = (),
    checkpoints: PathLike | None = None,
    progress: Progress = lambda *_: None,
) -> Trained:
    """`reinproof.train` without the checker's search, and so for every method but `harden`."""
    from reinproof.workers import Workers
    from reinproof_train.dispatch import run_config

    with Workers(workers, imports) as pool:
        return run_config(Path(config_path), out, checkpoints, device, pool, None, progress)
