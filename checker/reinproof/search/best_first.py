"""Best-first search for the largest radius at which no path reaches an unsafe state.

Theorem. Suppose that an oracle has excluded each edge e at radius `low[e]`. Call the greatest `low` along a
path its cost. At a radius no greater than the least cost of a path that ends in an unsafe state or an
unopened edge, every such path has an excluded edge, so the start is safe. `proved` returns that least
cost, and it holds at any moment.

The search opens the cheapest edges first, so it steps only those that the radius needs. It finds an edge's
radius by root finding on the oracle's margins, and only as precisely as the order of opening needs. What it
does depends on no clock and on no number of workers.
"""

import math
from collections import deque
from collections.abc import Callable
from typing import Protocol

import numpy as np

from reinproof.search.forest import ENDED, UNSAFE, UNSTEPPED, Forest, StepBatch
from reinproof.search.radii import LEAST_RADIUS, NO_RADIUS, round_down, round_up
from reinproof_spec.arrays import Booleans, Floats, Integers

# The relative precision of an edge's radius, on a path that reaches an unsafe state.
PRECISION = 0.002
_SMALLEST_BATCH, _LARGEST_BATCH = 16, 2048
_LEAST_A_START, _LEAST_A_START_IN_A_RUSH = 4, 128

RUSH = math.inf
"""The slack at which each node is bounded once, at the goal. No smaller radius is proved on the way."""

Prune = Callable[[Integers, Floats], Booleans]
"""Says which of some edges it can exclude at their radii, by more costly means than the oracle's."""


class Oracle(Protocol):
    """Says which actions an attacker cannot force at the forest's nodes. Results are [nodes, actions]."""

    def margins(self, nodes: Integers, radii: Floats, wanted: Booleans) -> Floats:
        """How far each action stays below the best within its node's radius. A positive margin excludes it.

        Actions that are not `wanted` may be NaN, for no answer.
        """


