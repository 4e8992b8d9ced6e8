"""The certificates of earlier checks, which must neither look fresh nor be lost.

A certificate's file always comes from the latest check of its spec, so an earlier one is renamed before work
starts: to `*.stale`, or if that is taken to `*.stale.2` and so on. A run that finishes removes them all.
Only the first can therefore come from a finished run, and the others come from stopped ones.
"""

import glob
import math
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from reinproof_spec.errors import ReinproofError

if TYPE_CHECKING:
    from reinproof_verify.certificate import Certificate


def stale_files(certificate: Path) -> list[Path]:
    """The oldest comes first."""
    return [file for _, file in _numbered(certificate)]


def set_aside(certificate: Path) -> None:
    last = max((number for number, _ in _numbered(certificate)), default=0)
    suffix = f"stale.{last + 1}" if last else "stale"
    with suppress(FileNotFoundError):  # another command got there first
        certificate.replace(certificate.with_name(f"{certificate.name}.{suffix}"))


def remove_superseded(certificate: Path, *, was_stopped: bool) -> None:
    """After a stopped run, keep what may be finished and what proves more of the same spec and models."""
    numbered = _numbered(certificate)
    new = _read(certificate) if was_stopped and numbered else None
    kept = [new] if new else []
    for number, file in numbered:
        if was_stopped:
            old = _read(file)
            if not (old and new):
                continue
            matters = number == 1 or _subject(old) == _subject(new)
            if matters and not any(_supersedes(other, old) for other in kept):
                kept.append(old)
                continue
        file.unlink(missing_ok=True)


def _numbered(certificate: Path) -> list[tuple[int, Path]]:
    stem = f"{certificate.name}.stale"
    files = certificate.parent.glob(f"{glob.escape(stem)}*")
    endings = {file: file.name.removeprefix(stem) or ".1" for file in files}
    return sorted(
        (int(end[1:]), file) for file, end in endings.items() if end[0] == "." and end[1:].isdecimal()
    )


def _read(file: Path) -> "Certificate | None":
    from reinproof_verify.answers import InvalidError
    from reinproof_verify.certificate import read_certificate

    try:
        return read_certificate(file)
    except (ReinproofError, InvalidError, OSError):
        return None


def _subject(certificate: "Certificate") -> object:
    return certificate.spec_text, [subject.sha256 for subject in certificate.subjects]


def _supersedes(new: "Certificate", old: "Certificate") -> bool:
    """Whether the new certificate has the old one's spec, subjects and signer, and proves as much."""

    def figures(certificate: "Certificate") -> list[float]:
        claim = certificate.claim
        attack = None if claim.attack_radius is None else -claim.attack_radius
        is_finished = claim.cause != "timeout"
        values = claim.radius, claim.bound, claim.clean_return, attack, is_finished
        return [-math.inf if value is None else value for value in values]

    return (
        _subject(new) == _subject(old)
        and (new.simulator, new.key_ids) == (old.simulator, old.key_ids)
        and old.claim.verdict in ("unknown", new.claim.verdict)
        and all(now >= was for now, was in zip(figures(new), figures(old), strict=True))
    )
