"""Best-first search for the largest radius at which no path reaches an unsafe state.

Theorem. Suppose that an oracle has excluded each edge e at radius `low[e]`. Call the greatest `low` along a
path its cost. At a radius no greater than the least cost of a path that ends in an unsafe state or an
unopened edge, every such path has an excluded edge, so the start is safe. That least cost is `Search.proved`,
and it holds at any moment.

The search opens the cheapest edges first, so it steps only those that the radius needs. It finds an edge's
radius by root finding on the oracle's margins, and only as precisely as the order of opening needs. What it
does depends on no clock and on no number of workers.
"""

from collections import deque
from typing import Protocol

import numpy as np

from reinproof.search.forest import ENDED, UNSAFE, UNSTEPPED, Forest, Wave
from reinproof.search.radii import NO_RADIUS, round_down, round_up
from reinproof_spec.arrays import Array, Booleans, Floats, Integers

# The share of a radius to which it is found, on a path that reaches an unsafe state.
PRECISION = 0.002
_LEAST_RADIUS = 1e-12
_NARROWEST_WAVE, _WIDEST_WAVE = 16, 2048


class Oracle(Protocol):
    """Says which actions an attacker cannot force at the forest's nodes. Results are [nodes, actions]."""

    def gaps(self, nodes: Integers) -> Floats:
        """How far each action's score is below the best, with no attack. A gap of 0 is never excluded."""

    def margins(self, nodes: Integers, radii: Floats, wanted: Booleans) -> Floats:
        """What is left of each gap at its node's radius. An action is excluded if its margin is positive.

        Actions that are not `wanted` may be NaN, for no answer.
        """


