"""The steps that every tree-based back end takes, from a safety spec to its finding."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import msgspec

from reinproof.backend import Finding, Run
from reinproof.search.claims import cause_of_unknown, claim_for
from reinproof.search.columns import write_starts
from reinproof.search.explorer import AsyncExplorer
from reinproof.search.forest import Forest
from reinproof.search.guides import PolicyGuides
from reinproof.search.monitor import Monitor
from reinproof.search.protocols import ActionBounder, PathAttacker
from reinproof.search.schedule import Schedule, SearchResult
from reinproof.search.settings import SearchSettings
from reinproof.search.steppers import Steppers
from reinproof.search.threat import Threat
from reinproof_spec.errors import InputError
from reinproof_spec.frame_stack import FrameStack
from reinproof_spec.language.spec import SafetyQuery, SampledStarts, Spec
from reinproof_spec.policy import FittedPolicy, fit_policy
from reinproof_spec.problem import Problem
from reinproof_spec.simulators import SimulatorFacts, inspect_simulator
from reinproof_verify.backends import assumptions_for
from reinproof_verify.claim import Evidence
from reinproof_verify.safety.evidence import StartEvidence
from reinproof_verify.safety.starts import start_seeds

_SECONDS_BETWEEN_KEEPS, _SHARE_FOR_KEEPING = 1.0, 0.02


@dataclass
class _Remarks:
    """What the searches of one task have noticed, for its claim."""

    drew: bool = False
    was_full: bool = False


@dataclass(frozen=True)
class SafetyTask:
    """A `certify-safety` query in a simulator that a tree can explore, and the means to answer it."""

    spec: Spec
    query: SafetyQuery
    facts: SimulatorFacts
    policy: FittedPolicy
    seeds: Sequence[int]
    run: Run
    settings: SearchSettings
    steppers: Steppers
    remarks: _Remarks = field(default_factory=_Remarks)

    @classmethod
    def inspect(cls, problem: Problem, run: Run, settings: SearchSettings) -> "SafetyTask":
        """Start the simulator, and refuse one that does not suit the query."""
        spec = problem.spec
        if not isinstance(spec, Spec) or not isinstance(spec.query, SafetyQuery):
            raise InputError("a tree of states answers only certify-safety queries")
        query = spec.query
        facts = inspect_simulator(spec.environment, run.workers, run.should_stop)
        facts.require_horizon(query.horizon, query.place)
        policy = fit_policy(spec.policy, problem.models, facts.observation_space, facts.action_space)
        steppers = Steppers(spec.environment, query, run)
        return cls(spec, query, facts, policy, start_seeds(query), run, settings, steppers)

    @property
    def cap(self) -> float:
        """The largest radius that the query asks about."""
        return max(self.query.radius, self.query.search_up_to or 0)

    @property
    def _counts_starts(self) -> bool:
        """Whether the claim only counts the starts that are proved at the requirement."""
        return isinstance(self.query.starts, SampledStarts) and self.query.search_up_to is None

    def threat(self, frame_stack: FrameStack) -> Threat:
        return Threat(self.spec, frame_stack, self.facts.observation_space, self.settings)

    def search(
        self,
        frame_stack: FrameStack,
        bounder: ActionBounder,
        attacker: PathAttacker,
        *,
        cap: float,
        until_stopped: bool,
        monitor: Monitor | None = None,
        keep: Callable[[SearchResult], None] | None = None,
    ) -> SearchResult:
        """Grow one forest from all the seeds. With `until_stopped` the effort rises until the run ends.

        `keep` is given what is proved from time to time, in case the run ends inside a step that cannot stop.
        """
        query, monitor = self.query, monitor or Monitor(self.query, self.run, len(self.seeds))
        stepper = self.steppers.open()
        if isinstance(stepper, AsyncExplorer):
            stepper.guide_from = PolicyGuides(frame_stack)
        run = replace(self.run, progress=monitor.progress)
        forest = Forest(stepper, bounder, frame_stack, self.seeds, query.horizon, run, self.settings)
        schedule = Schedule(forest, bounder, attacker, self.settings)
        keep_at = time.monotonic() + _SECONDS_BETWEEN_KEEPS

        def after_turn() -> None:
            nonlocal keep_at
            monitor.report()
            if keep and (now := time.monotonic()) >= keep_at and not run.should_stop():
                self.remarks.drew |= stepper.drew
                keep(schedule.result(cap))
                keep_at = now + max(_SECONDS_BETWEEN_KEEPS, (time.monotonic() - now) / _SHARE_FOR_KEEPING)

        schedule.after_turn = after_turn
        with monitor.following(forest, schedule, cap):
            schedule.settle(query.radius, until_stopped=until_stopped, all_or_nothing=self._counts_starts)
            if query.search_up_to is not None:
                schedule.maximize(cap, until_stopped=until_stopped)
        self.remarks.drew |= stepper.drew
        self.remarks.was_full |= forest.is_full
        return schedule.result(cap)

    def keep(self, starts: Sequence[StartEvidence], reason_columns: Evidence) -> None:
        """Leave this to be signed if the search is abandoned."""
        finding = self.finding(starts, reason_columns)
        self.run.keep(replace(finding, claim=msgspec.structs.replace(finding.claim, cause=None)))

    def finding(self, starts: Sequence[StartEvidence], reason_columns: Evidence) -> Finding:
        self.steppers.confirm(starts)
        claim = claim_for(self.query, starts, self.spec.backend)
        claim = msgspec.structs.replace(claim, random_steps=self.facts.step_is_random or self.remarks.drew)
        if claim.verdict == "unknown":
            cause = cause_of_unknown(self.query, starts, self.run.should_stop(), self.remarks.was_full)
            claim = msgspec.structs.replace(claim, cause=cause)
        evidence = {**write_starts(starts), **reason_columns}
        return Finding(claim, evidence, assumptions_for(self.spec, self.facts), self.facts.record)
