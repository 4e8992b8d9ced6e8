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
    """Train the policy of the config's spec, and write the spec and its models to `out`.

    `out` defaults to `runs/<config's stem>`, and `checkpoints` to `out/checkpoints`. A run resumes from
    the checkpoints, and configs that begin with the same phases share them. On one kind of CPU the
    models depend on the config alone, not on `workers` or on interruptions.
    """
    from reinproof_train.config import read_config

    config_path = Path(config_path)
    config = read_config(config_path)
    folder = Path("runs", config_path.stem) if out is None else Path(out)

    from reinproof.workers import Workers
    from reinproof_train.session import run_session

    saved = folder / "checkpoints" if checkpoints is None else Path(checkpoints)
    with Workers(workers, imports) as pool:
        return run_session(config, config_path, folder, saved, device, pool, progress)
