"""Chooses how a task's searches step the simulator, and holds a compiled copy to its library."""

import random
import time
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from reinproof.backend import Run
from reinproof.search.explorer import AsyncExplorer
from reinproof.simulators.mismatch import Allowance, Trace, replay_on_library
from reinproof_spec.executors import StoppedError, wait_for
from reinproof_spec.language.spec import Environment, SafetyQuery
from reinproof_spec.simulators import Request
from reinproof_verify.safety.evidence import StartEvidence

if TYPE_CHECKING:
    from reinproof.search.compiled_stepper import CompiledStepper
    from reinproof.simulators.highway.compiled import CompiledHighway


class Steppers:
    """The workers, which a compiled search leaves idle, replay some of its paths on the library.

    A difference is a MismatchError, from `open`, from a stepper or from `confirm`.
    """

    def __init__(self, environment: Environment, query: SafetyQuery, run: Run) -> None:
        self._environment, self._query, self._run = environment, query, run
        self._replays: dict[Request, Future[list[Trace]]] = {}
        self._confirmed: set[Request] = set()
        self._allowance, self._random = Allowance(), random.Random()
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
        for counterexample, seed in sorted(broken, key=lambda pair: pair[0].radius):
            if self._highway:
                self._replay((seed, tuple(map(int, counterexample.actions))))
        with suppress(StoppedError):
            for path, replay in list(self._replays.items()):
                if not replay.done():
                    wait_for(replay, self._run.should_stop)
                self._compare(path)
        for replay in self._replays.values():
            replay.cancel()
        self._replays.clear()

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
        self._nodes += len(requests)
        if self._random.random() * self._nodes < len(requests):
            self._candidate = self._random.choice(requests)
        for path in [path for path, replay in self._replays.items() if replay.done()]:
            self._compare(path)
        if self._candidate and not self._replays and self._allowance.has_time:
            began = time.monotonic()
            if replay := self._replay(self._candidate):
                replay.add_done_callback(lambda _: self._allowance.spend(time.monotonic() - began))
            self._candidate, self._nodes = None, 0

    def _replay(self, path: Request) -> Future[list[Trace]] | None:
        if path not in self._confirmed and path not in self._replays:
            self._replays[path] = self._run.workers.submit(replay_on_library, self._environment, *path)
        return self._replays.get(path)

    def _compare(self, path: Request) -> None:
        assert self._highway
        self._highway.require_episode(*path, self._replays.pop(path).result())
        self._confirmed.add(path)
