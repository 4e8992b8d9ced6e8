"""What a certificate asserts, and the form of the evidence for it."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Literal, Protocol

import msgspec

from reinproof_spec.arrays import Array
from reinproof_spec.language.spec import BackendName

if TYPE_CHECKING:
    from reinproof_spec.simulators import SimulatorRecord

Verdict = Literal["certified", "violated", "unknown"]
Cause = Literal[
    "timeout",
    "effort",
    "looseness",
    "size",
    "rounding",
    "undefined",
    "bracket",
    "samples",
    "noise",
    "divergence",
    "spread",
    "unprovable",
]
Doubt = Literal["never-met", "one-start"]
Evidence = Mapping[str, Array]


class Claim(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The verdict and its figures. A figure that does not apply is None."""

    verdict: Verdict
    backend: BackendName
    radius: float | None = None
    attack_radius: float | None = None
    bound: float | None = None
    confidence: float | None = None
    cause: Cause | None = None  # why the verdict is `unknown`: the checker's account, on which nothing rests
    random_steps: bool = False  # whether a step of the search drew from one of the simulator's generators
    clean_return: float | None = None  # the mean return of whole episodes with no attack
    reference_steps: int | None = None  # on which the policy acts as its recorded agent does
    doubts: tuple[Doubt, ...] = ()  # signs that it tests little: the checker's account too


class Stated(Protocol):
    """All that a certificate states about its spec: a `Certificate`, or what a back end is about to sign."""

    @property
    def claim(self) -> Claim: ...

    @property
    def evidence(self) -> Evidence: ...

    @property
    def assumptions(self) -> tuple[str, ...]: ...

    @property
    def simulator(self) -> "SimulatorRecord | None": ...
