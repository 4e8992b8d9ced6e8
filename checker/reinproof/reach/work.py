"""Hands roots to the workers. The work units, and so the proof, do not depend on their number."""

import uuid
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from reinproof.backend import Run
from reinproof.reach.exploration import Exploration, Landing, Plan, explore
from reinproof.reach.sets import Sets
from reinproof.reach.stepping import Stepper
from reinproof_spec.closed_loop import ClosedLoop
from reinproof_spec.executors import StoppedError, worker_state
from reinproof_spec.graph.matrices import weights_of
from reinproof_spec.graph.nodes import Affine

_MOST_SYMBOLS = 512
_PER_CELL = 2e-8  # nominal seconds
_UNITS_IN_A_ROUND = 8
_FEW_ROOTS, _SYMBOLS_FOR_FEW = 4, 192  # a small batch costs about the same with many symbols as with few


class Effort(NamedTuple):
    """What some explorations cost, in nominal seconds: a count of operations, which no clock affects."""

    explorations: list[Exploration]
    seconds: float


class _Unit(NamedTuple):
    name: str
    loop: ClosedLoop
    plan: Plan
    roots: Sets
    step: int
    are_cells: bool


class Dispatcher:
    def __init__(self, loop: ClosedLoop, run: Run) -> None:
        self.loop, self.run, self._name = loop, run, uuid.uuid4().hex
        self.steps = 0
        dynamics, nodes = loop.dynamics, loop.graph.nodes
        states, sensors = len(loop.starts), loop.graph.input_size
        growth = states + len(dynamics.disturbances) + (sensors + len(dynamics.actions) if loop.decode else 0)
        self.merges = min(growth + states, _MOST_SYMBOLS // 4)
        self._symbols = min(12 * states + 16, _MOST_SYMBOLS // 2) + self.merges
        weights = sum(
            weights_of(term).size for node in nodes if isinstance(node, Affine) for _, term in node.terms
        )
        operations = sum(len(it.instructions) for it in (dynamics.step, dynamics.observe, loop.requirement))
        self._per_set = 1e-9 * (
            40 * sum(node.size for node in nodes) + 0.05 * (sensors + 6) * weights + 120 * operations
        )
        self._per_batch = 1e-6 * (100 * len(nodes) + 20 * operations)

        self.survey_seconds = 100 * self._per_batch

    def plan(
        self, radius: float, most_steps: int, landing: Landing | None = None, thoroughness: int = 1
    ) -> Plan:
        return Plan(
            radius, min(self._symbols * thoroughness, _MOST_SYMBOLS), self.merges, most_steps, landing
        )

    def explore(
        self, plan: Plan, roots: Sets, step: int, sizes: tuple[int, int], *, are_cells: bool
    ) -> Effort:
        """`sizes` are the least and the most roots in a work unit. A stopped run raises StoppedError."""
        if roots.count <= _FEW_ROOTS and self.loop.decode:
            plan = replace(plan, symbols=max(plan.symbols, _SYMBOLS_FOR_FEW))
        size = int(np.clip(-(-roots.count // _UNITS_IN_A_ROUND), *sizes))
        units = (
            _Unit(self._name, self.loop, plan, roots.take(part), step, are_cells)
            for part in np.array_split(np.arange(roots.count), -(-roots.count // size))
        )
        explorations = []
        try:
            for exploration in self.run.workers.map(_work, units, self.run.should_stop):
                explorations.append(exploration)
                if are_cells and not exploration.is_proved.all():
                    break
        except StoppedError:
            if are_cells or not explorations:  # otherwise the first pieces still add to the proved share
                raise
        self.steps += sum(it.steps for it in explorations)
        costs = (
            it.steps * self._per_set + it.batches * self._per_batch + it.cells * _PER_CELL
            for it in explorations
        )
        return Effort(explorations, sum(costs))


def _work(unit: _Unit) -> Exploration:
    stepper = worker_state().cache.get("reach", unit.name, lambda: Stepper(unit.loop))
    return explore(stepper, unit.plan, unit.roots, unit.step, are_cells=unit.are_cells)
