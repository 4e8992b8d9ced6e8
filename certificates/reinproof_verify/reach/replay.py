"""Recomputes the set of every node of a proof, and reports what it finds there. It judges nothing."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from reinproof_spec.arrays import Array, Booleans, Floats, Integers
from reinproof_spec.closed_loop import ClosedLoop
from reinproof_spec.executors import Executor
from reinproof_spec.limits import MAX_WAITING_NUMBERS
from reinproof_verify.reach.cells import Grid
from reinproof_verify.reach.evidence import Proof
from reinproof_verify.reach.forms import interval
from reinproof_verify.reach.programs import NO_CASE, Interpreter
from reinproof_verify.reach.sets import Sets, join
from reinproof_verify.reach.step import Stepper, symbols_of_a_step
from reinproof_verify.reach.trees import CASES, COVERED, END, LEAVE, MERGE, RENEW, STEP, Forest

_LAST_STEP = 2.0**61
_NODES_IN_A_TASK = 2**12, 2**19  # the least and the most
_NUMBERS_IN_A_FORM = 2**15
_NUMBERS_AT_ONCE = 2**23


class Boxes(NamedTuple):
    """The boxes around some of a proof's sets. In the tree of a lasting cell, `steps` is the earliest."""

    kinds: Array
    is_judged: Booleans  # if not, the set may hold unsafe states that no run reaches
    steps: Integers
    low: Floats  # [boxes, coordinates]
    high: Floats


@dataclass(frozen=True, eq=False)
class Findings:
    """By node. Each is false until it has been computed, and stays false where it does not apply."""

    is_finite: Booleans
    is_safe: Booleans  # `violated` is certainly false
    is_decidable: Booleans  # `ended` is defined
    has_ended: Booleans
    fits: Booleans
    excludes: Booleans
    is_small: Booleans
    is_covered: Booleans


class Replayed(NamedTuple):
    findings: Findings | None  # None if too many sets had to wait at once
    boxes: list[Boxes]


