"""The explorer's work unit: reach some nodes in a worker, each from the nearest state at hand."""

import time
from dataclasses import dataclass

import numpy as np

from reinproof_spec.arrays import Array
from reinproof_spec.language.evaluate import holds
from reinproof_spec.language.spec import Environment, Expression
from reinproof_spec.simulators.simulator import Step, open_simulator
from reinproof_spec.simulators.snapshots import HiddenStateError, Snapshot, capture, restore

Request = tuple[int, tuple[int, ...]]
"""A seed, and the actions taken since its reset."""


@dataclass(frozen=True, slots=True)
class Visit:
    """Equal fingerprints, unless None, mean equal observations and equal full states, generator included."""

    observation: Array
    unsafe: bool
    terminated: bool
    fingerprint: bytes | None


@dataclass(frozen=True)
class Tree:
    identity: bytes
    environment: Environment
    unsafe: Expression
    has_snapshots: bool


@dataclass(frozen=True)
class Outcome:
    visits: list[Visit]
    snapshots: dict[Request, Snapshot]
    steps: int
    seconds: float


class _Walker:
    """A worker's simulator, and the node at which it stands."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.simulator = open_simulator(tree.environment)
        self.simulator.reset(0)  # a snapshot needs the scenery that a reset builds
        self.node: Request | None = None
        self.steps = 0

    def walk_to(self, node: Request, snapshots: dict[Request, Snapshot]) -> Step:
        seed, actions = node
        here, self.node = self.node, None  # unknown, should a step fail
        for depth in reversed(range(len(actions))):
            ancestor = (seed, actions[:depth])
            if ancestor == here:
                break
            if ancestor in snapshots:
                restore(self.simulator, snapshots[ancestor])
                break
        else:
            depth, latest = 0, self.simulator.reset(seed)
        for action in actions[depth:]:
            latest = self.simulator.step(action)
        self.node = node
        self.steps += len(actions) - depth
        return latest


_walker: _Walker | None = None


def visit_all(tree: Tree, nodes: list[Request], origins: dict[Request, Snapshot]) -> Outcome:
    global _walker
    if _walker is None or _walker.tree.identity != tree.identity:
        _walker = _Walker(tree)
    walker, started = _walker, time.perf_counter()
    walker.steps = 0
    reached, fingerprints, taken = [], [], {}
    for node in nodes:
        reached.append(latest := walker.walk_to(node, origins))
        snapshot, fingerprint = _capture(walker, latest)
        fingerprints.append(fingerprint)
        if snapshot is not None:
            origins[node] = taken[node] = snapshot
    state = {s.name: np.array([step.state[s.name] for step in reached]) for s in tree.environment.states}
    visits = [
        Visit(step.observation, bool(is_unsafe), step.terminated, fingerprint)
        for step, is_unsafe, fingerprint in zip(
            reached, holds(tree.unsafe, state, len(nodes)), fingerprints, strict=True
        )
    ]
    return Outcome(visits, taken, walker.steps, time.perf_counter() - started)


def _capture(walker: _Walker, latest: Step) -> tuple[Snapshot, bytes] | tuple[None, None]:
    try:
        return capture(walker.simulator, latest) if walker.tree.has_snapshots else (None, None)
    except HiddenStateError:  # it can appear late in an episode
        return None, None
