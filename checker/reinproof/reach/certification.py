"""From a spec with `(all-starts)` to its finding."""

import math
import time
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from typing import cast

import numpy as np

from reinproof.backend import Finding, Run
from reinproof.reach.attack import find_counterexample
from reinproof.reach.findings import Bracket
from reinproof.reach.proof import Proof
from reinproof.reach.prover import Experience, Prover
from reinproof.reach.work import Dispatcher
from reinproof.search.radii import LEAST_RADIUS, round_down
from reinproof_spec.arrays import Floats
from reinproof_spec.closed_loop import ClosedLoop
from reinproof_spec.controller import Controller
from reinproof_spec.dynamics.intervals import enclose
from reinproof_spec.executors import StoppedError, wait_for
from reinproof_spec.language.spec import SafetyQuery, Spec
from reinproof_spec.long_runs import require_agreement_in_long_runs
from reinproof_spec.models.agreement import SpotChecks
from reinproof_spec.policy import FittedPolicy, fit_policy
from reinproof_spec.problem import Problem
from reinproof_spec.simulators import SimulatorFacts, inspect_simulator
from reinproof_spec.simulators.equations.agreement import require_agreement
from reinproof_spec.traces import Replay
from reinproof_verify.backends import assumptions_for

_GAP = 1.02  # the search for the radius ends when its two ends are this close
_ATTACK_SHARE = 0.4  # of the time that is left


@dataclass(frozen=True)
class Budget:
    """Effort, in nominal seconds of one core. With a timeout, the stages and the levels go on growing."""

    before_attacking: float = 2.0
    first_stage: float = 10.0
    """Each stage at the required radius has four times the effort of the last, and an attack beside it."""
    stages: int = 4
    first_level: float = 3.0
    """Each level of the search for the radius gives each try four times the effort of the last."""
    search: float = 50.0
    """The whole search's effort, or twice the first proof's if that is more. A timeout lifts this limit."""
    patience: int = 16


DEFAULT_BUDGET = Budget()


@dataclass(frozen=True)
class ReachTask:
    spec: Spec
    query: SafetyQuery
    facts: SimulatorFacts
    policy: FittedPolicy
    loop: ClosedLoop

    @classmethod
    def inspect(cls, problem: Problem, run: Run) -> "ReachTask":
        """Start the simulator, and refuse equations that differ from it or a policy that has no bounds."""
        spec = cast(Spec, problem.spec)
        facts = inspect_simulator(spec.environment, run.workers, run.should_stop)
        policy = fit_policy(spec.policy, problem.models, facts.observation_space, facts.action_space)
        loop = ClosedLoop.of(spec, policy, facts.observation_space)
        return cls(spec, cast(SafetyQuery, spec.query), facts, policy, loop)

    def spot_check(self, proof: Proof, run: Run) -> None:
        """Where the proof's sets lie, the equations must match the simulator, and the graph the runtime."""
        starts = np.array([[self.loop.starts.low], [self.loop.starts.high]])
        lower, upper = np.concatenate([starts, *proof.boxes], axis=1)
        require_agreement(self.spec.environment, run.workers, lower, upper)
        require_agreement_in_long_runs(self.spec, self.policy, proof.radius, run.workers)
        chosen, reach = SpotChecks().due(len(lower)), proof.radius * self.loop.sensor_scale
        controller = Controller(self.policy)
        observations = enclose(self.loop.dynamics.observe, lower[chosen], upper[chosen])
        for least, most in zip(*observations, strict=True):
            controller.require_one_meaning((least + most) / 2, least - reach, most + reach)


def certify(problem: Problem, run: Run, budget: Budget = DEFAULT_BUDGET) -> Finding:
    task = ReachTask.inspect(problem, run)
    search = _Search(task, run, budget)
    run.keep(_finding(task, search, run))
    with suppress(StoppedError):
        search.settle()
        if task.query.search_up_to is not None:
            run.keep(_finding(task, search, run))
            search.maximize(max(task.query.search_up_to, task.query.radius))
    return _finding(task, search, run)


def _finding(task: ReachTask, search: "_Search", run: Run) -> Finding:
    bracket = search.bracket
    if bracket.proof.proved:
        task.spot_check(bracket.proof, run)
    evidence = bracket.columns(task.loop, search.dispatcher.merges)
    return Finding(bracket.claim(), evidence, assumptions_for(task.spec, task.facts), task.facts.record)