def replay_proof(
    loop: ClosedLoop, proof: Proof, workers: Executor, boxes: int
) -> Iterator[tuple[Forest, Replayed]]:
    """Each part of the proof with its findings. Together they sample about `boxes` of the sets."""
    total, sent = proof.trees.nodes, deque[Forest]()
    nodes = int(np.clip(-(-total // workers.count), *_NODES_IN_A_TASK))

    def forests() -> Iterator[Forest]:
        for forest in proof.trees.forests(nodes):
            sent.append(forest)
            yield forest

    # One task is done sooner here than a worker could start.
    spread = workers.map if nodes < total else map
    for replayed in spread(
        partial(_replay, loop, proof.radius, proof.grid, boxes / max(total, 1)), forests()
    ):
        yield sent.popleft(), replayed


def reachable_boxes(loop: ClosedLoop, proof: Proof, workers: Executor, count: int) -> Iterator[Boxes]:
    """A sample of about `count` of the sets, for a drawing. It checks none of them."""
    for _, replayed in replay_proof(loop, proof, workers, count):
        yield from replayed.boxes


def _replay(loop: ClosedLoop, radius: float, grid: Grid | None, share: float, forest: Forest) -> Replayed:
    with np.errstate(all="ignore"):
        return _Walk(loop, radius, grid, share, forest).run()


class _Batch(NamedTuple):
    nodes: Integers
    sets: Sets
    cases: Array  # [conditions, batch]

    def take(self, which: Integers) -> _Batch:
        return _Batch(self.nodes[which], self.sets.take(which), self.cases[:, which])


class _Walk:
    """Walks many trees at once. A set waits at a `step` node for the others, so that batches are large."""

    def __init__(
        self, loop: ClosedLoop, radius: float, grid: Grid | None, share: float, forest: Forest
    ) -> None:
        self._loop, self._grid, self._forest = loop, grid, forest
        self._stepper, self._requirement = Stepper(loop, radius), Interpreter(loop.requirement)
        self._found = Findings(*np.zeros((8, len(forest.kinds)), bool))
        self._is_sampled = np.random.default_rng(forest.first).random(len(forest.kinds)) < share
        self._is_sampled[0] = True
        self._boxes: list[Boxes] = []
        self._rules: dict[int, Callable[[_Batch], list[_Batch]]] = {
            LEAVE: lambda _: [],
            RENEW: self._renew,
            MERGE: self._merge,
            CASES: self._cases,
            END: self._end,
            COVERED: self._covered,
            STEP: self._step,
        }

    def run(self) -> Replayed:
        for roots in self._roots():
            waiting = [roots]
            while waiting:
                if sum(each.sets.G.size + each.cases.size for each in waiting) > MAX_WAITING_NUMBERS:
                    return Replayed(None, [])
                batch = waiting.pop()
                if len(batch.nodes) > self._room(batch.sets.symbols):
                    waiting += map(batch.take, np.array_split(np.arange(len(batch.nodes)), 2))
                elif parts := self._advance(batch):
                    waiting.append(self._joined(parts))
        return Replayed(self._found, self._boxes)

    def _room(self, symbols: int) -> int:
        """How many sets to take at once: few enough for the processor's cache, and for memory."""
        numbers = (
            symbols + symbols_of_a_step(self._loop) + len(self._loop.sensor_scale) + len(self._loop.starts)
        )
        held = self._stepper.most_held + self._requirement.most_held + len(self._stepper.move.conditions)
        held += (self._loop.dynamics.action_count or 0) ** 2
        return max(min(_NUMBERS_IN_A_FORM, _NUMBERS_AT_ONCE // held) // numbers, 1)

    def _roots(self) -> Iterator[_Batch]:
        forest, count = self._forest, self._room(len(self._loop.starts))
        for at in range(0, len(forest.starts), count):
            roots, nodes = forest.roots[at : at + count], forest.starts[at : at + count]
            sets = [Sets.of_boxes(roots.low.T, roots.high.T)]
            sets += [self._grid.sets(roots.cells)] if self._grid else []
            yield self._without_cases(nodes, join(sets, len(self._loop.starts)))

    def _without_cases(self, nodes: Integers, sets: Sets) -> _Batch:
        return _Batch(
            nodes, sets, np.full((len(self._stepper.move.conditions), len(nodes)), NO_CASE, np.int8)
        )

    def _advance(self, batch: _Batch) -> list[_Batch]:
        """Apply the rule of one kind of node: the first kind that occurs in the batch."""
        kinds = self._forest.kinds[batch.nodes]
        kind = next(kind for kind in self._rules if kind in kinds)
        if (kinds == kind).all():
            return self._rules[kind](batch)
        chosen, others = (batch.take(np.flatnonzero(mask)) for mask in (kinds == kind, kinds != kind))
        return [*self._rules[kind](chosen), others]

    def _joined(self, parts: Sequence[_Batch]) -> _Batch:
        nodes, sets, cases = zip(*parts, strict=True)
        joined = np.concatenate(nodes)
        return _Batch(joined, join(sets, self._forest.symbols[joined].max()), np.concatenate(cases, axis=1))

    def _renew(self, batch: _Batch) -> list[_Batch]:
        return [_Batch(self._forest.first_child[batch.nodes], batch.sets.renewed(), batch.cases)]

    def _merge(self, batch: _Batch) -> list[_Batch]:
        (nodes, sets, cases), forest = batch, self._forest
        dropped, partners = forest.merges[forest.rows[nodes]].T + (sets.symbols - forest.symbols[nodes])
        return [_Batch(forest.first_child[nodes], sets.merged(dropped, partners), cases)]

    def _cases(self, batch: _Batch) -> list[_Batch]:
        (nodes, sets, cases), forest = batch, self._forest
        children = [_Batch(forest.first_child[nodes] + value, sets, cases.copy()) for value in (0, 1)]
        for value, child in enumerate(children):
            child.cases[forest.conditions[forest.rows[nodes]], np.arange(len(nodes))] = value
        return children

    def _end(self, batch: _Batch) -> list[_Batch]:
        self._judge(batch.nodes, batch.sets)
        return []

    def _covered(self, batch: _Batch) -> list[_Batch]:
        nodes, sets, _ = batch
        self._measure(nodes, sets)
        found = self._grid.covers(sets, self._forest.steps[nodes]) if self._grid else (True, False)
        self._found.is_small[nodes], self._found.is_covered[nodes] = found
        return [batch._replace(nodes=self._forest.first_child[nodes])] if self._forest.roots.overlap else []

    def _step(self, batch: _Batch) -> list[_Batch]:
        (nodes, sets, cases), forest = batch, self._forest
        self._judge(nodes, sets)
        step = self._stepper.step(sets, forest.actions[forest.rows[nodes]], cases)
        self._found.fits[nodes], self._found.excludes[nodes] = step.fits, step.excluded
        counts = forest.children[nodes]
        shifts = np.repeat(forest.first_child[nodes] - (np.cumsum(counts) - counts), counts)
        return [self._without_cases(shifts + np.arange(len(shifts)), step.successors)]

    def _judge(self, nodes: Integers, sets: Sets) -> None:
        self._measure(nodes, sets)
        forest, found = self._forest, self._found
        if not forest.is_judged[nodes].any():
            return
        steps = forest.steps[nodes].astype(np.float64)
        lasts = forest.in_cell[nodes] & bool(self._grid and self._grid.lasting)
        time = interval(steps, np.where(lasts, _LAST_STEP, steps))
        violated, ended = self._requirement.run([*sets.forms(), time])
        found.is_safe[nodes], found.has_ended[nodes] = violated.hi == 0, ended.lo == 1
        found.is_decidable[nodes] = ~np.isnan(ended.lo + ended.hi)

    def _measure(self, nodes: Integers, sets: Sets) -> None:
        radius = sets.radius
        self._found.is_finite[nodes] = np.isfinite(np.abs(sets.c) + radius).all(axis=0)
        if (is_sampled := self._is_sampled[nodes]).any():
            low, high = (np.clip(end, sets.c - radius, sets.c + radius).T for end in (sets.lo, sets.hi))
            forest = self._forest
            parts: list[Array] = [
                forest.kinds[nodes],
                forest.is_judged[nodes],
                forest.steps[nodes],
                low,
                high,
            ]
            self._boxes.append(Boxes(*(part[is_sampled] for part in parts)))
