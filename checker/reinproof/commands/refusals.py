"""The one list of specs that are refused, because a verdict on them would mean nothing.

`check` stops at the first, and `lint` reports them all.
"""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from reinproof.backend import Backend, Run
from reinproof.preflight.emptiness import Range, is_contradiction
from reinproof.preflight.findings import Topic
from reinproof_spec.errors import InputError
from reinproof_spec.executors import StoppedError, wait_for
from reinproof_spec.language.evaluate import holds
from reinproof_spec.language.predicates import variables
from reinproof_spec.language.spec import (
    Constant,
    Environment,
    Expression,
    Operation,
    RewardQuery,
    SafetyQuery,
    Spec,
)
from reinproof_spec.language.status import with_progress
from reinproof_spec.perturbation import FrameLimits
from reinproof_spec.policy import FittedPolicy, fit_policy
from reinproof_spec.problem import Problem
from reinproof_spec.simulators import Simulator, SimulatorFacts, inspect_simulator
from reinproof_spec.simulators.adapters import adapter_for
from reinproof_spec.simulators.facts import examine
from reinproof_spec.simulators.trials import first_episode
from reinproof_verify.expressions import describe_expression
from reinproof_verify.requirements import is_built_in
from reinproof_verify.wording import attack_size

_LONGER_TRIAL_STEPS, _LONGER_TRIAL_SECONDS = 50, 0.05
_STARTS_TRIED = 64


def inspect_for(spec: Spec, run: Run) -> SimulatorFacts:
    facts = inspect_simulator(spec.environment, run.workers, run.should_stop)
    if spec.backend != "reach":  # whose claim is about the equations, which have no time limit
        facts.require_horizon(spec.query.horizon, spec.query.place)
    FrameLimits.of(spec.perturbation, facts.observation_space)  # refuses a list of the wrong length
    return facts


def refusals(problem: Problem, backend: Backend, run: Run) -> Iterator[tuple[Topic, Callable[[], None]]]:
    """Tests that raise InputError or RunError, each with its topic in `lint`."""
    if isinstance(problem.spec, Spec):
        case = _Case(problem.spec, problem, backend, run)
        yield from ((topic, partial(test, case)) for topic, test in _TESTS)


@dataclass
class _Case:
    spec: Spec
    problem: Problem
    backend: Backend
    run: Run

    @cached_property
    def facts(self) -> SimulatorFacts:
        return inspect_for(self.spec, self.run)

    @cached_property
    def policy(self) -> FittedPolicy:
        observations, actions = self.facts.observation_space, self.facts.action_space
        return fit_policy(self.spec.policy, self.problem.models, observations, actions)

    def require_satisfiable(self, predicate: Expression, fault: str, place_of: Expression) -> None:
        states, ranges = self.spec.environment.states, self._observed_ranges(predicate)
        in_time = {} if any(it.name == "step" for it in states) else {"step": (0, self.spec.query.horizon)}
        if not is_contradiction(predicate, states, ranges | in_time):
            return
        if is_contradiction(predicate, states):
            cause = "its conditions contradict each other"
        elif is_contradiction(predicate, states, in_time):
            cause = "it holds at no step up to the horizon"
        else:
            spans = ", ".join(f"{name} from {low:g} to {high:g}" for name, (low, high) in ranges.items())
            cause = f"the observation space has {spans}"
        raise InputError(fault.format(cause), place_of.place)

    def _observed_ranges(self, predicate: Expression) -> dict[str, Range]:
        space, ranges = self.facts.observation_space, {}
        sources = {state.name: state.source.split(".") for state in self.spec.environment.states}
        for variable in variables(predicate):
            first, *rest = sources.get(variable.name, [""])
            if first == "observation" and all(name.isdecimal() for name in rest):
                index = (*map(int, rest), *variable.index)
                ranges[describe_expression(variable)] = (float(space.low[index]), float(space.high[index]))
        return ranges


def _require_replay(case: _Case) -> None:
    environment, workers = case.spec.environment, case.run.workers

    def try_longer() -> None:
        wait_for(workers.submit(_longer_trial, environment), case.run.should_stop)

    _ = case.facts
    try:
        workers.cache.get(f"longer trial of {environment!r}", None, try_longer)
    except StoppedError:
        return


def _longer_trial(environment: Environment) -> None:
    """A user's own simulator gets more steps than the verifier gives it, if they are cheap."""
    adapter = adapter_for(environment)
    if not adapter.is_stock:
        simulator, started = Simulator(adapter), time.process_time()
        first_episode(simulator)
        if time.process_time() - started < _LONGER_TRIAL_SECONDS:
            examine(environment, 2, _LONGER_TRIAL_STEPS)


