"""Branch and bound on all cores, with the same trees for any number of them.

The work is cut into tasks, each a batch of open subdomains to grow for a few steps. Tasks are made, and their
results absorbed, in one fixed order. Only where a task runs depends on the workers and on timing.
"""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import dataclass, replace
from uuid import UUID, uuid4

import torch
from torch import Tensor

from reinproof.backend import Run
from reinproof.bounds import Network, Property, Region
from reinproof.bounds.branching import MAX_OPEN_BYTES, Forest
from reinproof.bounds.subdomains import Brancher, Subdomains
from reinproof.devices import on_one_thread
from reinproof.network.attack import is_excluded, sample_and_descend
from reinproof.network.choice import BrancherKind, choose_brancher
from reinproof_spec.executors import wait_for, worker_state
from reinproof_spec.graph.nodes import Graph

OPENING_SUBDOMAINS = 64
STEPS_IN_A_TASK = 6
TASKS_AHEAD = 32  # the most that are made before the first of them is absorbed
# A worker takes seconds to import torch, so a search that ends within this many tasks starts none.
TASKS_BEFORE_WORKERS = 4
# After this many, an input that no bound excludes ends its property's search, even if it is no witness.
TASKS_BEFORE_NEAR_TIES = 8
_SAMPLES_FOR_A_SUBDOMAIN = 4  # that a task has bounded
_NUMBERS_IN_A_TASK = 2**24


@dataclass
class _Task:
    number: int
    subdomains: Subdomains
    brancher: Brancher
    result: Future[Forest] | None = None  # None until it has been started


class TreeSearch:
    """The search of a batch of properties. A later `run` goes on from where an earlier one stopped.

    `opener` is the same network, for the first few subdomains.
    """

    def __init__(self, network: Network, opener: Network, prop: Property, run: Run) -> None:
        self._run, self._key = run, uuid4()
        self._kind = choose_brancher(network, prop)
        self._brancher, self._opener = self._kind(network, prop), self._kind(opener, prop)
        self.forest = Forest(self._brancher)
        self._tasks: deque[_Task] = deque()
        self._made = 0
        for owner in self.forest.owners.split(self._brancher.batch_size):
            self.forest.plant(self._opener, owner)

    def run(self, subdomains: int) -> Iterator[tuple[int, Tensor]]:
        """Grow each tree up to this size, and yield each candidate with its property's position."""
        forest = self.forest
        forest.stack, forest.waiting = forest.stack + forest.waiting, []
        try:
            while True:
                while forest.candidates:
                    yield (owner := min(forest.candidates)), forest.candidates.pop(owner)
                if not forest.has_room or self._run.should_stop():
                    return
                self._make_tasks(forest.needed > subdomains)
                if not self._tasks:
                    return
                forest.absorb(self._first_result())
                self._tasks.popleft()
        finally:
            for task in self._tasks:
                if task.result and task.result.cancel():
                    task.result = None

    def _make_tasks(self, is_over_budget: Tensor) -> None:
        """Part of a batch waits for other tasks to fill it. As memory fills, the search gets narrower."""
        forest = self.forest
        ahead = 1 + TASKS_AHEAD * (MAX_OPEN_BYTES - 2 * forest.open_bytes) / MAX_OPEN_BYTES
        while not self._tasks or (
            len(self._tasks) < ahead and 2 * sum(map(len, forest.stack)) >= forest.batch_size
        ):
            if not (subdomains := forest.take()):
                return
            if (waits := is_over_budget[subdomains.owner]).any():
                forest.waiting.append(subdomains[waits])
                forest.stack.append(subdomains[~waits])
            else:
                self._made += 1
                is_opening = not self._tasks and forest.spent.sum() < OPENING_SUBDOMAINS
                self._tasks.append(
                    _Task(self._made, subdomains, self._opener if is_opening else self._brancher)
                )

    def _first_result(self) -> Forest:
        """This process works too, on the first task that no worker has."""
        first = self._tasks[0]
        while not (first.result and first.result.done()):
            if not (own := next((task for task in self._tasks if task.result is None), None)):
                break
            own.result = Future()
            self._hand_out()
            own.result.set_result(_explore(own.brancher, own.number, own.subdomains))
        assert first.result
        return wait_for(first.result, self._run.should_stop)

    def _hand_out(self) -> None:
        workers, graph = self._run.workers, self._brancher.network.graph
        if graph is None or self._run.device != "cpu":
            return
        problem = graph, self._key, self._kind, self._brancher.prop
        warm_ups: list[Future[None]] = workers.cache.get("branching", None, list)
        if not warm_ups and self._made > TASKS_BEFORE_WORKERS:
            warm_ups += [workers.submit(_warm_up, *problem) for _ in range(workers.count - 1)]
        # Two tasks for each worker, so that it has one to go on with while this process is busy.
        room = 2 * sum(it.done() for it in warm_ups)
        room -= sum(not task.result.done() for task in self._tasks if task.result) - 1
        for task in [task for task in self._tasks if task.result is None][: max(room, 0)]:
            task.result = workers.submit(_explore_in_worker, *problem, task.number, task.subdomains)


def _explore(brancher: Brancher, number: int, subdomains: Subdomains) -> Forest:
    """Grow the subdomains, until too few are left to fill a batch. Then attack those that are still open."""
    forest = Forest(brancher, number * _NUMBERS_IN_A_TASK)
    forest.grow(brancher, subdomains)
    for _ in range(STEPS_IN_A_TASK - 1):
        if 4 * sum(map(len, forest.stack)) < len(subdomains) or not (batch := forest.take()):
            break
        forest.grow(brancher, batch)
    if (spent := int(forest.spent.sum())) >= brancher.batch_size and (survivors := forest.take()):
        forest.stack.append(survivors)
        owner, inputs = _attack(brancher, survivors, _SAMPLES_FOR_A_SUBDOMAIN * spent, number)
        forest.try_inputs(brancher, owner, inputs)
        if number > TASKS_BEFORE_NEAR_TIES:
            is_tied = ~is_excluded(brancher.network, brancher.prop[owner], inputs)
            forest.add_candidates(owner[is_tied], inputs[is_tied])
    return forest


def _attack(brancher: Brancher, survivors: Subdomains, samples: int, seed: int) -> tuple[Tensor, Tensor]:
    """Return promising inputs, and their properties' positions."""
    prop, size = brancher.prop, brancher.network.input_size
    # A deep search stays long in one corner, so half of the samples are from the whole regions.
    owner, whole = survivors.owner.repeat(2), prop.region[survivors.owner]
    boxes = Region(
        torch.cat([survivors.lower[:, :size], whole.lower]),
        torch.cat([survivors.upper[:, :size], whole.upper]),
    )
    places, inputs = sample_and_descend(brancher.network, replace(prop[owner], region=boxes), samples, seed)
    return owner[places], inputs


def _brancher_in_worker(graph: Graph, key: UUID, kind: BrancherKind, prop: Property) -> Brancher:
    return kind(worker_state().cache.get("network", key, lambda: Network.from_graph(graph)), prop)


@on_one_thread()
def _warm_up(graph: Graph, key: UUID, kind: BrancherKind, prop: Property) -> None:
    brancher = _brancher_in_worker(graph, key, kind, prop)
    Forest(brancher).plant(brancher, torch.zeros(1, dtype=torch.long))


@on_one_thread()
def _explore_in_worker(
    graph: Graph, key: UUID, kind: BrancherKind, prop: Property, number: int, subdomains: Subdomains
) -> Forest:
    return _explore(_brancher_in_worker(graph, key, kind, prop), number, subdomains)
