"""How this machine differs from the one that made a certificate, and which faults that can explain.

A difference never makes a certificate valid. It only turns a failed replay from `invalid` into "cannot tell".
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from itertools import product
from typing import TYPE_CHECKING

import msgspec

from reinproof_verify.answers import CannotReplayError, InvalidError, SubjectError, require
from reinproof_verify.certificate import Certificate
from reinproof_verify.subject import difference, require_assumptions

if TYPE_CHECKING:
    from reinproof_spec.simulators import SimulatorFacts

# Format 1 recorded none of these, but every simulator loads them, so that would excuse any failed replay.
_ALWAYS_LOADED = {"python", "libc", "numpy", "onnxruntime", "typing-extensions"}


class Drift:
    """The constructor checks the certificate's simulator record and assumptions against this machine."""

    def __init__(
        self,
        certificate: Certificate,
        facts: "SimulatorFacts | None",
        assumptions: "Callable[[SimulatorFacts | None], tuple[str, ...]]",
    ) -> None:
        self.differences: list[str] = []
        self._unrecorded: list[str] = []
        self._mismatch: str | None = None
        self._is_other_simulator = False
        signed = certificate.simulator
        if facts is None:
            require(signed is None, "a VNN-LIB query has no simulator to record", SubjectError)
            require_assumptions(certificate, assumptions(None))
            return
        here = facts.record
        message = f"the simulator is recorded as {signed and signed.id}, but the spec gives {here.id}"
        require(signed and signed.id == here.id, message, SubjectError)
        assert signed is not None
        self._is_other_simulator = not signed.is_same_simulator(here)
        self.differences = signed.differences_from(here)
        if certificate.format_version == 1:
            known = _ALWAYS_LOADED | {part.partition(" ")[0] for part in here.version.split(", ")}
            self._unrecorded = sorted(here.libraries.keys() - known)

        # The round trip gives this machine's configuration the types that JSON gave the certificate's.
        recorded: object = signed.configuration
        found = msgspec.json.decode(msgspec.json.encode(here.configuration))
        if self._is_other_simulator:  # which may have more options, or fewer
            recorded, found = _shared(recorded, found), _shared(found, recorded)
        if recorded != found:
            self._mismatch = difference(found, recorded, "simulator.configuration")
            require(self._is_other_simulator, f"the record is altered: {self._mismatch}", SubjectError)
        if self._is_other_simulator and certificate.assumptions in (
            set(map(assumptions, _variants(facts))) - {assumptions(facts)}
        ):
            self._mismatch = "the simulator here calls for other assumptions"
        else:
            require_assumptions(certificate, assumptions(facts))

    @contextmanager
    def deferring(self) -> Iterator[None]:
        """A fault that the drift can explain is set aside, so that it hides none that it cannot."""
        try:
            yield
        except InvalidError as error:
            misfits = self._is_other_simulator and isinstance(error, SubjectError)
            if not ((self.differences or self._unrecorded) and (error.rests_on_replay or misfits)):
                raise
            self._mismatch = self._mismatch or str(error)

    def require_none_deferred(self) -> None:
        """If any fault was set aside, there is no verdict."""
        require(self._mismatch is None, self._explain(self._mismatch), CannotReplayError)

    def _explain(self, fault: str | None) -> str:
        causes = [f"it was made with {', '.join(self.differences)}"] if self.differences else []
        if self._unrecorded:
            causes.append(f"format 1 did not record the version of {', '.join(self._unrecorded)}")
        return (
            f"the evidence does not replay here, which says nothing against it: {'; '.join(causes)}; {fault}"
        )


def _shared(options: object, other: object) -> object:
    if isinstance(options, dict) and isinstance(other, dict):
        return {key: _shared(value, other[key]) for key, value in options.items() if key in other}
    return options


def _variants(facts: "SimulatorFacts") -> Iterator["SimulatorFacts"]:
    """The facts as another version of the simulator might give them."""
    flags = [field.name for field in fields(facts) if isinstance(getattr(facts, field.name), bool)]
    for values in product((False, True), repeat=len(flags)):
        yield replace(facts, **dict(zip(flags, values, strict=True)))  # type: ignore[arg-type]
