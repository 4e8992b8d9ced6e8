"""A formula's disjunctive normal form, whose size is checked before it is built."""

from fractions import Fraction
from functools import cache
from itertools import chain, product

from reinproof_spec.language.spec import Case
from reinproof_spec.language.syntax import Node
from reinproof_spec.language.vnnlib.atoms import Bound, Row
from reinproof_spec.language.vnnlib.boxes import Boxes
from reinproof_spec.language.vnnlib.formulas import AllOf, AnyOf, Formula
from reinproof_spec.language.vnnlib.variables import Variables
from reinproof_spec.limits import MAX_CASE_INPUTS, MAX_CASE_NUMBERS, MAX_CASES, MAX_COMPARISONS

_ALWAYS = Row({}, exact_limit=Fraction(0), strict=False, limit=0.0)


def expand(formula: Formula, variables: Variables, query: Node) -> tuple[Case, ...]:
    """The cases whose boxes are not empty. There must be one, or "unsat" would say nothing of the network."""
    parts = formula.parts if isinstance(formula, AllOf) else [formula]
    shared_rows = [part for part in parts if isinstance(part, Row)]
    choices = AllOf([part for part in parts if isinstance(part, AnyOf)])
    _measure(choices, query)
    conjunctions = _normal_form(choices)
    own_rows = [[atom for atom in atoms if isinstance(atom, Row)] for atoms in conjunctions]
    row_count = sum(max(len(shared_rows) + len(rows), 1) for rows in own_rows)
    own_bounds = [tuple(atom for atom in atoms if isinstance(atom, Bound)) for atoms in conjunctions]
    if variables.input_size * len(conjunctions) > MAX_CASE_INPUTS:
        raise query.error(f"this query's cases times its inputs pass the limit of {MAX_CASE_INPUTS:,}")
    if 2 * variables.input_size * len(set(own_bounds)) + variables.output_size * row_count > MAX_CASE_NUMBERS:
        raise query.error(f"this query's cases hold more than the limit of {MAX_CASE_NUMBERS:,} numbers")

    @cache
    def dense(row: Row) -> tuple[float, ...]:
        coefficients = [0.0] * variables.output_size
        for output, coefficient in row.coefficients.items():
            coefficients[output] = coefficient
        return tuple(coefficients)

    boxes = Boxes((part for part in parts if isinstance(part, Bound)), variables, query)
    cases = []
    for bounds, own in zip(own_bounds, own_rows, strict=True):
        if box := boxes.box(bounds):
            rows = shared_rows + own or [_ALWAYS]
            limits, strict = tuple(row.limit for row in rows), tuple(row.strict for row in rows)
            exact_limits = tuple(row.exact_limit for row in rows)
            cases.append(Case(*box, tuple(map(dense, rows)), limits, strict, exact_limits))
    if not cases:
        raise query.error(
            "no input meets these assertions, whatever the network, and an empty set proves nothing"
        )
    return tuple(cases)


def _measure(formula: Formula, query: Node) -> tuple[int, int]:
    """How many conjunctions the normal form has, and how many comparisons they hold in all."""
    if isinstance(formula, Bound | Row):
        return 1, 1
    cases, comparisons = int(isinstance(formula, AllOf)), 0
    for part in formula.parts:
        part_cases, part_comparisons = _measure(part, query)
        if isinstance(formula, AllOf):
            cases, comparisons = cases * part_cases, comparisons * part_cases + part_comparisons * cases
        else:
            cases, comparisons = cases + part_cases, comparisons + part_comparisons
        if cases > MAX_CASES or comparisons > MAX_COMPARISONS:
            raise query.error(
                f"multiplied out, these assertions pass the limit of {MAX_CASES:,} cases "
                f"or {MAX_COMPARISONS:,} comparisons: split the query"
            )
    return cases, comparisons


def _normal_form(formula: Formula) -> list[tuple[Bound | Row, ...]]:
    if isinstance(formula, Bound | Row):
        return [(formula,)]
    expanded = [_normal_form(part) for part in formula.parts]
    if isinstance(formula, AnyOf):
        return list(chain.from_iterable(expanded))
    return [tuple(chain.from_iterable(choice)) for choice in product(*expanded)]
