"""What a back end is given, and all that the commands may ask of it."""

from __future__ import annotations

import math
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from reinproof.simulators import fast_adapter_for, find_copy
from reinproof_spec.errors import InputError, RunError
from reinproof_spec.executors import StoppedError
from reinproof_spec.language.dynamics.predicates import dynamics_of
from reinproof_spec.language.spec import EQUATIONS_ID, NetworkQuery, Spec
from reinproof_verify.backends import summarize
from reinproof_verify.output.results import Conclusion

if TYPE_CHECKING:  # too slow to import for `show` or a spec error
    from reinproof.output.panels import Panel
    from reinproof.playback.values import Playback, Witness
    from reinproof.preflight.findings import LintLog
    from reinproof.simulators.highway.blueprint import Specimen
    from reinproof.workers import Workers
    from reinproof_spec.arrays import Floats
    from reinproof_spec.graph.nodes import Graph
    from reinproof_spec.language.spec import Environment
    from reinproof_spec.models import Model
    from reinproof_spec.policy import FittedPolicy
    from reinproof_spec.problem import Problem
    from reinproof_spec.simulators import SimulatorFacts, SimulatorRecord
    from reinproof_spec.simulators.adapters import AdapterFactory
    from reinproof_verify.certificate import Certificate
    from reinproof_verify.claim import Claim, Evidence
    from reinproof_verify.safety.evidence import StartEvidence

Progress = Callable[[str, int, int | None], None]
"""Receives what is being done, how much of it is done, and the total if it is known."""


@dataclass
class RunState:
    """What the work on a spec shares with the watchdog that holds it to its timeout."""

    kept: Finding | None = None
    reserved_seconds: float = 0.0  # the run stops this much early, to leave time for writing its evidence
    failure: RunError | None = None  # which stops the run as a timeout would
    is_abandoned: bool = False
    uses_copies: bool = True  # of simulators, where they match the library


@dataclass(frozen=True)
class Run:
    """The resources for checking one spec."""

    workers: Workers
    deadline: float = math.inf  # on the clock of time.monotonic
    interrupted: threading.Event = field(default_factory=threading.Event)
    progress: Progress = lambda *_: None
    announce: Callable[[str], None] = lambda _: None
    device: str = "cpu"
    checkpoint: Path | None = None  # a file for partial work, from which a killed run resumes
    state: RunState = field(default_factory=RunState)

    def should_stop(self) -> bool:
        state = self.state
        is_late = time.monotonic() >= self.deadline - state.reserved_seconds
        return is_late or self.interrupted.is_set() or state.failure is not None or state.is_abandoned

    def keep(self, finding: Finding) -> None:
        """Leave a finding to be signed if the back end does not return soon after the run's end."""
        self.state.kept = finding

    @property
    def adapt(self) -> AdapterFactory:
        from reinproof_spec.simulators.adapters import adapter_for

        return fast_adapter_for if self.state.uses_copies else adapter_for

    def copy_of(self, environment: Environment) -> Specimen | None:
        """The compiled copy of the simulator, if this run steps one."""
        found = self._find_copy(environment)
        return None if isinstance(found, str) else found

    def with_fallback(self, spec: Spec | NetworkQuery, work: Callable[[], Finding]) -> Finding:
        """Do the work. If a copy of the simulator turns out to differ, drop all of it and use the library."""
        from reinproof.simulators.mismatch import MismatchError

        kept = self.state.kept
        try:
            if isinstance(spec, Spec) and isinstance(reason := self._find_copy(spec.environment), str):
                self._leave_copies(spec, reason)
            return work()
        except MismatchError as error:
            self.state.kept = kept
            if self.checkpoint:
                self.checkpoint.unlink(missing_ok=True)
            self._leave_copies(spec, f"{error}, so it starts again")
        return work()

    def _find_copy(self, environment: Environment) -> Specimen | str | None:
        with suppress(StoppedError):
            return find_copy(environment, self.workers, self.should_stop) if self.state.uses_copies else None
        return None

    def _leave_copies(self, spec: Spec | NetworkQuery, reason: str) -> None:
        self.state.uses_copies = False
        self.announce(f"{spec.path}: running on highway-env itself, which is far slower: {reason}")


@dataclass(frozen=True)
class Finding:
    """Everything that a back end puts in the certificate."""

    claim: Claim
    evidence: Evidence
    assumptions: tuple[str, ...]
    simulator: SimulatorRecord | None = None


@dataclass(frozen=True)
class Unverified:
    """A certificate's contents and the spec inside it, as anyone could have written them."""

    path: Path
    contents: Certificate
    spec: Spec | NetworkQuery

    @property
    def summary(self) -> str:
        return summarize(self.spec, self.contents)

    @property
    def defines_return(self) -> bool:
        """Equations with no `reward` pay 0 at every step, which is no figure to show."""
        environment = self.spec.environment if isinstance(self.spec, Spec) else None
        return not (environment and environment.id == EQUATIONS_ID and not dynamics_of(environment).reward)

    @property
    def clean_return(self) -> float | None:
        """The mean return of whole episodes with no attack."""
        return self.contents.claim.clean_return

    def to_json(self) -> dict[str, object]:
        import msgspec

        contents = self.contents
        figures = Conclusion(claim=contents.claim, summary=self.summary).to_json()
        return {
            "certificate": str(self.path),
            "verified": False,
            **{name: value for name, value in figures.items() if name not in ("message", "seconds")},
            "format_version": contents.format_version,
            "assumptions": contents.assumptions,
            "key_ids": contents.key_ids,
            "subjects": [
                {"name": it.name, "sha256": it.sha256, "network": it.network} for it in contents.subjects
            ],
            "simulator": msgspec.to_builtins(contents.simulator),
            "spec_text": contents.spec_text,
        }

    @property
    def agent_comparison(self) -> str:
        return Conclusion(claim=self.contents.claim).agent_comparison


