"""How near each run of a batch comes to failing, in each of the ways that it could.

A predicate's margin is positive where it holds. Each branch of an `or` is an objective of its own, since a
cart that drifts slowly toward the edge would otherwise be hidden by a pole that only wobbles.
"""

from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from reinproof_spec.arrays import Array, Booleans, Floats, Integers
from reinproof_spec.dynamics.floats import FUNCTIONS, run
from reinproof_spec.dynamics.program import Instruction, Program
from reinproof_spec.language.dynamics.predicates import dynamics_of, lower_predicate
from reinproof_spec.language.spec import Environment, SafetyQuery
from reinproof_spec.language.status import Status, status_from

_FAR = 1e6
_MOST_BRANCHES = 12


class _Value(NamedTuple):
    """A number is the one item of `holds`. A truth value has the margins of its ways to hold, and to fail."""

    holds: list[Array]
    fails: list[Array]
    reads_state: bool

    @property
    def margin(self) -> Array:
        return reduce(np.maximum, self.holds)

    def negated(self) -> "_Value":
        return _Value(self.fails, self.holds, self.reads_state)


def _truth(margin: Any, reads_state: bool) -> _Value:
    return _Value([margin], [-margin], reads_state)


def _either(left: _Value, right: _Value) -> _Value:
    holds = left.holds + right.holds
    holds[_MOST_BRANCHES - 1 :] = [reduce(np.maximum, rest)] if (rest := holds[_MOST_BRANCHES - 1 :]) else []
    more, fewer = sorted((left.fails, right.fails), key=len, reverse=True)
    other = reduce(np.maximum, fewer)
    return _Value(holds, [np.minimum(way, other) for way in more], left.reads_state or right.reads_state)


def _apply(instruction: Instruction, *operands: _Value) -> _Value:
    reads_state, numbers = any(each.reads_state for each in operands), [each.margin for each in operands]
    match operator := instruction.operator:
        case "constant":
            return _truth(np.float64(instruction.constant), reads_state=False)
        case "not":
            return operands[0].negated()
        case "or":
            return _either(*operands)
        case "and":
            return _either(*(each.negated() for each in operands)).negated()
        case "ite":
            return _truth(np.where(numbers[0] > 0, numbers[1], numbers[2]), reads_state)
        case "lt" | "le" | "eq":
            gap = -abs(numbers[1] - numbers[0]) if operator == "eq" else numbers[1] - numbers[0]
            if not reads_state:  # no attack can move the step's number
                gap = np.where(gap > 0 if operator == "lt" else gap >= 0, _FAR, -_FAR)
            return _truth(gap, reads_state)
    return _truth(FUNCTIONS[operator](*numbers), reads_state)


class Outcome(NamedTuple):
    failed_at: Floats  # [runs]: the step of the failure, or infinity
    fitness: Floats  # [objectives, runs]: the more, the nearer to failing


class Margins:
    def __init__(self, query: SafetyQuery, environment: Environment) -> None:
        self._query, self._terminates = query, dynamics_of(environment).terminates
        self._unsafe, self._goal = (
            lower_predicate(predicate, environment) if predicate else None
            for predicate in (query.unsafe, query.goal)
        )

    def series(self, states: Floats, steps: Integers) -> tuple[Floats, Floats | None]:
        """The margins of the dangers [dangers, steps, runs], and that of the goal [steps, runs]."""
        inputs = [_truth(column, reads_state=True) for column in np.moveaxis(states, -1, 0)]
        (ends,) = self._terminates.interpret(inputs, _apply)
        dangers = [] if self._query.allows_termination or self._goal or not ends.reads_state else ends.holds
        ends = ends if ends.reads_state else _truth(np.float64(-_FAR), reads_state=False)
        inputs += [_truth(steps[:, None], reads_state=False), ends]

        def tidy(margins: list[Array]) -> Floats:
            full = np.array([np.broadcast_to(margin, states.shape[:2]) for margin in margins], np.float64)
            return np.nan_to_num(full, nan=-_FAR).clip(-_FAR, _FAR).reshape(len(margins), *states.shape[:2])

        if self._unsafe:
            dangers = self._unsafe.interpret(inputs, _apply)[0].holds + dangers
        return tidy(dangers), tidy([self._goal.interpret(inputs, _apply)[0].margin])[
            0
        ] if self._goal else None

    def statuses(self, states: Floats, steps: Integers) -> Integers:
        """[steps, runs]. A run whose state is undefined is over, and is no counterexample."""
        flat, step = states.reshape(-1, states.shape[-1]), np.repeat(steps, states.shape[1])
        terminated = (run(self._terminates, flat)[:, 0] == 1) & (step > 0)
        inputs = np.column_stack([flat, step, terminated])

        def holds(program: Program | None) -> Booleans:
            return run(program, inputs)[:, 0] == 1 if program else np.zeros(len(flat), np.bool_)

        statuses = status_from(self._query, holds(self._unsafe), holds(self._goal), terminated, step)
        return np.where(np.isnan(flat).any(axis=1), Status.DONE, statuses).reshape(states.shape[:2])

    def score(
        self, stretches: Iterable[tuple[Floats, Floats]], length: int, should_stop: Callable[[], bool]
    ) -> Outcome:
        """A danger's fitness is its peak plus its peak late in the run, which a drift raises.

        A goal gives two: how late the run arrives, and how little of the way into the goal it ever gets.
        """
        done = 0
        for states, _ in stretches:
            steps = done + np.arange(len(states))
            statuses, (dangers, goal) = self.statuses(states, steps), self.series(states, steps)
            if not done:
                running, failed_at = np.ones(states.shape[1], np.bool_), np.full(states.shape[1], np.inf)
                peak = late_peak = np.full(dangers[:, 0].shape, -_FAR)
                deepest, arrival = np.full((2, states.shape[1]), -_FAR)
            is_over = statuses != Status.GOING_ON
            counts = running & (np.cumsum(is_over, axis=0) - is_over == 0)
            failures = counts & (statuses < Status.DONE)
            failed_at = np.minimum(failed_at, np.where(failures, steps[:, None], np.inf).min(axis=0))
            dangers = np.where(counts, dangers, -_FAR)
            peak = np.maximum(peak, dangers.max(axis=1))
            late_peak = np.maximum(late_peak, dangers[:, 4 * steps >= 3 * length].max(axis=1, initial=-_FAR))
            if goal is not None:
                deepest = np.maximum(deepest, goal.max(axis=0))
                lateness = steps[:, None] - np.arctan(goal) / np.pi
                arrival = np.maximum(arrival, np.where(counts, lateness, -_FAR).max(axis=0))
            running, done = running & ~is_over.any(axis=0), done + len(states)
            if not running.any() or should_stop():
                break
        of_goal = [arrival, -deepest] if self._goal else []
        return Outcome(failed_at, np.array([*(peak + np.maximum(late_peak, peak - _FAR) / 8), *of_goal]))
