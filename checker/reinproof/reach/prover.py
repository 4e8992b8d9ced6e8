"""Tries several ways to a proof at one radius, side by side, since none is best for every loop.

Effort is counted in nominal seconds, so the same budget gives the same proof on any machine.
"""

from collections.abc import Callable, Generator
from dataclasses import dataclass, field

from reinproof.reach.closure import prove_with_cells
from reinproof.reach.grids import Family, plan_families
from reinproof.reach.pieces import prove_pieces
from reinproof.reach.proof import Piece, Proof
from reinproof.reach.work import Dispatcher
from reinproof_spec.executors import wait_for
from reinproof_spec.language.spec import UNBOUNDED

_HEAD_START = 2.0  # for splitting the start box, which settles most finite horizons before a survey would end
_FINEST = 2.0**14
_CHEAP = 0.5  # a grid that fails within this effort is refined faster
_STEPS_FOR_BRANCHES, _MOST_STEPS = 4096, 2**17
_FAVOUR = 4

_Rounds = Generator[float, None, Proof | None]


@dataclass
class Experience:
    """What proofs at smaller radii have shown."""

    winner: str = ""
    divisions: dict[str, float] = field(default_factory=dict)
    """For each family, a grid coarser than which none closed."""


@dataclass
class _Way:
    name: str
    weight: float
    rounds: _Rounds
    spent: float = 0.0


class Prover:
    def __init__(self, dispatcher: Dispatcher, radius: float, experience: Experience) -> None:
        self._dispatcher, self._radius, self._experience = dispatcher, radius, experience
        self._divisions = dict(experience.divisions)
        self.proof = Proof(radius)
        """The proof for every start, once found. Until then, the pieces that are proved without cells."""
        self.spent = 0.0
        self._ways: list[_Way] = []
        self._has_surveyed = False
        if dispatcher.loop.horizon != UNBOUNDED:
            self._add("pieces", 8, self._split(self.proof, thoroughness=1))

    @property
    def is_exhausted(self) -> bool:
        return self._has_surveyed and not self._ways

    def advance(self, until: float, should_yield: Callable[[], bool] = lambda: False) -> bool:
        """Work until this much effort has been spent in all, and say whether the proof is whole."""
        while self.proof.share < 1 and self.spent < until and not self.is_exhausted and not should_yield():
            head_start = _HEAD_START if self._ways and self._experience.winner in ("", "pieces") else 0
            if not self._has_surveyed and self.spent >= head_start:
                self._add_the_others()
                continue
            way = min(self._ways, key=lambda it: it.spent / (it.weight * self._favour(it)))
            try:
                seconds = next(way.rounds)
            except StopIteration as end:
                self._ways.remove(way)
                self.proof = end.value or self.proof
            else:
                way.spent, self.spent = way.spent + seconds, self.spent + seconds
            if self.proof.share == 1:
                self._experience.winner, self._experience.divisions = way.name, self._divisions
            self._dispatcher.run.progress(f"sets at radius {self._radius:g}", self._dispatcher.steps, None)
        return self.proof.share == 1

    def _add(self, name: str, weight: float, rounds: _Rounds) -> None:
        self._ways.append(_Way(name, weight, rounds))

    def _favour(self, way: _Way) -> float:
        is_promising = way.name == self._experience.winner or (way.name == "pieces" and self.proof.proved)
        return _FAVOUR if is_promising else 1

    def _add_the_others(self) -> None:
        loop, run, self._has_surveyed = self._dispatcher.loop, self._dispatcher.run, True
        found, all_end = wait_for(run.workers.submit(plan_families, loop, self._radius), run.should_stop)
        self.spent += self._dispatcher.survey_seconds
        for family in found:
            self._add(family.name, family.weight, self._refine(family))
        if loop.horizon != UNBOUNDED:
            self._add("thorough pieces", 1, self._split(Proof(self._radius), thoroughness=4))
        elif all_end:
            self._add("pieces", 8, self._split(self.proof, thoroughness=1))

    def _split(self, proof: Proof, thoroughness: int) -> _Rounds:
        loop = self._dispatcher.loop
        length = 0 if loop.horizon == UNBOUNDED else loop.horizon
        most_steps = thoroughness * _STEPS_FOR_BRANCHES + 4 * length
        plan = self._dispatcher.plan(self._radius, min(most_steps, _MOST_STEPS), thoroughness=thoroughness)
        is_whole = yield from prove_pieces(self._dispatcher, plan, proof, [Piece.of(loop.starts)], [])
        return proof if is_whole else None

    def _refine(self, family: Family) -> _Rounds:
        divisions, size = self._divisions.get(family.name, family.coarsest), len(family.whole.origin)
        while divisions <= _FINEST:
            self._divisions[family.name], proof, spent = divisions, Proof(self._radius), 0.0
            attempt = prove_with_cells(
                self._dispatcher, family.landing(divisions), proof, lead_in=family.lead_in
            )
            try:
                while True:
                    spent += (seconds := next(attempt))
                    yield seconds
            except StopIteration as end:
                if end.value:
                    return proof
            # The next grid has two to six times the cells in the same volume.
            divisions *= 2 if divisions < 1 else min(2.0, (6 if spent < _CHEAP else 2.5) ** (1 / size))
        return None
