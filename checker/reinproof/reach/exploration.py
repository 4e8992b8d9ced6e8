"""The work unit: carries some roots forward until every branch ends, lands in cells, or fails."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from reinproof.reach.cells import Grid
from reinproof.reach.sets import Sets
from reinproof.reach.stepping import Stepper
from reinproof.reach.trees import Kind, TreeLog, Trees
from reinproof_spec.arrays import Array, Booleans, Floats, Integers

_NUMBERS_AT_ONCE = 2**16  # of one state's generators in a batch
_MOST_NODES = 2**22
_MOST_CASES = 5  # on one path, since each doubles the branches
_ERROR_SHARE = 2.0**-7  # of a state's radius, beyond which its error gets a symbol


@dataclass(frozen=True, eq=False)
class Landing:
    """The grid in which branches end, or land. After `patience` steps their cells become new roots."""

    grid: Grid
    patience: int
    lasting_from: int | None
    """The step from which every cell holds for good, or None if a cell is a root for one step alone."""
    widest: float
    """The most cells along an axis that one set may meet."""
    overlap: int = 0
    """The steps that a branch goes on for after it lands, and that a cell takes before it must be safe."""
    known: Integers = field(default_factory=lambda: np.zeros(0, np.int64))


@dataclass(frozen=True, eq=False)
class Plan:
    radius: float
    symbols: int
    """The most symbols that a set may have before some are merged."""
    merges: int
    most_steps: int
    """The limit, for each root, on the steps summed over all its sets."""
    landing: Landing | None = None


class Exploration(NamedTuple):
    is_proved: Booleans
    """Whether each root is proved, provided that the `wanted` cells are."""
    trees: Trees
    """The trees of the proved roots."""
    wanted: Integers
    steps: int
    batches: int
    cells: int
    """How many cells were looked up. It measures effort, with the steps and the batches."""
    looseness: Floats
    """[steps, roots]: the log of how much of its sets a smaller root might save; NaN once it stops."""
    boxes: Floats
    """[2, some, states]: the ends of some of the sets that were stepped."""


class _Branches(NamedTuple):
    sets: Sets
    node: Integers
    root: Integers
    cases: Array  # [conditions, batch]
    cases_taken: Integers

    def take(self, chosen: Array) -> "_Branches":
        """By their indices, or by a mask."""
        if chosen.dtype == bool:
            if chosen.all():
                return self
            chosen = chosen.nonzero()[0]
        return _Branches(self.sets.take(chosen), *(array[..., chosen] for array in self[1:]))

    @staticmethod
    def join(parts: "list[_Branches]") -> "_Branches":
        sets, *others = zip(*parts, strict=True)
        return _Branches(Sets.join(sets), *(np.concatenate(arrays, axis=-1) for arrays in others))


def explore(stepper: Stepper, plan: Plan, roots: Sets, step: int, *, are_cells: bool) -> Exploration:
    """`step` is the number of steps taken before the roots."""
    with np.errstate(all="ignore"):
        return _Explorer(stepper, plan, roots, step, are_cells).run()


class _Explorer:
    def __init__(self, stepper: Stepper, plan: Plan, roots: Sets, step: int, are_cells: bool) -> None:
        self._stepper, self._plan, self._roots, self._first_step = stepper, plan, roots, step
        self._are_cells = are_cells
        self._lasts = are_cells and plan.landing is not None and plan.landing.lasting_from is not None
        self._actions = stepper.loop.dynamics.action_count or 0
        self._log = TreeLog(roots.count, self._actions, plan.merges)
        self._has_failed, self._steps = np.zeros(roots.count, bool), np.zeros(roots.count, int)
        self._wanted: list[Integers] = [np.zeros(0, np.int64)]
        self._excess: dict[int, Floats] = {}
        self._boxes: list[tuple[int, Floats]] = []
        self._batches = self._cells = 0

    def run(self) -> Exploration:
        count = self._roots.count
        cases = np.full((self._stepper.conditions, count), -1, np.int8)
        waiting = [
            (0, _Branches(self._roots, np.arange(count), np.arange(count), cases, np.zeros(count, int)))
        ]
        # If one cell fails, the whole grid does, so stop at once.
        while waiting and len(self._log) < _MOST_NODES and not (self._are_cells and self._has_failed.any()):
            age, branches = waiting.pop()
            if (size := len(branches.node)) > 1 and size * branches.sets.symbols > _NUMBERS_AT_ONCE:
                waiting += [(age, branches.take(half)) for half in np.array_split(np.arange(size), 2)]
                continue
            branches = self._settle(age, branches.take(~self._has_failed[branches.root]))
            if len(branches.node):
                self._batches += 1
                self._sample(age, branches)
                waiting.append((age + 1, self._advance(self._tidy(branches))))
        is_proved = ~self._has_failed & (not waiting)
        looseness = [np.log(np.where(it > 0, it, np.nan)).mean(axis=0) for it in self._excess.values()]
        wanted = np.unique(np.concatenate(self._wanted))
        trees, kept = self._log.trees(is_proved), [box for root, box in self._boxes if is_proved[root]]
        boxes = np.reshape(kept, (-1, 2, len(self._roots.center))).swapaxes(0, 1)
        steps = int(self._steps.sum())
        return Exploration(
            is_proved, trees, wanted, steps, self._batches, self._cells, np.array(looseness), boxes
        )

    def _settle(self, age: int, branches: _Branches) -> _Branches:
        """Close the branches that need no further step, and return the others."""
        if not len(branches.node):
            return branches
        step, landing = self._first_step + age, self._plan.landing
        if not self._are_cells:
            self._measure(age, branches)
        if landing and landing.overlap and age == landing.patience + landing.overlap:
            self._log.label(branches.node, Kind.LEAVE)
            return branches.take(np.zeros(0, int))
        if landing and self._are_cells and age < landing.overlap:
            is_safe = branches.sets.is_finite
            is_open = np.ones_like(is_safe)
        else:
            is_safe, has_ended = self._stepper.judge(branches.sets, step, or_later=self._lasts)
            is_open = ~(is_safe & has_ended)
        self._log.label(branches.node[~is_open], Kind.END)
        self._steps += np.bincount(branches.root[is_open], minlength=len(self._steps))
        self._has_failed[branches.root[~is_safe]] = True
        self._has_failed |= self._steps > self._plan.most_steps
        branches = branches.take(is_open & ~self._has_failed[branches.root])
        return self._land(landing, age, branches) if landing and age and len(branches.node) else branches

    def _land(self, landing: Landing, age: int, branches: _Branches) -> _Branches:
        """End branches in cells: after `patience` steps, or sooner if all their cells are known."""
        is_due = age == landing.patience
        if not (is_due or (len(landing.known) and not landing.overlap)):
            return branches
        first, last, fits = landing.grid.blocks(branches.sets)
        fits &= (last - first).max(axis=0) < landing.widest
        lands = fits.copy()
        lands[fits] = landing.grid.covers(landing.known, first[:, fits], last[:, fits])
        sizes = (last - first + 1)[:, fits]
        self._cells += int(sizes[: None if is_due else -1].prod(axis=0).sum())
        if is_due:
            self._wanted.append(landing.grid.keys(first[:, fits & ~lands], last[:, fits & ~lands]))
            self._has_failed[branches.root[~fits]] = True
            lands[:] = True
        if landing.overlap:
            return self._follow(branches, Kind.COVERED, branches.sets)
        self._log.label(branches.node[lands], Kind.COVERED)
        return branches.take(~lands)

    def _sample(self, age: int, branches: _Branches) -> None:
        if self._are_cells and self._plan.landing and age < self._plan.landing.overlap:
            return
        one = branches.take(np.array([self._batches % len(branches.node)]))
        ends = one.sets.center + np.array([-1, 1]) * one.sets.radius
        self._boxes.append((int(one.root[0]), np.clip(ends, one.sets.lower, one.sets.upper).T))

    def _measure(self, age: int, branches: _Branches) -> None:
        sets = branches.sets
        inherited = np.abs(sets.generators[:, : len(sets.center)]).sum(axis=1)
        excess = self._excess.setdefault(age, np.zeros_like(self._roots.center))
        np.add.at(excess.T, branches.root, (sets.radius - 0.95 * inherited + 1e-30).T)

    def _tidy(self, branches: _Branches) -> _Branches:
        plan, states = self._plan, len(branches.sets.center)
        while branches.sets.symbols > plan.symbols:
            pairs = branches.sets.cheapest_merges(plan.merges, protected=0 if self._are_cells else states)
            branches = self._follow(branches, Kind.MERGE, branches.sets.merged(*pairs), np.array(pairs).T)
        if (branches.sets.error > _ERROR_SHARE * branches.sets.radius).any():
            branches = self._follow(branches, Kind.RENEW, branches.sets.renewed())
        return branches

    def _follow(self, branches: _Branches, kind: Kind, sets: Sets, choices: Array | None = None) -> _Branches:
        self._log.label(branches.node, kind, choices)
        return branches._replace(sets=sets, node=self._log.children(branches.node))

    def _advance(self, branches: _Branches) -> _Branches:
        """The successors. A set on which the plant may jump is taken once for each side of the jump."""
        done = []
        while len(branches.node):
            sets, parent, action, jumps = self._stepper.successors(
                branches.sets, self._plan.radius, branches.cases
            )
            condition = np.full(len(branches.node), -1)
            for index in reversed(range(len(jumps))):
                condition[parent[jumps[index]]] = index
            splits = (condition >= 0) & (branches.cases_taken < _MOST_CASES)
            taken = np.zeros((len(branches.node), max(self._actions, 1)), bool)
            taken[parent, action] = True
            self._log.label(branches.node[~splits], Kind.STEP, taken[~splits, : self._actions])
            unset = np.full((len(jumps), len(parent)), -1, np.int8)
            following = _Branches(
                sets, branches.node[parent], branches.root[parent], unset, branches.cases_taken[parent]
            )
            following = following.take(~splits[parent])
            done.append(following._replace(node=self._log.children(following.node)))
            branches = self._split_cases(branches.take(splits), condition[splits])
        return done[0] if len(done) == 1 else _Branches.join(done)

    def _split_cases(self, branches: _Branches, condition: Integers) -> _Branches:
        self._log.label(branches.node, Kind.CASES, condition)
        twice = branches.take(np.arange(len(condition)).repeat(2))
        twice.cases[condition.repeat(2), np.arange(len(twice.node))] = np.tile([0, 1], len(condition))
        return twice._replace(node=self._log.children(twice.node), cases_taken=twice.cases_taken + 1)
