"""Chooses how a task's searches step the simulator, and holds a compiled copy to its library."""

import random
import time
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING

from reinproof.backend import Run
from reinproof.search.explorer import AsyncExplorer
from reinproof.simulators.mismatch import SPOT_CHECK_SECONDS, Allowance, Trace, replay_on_library
from reinproof_spec.executors import StoppedError, wait_for
from reinproof_spec.language.spec import Environment, SafetyQuery
from reinproof_spec.simulators import Request
from reinproof_verify.safety.evidence import StartEvidence

if TYPE_CHECKING:
    from reinproof.search.compiled_stepper import CompiledStepper
    from reinproof.simulators.highway.compiled import CompiledHighway

_FIRST_SPOT_CHECKS_SECONDS = 0.2


class Steppers:
    """The workers, which a compiled search leaves idle, replay some of its paths on the library.

    A difference is a MismatchError, from `open`, from a stepper or from `confirm`.
    """

    def __init__(self, environment: Environment, query: SafetyQuery, run: Run) -> None:
        self._environment, self._query, self._run = environment, query, run
        self._confirmed: set[Request] = set()
        self._spot_check: tuple[Request, Future[list[Trace]]] | None = None
        self._allowance, self._earned_until = Allowance(_FIRST_SPOT_CHECKS_SECONDS), time.monotonic()
        self._random = random.Random()
        self._candidate: Request | None = None  # a uniform choice of the nodes since the last was taken
        self._nodes = 0

    def open(self) -> "AsyncExplorer | CompiledStepper":
        if self._highway is None:
            return AsyncExplorer(self._environment, self._query, self._run.workers)
        from reinproof.search.compiled_stepper import CompiledStepper

        return CompiledStepper(self._highway, self._environment, self._query, self._sample)

    def confirm(self, starts: Sequence[StartEvidence]) -> None:
        """Compare every counterexample, unless the run is stopped first. The smallest attacks go first."""
        broken = [(it.counterexample, int(it.seed)) for it in starts if it.counterexample]
        broken.sort(key=lambda pair: pair[0].radius)
        paths = [(seed, tuple(map(int, counterexample.actions))) for counterexample, seed in broken]
        paths = [path for path in paths if path not in self._confirmed]
        with suppress(StoppedError):
            if paths and self._highway:
                replay = partial(_replay, self._environment)
                for path, traces in zip(
                    paths, self._run.workers.map(replay, paths, self._run.should_stop), strict=True
                ):
                    self._highway.require_episode(*path, traces)
                    self._confirmed.add(path)
            self._finish_spot_check()

    @cached_property
    def _highway(self) -> "CompiledHighway | None":
        """A worker has compared the copy with the library, but this process's numerics are not pinned."""
        if not (specimen := self._run.copy_of(self._environment)):
            return None
        from reinproof.simulators.highway.compiled import CompiledHighway

        highway = CompiledHighway(specimen.blueprint)
        highway.require_episode(specimen.seed, specimen.actions, specimen.traces)
        return highway

    def _sample(self, requests: Sequence[Request]) -> None:
        now, self._nodes = time.monotonic(), self._nodes + len(requests)
        self._allowance.earn(now - self._earned_until)
        self._earned_until = now
        if self._random.random() * self._nodes < len(requests):
            self._candidate = self._random.choice(requests)
        if self._spot_check and self._spot_check[1].done():
            with suppress(StoppedError):
                self._finish_spot_check()
        if self._candidate and not self._spot_check and self._allowance.has_time:
            replay = self._run.workers.submit(
                replay_on_library, self._environment, *self._candidate, SPOT_CHECK_SECONDS
            )
            replay.add_done_callback(lambda _: self._allowance.spend(time.monotonic() - now))
            self._spot_check, self._candidate, self._nodes = (self._candidate, replay), None, 0

    def _finish_spot_check(self) -> None:
        if self._spot_check and self._highway:
            (path, replay), self._spot_check = self._spot_check, None
            self._highway.require_episode(*path, wait_for(replay, self._run.should_stop))


def _replay(environment: Environment, path: Request) -> list[Trace]:
    return replay_on_library(environment, *path)
