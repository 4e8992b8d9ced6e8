"""Steps the simulator in the background, so that the search can compute bounds meanwhile."""

import math
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from functools import partial

from reinproof_spec.executors import Executor
from reinproof_spec.language.spec import Environment, SafetyQuery
from reinproof_spec.simulators.explorer import LARGEST_UNIT, Explorer
from reinproof_spec.simulators.visits import Exploration, Request, UnitResult, Visit, WorkUnit, visit_unit

_SHORTEST_UNIT_SECONDS = 0.002  # below this, sending the work costs more than sharing it saves

_TimedResult = tuple[UnitResult, float]


class AsyncExplorer(Explorer):
    """An explorer whose visits are futures and whose units are sized by time."""

    def __init__(self, environment: Environment, query: SafetyQuery, workers: Executor) -> None:
        super().__init__(environment, query, workers)
        self._lock = threading.RLock()  # results arrive on the pool's threads
        self._seconds_a_visit = math.inf

    def visit(self, requests: Sequence[Request]) -> list[Visit]:
        return self.submit(requests).result()

    def submit(self, requests: Sequence[Request]) -> Future[list[Visit]]:
        """The visits, in the order of `requests`. Cancelling the future drops the work not yet begun."""
        asked = [(int(seed), tuple(map(int, actions))) for seed, actions in requests]
        with self._lock:
            known, nodes = self.recall(asked)
        fair_share = len(nodes) / (4 * self._workers.count) if self._workers.count > 1 else math.inf
        size = math.ceil(
            min(max(fair_share, _SHORTEST_UNIT_SECONDS / self._seconds_a_visit, 1), LARGEST_UNIT)
        )
        collector, futures = _Collector(asked, known), []
        for start in range(0, len(nodes), size):
            with self._lock:
                unit = self.unit(nodes[start : start + size])
            futures.append(self._workers.submit(_timed_visit, self.exploration, unit))
            futures[-1].add_done_callback(partial(self._receive, collector))
        collector.future.add_done_callback(partial(_cancel_units, futures))
        return collector.future

    def forget(self, requests: Sequence[Request]) -> None:
        with self._lock:
            super().forget(requests)

    def _receive(self, collector: "_Collector", future: Future[_TimedResult]) -> None:
        if future.cancelled():
            collector.future.cancel()
        elif (error := future.exception()) is not None:
            with suppress(InvalidStateError):
                collector.future.set_exception(error)
        else:
            result, seconds = future.result()
            with self._lock:
                self._seconds_a_visit = max(seconds / len(result.visits), 1e-6)
                self.record(result)
            collector.add(result.visits)


def _timed_visit(exploration: Exploration, unit: WorkUnit) -> _TimedResult:
    started = time.perf_counter()
    return visit_unit(exploration, unit), time.perf_counter() - started


class _Collector:
    """Completes its future once every node that was asked for has been visited."""

    def __init__(self, asked: list[Request], known: dict[Request, Visit]) -> None:
        self.future: Future[list[Visit]] = Future()
        self._asked = asked
        self._distinct = len(set(asked))
        self._visits: dict[Request, Visit] = {}
        self.add(known)

    def add(self, visits: dict[Request, Visit]) -> None:
        self._visits.update(visits)
        if len(self._visits) == self._distinct:
            with suppress(InvalidStateError):  # it was cancelled, or another thread was first
                self.future.set_result([self._visits[node] for node in self._asked])


def _cancel_units(units: list[Future[_TimedResult]], whole: Future[list[Visit]]) -> None:
    """Emptying the list breaks a cycle that would hold every image until the next full collection."""
    while units:
        units.pop().cancel()
    if whole.cancelled():
        whole.set_running_or_notify_cancel()  # or `concurrent.futures.wait` would never return it
