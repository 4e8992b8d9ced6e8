"""Linear sums of a query's variables, with exact coefficients."""

from collections.abc import Iterator, Sequence
from fractions import Fraction

from reinproof_spec.language import terms, values
from reinproof_spec.language.syntax import Form, Node, Word
from reinproof_spec.language.vnnlib.floats import FloatType
from reinproof_spec.language.vnnlib.variables import Variables
from reinproof_spec.limits import MAX_RATIONAL_BITS

Exact = int | Fraction
Sum = dict[int, Exact]
"""The coefficient of each variable, by its number, and the constant term under `CONSTANT`."""
CONSTANT = -1


def difference(left: Node, right: Node, variables: Variables) -> Sum:
    """`left - right`, with no zero terms. Its constants have the type of its variables."""
    if isinstance(left, Word) and isinstance(right, Word):
        is_number = values.looks_numeric(left), values.looks_numeric(right)
        if is_number == (False, True):
            return _bound(left, right, 1, variables)
        if is_number == (True, False):
            return _bound(right, left, -1, variables)
    total: Sum = {}
    first = next(_variables_in([left, right], variables), None)
    kind = None if first is None else variables.float_type(first, left)
    _add(total, left, 1, variables, kind)
    _add(total, right, -1, variables, kind)
    return {number: coefficient for number, coefficient in total.items() if coefficient}


def _bound(name: Word, constant: Word, sign: int, variables: Variables) -> Sum:
    """`sign * (name - constant)`. Nearly all of a large query has this form, which needs no sums."""
    number, value = variables.number(name), values.rational(constant)
    if kind := variables.float_type(number, name):
        value = kind.nearest(value, constant)
    return {number: sign, CONSTANT: -value if sign > 0 else value} if value else {number: sign}


def within_limit(value: Exact, node: Node) -> Exact:
    """Exact numbers double in length with each product, so a short file could fill the memory."""
    if max(value.numerator.bit_length(), value.denominator.bit_length()) > MAX_RATIONAL_BITS:
        raise node.error(f"the exact value here is longer than the limit of {MAX_RATIONAL_BITS:,} bits")
    return value


def _variables_in(nodes: Sequence[Node], variables: Variables) -> Iterator[int]:
    for node in nodes:
        if isinstance(node, Form):
            yield from _variables_in(node.items, variables)
        elif isinstance(node, Word) and node.text in variables.tensors:
            yield variables.tensors[node.text][0]


def _add(total: Sum, node: Node, sign: int, variables: Variables, kind: FloatType | None) -> None:
    """With a `kind`, each term that holds no variable is rounded to it."""
    if kind is None:
        _add_exactly(total, node, sign, variables, kind)
        return
    own: Sum = {}
    _add_exactly(own, node, sign, variables, kind)
    for number, coefficient in own.items():
        _add_term(
            total, number, kind.nearest(coefficient, node) if own.keys() == {CONSTANT} else coefficient, node
        )


def _add_exactly(total: Sum, node: Node, sign: int, variables: Variables, kind: FloatType | None) -> None:
    if isinstance(node, Word):
        if values.looks_numeric(node):
            value = values.rational(node)
            _add_term(total, CONSTANT, value if sign > 0 else -value, node)
        else:
            _add_term(total, variables.number(node), sign, node)
        return
    if not isinstance(node, Form):
        raise node.mismatch("a number, a variable or a linear sum")
    first, *rest = terms.operands(node)
    if node.head in ("+", "-"):
        later_sign = sign if node.head == "+" else -sign
        _add(total, first, sign if rest else later_sign, variables, kind)
        for operand in rest:
            _add(total, operand, later_sign, variables, kind)
    elif node.head in ("*", "/"):
        for number, coefficient in _product(node, [first, *rest], variables, kind).items():
            _add_term(total, number, sign * coefficient, node)
    elif node.head == "abs":
        raise node.error("abs is not linear: write the two sides with (or ...) or (and ...)")
    else:
        raise node.error(f"expected a number, but {node} is a truth value")


def _add_term(total: Sum, number: int, coefficient: Exact, node: Node) -> None:
    total[number] = within_limit(total[number] + coefficient, node) if number in total else coefficient


def _product(form: Form, operands: list[Node], variables: Variables, kind: FloatType | None) -> Sum:
    factor: Exact = 1
    varying: Sum | None = None
    for position, operand in enumerate(operands):
        term: Sum = {}
        _add(term, operand, 1, variables, kind)
        is_divisor = form.head == "/" and position > 0
        if term.keys() != {CONSTANT}:
            if varying is not None or is_divisor:
                raise form.error(
                    f"{form} is not linear: a variable may only be multiplied or divided by numbers"
                )
            varying = term
        elif is_divisor and not term[CONSTANT]:
            raise operand.error("this divides by zero")
        else:
            factor = within_limit(
                factor * (Fraction(1, term[CONSTANT]) if is_divisor else term[CONSTANT]), form
            )
    scaled = varying or {CONSTANT: 1}
    return {number: within_limit(factor * coefficient, form) for number, coefficient in scaled.items()}
