"""The simulator's states that have been reached so far, from each start. Every edge is stepped at most once.

Only inner nodes are kept: those whose run has neither failed nor finished.
Edge `n * actions + a` is action `a` at node `n`. Two paths from one start share a node if they have the same
length, the same simulator state and the same policy input, and so the same future.

The forest owns everything that is kept by node or by edge, including each search's `EdgeTable`. It extends
them all when it adds nodes, so no search ever sees a table that is out of date.
"""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import Future
from itertools import compress
from typing import NamedTuple

import numpy as np

from reinproof.backend import Run
from reinproof.search.edge_table import EdgeTable
from reinproof.search.growth import appended
from reinproof.search.protocols import ActionBounder, Stepper, Trajectory
from reinproof.search.settings import SearchSettings
from reinproof_spec.arrays import Array, Floats, Integers, States
from reinproof_spec.errors import InputError
from reinproof_spec.executors import StoppedError, wait_for
from reinproof_spec.frame_stack import FrameStack
from reinproof_spec.language.status import Status
from reinproof_spec.simulators import Request, Visit

# Where an edge or a start leads, if not to a node. UNSAFE stands for every kind of failure.
UNSTEPPED, ENDED, UNSAFE = -1, -2, -3

_INPUT_NUMBERS_AT_ONCE = 2**17
_LARGEST_KEPT_INPUT = 256  # numbers. A larger one is put together from its frames each time
_KEPT_ACTIONS = 2**21  # in the requests of the newest nodes


class StepBatch(NamedTuple):
    """Steps that the workers are taking."""

    edges: Integers
    requests: list[Request]
    future: Future[list[Visit]]


