"""The trees of a `reach` proof ("Trees" in docs/format/reach.md), and the rules on their shape."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from reinproof_spec.arrays import Array, Booleans, Floats, Integers
from reinproof_spec.closed_loop import ClosedLoop
from reinproof_spec.limits import MAX_REACH_NODES, MAX_SYMBOLS, MAX_TREE_NODES
from reinproof_verify.answers import require, require_each
from reinproof_verify.columns import UNSIGNED, Columns
from reinproof_verify.reach.programs import conditions_of
from reinproof_verify.reach.step import symbols_of_a_step

END, COVERED, STEP, RENEW, MERGE, CASES, LEAVE = KINDS = range(7)


@dataclass(frozen=True, eq=False)
class Roots:
    """The proved pieces of the start set, and then the cells."""

    low: Floats  # [pieces, coordinates]
    high: Floats
    cells: Integers  # [cells, coordinates]
    steps: Integers  # [pieces + cells]
    overlap: int  # the steps for which a tree goes on judging the runs that it has passed to a cell

    def __getitem__(self, part: slice) -> "Roots":
        cells = slice(*(max(end - len(self.low), 0) for end in (part.start, part.stop)))
        return Roots(self.low[part], self.high[part], self.cells[cells], self.steps[part], self.overlap)


class Forest:
    """Consecutive trees, whose nodes are numbered from 0."""

    def __init__(self, loop: ClosedLoop, first: int, roots: Roots, sizes: Integers, *columns: Array) -> None:
        self.first, self.roots = first, roots
        self.kinds, self.actions, self.merges, self.conditions = kinds, actions, merges, _ = columns
        self.starts, self.trees = np.cumsum(sizes) - sizes, np.repeat(np.arange(len(sizes)), sizes)
        self.rows = np.zeros(len(kinds), np.int64)
        """Each node's row in the column of its kind."""
        for kind in STEP, MERGE, CASES:
            self.rows[kinds == kind] = np.arange(np.count_nonzero(kinds == kind))
        self.children = np.array([0, min(roots.overlap, 1), 1, 1, 1, 2, 0])[kinds]
        if actions.shape[1]:
            self.children[kinds == STEP] = actions.sum(axis=1)
            require_each((kinds != STEP) | (self.children > 0), lambda i: f"{self.name(i)} follows no action")
        self.first_child = np.cumsum(self.children) - self.children + self.trees + 1
        self._require_trees(sizes)

        n = len(loop.starts)
        gains = np.array([0, 0, symbols_of_a_step(loop), n, -merges.shape[1], 0, 0])
        ages, covers, gained = self._sums_above(kinds == STEP, kinds == COVERED, gains[kinds])
        self.steps, self.symbols = roots.steps[self.trees] + ages, n + gained
        self.in_cell = self.trees >= len(roots.low)
        self.is_judged = ((kinds == END) | (kinds == STEP)) & (~self.in_cell | (ages >= roots.overlap))
        require_each((kinds != COVERED) | (ages > 0), lambda i: f"{self.name(i)} is covered before any step")
        require_each((kinds != END) | self.is_judged, lambda i: f"{self.name(i)} ends within the overlap")
        (since_covered,) = self._sums_above((kinds == STEP) & (covers > 0))
        require_each(
            (kinds != LEAVE) | (since_covered >= max(roots.overlap, 1)),
            lambda i: f"{self.name(i)} leaves runs that no cell judges yet",
        )
        require_each(
            self.symbols <= MAX_SYMBOLS, lambda i: f"{self.name(i)} has more than {MAX_SYMBOLS:,} symbols"
        )
        self._require_merges(np.flatnonzero(kinds == MERGE))

    def name(self, node: int) -> str:
        tree = self.trees[node]
        return f"node {node - self.starts[tree]} of tree {self.first + tree}"

    def _require_trees(self, sizes: Integers) -> None:
        edges = np.add.reduceat(self.children, self.starts)
        require_each(
            edges == sizes - 1,
            lambda i: f"tree {self.first + i} has {sizes[i]} nodes, and they have {edges[i]} children",
        )
        is_reached = self.first_child > np.arange(len(self.kinds))
        require_each(is_reached, lambda i: f"{self.name(i)} is the child of no earlier node")

    def _sums_above(self, *columns: Array) -> Integers:
        """Each column's sum over each node's ancestors, by pointer doubling."""
        above = np.arange(len(self.kinds))
        is_child = above != self.starts[self.trees]
        above[is_child] = np.repeat(above, self.children)
        sums = np.stack(columns).astype(np.int64).take(above, axis=1) * is_child
        for _ in range(int(np.bincount(self.trees).max()).bit_length()):
            sums, above = sums + sums.take(above, axis=1), above[above]
        return sums

    def _require_merges(self, nodes: Integers) -> None:
        require_each(
            self.merges < self.symbols[nodes, None, None],
            lambda i: f"{self.name(nodes[i])} merges a symbol that its set does not have",
        )
        # A dropped symbol s sorts as 2s and a partner as 2s + 1, so a second use of s comes right after it.
        uses = np.sort((2 * self.merges + [0, 1]).reshape(len(nodes), 2 * self.merges.shape[1]))
        is_alone: Booleans = (uses[:, :-1] % 2 == 1) | (np.diff(uses) > 1)
        require_each(is_alone, lambda i: f"{self.name(nodes[i])} drops a symbol that it also uses elsewhere")


