"""Visits the nodes of a tree of action sequences, on an executor.

Snapshots travel with the work, so any worker can take any node, and losing one loses nothing.
"""

import math
import uuid
from collections import OrderedDict
from collections.abc import Callable, Sequence
from functools import partial

from reinproof_spec.executors import Executor
from reinproof_spec.language.spec import Environment, SafetyQuery
from reinproof_spec.simulators.facts import inspect_simulator
from reinproof_spec.simulators.snapshots import Snapshot
from reinproof_spec.simulators.visits import (
    Exploration,
    Guide,
    Request,
    UnitResult,
    Visit,
    WorkUnit,
    visit_unit,
)

LARGEST_UNIT = 256
_SNAPSHOT_BYTES = 512 * 2**20
_OVERHEAD_BYTES = 400  # of each snapshot, and of each visit


class Explorer:
    """A node is a seed and the actions taken since its reset, and its `Visit` depends on nothing else.

    A child of a visited node costs one step, where the simulator's snapshots can be trusted.
    Any other node is replayed from its nearest remembered ancestor or from its seed, so forgetting
    a node only ever costs time. Asking for a node beyond the end of its episode is a RunError.

    Without snapshots, each replay goes on where `guide_from` that node leads, and those visits are kept
    until they are asked for. So a path costs steps in proportion to its length, on any number of workers.
    """

    def __init__(
        self,
        environment: Environment,
        query: SafetyQuery,
        workers: Executor,
    ) -> None:
        self.facts = inspect_simulator(environment, workers)
        self.steps = 0
        """How many simulator steps the finished visits have taken."""
        self.drew = False
        """Whether any of those steps drew a random number."""
        self.guide_from: Callable[[Request], Guide] | None = None
        has_snapshots = self.facts.obstacle_to_snapshots is None
        self.exploration = Exploration(uuid.uuid4().bytes, environment, query, has_snapshots)
        self._workers = workers
        self._snapshots: OrderedDict[Request, Snapshot] = OrderedDict()  # least recently used first
        self._bytes = 0
        self._foreseen: dict[Request, Visit] = {}

    def visit(self, requests: Sequence[Request]) -> list[Visit]:
        """The visits, in the order of `requests`."""
        asked = [(int(seed), tuple(map(int, actions))) for seed, actions in requests]
        visits, nodes = self.recall(asked)
        size = min(math.ceil(len(nodes) / (4 * self._workers.count)), LARGEST_UNIT) or 1
        units = (self.unit(nodes[start : start + size]) for start in range(0, len(nodes), size))
        for result in self._workers.map(partial(visit_unit, self.exploration), units):
            self.record(result)
            visits |= result.visits
        return [visits[node] for node in asked]

    def recall(self, asked: list[Request]) -> tuple[dict[Request, Visit], list[Request]]:
        """The visits that were foreseen, and the other nodes: relatives together, and ancestors first."""
        known = {node: self._foreseen.pop(node) for node in asked if node in self._foreseen}
        return known, sorted(set(asked) - known.keys())

    def forget(self, requests: Sequence[Request]) -> None:
        """Free the snapshots of nodes whose children will not be asked for."""
        for seed, actions in requests:
            if (snapshot := self._snapshots.pop((seed, tuple(actions)), None)) is not None:
                self._bytes -= len(snapshot.state) + _OVERHEAD_BYTES

    def unit(self, nodes: list[Request]) -> WorkUnit:
        """These nodes, with the snapshot of each one's nearest remembered ancestor."""
        origins = {}
        for seed, actions in nodes if self._snapshots else ():
            for depth in reversed(range(len(actions))):
                if (ancestor := (seed, actions[:depth])) in self._snapshots:
                    self._snapshots.move_to_end(ancestor)
                    origins[ancestor] = self._snapshots[ancestor]
                    break
        can_save = self.exploration.has_snapshots
        guides = {
            (seed, actions): self.guide_from((seed, actions))
            for seed, actions in nodes
            if self.guide_from and ((seed, actions[:-1]) not in origins if actions else not can_save)
        }
        visit_bytes = self.facts.observation_space.low.nbytes + _OVERHEAD_BYTES
        visit_bytes += 8 * self.exploration.query.horizon  # for its actions
        room = _SNAPSHOT_BYTES // visit_bytes - len(self._foreseen)
        return WorkUnit(nodes, origins, guides, room // len(nodes) // (4 * self._workers.count))

    def record(self, result: UnitResult) -> None:
        self.steps += result.steps
        self.drew |= result.drew
        self._foreseen |= result.foreseen
        self.forget(list(result.snapshots))
        self._snapshots |= result.snapshots
        self._bytes += sum(len(snapshot.state) + _OVERHEAD_BYTES for snapshot in result.snapshots.values())
        while self._bytes > _SNAPSHOT_BYTES:
            self.forget([next(iter(self._snapshots))])