class Forest:
    def __init__(
        self,
        stepper: Stepper,
        bounder: ActionBounder,
        frame_stack: FrameStack,
        seeds: Sequence[int],
        horizon: int,
        run: Run,
        settings: SearchSettings,
    ) -> None:
        self.seeds, self.horizon, self.actions, self.run = seeds, horizon, frame_stack.action_count, run
        self.steps = 0
        self.roots = np.full(len(seeds), UNSTEPPED)
        self.depth = np.empty(0, np.int64)  # by node
        self.child = np.empty(0, np.int64)  # by edge
        self.gap = np.empty(0)  # by edge: how far its action's score is below the best, with no attack
        self.observations: list[Array] = []  # by node
        self._states: list[States] = []  # by node: those that the policy reads
        self.failures: dict[int, Status] = {}  # by edge, for those that lead to UNSAFE
        self._stepper, self._bounder = stepper, bounder
        self._frame_stack, self._settings = frame_stack, settings
        self._tables: list[EdgeTable] = []
        self._start = np.empty(0, np.int64)  # by node
        self._first_edge: list[int] = []  # into each node; -1 for a root
        self._merged_edges: dict[int, list[int]] = defaultdict(list)
        self._nodes_by_state: dict[tuple[int, int, bytes], int] = {}  # by start, depth and fingerprint
        self._kept_inputs = np.empty(0)  # by node, if they are small
        self._newest: dict[int, Request] = {}
        self._add_roots()

    def __len__(self) -> int:
        return len(self.depth)

    @property
    def room(self) -> int:
        """How many more steps are sure to fit within the limits on size."""
        observed_bytes = self.observations[0].nbytes if self.observations else 1
        most_nodes = self._settings.max_observed_bytes // observed_bytes
        return min(self._settings.max_nodes // 2 - self.steps, most_nodes - len(self))

    @property
    def is_full(self) -> bool:
        return self.room <= 0 or self._bounder.is_full

    def new_table(self) -> EdgeTable:
        """A table for one search, which covers every node from now on."""
        table = EdgeTable()
        table.extend(self.gap.reshape(-1, self.actions))
        self._tables.append(table)
        return table

    def start_of(self, edges: Integers) -> Integers:
        return self._start[edges // self.actions]

    def edges_into(self, node: int) -> Integers:
        first = self._first_edge[node]
        return np.array([] if first < 0 else [first, *self._merged_edges.get(node, ())], np.int64)

    def inputs(self, nodes: Integers) -> Floats:
        """The policy's input at each node, with no attack."""
        if len(self._kept_inputs) == len(self):
            return self._kept_inputs[nodes]
        return np.stack([self._input_at(node) for node in nodes.tolist()])

    def trajectory(self, path: Integers) -> Trajectory:
        nodes, actions = np.divmod(path, self.actions)
        return Trajectory(
            actions,
            [self.observations[node] for node in nodes],
            self.inputs(nodes),
            [self._states[node] for node in nodes],
        )

    def path_of(self, start: int, actions: Sequence[int]) -> Integers:
        """The edges that these actions take from a start. All but the last must lead to nodes."""
        path, node = [], self.roots[start]
        for action in actions:
            path.append(node * self.actions + action)
            node = self.child[path[-1]]
        return np.array(path, np.int64)

    def layers(self, edges: Integers) -> list[Integers]:
        """The edges, grouped by depth from the roots down."""
        depths = self.depth[edges // self.actions]
        return np.split(edges[depths.argsort(kind="stable")], np.cumsum(np.bincount(depths))[:-1])

    def chunks(self, count: int) -> list[slice]:
        """Slices of `count` nodes, each small enough to bound at once and to stop soon after."""
        if not count:
            return []
        size = self.observations[0].size * self._frame_stack.frames
        width = min(max(_INPUT_NUMBERS_AT_ONCE // size, 4), 512)
        return [slice(first, first + width) for first in range(0, count, width)]

    def submit(self, edges: Integers) -> StepBatch:
        requests = [self._request(edge) for edge in edges.tolist()]
        return StepBatch(edges, requests, self._stepper.submit(requests))

    def collect(self, batch: StepBatch) -> bool:
        """Wait for a batch and add its states. Returns False, and adds nothing, if the run stops first."""
        visits = self._wait(batch.future)
        if visits is None:
            return False
        self.steps += len(visits)
        starts, depths = self.start_of(batch.edges), self.depth[batch.edges // self.actions] + 1
        children = np.array(
            [*map(self._classify, batch.edges.tolist(), visits, starts.tolist(), depths.tolist())], np.int64
        )
        self.child[batch.edges] = children
        # New nodes are numbered in order, so a merged edge never raises the greatest number so far.
        new = children > np.maximum.accumulate(np.append(len(self) - 1, children[:-1]))
        if len(self._newest) * self.horizon > _KEPT_ACTIONS:
            self._newest.clear()
        self._newest.update(zip(children[new].tolist(), compress(batch.requests, new.tolist()), strict=True))
        self._extend(starts[new], depths[new])
        parents = np.unique(batch.edges // self.actions)
        exhausted = parents[(self.child.reshape(-1, self.actions)[parents] != UNSTEPPED).all(1)]
        dead_ends = list(compress(batch.requests, (~new).tolist()))
        self._stepper.forget(dead_ends + [self._request_for(node) for node in exhausted.tolist()])
        self.run.progress("simulator steps", self.steps, None)
        return True

    def step(self, edges: Integers) -> Integers:
        """Where each edge leads. It is still UNSTEPPED only if the run is stopped or the forest is full."""
        new = np.unique(edges[self.child[edges] == UNSTEPPED])
        if len(new) and not self.is_full:
            self.collect(self.submit(new))
        return self.child[edges]

    def _add_roots(self) -> None:
        visits = self._wait(self._stepper.submit([(seed, ()) for seed in self.seeds]))
        for start, visit in enumerate(visits or ()):
            if visit.status == Status.DONE:
                raise InputError(
                    f"the goal holds at the start, from seed {self.seeds[start]}, so that run tests nothing: "
                    "narrow the goal, or add a condition such as (>= step 1)"
                )
            self.roots[start] = UNSAFE if visit.status.is_failure else self._add_node(-1, visit)
        starts = np.flatnonzero(self.roots >= 0)
        self._extend(starts, np.zeros_like(starts))

    def _wait(self, future: Future[list[Visit]]) -> list[Visit] | None:
        try:
            return wait_for(future, self.run.should_stop)
        except StoppedError:
            return None

    def _classify(self, edge: int, visit: Visit, start: int, depth: int) -> int:
        """Where an edge leads: UNSAFE, ENDED, an equal node that is already known, or a new one."""
        if visit.status.is_failure:
            self.failures[edge] = visit.status
            return UNSAFE
        if visit.status == Status.DONE:
            return ENDED
        if visit.fingerprint is not None:
            key = (start, depth, visit.fingerprint)
            if key in self._nodes_by_state:  # the policy may still remember the two paths differently
                remembered = self._input(edge, visit.observation, visit.states).tobytes()
                if self._input_at(self._nodes_by_state[key]).tobytes() != remembered:
                    key = (start, depth, hashlib.sha256(visit.fingerprint + remembered).digest())
            node = self._nodes_by_state.setdefault(key, len(self.observations))
            if node < len(self.observations):
                self._merged_edges[node].append(edge)
                return node
        return self._add_node(edge, visit)

    def _add_node(self, edge: int, visit: Visit) -> int:
        self._first_edge.append(edge)
        self.observations.append(visit.observation)
        self._states.append(visit.states)
        return len(self.observations) - 1

    def _extend(self, starts: Integers, depths: Integers) -> None:
        """Extend every array and table over the nodes that were just added."""
        nodes = len(self) + np.arange(len(starts))
        self._start, self.depth = appended(self._start, starts), appended(self.depth, depths)
        self.child = appended(self.child, np.full(len(starts) * self.actions, UNSTEPPED))
        for part in self.chunks(len(nodes)):
            inputs = self.inputs(nodes[part])
            if inputs.shape[1] <= _LARGEST_KEPT_INPUT:
                self._kept_inputs = appended(self._kept_inputs, inputs)
            gaps = self._bounder.gaps(inputs)
            self.gap = appended(self.gap, gaps.ravel())
            for table in self._tables:
                table.extend(gaps)

    def _edges_to(self, edge: int, most: int) -> list[int]:
        """The last edges of the first path that was found to end in `edge`."""
        edges: list[int] = []
        while edge >= 0 and len(edges) < most:
            edges.append(edge)
            edge = self._first_edge[edge // self.actions]
        return edges[::-1]

    def _input_at(self, node: int) -> Floats:
        return self._input(self._first_edge[node], self.observations[node], self._states[node])

    def _input(self, edge: int, observation: Array, states: States) -> Floats:
        edges = self._edges_to(edge, self._frame_stack.frames)
        nodes = [earlier // self.actions for earlier in edges]
        return self._frame_stack.inputs(
            [*(self.observations[node] for node in nodes), observation],
            [earlier % self.actions for earlier in edges],
            [*(self._states[node] for node in nodes), states],
        )

    def _request_for(self, node: int) -> Request:
        if node in self._newest:
            return self._newest[node]
        edges = self._edges_to(self._first_edge[node], self.horizon)
        return self.seeds[self._start[node]], tuple(edge % self.actions for edge in edges)

    def _request(self, edge: int) -> Request:
        seed, actions = self._request_for(edge // self.actions)
        return seed, (*actions, edge % self.actions)
