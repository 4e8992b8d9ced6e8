"""The spec and the models that a certificate covers, for the commands that read one and do not verify it."""

from pathlib import Path

from reinproof.commands.session import Session
from reinproof.output.files import PathLike
from reinproof_spec.language import read_spec
from reinproof_spec.problem import Problem
from reinproof_verify.certificate import Certificate
from reinproof_verify.model_files import load_subjects
from reinproof_verify.subject import same_spec, signed_spec


def load_covered(session: Session, path: Path, contents: Certificate, spec: PathLike | None) -> Problem:
    """The models are found as `verify` finds them. `spec` is the user's own copy, which names them."""
    covered = signed_spec(contents)
    if spec is not None:
        covered = same_spec(read_spec(Path(spec), contents.format_version), covered)
    beside = session.bundles.file(path).parent if spec is None else None
    return load_subjects(contents, covered, session.network_files, beside, session.load_model)
