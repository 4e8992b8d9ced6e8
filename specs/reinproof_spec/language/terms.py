"""The syntax of expressions, which predicates and VNN-LIB assertions share."""

from collections.abc import Mapping
from dataclasses import dataclass

from reinproof_spec.language import values
from reinproof_spec.language.spec import Shape
from reinproof_spec.language.syntax import Brackets, Form, Node, Word, suggestion
from reinproof_spec.limits import MAX_SPEC_TOKENS, MAX_TENSOR_SIZE

COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
_ARITY = {
    **dict.fromkeys(("and", "or", "+", "-", "*"), (1, MAX_SPEC_TOKENS)),
    **dict.fromkeys((*COMPARISONS, "/"), (2, 2)),
    **dict.fromkeys(("not", "abs"), (1, 1)),
}
OPERATORS = tuple(_ARITY)
# VNN-LIB lacks these. They are known only at the head of a form, so a state may have one of their names.
WITH_FUNCTIONS = {
    **_ARITY,
    **dict.fromkeys(("sin", "cos", "tan", "exp", "tanh", "sqrt"), (1, 1)),
    **dict.fromkeys(("min", "max"), (2, MAX_SPEC_TOKENS)),
    **dict.fromkeys(("clip", "ite"), (3, 3)),
}
_OTHER_SPELLINGS = {"=": "==", "&&": "and", "||": "or", "!": "not", "\u2264": "<=", "\u2265": ">="}


@dataclass(slots=True)
class Element(Word):
    """`X[0, 2]`."""

    indices: list[Node]


def terms(form: Form) -> list[Node]:
    """The form's arguments, with each index joined to the name before it."""
    joined: list[Node] = []
    for item in form.items:
        if not isinstance(item, Brackets):
            joined.append(item)
        elif joined and type(word := joined[-1]) is Word and not values.looks_numeric(word):
            joined[-1] = Element(word.document, word.offset, word.text, item.items)
        else:
            raise item.error("an index must follow a name, as in X[0, 2]")
    return joined


def take(form: Form, *required: str) -> list[Node]:
    return Form(form.document, form.offset, form.head, terms(form)).take(*required)


def only_term(form: Form) -> Node:
    return take(form, "PREDICATE")[0]


def operands(form: Form, arity: Mapping[str, tuple[int, int]] = _ARITY) -> list[Node]:
    """The operands of a known operator, checked in number."""
    if form.head not in arity:
        hint = suggestion(_OTHER_SPELLINGS.get(form.head, form.head), arity)
        if any(isinstance(item, Word) and item.text in _ARITY for item in form.items):
            hint = "; the operator comes first, as in (> speed 35)"
        elif form.head in ("pow", "^", "**"):
            hint = "; write a power as a product, as in (* x x)"
        raise form.error(f"{form} has no known operator{hint or '; choose from ' + ' '.join(arity)}")
    found = terms(form)
    least, most = arity[form.head]
    if not least <= len(found) <= most:
        wanted = f"{'' if least == most else 'at least '}{least} operand{'s' * (least > 1)}"
        is_range = form.head in COMPARISONS and len(found) == 3
        hint = f"; for a range write (and ({form.head} A B) ({form.head} B C))" * is_range
        raise form.error(f"{form} takes {wanted}, but has {len(found)}{hint}")
    return found


def index(word: Word, shape: Shape) -> tuple[int, ...]:
    """The index that picks one value of the tensor that `word` names."""
    indices = word.indices if isinstance(word, Element) else []
    if len(indices) != len(shape):
        example = f"as in {word.text}{[0] * len(shape)}" if shape else "with no index"
        raise word.error(f"{word} has the shape {list(shape)}, so name one value of it, {example}")
    positions = tuple(values.integer(node, "an index", 0, MAX_TENSOR_SIZE) for node in indices)
    for node, position, size in zip(indices, positions, shape, strict=True):
        if position >= size:
            raise node.error(f"the index {position} is outside {word}, of shape {list(shape)}: count from 0")
    return positions