class _Search:
    def __init__(self, task: ReachTask, run: Run, budget: Budget) -> None:
        self._task, self._run, self._budget = task, run, budget
        self.dispatcher, self._experience = Dispatcher(task.loop, run), Experience()
        self.bracket = Bracket(task.query.radius, Proof(task.query.radius))
        self._cost = 0.0  # of the first whole proof
        self._spent = 0.0  # on other radii than the required one
        self._has_deadline = math.isfinite(run.deadline)

    def settle(self) -> None:
        """Prove or break the required radius."""
        budget, radius = self._budget, self._task.query.radius
        prover = Prover(self.dispatcher, radius, self._experience)
        self.bracket.proof = prover.proof  # so that a stop keeps the share that is proved
        # A search for the radius may yet prove a smaller one, so it keeps half of the time.
        may_settle_for_less = radius > 0 and self._task.query.search_up_to is not None
        halfway = (time.monotonic() + self._run.deadline) / 2 if may_settle_for_less else math.inf
        prover.advance(budget.before_attacking)
        for stage in count() if self._has_deadline else range(budget.stages):
            if prover.proof.share == 1 or time.monotonic() > halfway:
                break
            suspects = prover.proof.open_pieces(self._task.loop.starts)
            attack = self._attack(radius, None, suspects, budget.patience * 2**stage, stage)

            def should_yield(attack: Future[Replay | None] = attack) -> bool:
                return time.monotonic() > halfway or (attack.done() and attack.result() is not None)

            if prover.advance(budget.first_stage * 4**stage, should_yield):
                attack.cancel()
            elif found := wait_for(attack, self._run.should_stop):
                self.bracket.add_attack(found)
                return
            elif prover.is_exhausted and stage + 1 >= budget.stages:
                break
        self.bracket.proof, self._cost = prover.proof, prover.spent * (prover.proof.share == 1)

    def maximize(self, cap: float) -> None:
        """Narrow the bracket: first the attack's end, and then the proof's, by bisection."""
        bracket, budget = self.bracket, self._budget
        if bracket.radius != cap and bracket.attack_radius != 0:
            reach = cap if bracket.attack_radius is None else bracket.attack_radius
            attack = self._attack(reach, bracket.radius or 0.0, None, budget.patience, 0)
            if found := wait_for(attack, self._run.should_stop):
                bracket.add_attack(found)
        if bracket.radius is None and bracket.required > 0 and bracket.attack_radius != 0:
            self._cost = self._try(0.0, budget.first_stage * 4 ** (budget.stages - 2)).spent
        total = math.inf if self._has_deadline else max(budget.search, 2 * self._cost)
        until = self._spent + total
        for level in count():
            effort = max(budget.first_level * 4**level, 2 * (level + 1) * self._cost)
            if not self._bisect(cap, min(effort, max(total / 4, 1.5 * self._cost)), until):
                return

    def _bisect(self, cap: float, effort: float, until: float) -> bool:
        """Raise the proved radius with this effort for each try, and say whether more might raise it."""
        bracket, may_rise = self.bracket, False
        if bracket.radius is None:
            return False
        ceiling = bracket.attack_radius or cap
        # Try just below the attack first: if the bounds are nearly exact, that closes the bracket.
        goal = float(round_down(ceiling / _GAP**2)) if bracket.attack_radius else cap
        while self._spent < until:
            if goal > max(bracket.radius, LEAST_RADIUS):
                prover = self._try(goal, min(effort, until - self._spent))
                if prover.proof.share < 1:
                    ceiling, may_rise = goal, may_rise or not prover.is_exhausted
            if bracket.radius * _GAP >= ceiling or ceiling <= 4 * LEAST_RADIUS:
                return may_rise
            goal = float(round_down(math.sqrt(bracket.radius * ceiling) or ceiling / 4))
        return False

    def _try(self, radius: float, effort: float) -> Prover:
        prover = Prover(self.dispatcher, radius, self._experience)
        if prover.advance(effort):
            self.bracket.proof = prover.proof
        self._spent += prover.spent
        return prover

    def _attack(
        self,
        radius: float,
        lowest: float | None,
        suspects: tuple[Floats, Floats] | None,
        patience: int,
        seed: int,
    ) -> Future[Replay | None]:
        seconds, task = _ATTACK_SHARE * (self._run.deadline - time.monotonic()), self._task
        arguments = task.spec, task.policy, radius, lowest, suspects, seconds, patience, seed
        return self._run.workers.submit(find_counterexample, *arguments)