class Search:
    """One oracle's view of a forest. Arrays by start are called goals, allowances and costs."""

    def __init__(self, forest: Forest, oracle: Oracle) -> None:
        self.forest = forest
        self._oracle = oracle
        self.opened_count = np.zeros(len(forest.seeds), np.int64)
        self._floors = np.full(len(forest.seeds), NO_RADIUS)
        # By node: the least cost of a path of opened edges to it.
        self._levels = np.empty(0)
        # By edge: the largest radius that excluded it, the least that failed to, and the margins there.
        self.low, self.high = np.empty(0), np.empty(0)
        self._low_margin, self._high_margin, self._gap = np.empty(0), np.empty(0), np.empty(0)
        self._probes = np.empty(0, np.int64)
        self._opened, self._pending = np.empty(0, bool), np.empty(0, bool)
        self._relevel()

    def advance(self, goals: Floats, allowances: Integers, slack: float) -> None:
        """Search until each start reaches its goal, is held by an unsafe path, or has spent its allowance.

        A start whose goal is `NO_RADIUS` is left alone. An edge is opened once it is known not to be excluded
        at 1 + `slack` times its cost, or at the goal. One wave of steps runs while the next is being chosen.
        """
        self._catch_up()
        waves: deque[Wave] = deque()
        while not self.forest.run.should_stop():
            edges = self._cheapest(goals, allowances, slack)
            limits = goals[self.forest.start_of(edges)]
            needs = _needs(self._costs(edges), limits, slack)
            ready = self.high[edges] <= needs
            if len(edges) and ready.mean() >= 0.5:
                waves.extend(self._open(edges[ready]))
            self._probe(edges[~ready], needs[~ready], limits[~ready])
            if len(waves) > (1 if len(edges) else 0):
                if self.forest.collect(waves[0]):
                    self._enter(waves.popleft().edges)
            elif not len(edges) and not self._narrow_unsafe_paths(goals):
                break
        for wave in waves:
            wave.future.cancel()
        self._pending[:] = False

    def proved(self) -> Floats:
        """The radius proved for each start. It is infinite if no path at all is unsafe."""
        self._catch_up()
        costs = self._least_by_start(np.flatnonzero(~self._opened | (self.forest.child == UNSAFE)))
        return np.where(self.forest.roots >= 0, costs, NO_RADIUS)

    def limiting_path(self, start: int) -> Integers | None:
        """The edges of an unsafe path whose cost is the start's proved radius, if there is one."""
        ends = self._unsafe_edges()
        ends = ends[self.forest.start_of(ends) == start]
        if not len(ends) or self._costs(ends).min() > self.proved()[start]:
            return None
        return self._cheapest_path(ends)

    def narrow(self, edges: Integers, floors: Floats | float, goals: Floats | float, slack: float) -> None:
        """Find each edge's radius to within the slack, if it lies between its floor and its goal."""
        self._catch_up()
        limits = np.broadcast_to(goals, edges.shape)
        while not self.forest.run.should_stop():
            needs = _needs(np.maximum(floors, self.low[edges]), limits, slack)
            loose = (self.high[edges] > needs) & (self.low[edges] < limits)
            if not loose.any():
                break
            self._probe(edges[loose], needs[loose], limits[loose])

    def exclude(self, edges: Integers, radii: Floats) -> None:
        """Record exclusions that took more than the oracle's margins."""
        self.low[edges] = self.high[edges] = radii
        self._relevel()

    def begin_at(self, floors: Floats) -> None:
        """Take each start to be safe up to a radius, as a proof has shown to an attack."""
        self._floors = floors
        self._relevel()

    def admit(self, edge: int, radius: float) -> None:
        """Record that an edge cannot be excluded at a radius, whatever the oracle has said."""
        self._catch_up()
        self.high[edge] = min(self.high[edge], radius)
        if self.low[edge] >= radius:
            self.low[edge], self._low_margin[edge] = NO_RADIUS, self._gap[edge]
            self._relevel()

    def dangerous_edges(self, start: int, goal: float) -> Integers:
        """The edges of all known unsafe paths that cost less than the goal, in order of depth."""
        self._catch_up()
        edges = np.flatnonzero(self._opened & (self.forest.child != ENDED))
        edges = edges[(self.forest.start_of(edges) == start) & (self._costs(edges) < goal)]
        leads_to_unsafe = np.zeros(len(self.forest), bool)
        dangerous = []
        for layer in reversed(self._layers(edges)):
            children = self.forest.child[layer]
            dangerous.append(layer[(children == UNSAFE) | leads_to_unsafe[np.maximum(children, 0)]])
            leads_to_unsafe[dangerous[-1] // self.forest.actions] = True
        return np.concatenate(dangerous[::-1])

    def estimates(self, edges: Integers) -> Floats:
        """Where each edge's margin reaches 0: by secants at first, and by bisection if they are slow."""
        low, high = np.maximum(self.low[edges], 0), self.high[edges]
        low_margin = self._low_margin[edges]
        with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
            share = np.nan_to_num(low_margin / (low_margin - self._high_margin[edges]))
            secant = low + (high - low) * np.clip(share, 0.05, 0.95)
            bisection = np.where(low > 0, np.sqrt(low * high), high / 16)
        inside = np.where(self._probes[edges] < 4, secant, bisection)
        return np.where(np.isinf(high), low, np.where(high > _LEAST_RADIUS, inside, 0))

    def gaps(self, edges: Integers) -> Floats:
        self._catch_up()
        return self._gap[edges]

    def _costs(self, edges: Integers) -> Floats:
        return np.maximum(self._levels[edges // self.forest.actions], self.low[edges])

    def _least_by_start(self, edges: Integers) -> Floats:
        least = np.full(len(self.forest.seeds), np.inf)
        np.minimum.at(least, self.forest.start_of(edges), self._costs(edges))
        return least

    def _unsafe_edges(self) -> Integers:
        self._catch_up()
        return np.flatnonzero(self._opened & (self.forest.child == UNSAFE))

    def _cheapest_path(self, ends: Integers) -> Integers:
        path = []
        while len(ends):
            path.append(ends[self._costs(ends).argmin()])
            ends = self.forest.edges_into(path[-1] // self.forest.actions)
            ends = ends[self._opened[ends]]
        return np.array(path[::-1])

    def _cheapest(self, goals: Floats, allowances: Integers, slack: float) -> Integers:
        """The unopened edges to look at next. Of equals the deepest come first, to meet danger early."""
        ceilings = np.minimum(goals, self._least_by_start(self._unsafe_edges()))
        ceilings[(self.opened_count >= allowances) | self.forest.is_full] = NO_RADIUS
        edges = np.flatnonzero(~self._opened)
        starts, costs = self.forest.start_of(edges), self._costs(edges)
        fronts = np.full(len(goals), np.inf)
        np.minimum.at(fronts, starts, costs)
        windows = np.where(fronts > 0, fronts * (1 + 5 * slack), fronts)
        useful = (costs < ceilings[starts]) & (costs <= windows[starts]) & ~self._pending[edges]
        edges, costs = edges[useful], costs[useful]
        width = max(_NARROWEST_WAVE, 4 * int((fronts < ceilings).sum()), len(self.forest) // 8)
        width = min(width, _WIDEST_WAVE)
        if len(edges) > width:
            cheap = costs <= np.partition(costs, width)[width]
            edges, costs = edges[cheap], costs[cheap]
        depths = self.forest.depth[edges // self.forest.actions]
        return edges[np.lexsort((self._gap[edges] > 0, -depths, costs))[:width]]

    def _narrow_unsafe_paths(self, goals: Floats) -> bool:
        """Find more precisely what each start's cheapest unsafe path costs. Say whether any cost rose."""
        ends = self._unsafe_edges()
        costs = self._least_by_start(ends)
        held = np.flatnonzero((costs < goals) & (costs <= self.proved()))
        if not len(held):
            return False
        edges = np.concatenate(
            [self._cheapest_path(ends[self.forest.start_of(ends) == start]) for start in held]
        )
        starts, before = self.forest.start_of(edges), self.low[edges]
        self.narrow(edges, costs[starts], goals[starts], PRECISION)
        return bool((self.low[edges] > np.maximum(before, costs[starts])).any())

    def _open(self, edges: Integers) -> list[Wave]:
        """Open edges: at once if another search has stepped them, and else when the returned wave is back."""
        np.add.at(self.opened_count, self.forest.start_of(edges), 1)
        new = self.forest.child[edges] == UNSTEPPED
        self._pending[edges] = True
        waves = [self.forest.submit(edges[new])] if new.any() else []
        self._enter(edges[~new])
        return waves

    def _enter(self, edges: Integers) -> None:
        self._catch_up()
        self._opened[edges] = True
        edges = edges[self.forest.child[edges] >= 0]
        children, costs = self.forest.child[edges], self._costs(edges)
        if (np.isfinite(self._levels[children]) & (costs < self._levels[children])).any():
            self._relevel()
        else:
            np.minimum.at(self._levels, children, costs)

    def _relevel(self) -> None:
        self._catch_up()
        planted = self.forest.roots >= 0
        self._levels = np.full(len(self.forest), np.inf)
        self._levels[self.forest.roots[planted]] = self._floors[planted]
        for layer in self._layers(np.flatnonzero(self._opened & (self.forest.child >= 0))):
            np.minimum.at(self._levels, self.forest.child[layer], self._costs(layer))

    def _layers(self, edges: Integers) -> list[Integers]:
        depths = self.forest.depth[edges // self.forest.actions]
        return np.split(edges[depths.argsort(kind="stable")], np.cumsum(np.bincount(depths))[:-1])

    def _catch_up(self) -> None:
        """Make room for the nodes that the forest has gained."""
        nodes = np.arange(len(self._levels), len(self.forest))
        if not len(nodes):
            return
        gaps = np.concatenate(
            [self._oracle.gaps(nodes[part]) for part in self.forest.batches(len(nodes))]
        ).ravel()

        def extended(array: Array, values: Array | float) -> Array:
            return np.concatenate([array, np.broadcast_to(values, gaps.shape).astype(array.dtype)])

        self._levels = np.concatenate([self._levels, np.full(len(nodes), np.inf)])
        self.low = extended(self.low, NO_RADIUS)
        self.high = extended(self.high, np.where(gaps > 0, np.inf, 0))
        self._gap, self._low_margin = extended(self._gap, gaps), extended(self._low_margin, gaps)
        self._high_margin, self._probes = extended(self._high_margin, -np.inf), extended(self._probes, 0)
        self._opened, self._pending = extended(self._opened, False), extended(self._pending, False)

    def _probe(self, edges: Integers, needs: Floats, goals: Floats) -> None:
        """Ask the oracle about each edge's node once, at the radius that suits the node's first edge."""
        if not len(edges):
            return
        actions = self.forest.actions
        nodes, first, rows = np.unique(edges // actions, return_index=True, return_inverse=True)
        leading = edges[first]
        needs, goals = needs[first], goals[first]
        unbracketed = np.where(needs > _LEAST_RADIUS, 1.5 * needs, goals)
        guesses = np.where(np.isinf(self.high[leading]), unbracketed, self.estimates(leading))
        radii = np.clip(round_down(guesses), needs, goals)
        self._probes[leading] += 1
        wanted = np.zeros((len(nodes), actions), bool)
        wanted[rows, edges % actions] = True
        margins = np.full(wanted.shape, np.nan)
        for part in self.forest.batches(len(nodes)):
            if self.forest.run.should_stop():
                break
            answers = self._oracle.margins(nodes[part], radii[part], wanted[part])
            margins[part] = np.where(np.isnan(answers) & wanted[part], -np.inf, answers)
        asked = nodes[:, None] * actions + np.arange(actions)
        news = (wanted | ~(self._opened | self._pending)[asked]) & (radii[:, None] > self.low[asked])
        self._record(asked[news], np.broadcast_to(radii[:, None], asked.shape)[news], margins[news])

    def _record(self, edges: Integers, radii: Floats, margins: Floats) -> None:
        failed = (margins <= 0) & (radii < self.high[edges])
        self.high[edges[failed]], self._high_margin[edges[failed]] = radii[failed], margins[failed]
        excluded = margins > 0
        edges = edges[excluded]
        self.low[edges], self._low_margin[edges] = radii[excluded], margins[excluded]
        # A bound is not exactly monotone, and an attack less so.
        self.high[edges[self.high[edges] <= self.low[edges]]] = np.inf
        if self._opened[edges].any():
            self._relevel()


def _needs(costs: Floats, goals: Floats, slack: float) -> Floats:
    """The least radius at which it is worth excluding an edge that costs this much already."""
    wider = round_up(np.maximum(costs * (1 + slack), _LEAST_RADIUS))
    return np.minimum(goals, np.where(costs < 0, 0, wider))
