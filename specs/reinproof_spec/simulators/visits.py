"""The explorer's work unit: visit some nodes in a worker, each from its nearest saved ancestor."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from reinproof_spec.arrays import Array, States
from reinproof_spec.errors import ReinproofError
from reinproof_spec.executors import worker_state
from reinproof_spec.language.spec import Environment, SafetyQuery
from reinproof_spec.language.status import Status, judge
from reinproof_spec.simulators.adapters import adapter_for
from reinproof_spec.simulators.generators import GlobalGenerators, held_generators
from reinproof_spec.simulators.simulator import Simulator, Step
from reinproof_spec.simulators.snapshots import HiddenStateError, Snapshot, capture, restore, shared_state
from reinproof_spec.simulators.trials import first_episode

Request = tuple[int, tuple[int, ...]]
"""A seed, and the actions taken since its reset."""


@dataclass(frozen=True, slots=True)
class Visit:
    """Equal fingerprints, unless None, mean equal observations and equal full states, generator included."""

    observation: Array
    status: Status
    terminated: bool
    fingerprint: bytes | None
    states: States = None  # those that the policy reads


Guide = Callable[[tuple[int, ...], Sequence[Step]], int | None]
"""From a node's actions and the latest steps to it, to the action most likely to be asked for next, if any.

It runs in a worker. It changes what a visit costs, and never what a visit finds.
"""


@dataclass(frozen=True)
class Exploration:
    """What all the work units of one explorer have in common."""

    identity: bytes
    environment: Environment
    query: SafetyQuery
    has_snapshots: bool


@dataclass(frozen=True)
class WorkUnit:
    nodes: list[Request]
    origins: dict[Request, Snapshot]
    guides: dict[Request, Guide]  # for the nodes that may get no snapshot
    most_ahead: int  # how many steps a guide may take


@dataclass(frozen=True)
class UnitResult:
    visits: dict[Request, Visit]
    foreseen: dict[Request, Visit]  # those that the guides led to
    snapshots: dict[Request, Snapshot]
    steps: int
    drew: bool  # whether a step advanced one of the simulator's own generators


class _Walker:
    """A worker's simulator, and the node whose state it holds."""

    def __init__(self, exploration: Exploration) -> None:
        self._exploration = exploration
        self._simulator = Simulator(adapter_for(exploration.environment))
        self._node: Request | None = None
        self._trail: list[Step] = []  # the steps to that node, since the last reset or restore
        self._steps, self._drew = 0, False
        self._has_snapshots = exploration.has_snapshots
        self._shared: list[bytes | None] | None = None
        if exploration.has_snapshots and self._simulator.adapter.is_stock:
            self._simulator.reset(0)  # a snapshot needs the static objects that a reset builds
        elif exploration.has_snapshots:
            first_episode(self._simulator)  # which fills its caches
            self._shared = shared_state(self._simulator)

    def visit(self, unit: WorkUnit) -> UnitResult:
        self._steps, self._globals = 0, GlobalGenerators()
        reached, fingerprints, taken, foreseen = [], [], {}, dict[Request, Visit]()
        for node in unit.nodes:
            reached.append(latest := self._walk_to(node, unit.origins))
            is_last = latest.terminated or len(node[1]) == self._exploration.query.horizon
            snapshot, fingerprint = (None, None) if is_last else self._capture(latest)
            fingerprints.append(fingerprint)
            if snapshot is not None:
                unit.origins[node] = taken[node] = snapshot
            elif node in unit.guides and not is_last:
                foreseen |= self._look_ahead(node, unit.guides[node], unit.most_ahead)
        self._globals.require_untouched(self._exploration.environment.id)
        if self._shared is not None and self._shared != shared_state(self._simulator):
            # It changed a global or a class attribute, which its trial missed: start again without snapshots.
            self._has_snapshots, self._shared, self._node = False, None, None
            return self.visit(unit)
        visits = dict(zip(unit.nodes, self._judged(unit.nodes, reached, fingerprints), strict=True))
        return UnitResult(visits, foreseen, taken, self._steps, self._drew)

    def _judged(
        self, nodes: list[Request], reached: list[Step], fingerprints: Sequence[bytes | None]
    ) -> list[Visit]:
        states = self._exploration.environment.states
        values = {state.name: np.array([step.state[state.name] for step in reached]) for state in states}
        depths = np.array([len(actions) for _, actions in nodes])
        terminated = np.array([step.terminated for step in reached])
        statuses = judge(self._exploration.query, values, depths, terminated).tolist()
        read = self._exploration.environment.policy_states
        return [
            Visit(
                step.observation,
                Status(status),
                step.terminated,
                fingerprint,
                {name: step.state[name] for name in read} or None,
            )
            for step, status, fingerprint in zip(reached, statuses, fingerprints, strict=True)
        ]

    def _look_ahead(self, node: Request, guide: Guide, most: int) -> dict[Request, Visit]:
        """Go on from a state that cannot be saved, since coming back to it means a replay."""
        found: dict[Request, Visit] = {}
        with suppress(ReinproofError):  # a step that fails will fail again if it is ever asked for
            (visit,) = self._judged([node], self._trail[-1:], [None])
            while len(found) < most and visit.status == Status.GOING_ON:
                if (action := guide(node[1], self._trail)) is None:
                    break
                node = node[0], (*node[1], action)
                (visit,) = self._judged([node], [self._walk_to(node, {})], [None])
                found[node] = visit
        return found

    def _walk_to(self, node: Request, snapshots: dict[Request, Snapshot]) -> Step:
        seed, actions = node
        here, self._node = self._node, None  # unknown, should a step fail
        is_ancestor = here and len(here[1]) < len(actions) and here == (seed, actions[: len(here[1])])
        depth = len(here[1]) if here and is_ancestor else -1
        for saved in range(len(actions) - 1, depth, -1) if self._has_snapshots else ():
            if (snapshot := snapshots.get((seed, actions[:saved]))) is not None:
                restore(self._simulator, snapshot)
                depth, self._trail = saved, []
                break
        if depth < 0:
            depth, self._trail = 0, [self._start(seed)]
        before = None if self._drew else held_generators(self._simulator)
        self._trail.extend(map(self._simulator.step, actions[depth:]))
        self._drew = self._drew or before != held_generators(self._simulator)
        self._node = node
        self._steps += len(actions) - depth
        return self._trail[-1]

    def _start(self, seed: int) -> Step:
        """A user's `reset` may forget an attribute, which would carry one path's events into the next."""
        if not self._simulator.adapter.is_stock:
            self._globals.require_untouched(self._exploration.environment.id)
            self._simulator.close()
            self._simulator = Simulator(self._simulator.adapter)
            self._globals = GlobalGenerators()  # a constructor may draw, as a torch module's does
        return self._simulator.reset(seed)

    def _capture(self, latest: Step) -> tuple[Snapshot, bytes] | tuple[None, None]:
        try:
            return capture(self._simulator, latest) if self._has_snapshots else (None, None)
        except HiddenStateError:  # it can appear late in an episode
            return None, None


def visit_unit(exploration: Exploration, unit: WorkUnit) -> UnitResult:
    walker = worker_state().cache.get("walker", exploration.identity, lambda: _Walker(exploration))
    return walker.visit(unit)
