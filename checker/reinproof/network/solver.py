"""Decide each case of a query with the cheapest tool that can: CROWN, PGD, then branch and bound."""

import math
from collections.abc import Iterator, Set
from itertools import compress, groupby

import numpy as np
import torch
from torch import Tensor

from reinproof.backend import Finding, Run
from reinproof.bounds import (
    Effort,
    Network,
    Property,
    Refutation,
    Region,
    decide,
    encode_refutations,
    lower_bounds,
    pgd,
)
from reinproof.bounds.refutation import narrowest
from reinproof.bounds.stopping import until
from reinproof.devices import on_one_thread
from reinproof.network.witness import confirm
from reinproof_spec.arrays import Floats
from reinproof_spec.language.spec import Case, NetworkQuery
from reinproof_spec.models import Model
from reinproof_spec.models.agreement import require_one_meaning_in_cases
from reinproof_spec.problem import Problem
from reinproof_verify.backends import assumptions_for
from reinproof_verify.claim import Claim, Evidence, Verdict

CASES_AT_ONCE = 64
LARGE_NETWORK = 4096  # neurons
# Each round's PGD restarts, PGD steps, and subdomains of branch and bound for a case.
ROUNDS = ((8, 12, 500), (128, 60, 100_000))
# With a timeout, a last round runs until it expires.
UNTIL_TIMEOUT = (1024, 100, 2**62)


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
    claim = Claim(
        verdict, "network", cause="rounding" if verdict == "unknown" and solver.is_hopeless else None
    )
    return Finding(claim, evidence, assumptions_for(query, None))


class _Solver:
    def __init__(self, query: NetworkQuery, model: Model, run: Run) -> None:
        self.cases, self.model, self.run = query.cases, model, run
        self.network = Network.from_graph(model.graph(), run.device)
        self.refutations: dict[int, Refutation] = {}
        self.near_ties: set[int] = set()  # cases with an input that is no witness, and that no bound excludes

    @property
    def is_hopeless(self) -> bool:
        """Whether only near ties are left, which more effort would not decide."""
        return self.near_ties | self.refutations.keys() == set(range(len(self.cases)))

    def solve(self) -> tuple[Verdict, Evidence]:
        # On a large network one bound takes longer than a whole descent, which may make it needless.
        if self.network.neuron_count > LARGE_NETWORK:
            for indices, prop in self._open_properties():
                inputs, slack = pgd(self.network, prop, steps=ROUNDS[1][1], restarts=ROUNDS[0][0])
                for position in (slack <= 0).nonzero()[:, 0].tolist():
                    if evidence := self._violation(indices[position], inputs[position]):
                        return "violated", evidence
        self._refute_with_crown()
        rounds = (*ROUNDS, UNTIL_TIMEOUT) if math.isfinite(self.run.deadline) else ROUNDS
        for restarts, steps, subdomains in rounds:
            for index, candidate in self._candidates(restarts, steps, subdomains):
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
            exceeds = lower_bounds(self.network, region, self._tensor([rows]))[0] > self._tensor(limits)
            self.refutations |= {
                owners[row]: Refutation.plain("crown") for row in exceeds.nonzero()[:, 0].tolist()
            }

    def _candidates(self, restarts: int, steps: int, subdomains: int) -> Iterator[tuple[int, Tensor]]:
        """Yield candidate witnesses, the most promising first, and record the refutations found meanwhile."""
        points = {index for index in self.near_ties if self.cases[index].lower == self.cases[index].upper}
        for indices, prop in self._open_properties(points):
            inputs, slack = pgd(self.network, prop, steps=steps, restarts=restarts, seed=restarts)
            yield from (
                (indices[position], inputs[position])
                for position in slack.argsort().tolist()
                if slack[position] <= 0
            )
            at_best = lower_bounds(self.network, Region.box(inputs, inputs), prop.rows)
            self.near_ties.update(compress(indices, (~(at_best > prop.limits).any(1)).tolist()))
        # No refutation can cover a near tie, but the first round's subdomains may find a better input.
        for indices, prop in self._open_properties(self.near_ties if subdomains > ROUNDS[0][2] else set()):
            self.run.progress("Refuting cases", len(self.refutations), len(self.cases))
            decisions = decide(self.network, prop, Effort(subdomains, self.run.should_stop))
            for position, (refutation, candidate, _) in enumerate(decisions):
                if refutation is not None:
                    self.refutations[indices[position]] = refutation
                elif candidate is not None:
                    # PGD from it gives the witness a margin against another processor's rounding.
                    polished, _ = pgd(self.network, prop[position : position + 1], start=candidate)
                    yield indices[position], polished[0]
                    yield indices[position], candidate

    def _holds_unrounded(self, witness: Floats, case: Case) -> bool:
        """Where the model can only be run on a rounding of the witness, a bound must confirm it."""
        if (witness.astype(self.model.input_dtype) == witness).all():
            return True
        around = Region.box(*(self._tensor([np.nextafter(witness, end)]) for end in (-np.inf, np.inf)))
        rows = self._tensor([case.rows])
        is_met = lower_bounds(self.network, around, -rows) > self._tensor(-np.nextafter(case.limits, -np.inf))
        return bool((is_met | ~rows.any(2)).all())

    def _open_properties(self, skipped: Set[int] = frozenset()) -> Iterator[tuple[list[int], Property]]:
        def row_count(index: int) -> int:
            return len(self.cases[index].rows)

        unsettled = sorted(
            set(range(len(self.cases))) - set(self.refutations) - skipped, key=lambda i: (row_count(i), i)
        )
        for _, group in groupby(unsettled, row_count):
            alike = list(group)
            for start in range(0, len(alike), CASES_AT_ONCE):
                if not self.run.should_stop():
                    indices = alike[start : start + CASES_AT_ONCE]
                    yield indices, self._property(indices)

    def _property(self, indices: list[int]) -> Property:
        cases = [self.cases[index] for index in indices]
        region = Region.box(self._tensor([c.lower for c in cases]), self._tensor([c.upper for c in cases]))
        return Property(
            region, self._tensor([c.rows for c in cases]), self._tensor([c.limits for c in cases])
        )

    def _tensor(self, values: object) -> Tensor:
        return torch.as_tensor(np.array(values, np.float64), device=self.run.device)
