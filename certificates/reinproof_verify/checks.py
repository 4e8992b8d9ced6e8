"""What the back ends' checks share.

A check joins three things that its package keeps apart: reading (columns to values), replay (running the
simulator and the policy, which gives plain data) and rules (pure functions that judge both).
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from reinproof_spec.arrays import Array, Integers
from reinproof_spec.errors import InputError, ReinproofError
from reinproof_spec.executors import Executor
from reinproof_spec.problem import Problem
from reinproof_verify.answers import Answer, InvalidError, ReplayError, require
from reinproof_verify.claim import Claim
from reinproof_verify.columns import Column, Columns
from reinproof_verify.requirements import FINDINGS

Progress = Callable[[str, int, int | None], None]
Prover = Callable[[Problem], tuple[Claim, Mapping[str, Column]]]
"""Proves new starts for `--fresh`. The checker supplies it, and its evidence is verified like any other."""


@dataclass(frozen=True)
class ReplayOptions:
    """Where the work runs, and how much of it the auditor asked for."""

    workers: Executor
    sample: int | None
    fresh: bool
    progress: Progress
    prover: Prover | None = None


class _ClaimedRun(Protocol):
    @property
    def actions(self) -> Array: ...
    @property
    def failure(self) -> int: ...
    @property
    def radius(self) -> float: ...


class _ReplayedRun(Protocol):
    @property
    def status(self) -> int: ...
    @property
    def radius(self) -> float: ...


# A check yields the `evidence` answer and then the `replay` answer, or raises InvalidError.
Check = Callable[[Problem, Claim, Columns, ReplayOptions], Iterator[Answer]]


def choose(count: int, sample: int | None) -> Integers:
    """Which of `count` episodes to replay: all, or a sample that the signer cannot have foreseen."""
    if sample is None:
        return np.arange(count)
    return np.sort(np.random.default_rng().choice(count, min(sample, count), replace=False))


def require_figures(claim: Claim, **expected: object) -> None:
    for name, value in expected.items():
        actual = getattr(claim, name)
        require(
            actual == value, f"the claim's {name} is {actual}, but the spec and the evidence give {value}"
        )


def require_same_failure(name: str, end: str, claimed: _ClaimedRun, run: _ReplayedRun, steps: int) -> None:
    """A counterexample's replay, which took `steps` steps, fails where and as it says, within its radius."""
    require(steps == len(claimed.actions), f"{end}: the run is already over", ReplayError)
    message = f"{end}: it claims that {FINDINGS[claimed.failure]}, but {FINDINGS[run.status]}"
    require(run.status == claimed.failure, message, ReplayError)
    fault = f"needs the radius {run.radius}, not {claimed.radius}"
    if np.isinf(run.radius):
        fault = "has a frame that no attacker may show"
    require(run.radius <= claimed.radius, f"{name} {fault}", ReplayError)


@contextmanager
def blame(fault: type[InvalidError], cause: type[ReinproofError] = InputError) -> Iterator[None]:
    """Turn a `cause` into `fault`: bad input that came from the certificate makes it invalid."""
    try:
        yield
    except InvalidError:
        raise
    except cause as error:
        raise fault(str(error)) from error
