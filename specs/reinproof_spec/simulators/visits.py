"""The explorer's work unit: visit some nodes in a worker, each from its nearest saved ancestor."""

from dataclasses import dataclass

import numpy as np

from reinproof_spec.arrays import Array, States
from reinproof_spec.executors import worker_state
from reinproof_spec.language.spec import Environment, SafetyQuery
from reinproof_spec.language.status import Status, judge
from reinproof_spec.simulators.adapters import AdapterFactory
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


@dataclass(frozen=True)
class Exploration:
    """What all the work units of one explorer have in common."""

    identity: bytes
    environment: Environment
    query: SafetyQuery
    has_snapshots: bool
    adapt: AdapterFactory


@dataclass(frozen=True)
class WorkUnit:
    nodes: list[Request]
    origins: dict[Request, Snapshot]


@dataclass(frozen=True)
class UnitResult:
    visits: dict[Request, Visit]
    snapshots: dict[Request, Snapshot]
    steps: int
    drew: bool  # whether a step advanced one of the simulator's own generators


class _Walker:
    """A worker's simulator, and the node whose state it holds."""

    def __init__(self, exploration: Exploration) -> None:
        self._exploration = exploration
        self._simulator = Simulator(exploration.adapt(exploration.environment))
        self._node: Request | None = None
        self._steps, self._drew = 0, False
        self._has_snapshots = exploration.has_snapshots
        self._shared: list[bytes | None] | None = None
        if exploration.has_snapshots and self._simulator.adapter.is_stock:
            self._simulator.reset(0)  # a snapshot needs the static objects that a reset builds
        elif exploration.has_snapshots:
            first_episode(self._simulator)  # which fills its caches
            self._shared = shared_state(self._simulator)

    def visit(self, nodes: list[Request], origins: dict[Request, Snapshot]) -> UnitResult:
        self._steps, self._globals = 0, GlobalGenerators()
        reached, fingerprints, taken = [], [], {}
        for node in nodes:
            reached.append(latest := self._walk_to(node, origins))
            snapshot, fingerprint = self._capture(latest)
            fingerprints.append(fingerprint)
            if snapshot is not None:
                origins[node] = taken[node] = snapshot
        self._globals.require_untouched(self._exploration.environment.id)
        if self._shared is not None and self._shared != shared_state(self._simulator):
            # It changed a global or a class attribute, which its trial missed: start again without snapshots.
            self._has_snapshots, self._shared, self._node = False, None, None
            return self.visit(nodes, {})
        states = self._exploration.environment.states
        values = {state.name: np.array([step.state[state.name] for step in reached]) for state in states}
        depths = np.array([len(actions) for _, actions in nodes])
        terminated = np.array([step.terminated for step in reached])
        statuses = judge(self._exploration.query, values, depths, terminated).tolist()
        read = self._exploration.environment.policy_states
        visits = {
            node: Visit(
                step.observation,
                Status(status),
                step.terminated,
                fingerprint,
                {name: step.state[name] for name in read} or None,
            )
            for node, step, status, fingerprint in zip(nodes, reached, statuses, fingerprints, strict=True)
        }
        return UnitResult(visits, taken, self._steps, self._drew)

    def _walk_to(self, node: Request, snapshots: dict[Request, Snapshot]) -> Step:
        seed, actions = node
        here, self._node = self._node, None  # unknown, should a step fail
        for depth in reversed(range(len(actions))):
            ancestor = (seed, actions[:depth])
            if ancestor == here:
                break
            if self._has_snapshots and ancestor in snapshots:
                restore(self._simulator, snapshots[ancestor])
                break
        else:
            depth, latest = 0, self._start(seed)
        before = None if self._drew else held_generators(self._simulator)
        for action in actions[depth:]:
            latest = self._simulator.step(action)
        self._drew = self._drew or before != held_generators(self._simulator)
        self._node = node
        self._steps += len(actions) - depth
        return latest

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
    return walker.visit(unit.nodes, unit.origins)
