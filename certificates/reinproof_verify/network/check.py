"""Checks the evidence for a plain VNN-LIB query: a refutation of every case, or a witness for one."""

from collections.abc import Iterator
from typing import cast

import numpy as np

from reinproof_spec.arrays import Floats
from reinproof_spec.language.spec import Case, NetworkQuery
from reinproof_spec.models import Model
from reinproof_spec.models.agreement import require_one_meaning_in_cases
from reinproof_spec.problem import Problem
from reinproof_verify.answers import Answer, ReplayError, SubjectError, require
from reinproof_verify.bounds.proofs import Property, Refutation, read_refutations
from reinproof_verify.bounds.refute import require_refuted
from reinproof_verify.bounds.regions import Regions
from reinproof_verify.checks import ReplayOptions, blame, require_figures
from reinproof_verify.claim import Claim
from reinproof_verify.columns import UNSIGNED, Columns
from reinproof_verify.network.rules import require_inputs_met, require_outputs_met


def check_network(
    problem: Problem, claim: Claim, columns: Columns, options: ReplayOptions
) -> Iterator[Answer]:
    query = cast(NetworkQuery, problem.spec)
    model = problem.models[query.network.name]
    require_figures(claim, radius=None, attack_radius=None, bound=None, confidence=None)
    evidence, replay = "nothing is claimed", "there is nothing to replay"
    if claim.verdict == "certified":
        _require_unsat(query, model, columns, options)
        evidence = "every case of the query is refuted"
    elif claim.verdict == "violated":
        _require_witness(query, model, columns, options)
        evidence, replay = "the witness meets the query's inputs", "the witness meets the query's outputs"
    columns.require_all_taken()
    yield Answer(True, evidence)
    yield Answer(True, replay)


def _require_unsat(query: NetworkQuery, model: Model, columns: Columns, options: ReplayOptions) -> None:
    cases = query.cases
    with blame(SubjectError):
        graph = model.graph()
        require_one_meaning_in_cases(model, cases)
    refutations = read_refutations(columns, graph, query.format_version)
    named = columns.take("network.refutation", UNSIGNED, len(cases))
    require(
        np.array_equal(np.unique(named), np.arange(len(refutations))),
        f"the cases must name each of the {len(refutations)} refutations, and no other",
    )
    boxes = {(case.lower, case.upper) for case in cases}
    regions = {(lower, upper): Regions(np.array([lower]), np.array([upper])) for lower, upper in boxes}

    def property_of(index: int) -> Property:
        case, refutation = cases[index], refutations[named[index]]
        rows, limits = np.array(case.rows), np.array(case.limits)
        return Property(f"case {index}", regions[case.lower, case.upper], rows, limits, refutation)

    for done in require_refuted(graph, map(property_of, range(len(cases))), options.workers):
        options.progress("checking bounds", done, len(cases))


def _require_witness(query: NetworkQuery, model: Model, columns: Columns, options: ReplayOptions) -> None:
    cases, index = query.cases, int(columns.take("network.case", UNSIGNED, 1)[0])
    require(index < len(cases), f"the witness names case {index}, and the query has {len(cases)}")
    case, witness = cases[index], columns.take("network.input", "f64", model.input_size)
    require_inputs_met(case, witness, np.dtype(model.input_dtype))
    require_outputs_met(case, index, model.run_as_exported(witness))
    if query.format_version > 1 and (witness.astype(model.input_dtype) != witness).any():
        _require_met_unrounded(case, witness, model, options)


def _require_met_unrounded(case: Case, witness: Floats, model: Model, options: ReplayOptions) -> None:
    """The model was run on a rounding of the witness, outside the box. So bound it at the witness itself."""
    with blame(SubjectError):
        graph = model.graph()
    around = Regions(np.nextafter(witness, -np.inf)[None], np.nextafter(witness, np.inf)[None])
    misses = [
        Property(
            f"output constraint {i}, unrounded", around, -np.array([row]), np.array([beyond]), Refutation(1)
        )
        for i, (row, beyond) in enumerate(zip(case.rows, -np.nextafter(case.limits, -np.inf), strict=True))
        if any(row)
    ]
    list(require_refuted(graph, misses, options.workers, ReplayError))
