"""Help with writing a spec: a starter for a model, and a preflight that tries a spec out in seconds.

The work is imported late, so that a fault in a spec's text is reported before any simulator loads.
"""

import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal, Unpack

from reinproof.commands.session import Session, SessionOptions
from reinproof.output.files import PathLike
from reinproof.preflight.findings import LintFinding, Preflight
from reinproof_spec.compression import unpacked_name
from reinproof_spec.errors import InputError
from reinproof_spec.language import read_spec
from reinproof_spec.limits import MAX_HISTORY

__all__ = ["LintFinding", "Preflight", "lint", "write_starter_spec"]


def lint(spec_path: PathLike, **options: Unpack[SessionOptions]) -> Preflight:
    """Try a spec's models, simulator and policy, and prove nothing. Options: see `Session`.

    A fault in the spec's own text raises InputError. Every later fault is a finding of level `error`.
    """
    spec = read_spec(Path(spec_path))
    from reinproof.commands.authoring.linting import run_preflight

    with Session(**options) as session:
        return run_preflight(spec, session)


def write_starter_spec(
    model: PathLike,
    env_id: str,
    *,
    out: PathLike | None = None,
    question: Literal["safety", "reward"] | None = None,
    options: Sequence[str] = (),
    imports: Sequence[str] = (),
    stats: PathLike | Literal[False] | None = None,
    frame_stack: int = 1,
    stages: Sequence[str] = (),
    inputs: Sequence[str] = (),
    output: str | None = None,
    action: str | None = None,
    announce: Callable[[str], None] = warnings.warn,
) -> Path:
    """Write a commented spec that runs, and return its path. It replaces no file, and a failure leaves none.

    model: an ONNX file, or a Stable-Baselines3 checkpoint (`.zip`), whose model and reference are written
        beside the spec. A checkpoint and its `stats` hold pickles: opening them runs their author's code.
    out: the spec's file; by default the model's stem with `.rlspec`, in the current folder.
    question: by default `safety` if a proof over whole episodes should take about a minute, or `reward`.
    options: the environment's options, each as `KEY=VALUE` with the value as a spec writes it.
    imports: modules that register Gymnasium environments.
    stats: a checkpoint's VecNormalize file, or False if its observations were not normalised.
    frame_stack: how many frames a checkpoint's VecFrameStack held.
    stages, inputs, output, action: for an ONNX file, the stages before it, each further input as
        `NAME=SOURCE`, the output's name, and the kind of action, all as a spec writes them.
    announce: receives signs that a checkpoint's statistics are missing.
    """
    source, path = Path(model), Path(f"{unpacked_name(Path(model)).stem}.rlspec" if out is None else out)
    from reinproof.commands.authoring.inference import Hints
    from reinproof.commands.authoring.initialising import StarterWriter

    hints = Hints(tuple(stages), tuple(inputs), output, action)
    if is_checkpoint(source) and hints != Hints():
        raise InputError(f"{source}: --stage, --input, --output and --action are for an ONNX file")
    if not is_checkpoint(source) and (stats is not None or frame_stack != 1):
        raise InputError(
            f"{source}: --stats and --frame-stack are for a checkpoint; for an ONNX file, use --stage"
        )
    if not 1 <= frame_stack <= MAX_HISTORY:
        raise InputError(f"--frame-stack must be from 1 to {MAX_HISTORY:,}, not {frame_stack}")
    with Session(imports=imports) as session:
        writer = StarterWriter(session, path, env_id, options, question)
        if is_checkpoint(source):
            writer.from_checkpoint(
                source, stats if stats is None or stats is False else Path(stats), frame_stack, announce
            )
        else:
            writer.from_model(source, hints)
    return path


def is_checkpoint(path: Path) -> bool:
    return path.suffix.lower() == ".zip"


def exported_files(spec: Path) -> tuple[Path, Path]:
    """Where a checkpoint's model and reference go."""
    return spec.with_name(f"{spec.stem}.onnx"), spec.with_name(f"{spec.stem}.npz")
