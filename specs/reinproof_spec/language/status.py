"""The meaning of a safety requirement: whether a run has failed, is done, or goes on."""

from collections.abc import Mapping
from enum import IntEnum

import numpy as np

from reinproof_spec.arrays import Array, Booleans, Integers
from reinproof_spec.language.evaluate import holds
from reinproof_spec.language.spec import SafetyQuery


class Status(IntEnum):
    """The first three are the failures, with the codes that a counterexample stores."""

    UNSAFE = 0
    ENDED_EARLY = 1
    GOAL_MISSED = 2
    DONE = 3
    GOING_ON = 4

    @property
    def is_failure(self) -> bool:
        return self < Status.DONE


def with_progress(
    state: Mapping[str, Array], step: Integers | int, terminated: Booleans
) -> Mapping[str, Array]:
    """A batch of declared states, with `step` and `terminated`. A declared state of either name wins."""
    return {"step": np.broadcast_to(step, terminated.shape), "terminated": terminated, **state}


def judge(
    query: SafetyQuery, state: Mapping[str, Array], step: Integers | int, terminated: Booleans
) -> Integers:
    """The `Status` of each run of a batch, if it was going on until this step."""
    values, count = with_progress(state, step, terminated), len(terminated)
    is_unsafe, in_goal = (
        holds(predicate, values, count) if predicate else np.zeros(count, bool)
        for predicate in (query.unsafe, query.goal)
    )
    return status_from(query, is_unsafe, in_goal, terminated, step)


def status_from(
    query: SafetyQuery, is_unsafe: Booleans, in_goal: Booleans, terminated: Booleans, step: Integers | int
) -> Integers:
    """The first rule that applies decides. An episode that terminates at the horizon did not end early."""
    rules = (
        (is_unsafe, Status.UNSAFE),
        (in_goal, Status.DONE),
        (np.equal(step, query.horizon), Status.GOAL_MISSED if query.goal else Status.DONE),
        (terminated, Status.DONE if query.allows_termination else Status.ENDED_EARLY),
    )
    return np.select([rule for rule, _ in rules], [status for _, status in rules], Status.GOING_ON)
