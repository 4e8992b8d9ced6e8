"""Help with writing a spec: a starter for a model, and a preflight that tries a spec out in seconds.

The work is imported late, so that a fault in a spec's text is reported before any simulator loads.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Unpack

from reinproof.commands.session import Session, SessionOptions
from reinproof.output.files import PathLike, create_file
from reinproof.preflight.findings import LintFinding, Preflight
from reinproof_spec.errors import InputError
from reinproof_spec.language import parse_spec, read_spec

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
) -> Path:
    """Write a commented spec that runs, and return its path. It never replaces a file.

    out: the spec's file; by default the model's stem with `.rlspec`, in the current folder.
    question: by default `safety` if the policy can be bounded, and else `reward`.
    options: the environment's options, each as `KEY=VALUE` with the value as a spec writes it.
    imports: modules that register Gymnasium environments.
    """
    path = Path(f"{Path(model).stem}.rlspec" if out is None else out)
    taken = InputError(f"{path}: this file exists; delete it, or choose another with --out")
    if path.exists():
        raise taken
    from reinproof.commands.authoring.starter import starter_text
    from reinproof.commands.authoring.study import study_policy

    with Session(imports=imports) as session:
        study = study_policy(Path(model), env_id, options, question, session.pool)
    spec = parse_spec(starter_text(study, path), path)
    try:
        create_file(path, spec.text.encode())
    except FileExistsError:
        raise taken from None
    return path
