"""The two kinds of comparison that a query can hold, and the one place where they are rounded."""

import math
from dataclasses import dataclass
from fractions import Fraction

from reinproof_spec.language.syntax import Node
from reinproof_spec.language.vnnlib.linear import Exact, Sum, within_limit
from reinproof_spec.language.vnnlib.variables import Variables


@dataclass(slots=True, eq=False)
class Bound:
    """`sign * input <= limit`, or `<` if strict. `inside` is the greatest float64 that meets it."""

    coordinate: int
    sign: int
    limit: Exact
    strict: bool
    inside: float
    node: Node

    def is_tighter_than(self, other: "Bound") -> bool:
        return (self.limit, other.strict) < (other.limit, self.strict)


@dataclass(slots=True, eq=False)
class Row:
    """`coefficients @ outputs <= exact_limit`, or `<` if strict. `limit` is that, rounded up."""

    coefficients: dict[int, float]
    exact_limit: Fraction
    strict: bool
    limit: float


def make_atom(terms: Sum, limit: Exact, strict: bool, variables: Variables, node: Node) -> Bound | Row:
    """`terms <= limit`, or `<` if strict, where some variable has a term."""
    if min(terms) >= variables.input_size:
        return _row(terms, limit, strict, variables.input_size, node)
    if len(terms) > 1:
        kind = "an input with an output" if max(terms) >= variables.input_size else "several inputs"
        raise node.error(f"a comparison of {kind} is not supported: bound each input by numbers alone")
    ((coordinate, coefficient),) = terms.items()
    if coefficient not in (1, -1):
        limit = limit / abs(Fraction(coefficient))
    if variables.has_integer_inputs:
        limit, strict = (math.ceil(limit) - 1 if strict else math.floor(limit)), False
    elif float_type := variables.float_type(coordinate, node):
        limit, strict = float_type.below(limit, node, strictly=strict), False
    inside = _neighbour(limit, -1, node, strictly=strict)
    return Bound(coordinate, 1 if coefficient > 0 else -1, limit, strict, inside, node)


def _row(terms: Sum, limit: Exact, strict: bool, first_output: int, node: Node) -> Row:
    if any(coefficient not in (1, -1) for coefficient in terms.values()):
        scale = _exact_scale(terms, node)
        terms, limit = {number: coefficient * scale for number, coefficient in terms.items()}, limit * scale
        if any(float(coefficient) != coefficient for coefficient in terms.values()):
            raise node.error(
                "float64 cannot hold the ratios of these coefficients exactly: write them with fewer digits"
            )
    coefficients = {number - first_output: float(coefficient) for number, coefficient in terms.items()}
    return Row(coefficients, Fraction(limit), strict, _neighbour(limit, 1, node))


def _exact_scale(terms: Sum, node: Node) -> Fraction:
    """Makes the coefficients coprime integers, over the power of two that puts the largest in [1, 2)."""
    multiple: Exact = 1
    for coefficient in terms.values():
        multiple = within_limit(math.lcm(multiple.numerator, coefficient.denominator), node)
    scale = Fraction(multiple, math.gcd(*(coefficient.numerator for coefficient in terms.values())))
    largest = max(abs(int(scale * coefficient)) for coefficient in terms.values())
    return scale / 2 ** (largest.bit_length() - 1)


def _neighbour(exact: Exact, side: int, node: Node, *, strictly: bool = False) -> float:
    """The nearest float64 at or above (side 1), or at or below (side -1), an exact number."""
    try:
        value = exact.numerator / exact.denominator
    except OverflowError:
        value = math.inf
    else:
        numerator, denominator = value.as_integer_ratio()
        excess = side * (numerator * exact.denominator - exact.numerator * denominator)
        if excess < 0 or (strictly and excess == 0):
            value = math.nextafter(value, side * math.inf)
    if math.isinf(value):
        raise node.error("the limit of this comparison is outside the range of float64")
    return value
