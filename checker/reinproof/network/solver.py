"""Decide each case of a query with the cheapest tool that can: CROWN, an attack, then branch and bound."""

import math
from collections.abc import Iterator, Set
from dataclasses import replace
from functools import partial
from itertools import chain, compress, groupby
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from reinproof.backend import Finding, Run
from reinproof.bounds import (
    Network,
    Property,
    Refutation,
    Region,
    encode_refutations,
    lower_bounds,
    pgd,
)
from reinproof.bounds.refutation import narrowest
from reinproof.bounds.stopping import until
from reinproof.devices import on_one_thread
from reinproof.network.attack import is_excluded, sample_and_descend
from reinproof.network.tree_search import OPENING_SUBDOMAINS, TreeSearch
from reinproof.network.witness import confirm
from reinproof_spec.arrays import Floats
from reinproof_spec.executors import Cache
from reinproof_spec.language.spec import Case, NetworkQuery
from reinproof_spec.limits import MAX_EVIDENCE_BYTES
from reinproof_spec.models import Model
from reinproof_spec.models.agreement import require_one_meaning_in_cases
from reinproof_spec.problem import Problem
from reinproof_verify.backends import assumptions_for
from reinproof_verify.claim import Cause, Claim, Evidence, Verdict

CASES_AT_ONCE = 64
SMALL_NETWORK = 512  # neurons. A larger one gets fewer samples, in proportion
LARGE_NETWORK = 4096
MAX_INPUTS_FOR_SAMPLES = 32  # in more dimensions, random inputs all give much the same outputs


class Round(NamedTuple):
    """The effort of PGD, of sampling, and of branch and bound for each case."""

    restarts: int
    steps: int
    samples: int
    subdomains: int


BEFORE_ANY_BOUND = (Round(2, 8, 0, 0), Round(8, 60, 0, 0))
ROUNDS = (Round(8, 12, 0, OPENING_SUBDOMAINS), Round(8, 12, 4096, 2000), Round(128, 60, 32_768, 100_000))
UNTIL_TIMEOUT = Round(1024, 100, 2**18, 2**62)
SUBDOMAINS_FOR_A_NEAR_TIE = 2000


@on_one_thread()
def certify(problem: Problem, run: Run) -> Finding:
    query = problem.spec
    if not isinstance(query, NetworkQuery):
        raise TypeError("the network back end takes a VNN-LIB query")
    model = problem.models[query.network.name]
    require_one_meaning_in_cases(model, query.cases)
    solver = _Solver(query, model, run)
    verdict: Verdict = "unknown"
    evidence: Evidence = {}
    with until(run.should_stop):
        verdict, evidence = solver.solve()
    claim = Claim(verdict, "network", cause=solver.cause if verdict == "unknown" else None)
    return Finding(claim, evidence, assumptions_for(query, None))


