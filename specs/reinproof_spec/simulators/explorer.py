"""Visits the nodes of a tree of action sequences, on all workers.

Snapshots travel with the work, so any worker can take any node, and losing one loses nothing.
"""

import math
import threading
import uuid
from collections import OrderedDict
from collections.abc import Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from functools import partial

from reinproof_spec.executors import Executor
from reinproof_spec.language.spec import Environment, Expression
from reinproof_spec.simulators.adapters import AdapterFactory, adapter_for
from reinproof_spec.simulators.facts import inspect_simulator
from reinproof_spec.simulators.snapshots import Snapshot
from reinproof_spec.simulators.visits import Outcome, Request, Tree, Visit, visit_all

__all__ = ["Explorer", "Request", "Visit"]

_SNAPSHOT_BYTES = 512 * 2**20
_BYTES_TO_HOLD_ONE = 400
_SHORTEST_UNIT_SECONDS = 0.002  # below this, sending the work costs more than sharing it saves
_LARGEST_UNIT = 256


class Explorer:
    """A node is a seed and the actions taken since its reset, and its `Visit` depends on nothing else.

    A child of a visited node costs one step, where the simulator's snapshots can be trusted.
    Any other node is replayed from its nearest remembered ancestor or from its seed, so forgetting
    a node only ever costs time. Asking for a node beyond the end of its episode is a RunError.
    """

    def __init__(
        self,
        environment: Environment,
        unsafe: Expression,
        workers: Executor,
        adapt: AdapterFactory = adapter_for,
    ) -> None:
        self.facts = inspect_simulator(environment, workers)
        self.steps = 0
        """How many simulator steps the finished visits have taken."""
        self._tree = Tree(
            uuid.uuid4().bytes, environment, unsafe, self.facts.obstacle_to_snapshots is None, adapt
        )
        self._workers = workers
        self._lock = threading.Lock()
        self._snapshots: OrderedDict[Request, Snapshot] = OrderedDict()
        self._bytes = 0
        self._seconds_a_visit = math.inf

    def visit(self, requests: Sequence[Request]) -> list[Visit]:
        return self.submit(requests).result()

    def submit(self, requests: Sequence[Request]) -> Future[list[Visit]]:
        """The visits, in the order of `requests`. Cancelling the future drops the work not yet begun."""
        asked = [(int(seed), tuple(map(int, actions))) for seed, actions in requests]
        nodes = sorted(set(asked))  # so that a unit holds relatives, and ancestors come first
        fair_share = len(nodes) / (4 * self._workers.count) if self._workers.count > 1 else math.inf
        size = math.ceil(
            min(max(fair_share, _SHORTEST_UNIT_SECONDS / self._seconds_a_visit, 1), _LARGEST_UNIT)
        )
        gathering, futures = _Gathering(asked), []
        for start in range(0, len(nodes), size):
            unit = nodes[start : start + size]
            with self._lock:
                origins = dict(filter(None, map(self._nearest_ancestor, unit)))
            futures.append(self._workers.submit(visit_all, self._tree, unit, origins))
            futures[-1].add_done_callback(partial(self._receive, gathering, unit))
        gathering.future.add_done_callback(partial(_let_go, futures))
        return gathering.future

    def forget(self, requests: Sequence[Request]) -> None:
        """Free the snapshots of nodes whose children will not be asked for."""
        with self._lock:
            for seed, actions in requests:
                self._drop((seed, tuple(actions)))

    def _nearest_ancestor(self, node: Request) -> tuple[Request, Snapshot] | None:
        seed, actions = node
        for depth in reversed(range(len(actions) if self._snapshots else 0)):
            if (ancestor := (seed, actions[:depth])) in self._snapshots:
                self._snapshots.move_to_end(ancestor)
                return ancestor, self._snapshots[ancestor]
        return None

    def _receive(self, gathering: "_Gathering", unit: list[Request], future: Future[Outcome]) -> None:
        if future.cancelled():
            gathering.future.cancel()
        elif (error := future.exception()) is not None:
            with suppress(InvalidStateError):
                gathering.future.set_exception(error)
        else:
            outcome = future.result()
            with self._lock:
                self.steps += outcome.steps
                self._seconds_a_visit = max(outcome.seconds / len(unit), 1e-6)
                for node, snapshot in outcome.snapshots.items():
                    self._remember(node, snapshot)
            gathering.add(dict(zip(unit, outcome.visits, strict=True)))

    def _remember(self, node: Request, snapshot: Snapshot) -> None:
        self._drop(node)
        self._snapshots[node] = snapshot
        self._bytes += len(snapshot.state) + _BYTES_TO_HOLD_ONE
        while self._bytes > _SNAPSHOT_BYTES:
            self._drop(next(iter(self._snapshots)))

    def _drop(self, node: Request) -> None:
        if (snapshot := self._snapshots.pop(node, None)) is not None:
            self._bytes -= len(snapshot.state) + _BYTES_TO_HOLD_ONE


class _Gathering:
    """Completes its future once every node that was asked for has been visited."""

    def __init__(self, asked: list[Request]) -> None:
        self.future: Future[list[Visit]] = Future()
        self._asked = asked
        self._distinct = len(set(asked))
        self._visits: dict[Request, Visit] = {}
        self.add({})

    def add(self, visits: dict[Request, Visit]) -> None:
        self._visits.update(visits)
        if len(self._visits) == self._distinct:
            with suppress(InvalidStateError):  # it was cancelled, or another thread was first
                self.future.set_result([self._visits[node] for node in self._asked])


def _let_go(units: list[Future[Outcome]], whole: Future[list[Visit]]) -> None:
    """Emptying the list breaks a cycle that would hold every image until the next full collection."""
    while units:
        units.pop().cancel()
    if whole.cancelled():
        whole.set_running_or_notify_cancel()  # or `concurrent.futures.wait` would never hear of it
