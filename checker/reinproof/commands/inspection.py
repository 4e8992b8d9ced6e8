"""`show`: what a certificate says of itself. Nothing here verifies it."""

from pathlib import Path

from reinproof.backend import Unverified
from reinproof.output.files import PathLike, Paths, as_paths
from reinproof_spec.language import parse_spec
from reinproof_verify.bundles import Bundles
from reinproof_verify.certificate import read_certificate


def show(certificate: PathLike) -> Unverified:
    """Read a certificate, and load no model or code. One in a bundle is named `case.zip/NAME`."""
    with Bundles() as bundles:
        return read_one(bundles, Path(certificate))


def show_all(certificates: Paths) -> list[Unverified]:
    """Like `show`, for several certificates and for all of those in a bundle."""
    with Bundles() as bundles:
        return read_all(bundles, certificates)


def read_all(bundles: Bundles, certificates: Paths) -> list[Unverified]:
    return [read_one(bundles, name) for path in as_paths(certificates) for name in bundles.certificates(path)]


def read_one(bundles: Bundles, path: Path) -> Unverified:
    name = bundles.only(path)
    contents = read_certificate(bundles.file(name))
    return Unverified(
        name, contents, parse_spec(contents.spec_text, Path(f"{name}#spec"), contents.format_version)
    )
