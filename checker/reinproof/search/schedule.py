"""Sharing the effort between starts, and between proving, attacking and refining.

There are two phases: `settle` decides the requirement, and `maximize` raises each start's radius towards its
attack's. A phase is a series of turns, and `_take_turn` lists the steps of one. Effort comes in levels, each
four times the last. Without a deadline the levels end, and nothing depends on the clock.

A proof that succeeds needs each node bounded only once, at the requirement. So `settle` begins in a rush, and
finds the radii of single edges only for a start that falls short.

The proof's search, the attack's search and the refiner never write to each other. The schedule carries what
one has found to the others.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from reinproof.bounds.stopping import until
from reinproof.search.attack import AttackSearch
from reinproof.search.best_first import RUSH, BestFirstSearch
from reinproof.search.bound_oracle import BoundOracle, Reason
from reinproof.search.estimate_oracle import EstimateOracle
from reinproof.search.forest import Forest
from reinproof.search.pgd_oracle import PgdOracle
from reinproof.search.progress import BRACKET, StartProgress
from reinproof.search.protocols import ActionBounder, PathAttacker
from reinproof.search.pruning import Pruner
from reinproof.search.radii import LEAST_RADIUS, NO_RADIUS, round_down
from reinproof.search.refinement import Candidates, Refiner
from reinproof.search.settings import SearchSettings
from reinproof.search.trees import proved_starts
from reinproof_spec.arrays import Booleans, Floats, Integers
from reinproof_verify.safety.evidence import StartEvidence

_GROWTH_A_LEVEL = 4
# Every edge below the requirement has to be opened anyway, so their order hardly matters.
_SLACK_BELOW_REQUIREMENT, _SLACK = 3.0, 0.02


@dataclass(frozen=True)
class SearchResult:
    forest: Forest
    starts: list[StartEvidence]
    excluded: Integers  # the excluded edges of all the starts' trees, in order
    reasons: list[Reason]  # one for each of those


@dataclass(frozen=True)
class _Turn:
    """What a phase asks of one turn."""

    targets: Floats  # by start, the radius to prove; NO_RADIUS if there is nothing to prove
    attack_ceiling: float  # the largest radius at which a counterexample is of interest
    slack: float  # see `BestFirstSearch.advance`
    top_edge_level: int
    top_subdomain_level: int
    prune: Pruner | None = None


@dataclass(frozen=True)
class _Shortfall:
    """A start whose proof has stopped below its target."""

    start: int
    proved: float
    path: Integers | None  # the unsafe path that stopped it, or None if it ran out of edges


class Schedule:
    def __init__(
        self, forest: Forest, bounder: ActionBounder, attacker: PathAttacker, settings: SearchSettings
    ) -> None:
        self.after_turn: Callable[[], None] = lambda: None
        self._forest, self._settings = forest, settings
        self._bounds = BoundOracle(forest, bounder, settings.refutation_bytes)
        self._estimates = EstimateOracle(forest, bounder, self._bounds, settings)
        self._proof = BestFirstSearch(forest, self._estimates)
        self._attack = AttackSearch(forest, PgdOracle(forest, bounder, self._bounds), attacker)
        neurons = max(bounder.scorer.network.neuron_count, 1)
        self._first_subdomains = min(max(settings.first_work // neurons, 2), 32)
        self._refiner = Refiner(forest, self._bounds, batch_size=self._first_subdomains)
        self._progress = [StartProgress() for _ in forest.seeds]
        self._pruner = Pruner(forest, bounder, self._bounds, self._first_subdomains)
        self._is_rushed = np.zeros(len(forest.seeds), bool)
        self._all_or_nothing = False

    def settle(self, requirement: float, *, until_stopped: bool, all_or_nothing: bool = False) -> None:
        """Prove or break each start at the requirement, or spend the effort.

        With `all_or_nothing`, a proof for a smaller radius is worthless.
        """
        self._all_or_nothing = all_or_nothing
        self._is_rushed[:] = all_or_nothing or not until_stopped
        while not self._forest.run.should_stop():
            broken = self._attack.radii <= requirement
            # Once a start is broken, the others get only the default effort.
            turn = _Turn(
                targets=np.where(broken, NO_RADIUS, requirement),
                attack_ceiling=requirement,
                slack=_SLACK_BELOW_REQUIREMENT,
                top_edge_level=self._top_level(extended=not broken.any()),
                top_subdomain_level=self._top_level(extended=until_stopped and not broken.any()),
                prune=self._pruner,
            )
            if not self._take_turn(turn):
                break

    def maximize(self, cap: float, *, until_stopped: bool) -> None:
        """Raise each start's radius to the cap or to just below its attack's, or spend the effort."""
        self._is_rushed[:] = False
        self._estimates.begin(self._proof)
        for progress in self._progress:
            progress.begin_maximizing()
        top = self._top_level(extended=until_stopped)
        while not self._forest.run.should_stop():
            attacks = self._attack.radii
            below_attack = round_down(np.minimum(attacks, cap) * (1 - BRACKET))
            targets = np.where(attacks > 0, np.where(attacks <= cap, below_attack, cap), NO_RADIUS)
            if not self._take_turn(_Turn(targets, cap, _SLACK, top, top)):
                break

    def standing(self) -> tuple[Floats, Floats]:
        """By start, the radius proved so far, and that of its counterexample or infinity."""
        return self._proof.proved(), self._attack.radii

    def result(self, cap: float) -> SearchResult:
        """What is known of each start. It is sound at any moment."""
        bounds = self._estimates.confirm(self._proof, cap)
        proofs, excluded = proved_starts(self._proof, cap)
        reasons = bounds.reasons(excluded, np.minimum(self._proof.proved(), cap))
        pairs = zip(proofs, self._attack.counterexamples, strict=True)
        starts = [replace(proof, counterexample=attack) for proof, attack in pairs]
        return SearchResult(self._forest, starts, excluded, reasons)

    def _take_turn(self, turn: _Turn) -> bool:
        """Prove, attack what is not proved, and work harder on what remains. False if no start has work."""
        chosen = self._choose_starts(turn)
        if not chosen.any():
            return False
        with until(self._forest.run.should_stop):
            self._work_on(chosen, turn)
        self.after_turn()
        return True

    def _work_on(self, chosen: Booleans, turn: _Turn) -> None:
        shortfalls = self._prove(chosen, turn)
        improved = self._attack_shortfalls(shortfalls, turn)
        for shortfall in shortfalls:
            progress = self._progress[shortfall.start]
            if improved[shortfall.start] or self._forest.run.should_stop():
                progress.goal = None  # a new counterexample changes the next turn's target
            elif shortfall.path is None:
                progress.allow_more_edges(turn.top_edge_level, forest_is_full=self._forest.is_full)
            elif not self._refine(shortfall, turn):
                self._abandon_goal(shortfall, shortfall.path, turn)

    def _choose_starts(self, turn: _Turn) -> Booleans:
        """The unfinished starts on the lowest effort level. The least radius may be one level ahead."""
        proved = self._proof.proved()
        exhausted = np.array([progress.exhausted for progress in self._progress])
        unfinished = (proved < turn.targets) & ~exhausted & (self._forest.roots >= 0)
        if not unfinished.any():
            return unfinished
        levels = np.array([progress.effort_level for progress in self._progress])
        levels -= (proved == proved.min()) & (levels > 0)
        return unfinished & (levels == levels[unfinished].min())

    def _prove(self, chosen: Booleans, turn: _Turn) -> list[_Shortfall]:
        """Search with plain bounds. Returns the chosen starts that stop below their targets."""
        if (rushed := chosen & self._is_rushed).any():
            chosen = chosen & ~self._rush(np.where(rushed, turn.targets, NO_RADIUS), turn)
        goals = np.where(chosen & ~self._is_rushed, turn.targets, NO_RADIUS)
        self._proof.advance(goals, self._edge_budgets(), turn.slack, turn.prune)
        proved = self._proof.proved()
        return [
            _Shortfall(start, float(proved[start]), self._proof.limiting_path(start))
            for start in np.flatnonzero(chosen & (proved < turn.targets)).tolist()
        ]

    def _rush(self, goals: Floats, turn: _Turn) -> Booleans:
        """Go straight for the goals, and slow down for those that need more. Returns the starts it broke."""
        budgets = self._edge_budgets()
        if not self._all_or_nothing:  # leave room to prove a smaller radius
            budgets = budgets.clip(max=self._forest.room // (4 * len(goals)))
        self._proof.advance(goals, budgets, RUSH, turn.prune)
        is_slowed, is_broken = self._proof.proved() < goals, np.zeros(len(goals), bool)
        for start in np.flatnonzero(is_slowed).tolist() if self._all_or_nothing else ():
            if (path := self._proof.limiting_path(start)) is not None:
                self._attack.follow_policy(start)
                self._attack.force(start, path, goals[start], goals[start])  # a smaller one counts no more
            is_broken[start] = self._attack.radii[start] <= turn.attack_ceiling
            is_slowed[start] = path is not None and not is_broken[start]
        self._is_rushed &= ~is_slowed
        self._proof.make_up_for_rush(np.where(is_slowed, goals, NO_RADIUS), turn.slack)
        return is_broken

    def _attack_shortfalls(self, shortfalls: list[_Shortfall], turn: _Turn) -> Booleans:
        """Try the quick attacks, and search where they fail. Returns the starts with a new counterexample."""
        before = self._attack.radii
        for shortfall in shortfalls:
            self._attack_quickly(shortfall, turn, has_counterexample=np.isfinite(before[shortfall.start]))
        unchanged = self._attack.radii == before
        ceilings, budgets = np.full(len(before), NO_RADIUS), self._edge_budgets()
        for shortfall in shortfalls:
            if unchanged[shortfall.start]:
                ceilings[shortfall.start] = turn.attack_ceiling
            # If the proof's tree is too wide to reach an unsafe state, so is the attack's: it only walks.
            if shortfall.path is None:
                budgets[shortfall.start] = 0
        self._attack.improve(self._proof.proved(), ceilings, budgets)
        return np.not_equal(self._attack.radii, before)

    def _attack_quickly(self, shortfall: _Shortfall, turn: _Turn, *, has_counterexample: bool) -> None:
        """Try no attack at all if even radius 0 is unproved, and the path that stops the proof."""
        start = shortfall.start
        if shortfall.proved < 0:
            self._attack.follow_policy(start)
        if shortfall.path is not None and not has_counterexample and self._progress[start].goal is None:
            self._attack.force(start, shortfall.path, shortfall.proved, turn.attack_ceiling)

    def _refine(self, shortfall: _Shortfall, turn: _Turn) -> bool:
        """Run branch and bound on one cut of the unsafe paths below the goal. False if no cut is left."""
        start, target = shortfall.start, float(turn.targets[shortfall.start])
        progress = self._progress[start]
        goal = progress.next_goal(shortfall.proved, target)
        edges = self._proof.edges_of_unsafe_paths(start, goal)
        if not len(edges):
            return False
        forcing_radii = self._attack.forcing_radii(edges, goal, max(4 * goal, LEAST_RADIUS))
        candidates = Candidates(start, edges, self._proof.estimates(edges), forcing_radii)
        subdomains = self._first_subdomains * _GROWTH_A_LEVEL**progress.subdomain_level
        refinement = self._refiner.cut(candidates, goal, target, subdomains)
        if refinement is None:
            return False
        self._proof.exclude(refinement.excluded, refinement.radii)
        for witness in refinement.witnesses:
            self._attack.add_witness(*witness)
        return True

    def _abandon_goal(self, shortfall: _Shortfall, path: Integers, turn: _Turn) -> None:
        """The goal may have failed because the path can really be forced. If not, aim lower next time."""
        progress = self._progress[shortfall.start]
        if not self._attack.force(shortfall.start, path, shortfall.proved, turn.attack_ceiling):
            progress.back_off(shortfall.proved, turn.top_subdomain_level)
        progress.goal = None

    def _edge_budgets(self) -> Integers:
        levels = np.array([progress.edge_level for progress in self._progress])
        return self._settings.first_edges * _GROWTH_A_LEVEL**levels

    def _top_level(self, *, extended: bool) -> int:
        return self._settings.highest_level if extended else self._settings.default_top_level