@dataclass(frozen=True)
class Fall:
    """One seed's radius or return, before and after. None is a radius that is not proved, or not known.

    `step` is where its episode, its counterexample or its limiting path ends, and `cause` says which.
    """

    seed: int
    figure: str
    was: float | None
    now: float | None
    step: int | None
    cause: str


@dataclass(frozen=True, eq=False)
class BoxQuery:
    """Can `action` score at least as well as every other, anywhere in the box? The certificate says no."""

    name: str
    remark: str
    lower: Floats
    upper: Floats
    action: int
    rivals: tuple[tuple[int, int], ...]  # pairs of outputs: the first must be at most the second


Certify = Callable[["Problem", Run], Finding]


class ExportedBounds(Protocol):
    """The bounds on the policy that a certificate rests on."""

    def __len__(self) -> int: ...

    def queries(
        self, chosen: Sequence[int], problem: Problem, facts: SimulatorFacts, workers: Workers
    ) -> tuple[Graph, Iterator[BoxQuery]]:
        """The policy's graph, and a query for each of the chosen bounds."""


def require_models(models: Mapping[str, Model]) -> None:
    if not models:
        raise InputError("The rest is computed from the model.")


class Backend(ABC):
    """One entry of `reinproof.backends`. It is asked only about specs and certificates of its own kind.

    An entry imports its libraries inside its methods, so that a command pays only for those that it uses.
    """

    defines_policy_in_float64 = False
    """`load_policy`: whether the claim is about the networks' float64 meaning, and not their float32 one."""
    covers_rounded_inputs = True
    """`load_policy`: whether the claim covers real observations that a network of integers would round."""

    @abstractmethod
    def certifier(self) -> Certify:
        """`check`: the function that searches, and gives the claim with its evidence."""

    def nothing_proved(self, problem: Problem) -> Finding | None:
        """`check`: the first finding for `Run.keep`, if there is one that needs no simulator."""
        return None

    def require_enough_samples(self, spec: Spec, policy: FittedPolicy) -> None:
        """`check` and `lint`: refuse a sample that could not meet the requirement however it fell."""
        return

    @abstractmethod
    def lint(self, problem: Problem, workers: Workers, log: LintLog) -> None:
        """`lint`: try the spec out in seconds, and log the findings. An error stands if `check` fails."""

    @abstractmethod
    def describe_counterexample(self, certificate: Unverified) -> list[str]:
        """A few lines about the counterexample of a certificate whose verdict is `violated`."""

    @abstractmethod
    def playback(
        self, certificate: Unverified, workers: Workers, models: Mapping[str, Model], seed: int | None = None
    ) -> Playback | Witness | None:
        """`replay` and `report`: the counterexample, played again; None if the certificate holds none.

        It is the smallest attack, or the one from `seed`. `reinproof.playback.scene` makes the value from a
        start, actions and frames, and `reinproof.playback.episodes` from an episode of a sample.
        """

    @abstractmethod
    def panels(
        self, certificate: Unverified, workers: Workers, models: Mapping[str, Model]
    ) -> Iterator[Panel]:
        """`report`: the charts, except those of its `playback`. `models` is empty if one was not found."""

    def comparison_panels(self, certificates: Mapping[int, Unverified]) -> list[Panel]:
        """`report`: charts across certificates of one quantity and attacker, by their page numbers."""
        return []

    def compared_figure(self, claim: Claim) -> tuple[str, float | None]:
        """`regress`: the name and the value of the figure that must not fall."""
        return ("radius", claim.radius) if claim.bound is None else ("bound", claim.bound)

    def compared_figures(self, old: Claim, new: Claim) -> tuple[str, float | None, float | None]:
        """`regress`: that figure's name, and its values before and after."""
        return *self.compared_figure(old), self.compared_figure(new)[1]

    def causes_of_fall(self, new: Unverified) -> list[str]:
        """`regress`: what now limits a claim that has regressed, if that is not a matter of seeds."""
        return []

    def without_seed(self, spec: Spec | NetworkQuery) -> Spec | NetworkQuery:
        """`regress`: the spec with its sampling seed reset, since another seed asks the same question."""
        return spec

    def fall_is_sampling_noise(self, old: Unverified, new: Unverified, confidence: float) -> bool:
        """`regress`: whether the claim is sampled, and a two-sample test finds the new sample no worse."""
        return False

    def fallen_seeds(self, old: Unverified, new: Unverified, tolerance: float) -> list[Fall]:
        """`regress`: the seeds behind a regression, the worst first, if the claim is about seeds."""
        return []

    def search_briefly(self, problem: Problem, run: Run) -> list[StartEvidence]:
        """`train`: each seed's radius and counterexample, from a short search that depends on no clock."""
        raise InputError("this kind of spec has no search from seeds")

    def exported_bounds(self, spec: Spec | NetworkQuery, evidence: Evidence) -> ExportedBounds:
        """`export-vnnlib`: the bounds to write as queries, or an InputError that says why there are none."""
        raise InputError("this kind of certificate has no bounds to export")
