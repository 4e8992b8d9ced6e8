"""What `check` gives back, beside the verifier's `Audit`."""

from dataclasses import dataclass
from pathlib import Path

from reinproof_verify.output.results import Audit as Audit
from reinproof_verify.output.results import Conclusion


@dataclass(frozen=True, kw_only=True)
class Result(Conclusion):
    """The outcome of checking one spec.

    There is no certificate if the run was stopped before there was anything to sign, or after an error. The
    exception is a worker that keeps dying: then there is both the error and a certificate of what was proved.
    """

    spec: Path
    certificate: Path | None = None
    stale: Path | None = None  # after an error or a stop, where an earlier certificate now is
    was_stopped: bool = False  # by the timeout or an interrupt
    may_improve: bool = False  # it is certified, and more time may raise its figure

    def to_json(self) -> dict[str, object]:
        paths = {"spec": str(self.spec), "certificate": self.certificate and str(self.certificate)}
        return {**paths, **super().to_json(), "stopped": self.was_stopped}