class Trees:
    """The `tree` and `node` columns. Each part of them has its shape checked as it is handed out."""

    def __init__(self, columns: Columns, loop: ClosedLoop, roots: Roots) -> None:
        self._loop, self._roots = loop, roots
        self._sizes = sizes = columns.take("tree.nodes", UNSIGNED, len(roots.steps))
        require_each(
            (sizes > 0) & (sizes <= MAX_TREE_NODES),
            lambda i: f"tree {i} has {sizes[i]:,} nodes, and must have from 1 to {MAX_TREE_NODES:,}",
        )
        self.nodes = int(sizes.sum())
        require(self.nodes <= MAX_REACH_NODES, f"the proof has more than {MAX_REACH_NODES:,} nodes")
        self._kinds = columns.take("node.kind", "u8", self.nodes).astype(np.uint8)
        require_each(self._kinds < len(KINDS), lambda i: f"entry {i} of node.kind is not a kind of node")
        self.steps, merges, cases = (int(np.count_nonzero(self._kinds == k)) for k in (STEP, MERGE, CASES))
        self._columns = {
            STEP: columns.take("node.actions", "bool", self.steps, loop.dynamics.action_count or 0),
            MERGE: columns.take("node.merges", UNSIGNED, merges, None, 2),
            CASES: columns.take("node.condition", UNSIGNED, cases),
        }
        require(self._columns[MERGE].shape[1] or not merges, "a merge must have a pair of symbols")
        count = len(conditions_of(loop.dynamics.step))
        require_each(
            self._columns[CASES] < count, lambda i: f"case {i} is not one of the step's {count} conditions"
        )

    def forests(self, nodes: int) -> Iterator[Forest]:
        """Whole trees, about so many nodes at a time."""
        bounds = np.concatenate([[0], np.cumsum(self._sizes)])
        first, rest = 0, dict(self._columns)
        while first < len(self._sizes):
            end = min(int(np.searchsorted(bounds, bounds[first] + nodes)), len(self._sizes))
            kinds, taken = self._kinds[bounds[first] : bounds[end]], {}
            for kind, column in rest.items():
                taken[kind], rest[kind] = np.split(column, [np.count_nonzero(kinds == kind)])
            yield Forest(
                self._loop, first, self._roots[first:end], self._sizes[first:end], kinds, *taken.values()
            )
            first = end
