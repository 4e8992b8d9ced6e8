"""Finds predicates that no state at all can meet, such as `(and (> x 1) (< x 0))`.

A predicate is a choice among systems of linear inequalities. Each is tried by Fourier-Motzkin elimination, in
exact arithmetic, since a solver's tolerance cannot tell `<` from `<=`. A term that is not linear is one more
unknown, so a set may be empty without being found so, but never the other way round.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from itertools import product
from typing import NamedTuple

from reinproof_spec.language.predicates import PROGRESS_STATES
from reinproof_spec.language.spec import Constant, Expression, Operation, State, Variable
from reinproof_verify.expressions import describe_expression

_MOST_WORK = 50_000  # rows that are built or combined; past it, the predicate is taken to be satisfiable
_NEGATIONS = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!=", "!=": "=="}
_FUNCTION_RANGES = {
    **dict.fromkeys(("sin", "cos", "tanh"), (-1, 1)),
    "exp": (0, math.inf),
    "sqrt": (0, math.inf),
}
_ONE = ""

Range = tuple[float, float]
_Sum = dict[str, Fraction]  # by the text of each unknown, with the constant under `_ONE`


class _Row(NamedTuple):
    """`terms <= 0`, or `<` if strict."""

    terms: _Sum
    strict: bool = False


class _TooHardError(Exception):
    pass


def is_contradiction(
    predicate: Expression, states: Sequence[State], ranges: Mapping[str, Range] = {}
) -> bool:
    """True only if the predicate can never hold. `ranges` limits variables, named as in `x[2]`."""
    try:
        return next(_Solver(states, ranges).systems(predicate, True, []), None) is None
    except (_TooHardError, RecursionError):
        return False


class _Solver:
    def __init__(self, states: Sequence[State], ranges: Mapping[str, Range]) -> None:
        self._types = {state.name: state.type for state in (*PROGRESS_STATES, *states)}
        self._ranges, self._work = dict(ranges), 0
        self._whole: set[str] = set()

    def systems(self, predicate: Expression, truth: bool, given: list[_Row]) -> Iterator[list[_Row]]:
        """Each satisfiable way to add to `given` that the predicate has this truth value."""
        match predicate:
            case Constant(value):
                yield from [given] * (bool(value) == truth)
            case Operation("not", (operand,)):
                yield from self.systems(operand, not truth, given)
            case Operation("and" | "or" as operator, operands) if (operator == "or") == truth:
                for operand in operands:
                    yield from self.systems(operand, truth, given)
            case Operation("and" | "or" as operator, (first, *rest)):
                others = Operation(operator, tuple(rest)) if rest else Constant(truth)
                for rows in self.systems(first, truth, given):
                    yield from self.systems(others, truth, rows)
            case Operation(operator, (left, right)) if operator in _NEGATIONS:
                for terms, rows in self._sums(Operation("-", (left, right))):
                    for more in _compare(operator if truth else _NEGATIONS[operator], terms):
                        yield from filter(self._is_satisfiable, [given + rows + more])
            case _:
                yield from self.systems(Operation("==", (predicate, Constant(truth))), True, given)

    def _sums(self, term: Expression) -> Iterator[tuple[_Sum, list[_Row]]]:
        """The linear forms of a term, each with the rows under which it applies."""
        self._spend(1)
        match term:
            case Constant(value):
                yield {_ONE: Fraction(value)}, []
            case Operation("abs", (operand,)):
                for (terms, rows), sign in product(self._sums(operand), (1, -1)):
                    yield _scaled(terms, sign), [*rows, _Row(_scaled(terms, -sign))]
            case Operation("+" | "-" | "*" | "/" as operator, operands):
                for choice in product(*map(self._sums, operands)):
                    self._spend(1)
                    terms = _applied(operator, [terms for terms, _ in choice]) or self._unknown(term)
                    yield terms, [row for _, rows in choice for row in rows]
            case _:
                yield self._unknown(term), []

    def _unknown(self, term: Expression) -> _Sum:
        name = describe_expression(term)
        kind = self._types[term.name] if isinstance(term, Variable) else None
        if kind in ("Int", "Bool"):
            self._whole.add(name)
        match term:
            case Variable() if kind == "Bool":
                self._ranges[name] = (0, 1)
            case Operation("*", (left, right)) if left == right:
                self._ranges[name] = (0, math.inf)
            case Operation(operator) if operator in _FUNCTION_RANGES:
                self._ranges[name] = _FUNCTION_RANGES[operator]
        return {name: Fraction(1)}

    def _is_satisfiable(self, given: list[_Row]) -> bool:
        rows, unknowns = (
            list(map(self._rounded, given)),
            {name for row in given for name in row.terms} - {_ONE},
        )
        for name in unknowns & self._ranges.keys():
            ends = zip((-1, 1), self._ranges[name], strict=True)
            rows += [
                _Row({name: Fraction(side), _ONE: Fraction(-side * end)})
                for side, end in ends
                if math.isfinite(end)
            ]
        for name in sorted(unknowns):
            above = [row for row in rows if row.terms.get(name, 0) > 0]
            below = [row for row in rows if row.terms.get(name, 0) < 0]
            self._spend(len(rows) + len(above) * len(below))
            rows = [row for row in rows if not row.terms.get(name)]
            for pair in product(above, below):
                terms = _total([_scaled(row.terms, 1 / abs(row.terms[name])) for row in pair])
                rows.append(_Row(terms, any(row.strict for row in pair)))
        return all(row.terms.get(_ONE, 0) < 0 if row.strict else row.terms.get(_ONE, 0) <= 0 for row in rows)

    def _rounded(self, row: _Row) -> _Row:
        """A bound on one whole number, moved to the nearest one that it allows."""
        names = [name for name, weight in row.terms.items() if weight and name != _ONE]
        if len(names) != 1 or names[0] not in self._whole:
            return row
        terms = _scaled(row.terms, 1 / abs(row.terms[names[0]]))
        excess = terms.get(_ONE, 0)
        return _Row(terms | {_ONE: Fraction(math.floor(excess) + 1 if row.strict else math.ceil(excess))})

    def _spend(self, work: int) -> None:
        self._work += work
        if self._work > _MOST_WORK:
            raise _TooHardError


def _compare(operator: str, difference: _Sum) -> list[list[_Row]]:
    """The systems of which one holds if `difference OPERATOR 0` does."""
    strict = operator in ("<", ">", "!=")
    less, greater = _Row(difference, strict), _Row(_scaled(difference, -1), strict)
    if operator in ("==", "!="):
        return [[less], [greater]] if strict else [[less, greater]]
    return [[less if operator.startswith("<") else greater]]


def _applied(operator: str, operands: list[_Sum]) -> _Sum | None:
    """None if the result is not linear."""
    first, *rest = operands
    if operator == "+":
        return _total(operands)
    if operator == "-":
        return _total([first, _scaled(_total(rest), -1)]) if rest else _scaled(first, -1)
    for factor in rest:
        if operator == "*" and first.keys() == {_ONE}:
            first, factor = factor, first
        if factor.keys() != {_ONE} or (operator == "/" and not factor[_ONE]):
            return None
        first = _scaled(first, factor[_ONE] if operator == "*" else 1 / factor[_ONE])
    return first


def _scaled(terms: _Sum, factor: Fraction | int) -> _Sum:
    return {name: weight * factor for name, weight in terms.items()}


def _total(sums: Sequence[_Sum]) -> _Sum:
    total: _Sum = {}
    for terms in sums:
        for name, weight in terms.items():
            total[name] = total.get(name, 0) + weight
    return total
