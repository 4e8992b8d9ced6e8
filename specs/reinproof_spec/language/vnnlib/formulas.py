"""Assertions as trees of `and` and `or` over comparisons, with every negation pushed into a comparison."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from reinproof_spec.language import terms
from reinproof_spec.language.predicates import TRUTH_VALUES
from reinproof_spec.language.syntax import Form, Node, Word
from reinproof_spec.language.vnnlib.atoms import Bound, Row, make_atom
from reinproof_spec.language.vnnlib.linear import CONSTANT, difference
from reinproof_spec.language.vnnlib.variables import Variables


@dataclass(slots=True, eq=False)
class AllOf:
    parts: list["Formula"]


@dataclass(slots=True, eq=False)
class AnyOf:
    parts: list["Formula"]


Formula = Bound | Row | AllOf | AnyOf
TRUE, FALSE = AllOf([]), AnyOf([])
_NEGATIONS = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!=", "!=": "=="}


def conjunction(parts: Iterable[Formula]) -> Formula:
    return _join(parts, TRUE, FALSE)


def disjunction(parts: Iterable[Formula]) -> Formula:
    return _join(parts, FALSE, TRUE)


def _join(parts: Iterable[Formula], neutral: AllOf | AnyOf, decisive: Formula) -> Formula:
    """Merges nested junctions of the same kind, and leaves TRUE and FALSE only as a whole formula."""
    flat: list[Formula] = []
    for part in parts:
        flat.extend(part.parts if isinstance(part, type(neutral)) else [part])
    if decisive in flat:
        return decisive
    if len(flat) > 1:
        return type(neutral)(flat)
    return flat[0] if flat else neutral


def read_formula(node: Node, variables: Variables, *, negated: bool = False) -> Formula:
    if type(node) is Word and node.text in TRUTH_VALUES:
        return TRUE if TRUTH_VALUES[node.text] != negated else FALSE
    if not isinstance(node, Form):
        raise node.mismatch("a comparison, such as (<= X_0 1)")
    form = replace(node, head="==") if node.head == "=" else node  # VNN-LIB 1.0 has SMT-LIB's spelling
    operands = terms.operands(form)
    if form.head in terms.COMPARISONS:
        return _comparison(_NEGATIONS[form.head] if negated else form.head, operands, variables, form)
    if form.head == "not":
        return read_formula(operands[0], variables, negated=not negated)
    if form.head not in ("and", "or"):
        raise form.error(f"expected a truth value, but {form} is a number")
    join = conjunction if (form.head == "and") != negated else disjunction
    return join([read_formula(operand, variables, negated=negated) for operand in operands])


def _comparison(operator: str, operands: list[Node], variables: Variables, form: Form) -> Formula:
    left, right = operands
    if operator in ("==", "!="):
        strict = operator == "!="
        sides = [
            _at_most(left, right, strict, variables, form),
            _at_most(right, left, strict, variables, form),
        ]
        return disjunction(sides) if strict else conjunction(sides)
    if operator.startswith(">"):
        left, right = right, left
    return _at_most(left, right, not operator.endswith("="), variables, form)


def _at_most(left: Node, right: Node, strict: bool, variables: Variables, form: Form) -> Formula:
    excess = difference(left, right, variables)
    limit = -excess.pop(CONSTANT, 0)
    if excess:
        return make_atom(excess, limit, strict, variables, form)
    return TRUE if limit > 0 or (limit == 0 and not strict) else FALSE
