"""The check of a plain VNN-LIB query's certificate, as docs/format/network.md defines it."""

from decimal import Decimal
from fractions import Fraction
from typing import cast

import numpy as np

from reinproof_spec.arrays import Booleans, Floats
from reinproof_spec.language.spec import Case, NetworkQuery
from reinproof_spec.models import Model
from reinproof_spec.problem import Problem
from reinproof_verify.answers import Answer, ReplayError, SubjectError, require, require_each
from reinproof_verify.audit import Audit, blame, require_figures
from reinproof_verify.bounds.margins import Property
from reinproof_verify.bounds.proofs import read_refutations
from reinproof_verify.bounds.refute import require_refuted
from reinproof_verify.bounds.regions import Regions
from reinproof_verify.claim import Claim
from reinproof_verify.columns import UNSIGNED, Columns


def check_network(problem: Problem, claim: Claim, columns: Columns, audit: Audit) -> None:
    query = cast(NetworkQuery, problem.spec)
    model = problem.models[query.network.name]
    require_figures(claim, radius=None, attack_radius=None, bound=None, confidence=None)
    evidence, replay = "nothing is claimed", "there is nothing to replay"
    if claim.verdict == "certified":
        _require_unsat(query.cases, model, columns, audit)
        evidence = "every case of the query is refuted"
    elif claim.verdict == "violated":
        _require_witness(query.cases, model, columns)
        evidence, replay = "the witness meets the query's inputs", "the witness meets the query's outputs"
    columns.require_all_taken()
    audit.answers.update(evidence=Answer(True, evidence), replay=Answer(True, replay))


def _require_unsat(cases: tuple[Case, ...], model: Model, columns: Columns, audit: Audit) -> None:
    with blame(SubjectError):
        graph = model.graph()
    refutations = read_refutations(columns, graph)
    named = columns.take("network.refutation", UNSIGNED, len(cases))
    require(
        np.array_equal(np.unique(named), np.arange(len(refutations))),
        f"the cases must name each of the {len(refutations)} refutations, and no other",
    )
    boxes = {(case.lower, case.upper) for case in cases}
    regions = {(lower, upper): Regions(np.array([lower]), np.array([upper])) for lower, upper in boxes}

    def question(index: int) -> Property:
        case, refutation = cases[index], refutations[named[index]]
        rows, limits = np.array(case.rows), np.array(case.limits)
        return Property(f"case {index}", regions[case.lower, case.upper], rows, limits, refutation)

    for done in require_refuted(graph, map(question, range(len(cases))), audit.workers):
        audit.progress("checking bounds", done, len(cases))


def _require_witness(cases: tuple[Case, ...], model: Model, columns: Columns) -> None:
    index = int(columns.take("network.case", UNSIGNED, 1)[0])
    require(index < len(cases), f"the witness names case {index}, and the query has {len(cases)}")
    case, witness = cases[index], columns.take("network.input", "f64", model.input_size)
    lower, upper = np.array(case.lower), np.array(case.upper)
    require_each(
        (lower <= witness) & (witness <= upper),
        lambda i: f"the witness's input {i} is {witness[i]}, outside [{lower[i]}, {upper[i]}]",
    )
    require_each(
        _receivable(witness, lower, upper, np.dtype(model.input_dtype)),
        lambda i: f"the witness's input {i} is {witness[i]}, which the model's input type does not hold",
    )
    outputs = [Fraction(float(output)) for output in model.run_as_exported(witness).ravel()]
    for row, weights in enumerate(case.rows):
        value = sum(Fraction(weight) * output for weight, output in zip(weights, outputs, strict=True))
        excess = value - case.exact_limits[row]
        shown = Decimal(excess.numerator) / excess.denominator  # a float could overflow
        message = f"the witness misses output constraint {row} of case {index}, by {shown:.6g}"
        require(excess < 0 if case.strict[row] else excess <= 0, message, ReplayError)


def _receivable(witness: Floats, lower: Floats, upper: Floats, dtype: np.dtype[np.generic]) -> Booleans:
    """Held exactly, or else the lower end of an interval in which the type has no value."""
    with np.errstate(all="ignore"):
        nearest = witness.astype(dtype)
    if dtype.kind != "f":
        return nearest == witness
    above = np.where(nearest >= witness, nearest, np.nextafter(nearest, np.full_like(nearest, np.inf)))
    return (nearest == witness) | ((witness == lower) & (above > upper) & np.isfinite(nearest))