class BestFirstSearch:
    """A search of a forest with one oracle. Goals, budgets and floors have an entry for each start."""

    def __init__(self, forest: Forest, oracle: Oracle) -> None:
        self.forest = forest
        self._oracle = oracle
        self._opened_count = np.zeros(len(forest.seeds), np.int64)
        self._floors = np.full(len(forest.seeds), NO_RADIUS)
        self._table = forest.new_table()
        self._recompute_node_costs()

    def advance(
        self, goals: Floats, edge_budgets: Integers, slack: float, prune: Prune | None = None
    ) -> None:
        """Search until each start reaches its goal, is limited by an unsafe path, or has spent its budget.

        A start whose goal is `NO_RADIUS` is left alone. An edge is opened once it is known not to be excluded
        at 1 + `slack` times its cost, or at the goal, and `prune` has failed to exclude it at the goal. One
        batch of steps runs while the next is being chosen.
        """
        batches: deque[StepBatch] = deque()
        while not self.forest.run.should_stop():
            edges = self._next_edges(goals, edge_budgets, slack)
            limits = goals[self.forest.start_of(edges)]
            probe_floors = _probe_floors(self._costs(edges), limits, slack)
            ready = self._table.high[edges] <= probe_floors
            # Stepping waits until half of the edges are ready, which keeps the batches large.
            if len(edges) and ready.mean() >= 0.5:
                chosen, radii = edges[ready], limits[ready]
                pruned = prune(chosen, radii) if prune else np.zeros(len(chosen), bool)
                self.exclude(chosen[pruned], radii[pruned])
                batches.extend(self._open(chosen[~pruned]))
            self._probe(edges[~ready], probe_floors[~ready], limits[~ready])
            # One batch is left running for as long as there are edges to choose from.
            if len(batches) > (1 if len(edges) else 0):
                if self.forest.collect(batches[0]):
                    self._mark_opened(batches.popleft().edges)
            elif not len(edges) and (slack == RUSH or not self._narrow_unsafe_paths(goals)):
                break
        for batch in batches:
            batch.future.cancel()
        self._table.pending[:] = False

    def proved(self) -> Floats:
        """The radius proved for each start. It is infinite if no path at all is unsafe."""
        costs = self._least_by_start(np.flatnonzero(~self._table.opened | (self.forest.child == UNSAFE)))
        return np.where(self.forest.roots >= 0, costs, NO_RADIUS)

    def limiting_path(self, start: int) -> Integers | None:
        """The edges of an unsafe path whose cost is the start's proved radius, if there is one."""
        ends = self._unsafe_edges()
        ends = ends[self.forest.start_of(ends) == start]
        if not len(ends) or self._costs(ends).min() > self.proved()[start]:
            return None
        return self._cheapest_path(ends)

    def narrow(self, edges: Integers, floors: Floats | float, goals: Floats | float, slack: float) -> Floats:
        """Find each edge's radius to within the slack, if it lies between its floor and its goal.

        Returns the least radius at which each edge is known not to be excluded, which may be infinite.
        """
        limits = np.broadcast_to(goals, edges.shape)
        while not self.forest.run.should_stop():
            probe_floors = _probe_floors(np.maximum(floors, self._table.low[edges]), limits, slack)
            loose = (self._table.high[edges] > probe_floors) & (self._table.low[edges] < limits)
            if not loose.any():
                break
            self._probe(edges[loose], probe_floors[loose], limits[loose])
        return self._table.high[edges]

    def exclude(self, edges: Integers, radii: Floats) -> None:
        """Record that edges are excluded at these radii by other means than the oracle."""
        self._table.low[edges] = self._table.high[edges] = radii
        if self._table.opened[edges].any():
            self._recompute_node_costs()

    def make_up_for_rush(self, goals: Floats, slack: float) -> None:
        """Find the radii of the edges that were opened in a rush, as a search with this slack would have.

        Those edges do not count against the start's budget, since they may not be the cheapest.
        """
        self._opened_count[goals >= 0] = 0
        edges = np.flatnonzero(self._table.opened)
        limits = goals[self.forest.start_of(edges)]
        self.narrow(edges[limits >= 0], NO_RADIUS, limits[limits >= 0], slack)

    def begin_at(self, floors: Floats) -> None:
        """Skip the radii up to each start's floor, at which another search has proved it safe."""
        self._floors = floors
        self._recompute_node_costs()

    def admit(self, edge: int, radius: float) -> None:
        """Record that an edge cannot be excluded at a radius, whatever the oracle has said."""
        self._table.high[edge] = min(self._table.high[edge], radius)
        if self._table.low[edge] >= radius:
            self._table.low[edge], self._table.low_margin[edge] = NO_RADIUS, self.forest.gap[edge]
            self._recompute_node_costs()

    def edges_of_unsafe_paths(self, start: int, goal: float) -> Integers:
        """The edges of all known unsafe paths that cost less than the goal, in order of depth."""
        edges = np.flatnonzero(self._table.opened & (self.forest.child != ENDED))
        edges = edges[(self.forest.start_of(edges) == start) & (self._costs(edges) < goal)]
        leads_to_unsafe = np.zeros(len(self.forest), bool)
        kept = []
        for layer in reversed(self.forest.layers(edges)):
            children = self.forest.child[layer]
            kept.append(layer[(children == UNSAFE) | leads_to_unsafe[np.maximum(children, 0)]])
            leads_to_unsafe[kept[-1] // self.forest.actions] = True
        return np.concatenate(kept[::-1])

    def estimates(self, edges: Integers) -> Floats:
        """About the radius at which the oracle stops excluding each edge."""
        return self._table.estimates(edges)

    @property
    def excluded_radii(self) -> Floats:
        """The largest radius at which each edge is excluded, or `NO_RADIUS`."""
        return self._table.low

    def _costs(self, edges: Integers) -> Floats:
        return np.maximum(self._table.node_cost[edges // self.forest.actions], self._table.low[edges])

    def _least_by_start(self, edges: Integers) -> Floats:
        least = np.full(len(self.forest.seeds), np.inf)
        np.minimum.at(least, self.forest.start_of(edges), self._costs(edges))
        return least

    def _unsafe_edges(self) -> Integers:
        return np.flatnonzero(self._table.opened & (self.forest.child == UNSAFE))

    def _cheapest_path(self, ends: Integers) -> Integers:
        path = []
        while len(ends):
            path.append(ends[self._costs(ends).argmin()])
            ends = self.forest.edges_into(path[-1] // self.forest.actions)
            ends = ends[self._table.opened[ends]]
        return np.array(path[::-1])

    def _next_edges(self, goals: Floats, edge_budgets: Integers, slack: float) -> Integers:
        """The cheapest unopened edges. Of equals the deepest come first, to reach unsafe states early."""
        ceilings = np.minimum(goals, self._least_by_start(self._unsafe_edges()))
        ceilings[(self._opened_count >= edge_budgets) | self.forest.is_full] = NO_RADIUS
        edges = np.flatnonzero(~self._table.opened)
        starts, costs = self.forest.start_of(edges), self._costs(edges)
        least_costs = np.full(len(goals), np.inf)
        np.minimum.at(least_costs, starts, costs)
        windows = least_costs * np.where(least_costs > 0, 1 + 5 * slack, 1)
        useful = (costs < ceilings[starts]) & (costs <= windows[starts]) & ~self._table.pending[edges]
        edges, costs = edges[useful], costs[useful]
        each = _LEAST_A_START_IN_A_RUSH if slack == RUSH else _LEAST_A_START
        width = max(_SMALLEST_BATCH, each * int((least_costs < ceilings).sum()), len(self.forest) // 8)
        width = min(width, _LARGEST_BATCH)
        if len(edges) > width:
            cheap = costs <= np.partition(costs, width)[width]
            edges, costs = edges[cheap], costs[cheap]
        depths = self.forest.depth[edges // self.forest.actions]
        return edges[np.lexsort((self.forest.gap[edges] > 0, -depths, costs))[:width]]

    def _narrow_unsafe_paths(self, goals: Floats) -> bool:
        """Find more precisely what each start's cheapest unsafe path costs. Returns whether any rose."""
        ends = self._unsafe_edges()
        costs = self._least_by_start(ends)
        limited = np.flatnonzero((costs < goals) & (costs <= self.proved()))
        if not len(limited):
            return False
        edges = np.concatenate(
            [self._cheapest_path(ends[self.forest.start_of(ends) == start]) for start in limited]
        )
        starts, before = self.forest.start_of(edges), self._table.low[edges]
        self.narrow(edges, costs[starts], goals[starts], PRECISION)
        return bool((self._table.low[edges] > np.maximum(before, costs[starts])).any())

    def _open(self, edges: Integers) -> list[StepBatch]:
        """Open the edges that are already stepped, and return the batch that steps the others, if any."""
        np.add.at(self._opened_count, self.forest.start_of(edges), 1)
        new = self.forest.child[edges] == UNSTEPPED
        self._table.pending[edges] = True
        batches = [self.forest.submit(edges[new])] if new.any() else []
        self._mark_opened(edges[~new])
        return batches

    def _mark_opened(self, edges: Integers) -> None:
        self._table.opened[edges] = True
        edges = edges[self.forest.child[edges] >= 0]
        children, costs = self.forest.child[edges], self._costs(edges)
        if (np.isfinite(self._table.node_cost[children]) & (costs < self._table.node_cost[children])).any():
            self._recompute_node_costs()
        else:
            np.minimum.at(self._table.node_cost, children, costs)

    def _recompute_node_costs(self) -> None:
        has_node = self.forest.roots >= 0
        self._table.node_cost = np.full(len(self.forest), np.inf)
        self._table.node_cost[self.forest.roots[has_node]] = self._floors[has_node]
        for layer in self.forest.layers(np.flatnonzero(self._table.opened & (self.forest.child >= 0))):
            np.minimum.at(self._table.node_cost, self.forest.child[layer], self._costs(layer))

    def _probe(self, edges: Integers, probe_floors: Floats, goals: Floats) -> None:
        """Ask the oracle about each edge's node once, at a radius chosen for the node's first edge."""
        if not len(edges):
            return
        actions = self.forest.actions
        nodes, first, rows = np.unique(edges // actions, return_index=True, return_inverse=True)
        leading = edges[first]
        probe_floors, goals = probe_floors[first], goals[first]
        unbracketed = np.where(probe_floors > LEAST_RADIUS, 1.5 * probe_floors, goals)
        guesses = np.where(np.isinf(self._table.high[leading]), unbracketed, self.estimates(leading))
        radii = np.clip(round_down(guesses), probe_floors, goals)
        self._table.probes[leading] += 1
        wanted = np.zeros((len(nodes), actions), bool)
        wanted[rows, edges % actions] = True
        margins = np.full(wanted.shape, np.nan)
        for part in self.forest.chunks(len(nodes)):
            if self.forest.run.should_stop():
                break
            answers = self._oracle.margins(nodes[part], radii[part], wanted[part])
            margins[part] = np.where(np.isnan(answers) & wanted[part], -np.inf, answers)
        self._record(nodes, radii, wanted, margins)

    def _record(self, nodes: Integers, radii: Floats, wanted: Booleans, margins: Floats) -> None:
        """Keep the margins that were wanted, and those that came with them for edges not yet opened."""
        table = self._table
        edges = nodes[:, None] * self.forest.actions + np.arange(self.forest.actions)
        radii = np.broadcast_to(radii[:, None], edges.shape)
        kept = (wanted | ~(table.opened[edges] | table.pending[edges])) & (radii > table.low[edges])
        excluded = table.record(edges[kept], radii[kept], margins[kept])
        if table.opened[edges[kept][excluded]].any():
            self._recompute_node_costs()


def _probe_floors(costs: Floats, goals: Floats, slack: float) -> Floats:
    """The least radius at which it is worth excluding an edge that costs this much already."""
    if slack == RUSH:
        return goals
    wider = round_up(np.maximum(costs * (1 + slack), LEAST_RADIUS))
    return np.minimum(goals, np.where(costs < 0, 0, wider))
