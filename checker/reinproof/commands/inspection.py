"""`show`: what a certificate says of itself. Nothing here verifies it."""

from pathlib import Path

from reinproof.backend import Unverified
from reinproof.output.files import PathLike
from reinproof_spec.language import parse_spec
from reinproof_verify.certificate import read_certificate


def show(certificate: PathLike) -> Unverified:
    """Read a certificate, and open no other file."""
    path = Path(certificate)
    contents = read_certificate(path)
    return Unverified(
        path, contents, parse_spec(contents.spec_text, Path(f"{path}#spec"), contents.format_version)
    )
