"""Sharing the effort between starts, and between searching, attacking and refining.

The requirement is settled first. Each start then climbs towards its attack's radius: it sets a goal part of
the way there, and when an unsafe path resists, it takes a shorter stride with more pieces. Effort comes in
rungs, each four times the last. Starts on the lowest rung go next, and the start with the least radius may be
one rung ahead. Without a deadline the rungs end, and nothing depends on the clock.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from reinproof.search.attack import Attacker
from reinproof.search.best_first import Search
from reinproof.search.exclusion import Excluder, Reason
from reinproof.search.forest import Forest
from reinproof.search.questions import Questions
from reinproof.search.radii import NO_RADIUS, round_down
from reinproof.search.refinement import Refiner
from reinproof.search.trees import proved_starts
from reinproof_spec.arrays import Floats, Integers
from reinproof_spec.limits import MAX_EVIDENCE_BYTES
from reinproof_verify.safety.evidence import StartEvidence

# A start is done once its radius is within this share of its attack's.
BRACKET = 0.01
# The first rung's edges for a start, and pieces times neurons for an edge.
FIRST_EDGES, FIRST_WORK = 512, 2**14
DEFAULT_TOP_RUNG, HIGHEST_RUNG = 2, 8
FIRST_STRIDE = 0.6
_GREATEST_LEAP = 1024
ROOM_FOR_REFUTATIONS = MAX_EVIDENCE_BYTES // 4
# Every edge below the requirement has to be opened anyway, so their order hardly matters.
_SLACK_BELOW_REQUIREMENT, _SLACK = 3.0, 0.02


@dataclass
class _Climb:
    """One start's progress."""

    edge_rung: int = 0
    piece_rung: int = 0
    stride: float = 1.0
    goal: float | None = None
    spent: bool = False