def _require_possible_sets(case: _Case) -> None:
    query = case.spec.query
    if isinstance(query, RewardQuery):
        if event := query.event and query.event.predicate:
            case.require_satisfiable(event, "The event's set of states is empty: {}.", event)
            case.require_satisfiable(Operation("not", (event,)), "The event holds in every state.", event)
        return
    if unsafe := query.unsafe:
        case.require_satisfiable(unsafe, "The unsafe set is empty: {}.", unsafe)
    if goal := query.goal:
        case.require_satisfiable(goal, "The goal is empty: {}.", goal)
        case.require_satisfiable(Operation("not", (goal,)), "The goal holds in every state.", goal)
    if unsafe and goal:
        safe_goal = Operation("and", (goal, Operation("not", (unsafe,))))
        case.require_satisfiable(safe_goal, "The goal cannot be reached: every state in it is unsafe.", goal)


def _require_earned_success(case: _Case) -> None:
    query, environment = case.spec.query, case.spec.environment
    if isinstance(query, SafetyQuery):
        if query.goal and (step := _step_that_suffices(case.spec, query.goal)) is not None:
            raise InputError(
                f"The goal holds in every state at step {step}, so a run reaches it by waiting. "
                "To require only that a run lasts, use the horizon.",
                query.goal.place,
            )
    elif query.event and query.event.kind == "eventually":
        _, event = case.facts, query.event.predicate
        try:
            is_free = wait_for(
                case.run.workers.submit(_holds_at_starts, environment, event), case.run.should_stop
            )
        except StoppedError:
            return
        if is_free:
            raise InputError(
                f"The event already holds at each of the {_STARTS_TRIED} starts that were tried, so it tests "
                "nothing: narrow it, or add a condition such as (>= step 1).",
                event.place,
            )


def _step_that_suffices(spec: Spec, goal: Expression) -> int | None:
    """It tries the first step of each span in which the goal's bounds on `step` stay true or false."""
    edges = {math.floor(number) + more for number in _step_bounds(spec, goal) for more in (0, 1)}
    missed, states = Operation("not", (goal,)), spec.environment.states
    steps = (step for step in sorted(edges) if 0 < step <= spec.query.horizon)
    return next((step for step in steps if is_contradiction(missed, states, {"step": (step, step)})), None)


def _step_bounds(spec: Spec, term: Expression) -> Iterator[float]:
    if isinstance(term, Operation):
        if any(is_built_in(spec, operand, "step") for operand in term.operands):
            yield from (operand.value for operand in term.operands if isinstance(operand, Constant))
        for operand in term.operands:
            yield from _step_bounds(spec, operand)


def _holds_at_starts(environment: Environment, event: Expression) -> bool:
    simulator = Simulator(adapter_for(environment))

    def holds_at(seed: int) -> bool:
        state = {name: value[None] for name, value in simulator.reset(seed).state.items()}
        return bool(holds(event, with_progress(state, 0, np.zeros(1, bool)), 1)[0])

    return all(map(holds_at, range(_STARTS_TRIED)))


def _require_felt_radius(case: _Case) -> None:
    """In every norm, the least change to a whole number is 1."""
    spec, query, space = case.spec, case.spec.query, case.facts.observation_space
    if not (case.policy.takes_integers and isinstance(query, SafetyQuery)):
        return
    largest_error = max(spec.perturbation.errors.values) if spec.perturbation.errors else 1.0
    for word, radius in (("radius", query.radius), ("search-up-to", query.search_up_to or 0)):
        if 0 < radius * largest_error < 1:
            hint = ": for 8/255 of a pixel's range, write 8" * (space.dtype == np.uint8)
            raise InputError(
                f"({word} {attack_size(spec, radius)}) can change nothing, since the network takes whole "
                f"numbers. A radius is in the observation's own units, which run from {space.low.min():g} "
                f"to {space.high.max():g}{hint}",
                query.place,
            )


def _require_enough_samples(case: _Case) -> None:
    case.backend.require_enough_samples(case.spec, case.policy)


_TESTS: tuple[tuple[Topic, Callable[[_Case], None]], ...] = (
    ("simulator", _require_replay),
    ("predicate", _require_possible_sets),
    ("predicate", _require_earned_success),
    ("policy", _require_felt_radius),
    ("cost", _require_enough_samples),
)