class _Solver:
    def __init__(self, query: NetworkQuery, model: Model, run: Run) -> None:
        self.cases, self.model, self.run = query.cases, model, run
        self.network = Network.from_graph(model.graph(), run.device)
        # Most small queries are settled by their first few bounds, sooner than the kernels would load.
        is_small = self.network.neuron_count <= SMALL_NETWORK and len(self.cases) <= CASES_AT_ONCE
        self._opener = replace(self.network, may_compile=False) if is_small else self.network
        self.refutations: dict[int, Refutation] = {}
        self.unbounded: set[int] = set()  # cases on whose whole box a value may not be finite
        self.near_ties: set[int] = set()  # cases with an input that is no witness, and that no bound excludes
        self._cache = Cache()
        self._room = MAX_EVIDENCE_BYTES  # for refutations
        self._is_too_large = False  # a search, or the whole proof

    @property
    def cause(self) -> Cause | None:
        """Why cases are left open, or None if more effort might decide them."""
        if self.unbounded - self.refutations.keys() and not self.run.should_stop():
            return "undefined"
        if self.near_ties | self.refutations.keys() == set(range(len(self.cases))):
            return "rounding"
        return "size" if self._is_too_large else None

    def solve(self) -> tuple[Verdict, Evidence]:
        # On a large network one bound takes longer than a whole descent, which may make it needless.
        if self.network.neuron_count > LARGE_NETWORK:
            for index, candidate in chain(*map(self._attack, BEFORE_ANY_BOUND)):
                if evidence := self._violation(index, candidate):
                    return "violated", evidence
        self._refute_with_crown()
        groups = list(self._groups(self.refutations.keys()))
        for effort in (*ROUNDS, UNTIL_TIMEOUT) if math.isfinite(self.run.deadline) else ROUNDS:
            for index, candidate in chain(self._attack(effort), self._branch(effort, groups)):
                if evidence := self._violation(index, candidate):
                    return "violated", evidence
                self.near_ties.add(index)
        if self.cases and len(self.refutations) == len(self.cases):
            numbers: dict[Refutation, int] = {}
            named = narrowest(
                [numbers.setdefault(self.refutations[i], len(numbers)) for i in range(len(self.cases))]
            )
            return "certified", {"network.refutation": named, **encode_refutations(list(numbers))}
        return "unknown", {}

    def _violation(self, index: int, candidate: Tensor) -> Evidence | None:
        witness = confirm(candidate.cpu().numpy(), self.cases[index], self.model)
        if witness is None or not self._holds_unrounded(witness, self.cases[index]):
            return None
        return {"network.case": narrowest([index]), "network.input": witness}

    def _refute_with_crown(self) -> None:
        """Cases that share a box share its intermediate bounds, which are most of the cost."""
        for (lower, upper), group in groupby(
            enumerate(self.cases), lambda pair: (pair[1].lower, pair[1].upper)
        ):
            owned = [
                (i, row, limit)
                for i, case in group
                for row, limit in zip(case.rows, case.limits, strict=True)
            ]
            if self.run.should_stop():
                return
            owners, rows, limits = zip(*owned, strict=True)
            region = Region.box(self._tensor([lower]), self._tensor([upper]))
            least = lower_bounds(self._opener, region, self._tensor([rows]))[0]
            self.unbounded.update(compress(owners, least.isinf().tolist()))
            exceeds = least > self._tensor(limits)
            self.refutations |= {
                owners[row]: Refutation.plain("crown") for row in exceeds.nonzero()[:, 0].tolist()
            }

    def _attack(self, effort: Round) -> Iterator[tuple[int, Tensor]]:
        """Yield candidate witnesses, the most promising first, and note the near ties."""
        points = {index for index in self.near_ties if self.cases[index].lower == self.cases[index].upper}
        for indices in self._groups(self.refutations.keys() | points):
            prop = self._property(indices)
            inputs, slack = pgd(
                self._opener,
                prop,
                steps=effort.steps,
                restarts=effort.restarts,
                seed=effort.restarts + effort.samples,
            )
            yield from _met(indices, inputs, slack)
            if effort.samples and self.network.input_size <= MAX_INPUTS_FOR_SAMPLES:
                samples = effort.samples * SMALL_NETWORK // max(SMALL_NETWORK, self.network.neuron_count)
                places, sampled = sample_and_descend(self._opener, prop, samples, effort.samples)
                sampled_slack = prop[places].row_slacks(self.network(sampled)).amax(1)
                yield from _met([indices[place] for place in places.tolist()], sampled, sampled_slack)
            if effort.samples:
                self.near_ties.update(compress(indices, (~is_excluded(self.network, prop, inputs)).tolist()))

    def _branch(self, effort: Round, groups: list[list[int]]) -> Iterator[tuple[int, Tensor]]:
        """Yield the candidates that branch and bound meets, and record its refutations."""
        # No refutation can cover a near tie, but the first subdomains may find a better input.
        hopeless = self.near_ties if effort.subdomains > SUBDOMAINS_FOR_A_NEAR_TIE else set()
        for indices in groups:
            is_settled = [index in self.refutations or index in hopeless for index in indices]
            if all(is_settled) or self._room < 0 or self.run.should_stop():
                continue
            self.run.progress("Refuting cases", len(self.refutations), len(self.cases))
            prop = self._property(indices)
            # Only the latest search is kept for the next round, which bounds the memory.
            plant = partial(TreeSearch, self.network, self._opener, prop, self.run)
            search = self._cache.get("search", indices, plant)
            search.forest.failed[is_settled] = True
            for position, candidate in search.run(effort.subdomains):
                # PGD from it gives the witness a margin against another processor's rounding.
                polished, _ = pgd(
                    self.network, prop[position : position + 1], start=candidate, first_step=0.05
                )
                yield indices[position], polished[0]
                yield indices[position], candidate
            for position, index in enumerate(indices):
                if refutation := search.forest.decision(position).refutation:
                    self._room -= refutation.size
                    if self._room >= 0:
                        self.refutations[index] = refutation
            self._is_too_large |= self._room < 0 or not search.forest.has_room

    def _holds_unrounded(self, witness: Floats, case: Case) -> bool:
        """Where the model can only be run on a rounding of the witness, a bound must confirm it."""
        if (witness.astype(self.model.input_dtype) == witness).all():
            return True
        around = Region.box(*(self._tensor([np.nextafter(witness, end)]) for end in (-np.inf, np.inf)))
        rows = self._tensor([case.rows])
        is_met = lower_bounds(self._opener, around, -rows) > self._tensor(-np.nextafter(case.limits, -np.inf))
        return bool((is_met | ~rows.any(2)).all())

    def _groups(self, skipped: Set[int]) -> Iterator[list[int]]:
        """Yield batches of the other cases, each with one number of rows."""

        def row_count(index: int) -> int:
            return len(self.cases[index].rows)

        unsettled = sorted(set(range(len(self.cases))) - skipped, key=lambda i: (row_count(i), i))
        for _, group in groupby(unsettled, row_count):
            alike = list(group)
            for start in range(0, len(alike), CASES_AT_ONCE):
                if not self.run.should_stop():
                    yield alike[start : start + CASES_AT_ONCE]

    def _property(self, indices: list[int]) -> Property:
        cases = [self.cases[index] for index in indices]
        region = Region.box(self._tensor([c.lower for c in cases]), self._tensor([c.upper for c in cases]))
        return Property(
            region, self._tensor([c.rows for c in cases]), self._tensor([c.limits for c in cases])
        )

    def _tensor(self, values: object) -> Tensor:
        return torch.as_tensor(np.array(values, np.float64), device=self.run.device)


def _met(indices: list[int], inputs: Tensor, slack: Tensor) -> Iterator[tuple[int, Tensor]]:
    """Yield the inputs that meet their cases in float64, with the widest margin first."""
    return ((indices[place], inputs[place]) for place in slack.argsort().tolist() if slack[place] <= 0)