class Schedule:
    def __init__(
        self, forest: Forest, questions: Questions, attacker: type[Attacker], room: int = ROOM_FOR_REFUTATIONS
    ) -> None:
        self._forest = forest
        self._excluder = Excluder(forest, questions, room)
        self._search = Search(forest, self._excluder)
        self._attacker = attacker(forest, questions, self._excluder)
        self._climbs = [_Climb() for _ in forest.seeds]
        self._first_pieces = min(max(FIRST_WORK // max(questions.network.neuron_count, 1), 2), 32)
        self._refiner = Refiner(self._search, self._excluder, self._attacker, batch_size=self._first_pieces)

    def settle(self, requirement: float, *, until_stopped: bool) -> None:
        """Prove or break each start at the requirement, or spend the effort."""
        while not self._forest.run.should_stop():
            broken = self._attacker.radii <= requirement
            patient = until_stopped and not broken.any()
            top = HIGHEST_RUNG if patient else DEFAULT_TOP_RUNG
            edge_top = DEFAULT_TOP_RUNG if broken.any() else HIGHEST_RUNG
            ceilings = np.where(broken, NO_RADIUS, requirement)
            if not self._take_turn(ceilings, requirement, _SLACK_BELOW_REQUIREMENT, edge_top, top):
                break

    def maximize(self, cap: float, *, until_stopped: bool) -> None:
        """Raise each start's radius to the cap or to its attack's, or spend the effort."""
        for climb in self._climbs:
            climb.stride, climb.goal, climb.spent = FIRST_STRIDE, None, False
        top = HIGHEST_RUNG if until_stopped else DEFAULT_TOP_RUNG
        while not self._forest.run.should_stop():
            radii = self._attacker.radii
            near_attack = round_down(np.minimum(radii, cap) * (1 - BRACKET))
            ceilings = np.where(radii > 0, np.where(radii <= cap, near_attack, cap), NO_RADIUS)
            if not self._take_turn(ceilings, cap, _SLACK, top, top):
                break

    def results(self, cap: float) -> tuple[list[StartEvidence], Integers, list[Reason]]:
        """What is known of each start now, and all their trees' excluded edges in order, with reasons."""
        starts, excluded = proved_starts(self._search, cap)
        reasons = self._excluder.reasons(excluded, np.minimum(self._search.proved(), cap))
        attacks = zip(starts, self._attacker.counterexamples, strict=True)
        return [replace(start, counterexample=attack) for start, attack in attacks], excluded, reasons

    def _take_turn(self, ceilings: Floats, cap: float, slack: float, edge_top: int, piece_top: int) -> bool:
        """Work on the starts whose turn it is. Say False if none has anything left to do."""
        proved = self._search.proved()
        spent = np.array([climb.spent for climb in self._climbs])
        waiting = (proved < ceilings) & ~spent & (self._forest.roots >= 0)
        if not waiting.any():
            return False
        ranks = np.array([max(climb.edge_rung, climb.piece_rung) for climb in self._climbs])
        ranks -= (proved == proved.min()) & (ranks > 0)
        turn = waiting & (ranks == ranks[waiting].min())
        allowances = np.array([FIRST_EDGES * 4**climb.edge_rung for climb in self._climbs])
        self._search.advance(np.where(turn, ceilings, NO_RADIUS), allowances, slack)

        proved, before = self._search.proved(), self._attacker.radii
        short = np.flatnonzero(turn & (proved < ceilings)).tolist()
        paths = {start: self._search.limiting_path(start) for start in short}
        for start, path in paths.items():
            if proved[start] < 0:
                self._attacker.follow_policy(start)
            # The path that stops the proof is the quickest way to a first counterexample.
            if path is not None and np.isinf(before[start]) and self._climbs[start].goal is None:
                self._attacker.force(start, path, proved[start], cap)
        # A counterexample that was just found may settle its start, which the next turn will show.
        searching = turn & (proved < ceilings) & (self._attacker.radii == before)
        # Where the proof's tree is too wide to reach an unsafe state, so is the attack's: it only walks.
        allowances[[start for start, path in paths.items() if path is None]] = 0
        self._attacker.attack(proved, np.where(searching, cap, NO_RADIUS), allowances)
        unchanged = self._attacker.radii == before
        for start, path in paths.items():
            climb = self._climbs[start]
            if not unchanged[start] or self._forest.run.should_stop():
                climb.goal = None
            elif path is None:
                climb.spent = climb.edge_rung >= edge_top or self._forest.is_full
                climb.edge_rung += not climb.spent
            elif not self._refine(start, float(proved[start]), float(ceilings[start])):
                # Perhaps the path resists because it can really be forced.
                if not self._attacker.force(start, path, proved[start], cap):
                    self._shorten_stride(climb, proved[start], piece_top)
                climb.goal = None
        return True

    def _refine(self, start: int, proved: float, ceiling: float) -> bool:
        climb = self._climbs[start]
        if climb.goal is not None and proved >= climb.goal:
            climb.stride, climb.goal = min(1.0, climb.stride * 1.25), None
        if climb.goal is None:
            climb.goal = _goal(proved, ceiling, climb.stride)
        return self._refiner.cut(start, climb.goal, ceiling, self._first_pieces * 4**climb.piece_rung)

    def _shorten_stride(self, climb: _Climb, proved: float, top: int) -> None:
        shortest = proved <= 0 or (climb.goal or 0) <= proved * (1 + 2 * BRACKET)
        climb.spent = shortest and (climb.piece_rung >= top or proved < 0)
        climb.piece_rung = min(climb.piece_rung + 1, top)
        climb.stride /= 2


def _goal(proved: float, ceiling: float, stride: float) -> float:
    """A share of the way to the ceiling, on a logarithmic scale, and never a trifle short of it."""
    if proved <= 0:
        return 0.0 if proved < 0 else float(round_down(ceiling * stride**4))
    goal = proved * min(max(math.pow(ceiling / proved, stride), 1 + BRACKET), _GREATEST_LEAP)
    return ceiling if goal * (1 + BRACKET / 2) >= ceiling else float(round_down(goal))
