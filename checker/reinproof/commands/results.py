"""What `check` gives back, beside the verifier's `Audit`."""

from dataclasses import dataclass
from pathlib import Path

from reinproof_verify.output.results import Audit as Audit
from reinproof_verify.output.results import Conclusion


@dataclass(frozen=True, kw_only=True)
class Result(Conclusion):
    """The outcome of checking one spec. There is a certificate unless the verdict is `error`."""

    spec: Path
    certificate: Path | None = None
    stale: Path | None = None  # after an error, where the earlier certificate now is
    was_stopped: bool = False  # by the timeout or an interrupt
    may_improve: bool = False  # it is certified, and more time may raise its figure

    def to_json(self) -> dict[str, object]:
        paths = {"spec": str(self.spec), "certificate": self.certificate and str(self.certificate)}
        return {**paths, **super().to_json(), "stopped": self.was_stopped}
