"""The type checker for predicates over the declared state."""

from collections.abc import Iterator, Mapping
from typing import Literal

from reinproof_spec.language import terms, values
from reinproof_spec.language.spec import Constant, Environment, Expression, Operation, State, Variable
from reinproof_spec.language.syntax import Form, Node, Word, suggestion

Type = Literal["a truth value", "a number"]
TRUTH: Type = "a truth value"
NUMBER: Type = "a number"
TRUTH_VALUES = {"true": True, "false": False}
RESERVED_WORDS = (*terms.OPERATORS, *TRUTH_VALUES, *values.NOT_FINITE)
PROGRESS_STATES = (State("step", "Int", (), ""), State("terminated", "Bool", (), ""))
"""Every predicate may read these, unless the spec declares a state of the same name."""


def read_predicate(form: Form, environment: Environment) -> Expression:
    """The predicate that is the form's one argument."""
    node = terms.only_term(form)
    predicate = expect_term(
        node, TRUTH, {state.name: state for state in (*PROGRESS_STATES, *environment.states)}
    )
    if not any(variables(predicate)):
        raise node.error(
            "this predicate reads no state, so its set is empty or is everything: "
            "use a name from a (declare-state ...) of the environment"
        )
    return predicate


def variables(expression: Expression) -> Iterator[Variable]:
    """Every use of a state in the expression."""
    if isinstance(expression, Variable):
        yield expression
    elif isinstance(expression, Operation):
        for operand in expression.operands:
            yield from variables(operand)


def expect_term(node: Node, wanted: Type, states: Mapping[str, State]) -> Expression:
    expression, found = infer_term(node, states)
    if found != wanted:
        hint = "; compare it with something, as in (> speed 35)" if wanted == TRUTH else ""
        raise node.error(f"expected {wanted}, but {node} is {found}{hint}")
    return expression


def infer_term(node: Node, states: Mapping[str, State]) -> tuple[Expression, Type]:
    if isinstance(node, Form):
        return _operation(node, states)
    if not isinstance(node, Word):
        raise node.mismatch("a number, a state's name or an operation")
    if values.looks_numeric(node):
        return Constant(values.real(node), place=node.place), NUMBER
    if node.text.lower() in TRUTH_VALUES:
        terms.index(node, ())
        return Constant(TRUTH_VALUES[node.text.lower()], place=node.place), TRUTH
    state = states.get(node.text)
    if state is None:
        hint = suggestion(node.text, states) or "; name it with (declare-state ...)"
        raise node.error(f"{node} is not a declared state{hint}")
    variable = Variable(state.name, terms.index(node, state.shape), place=node.place)
    return variable, TRUTH if state.type == "Bool" else NUMBER


def _operation(form: Form, states: Mapping[str, State]) -> tuple[Expression, Type]:
    nodes = terms.operands(form, terms.WITH_FUNCTIONS)
    if form.head == "ite":
        condition, (chosen, kind) = expect_term(nodes[0], TRUTH, states), infer_term(nodes[1], states)
        other = expect_term(nodes[2], kind, states)
        return Operation("ite", (condition, chosen, other), place=form.place), kind
    logical = form.head in ("and", "or", "not")
    if form.head in ("==", "!="):
        left, wanted = infer_term(nodes[0], states)
        operands: tuple[Expression, ...] = (left, expect_term(nodes[1], wanted, states))
    else:
        operands = tuple(expect_term(node, TRUTH if logical else NUMBER, states) for node in nodes)
    if form.head == "/" and operands[1] == Constant(0.0):
        raise nodes[1].error("this divides by zero")
    match form.head, operands:
        case "clip", (_, Constant(low), Constant(high)) if low > high:
            raise nodes[1].error("write (clip TERM LOW HIGH), with LOW at most HIGH")
    result = TRUTH if logical or form.head in terms.COMPARISONS else NUMBER
    return Operation(form.head, operands, place=form.place), result
