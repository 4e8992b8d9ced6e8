"""`show`: what a certificate says of itself. Nothing here verifies it."""

from dataclasses import dataclass
from pathlib import Path

from reinproof.output.files import PathLike
from reinproof_spec.language import parse_spec
from reinproof_spec.language.spec import NetworkQuery, Spec
from reinproof_verify.backends import summarize
from reinproof_verify.certificate import Certificate, read_certificate


@dataclass(frozen=True)
class Unverified:
    """A certificate's contents and the spec inside it, as anyone could have written them."""

    path: Path
    contents: Certificate
    spec: Spec | NetworkQuery

    @property
    def summary(self) -> str:
        return summarize(self.spec, self.contents.claim)


def show(certificate: PathLike) -> Unverified:
    """Read a certificate, and open no other file."""
    path = Path(certificate)
    contents = read_certificate(path)
    return Unverified(path, contents, parse_spec(contents.spec_text, Path(f"{path}#spec")))
