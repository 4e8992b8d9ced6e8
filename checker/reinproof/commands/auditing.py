"""`verify`: the independent verifier, given the auditor's keys, models and workers."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

import reinproof_verify
from reinproof.commands.session import Session, SessionOptions
from reinproof.output.files import PathLike, Paths, as_paths
from reinproof_verify.keys import read_trusted_keys
from reinproof_verify.options import check_sample
from reinproof_verify.output.failures import FAILURES
from reinproof_verify.output.results import Audit

if TYPE_CHECKING:
    from reinproof_spec.problem import Problem
    from reinproof_verify.claim import Claim
    from reinproof_verify.columns import Column


class VerifyOptions(SessionOptions, total=False):
    """The keyword arguments of `Auditor`, other than `trust`."""

    spec: PathLike | None
    sample: int | None
    fresh: bool


@dataclass(kw_only=True)
class Auditor(Session):
    """Verifies any number of certificates on one set of workers. Besides the arguments of `Session`:

    trust: the file of a public key whose signature you accept, or several.
    spec: hold each certificate to this spec and to the models that it names.
    sample: replay only this many episodes. That can find a fault, but cannot make a certificate valid.
    fresh: also test a sampled claim on a seed of your own.
    """

    trust: Paths
    spec: PathLike | None = None
    sample: int | None = None
    fresh: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_sample(self.sample)

    @cached_property
    def _keys(self) -> list[Ed25519PublicKey]:
        return read_trusted_keys(as_paths(self.trust))

    def verify(self, certificate: PathLike) -> Audit:
        """Verify one certificate. A failure gives the verdict `error`, so that the others still run."""
        path, spec = Path(certificate), None if self.spec is None else Path(self.spec)
        try:
            found = audit(
                self,
                self.bundles.file(path),
                self._keys,
                networks=self.network_files,
                progress=self.progress,
                spec=spec,
                sample=self.sample,
                fresh=self.fresh,
            )
        except FAILURES as error:
            self.recover_from(error)
            found = Audit(certificate=path, error=error)
        return self.bundles.retell_audit(found)

    def verify_all(self, certificates: Paths) -> Iterator[Audit]:
        """Yield each certificate's audit in order, a bundle's too. On a Ray cluster, several run at once."""
        return self.each(Auditor.verify, self.bundles.expand(as_paths(certificates)))


def verify(certificate: PathLike, trust: Paths, **options: Unpack[VerifyOptions]) -> Audit:
    """Verify one certificate; see `Auditor` for the options.

    One in a bundle is named `case.zip/NAME`. `Auditor.verify_all` takes a whole bundle.

    A forged certificate is an Audit that is not `valid`. Bad input, and evidence that cannot be replayed on
    this machine, raise InputError or RunError.
    """
    with Auditor(trust=trust, **options) as auditor:
        result = auditor.verify(certificate)
    if result.error:
        raise result.error
    return result


def audit(
    session: Session,
    certificate: Path,
    keys: Sequence[Ed25519PublicKey],
    *,
    networks: Mapping[str, Path],
    progress: Callable[[str, int, int | None], None],
    spec: Path | None = None,
    reference: Path | None = None,
    sample: int | None = None,
    fresh: bool = False,
) -> Audit:
    start = time.monotonic()
    found = reinproof_verify.verify(
        certificate,
        keys,
        spec=spec,
        networks=networks,
        reference=reference,
        workers=session.pool,
        sample=sample,
        fresh=fresh,
        prover=partial(_prove, session, progress),
        progress=progress,
        load=session.load_model,
        warm=session.pool.warm,
    )
    return Audit.of(certificate, found, time.monotonic() - start)


def _prove(
    session: Session, progress: Callable[[str, int, int | None], None], problem: "Problem"
) -> "tuple[Claim, Mapping[str, Column]]":
    from reinproof.backend import Run
    from reinproof.backends import BACKENDS
    from reinproof_verify.writing import encode_evidence

    certify, run = BACKENDS[problem.spec.backend].certifier(), Run(session.pool, progress=progress)
    finding = run.with_fallback(problem.spec, lambda: certify(problem, run))
    return finding.claim, encode_evidence(finding.evidence)
