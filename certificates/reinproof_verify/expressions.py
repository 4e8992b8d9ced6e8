"""Predicates and option values in the usual notation. The user's strings are not escaped."""

from collections.abc import Sequence

from reinproof_spec.language.spec import Constant, Expression, Operation, OptionValue, Variable

_LONGEST = 160
_WORDS = ("and", "or", "not")


def describe_expression(expression: Expression) -> str:
    """The whole of a predicate, in infix notation."""
    match expression:
        case Constant(value=value):
            return describe_value(value)
        case Variable(name=name, index=index):
            return f"{name}{list(index)}" if index else name
        case Operation(operator="abs", operands=(operand,)):
            return f"|{describe_expression(operand)}|"
        case Operation(operator=operator, operands=operands) if _is_function(operator):
            return f"{operator}({', '.join(map(describe_expression, operands))})"
        case Operation(operator="not" | "-" as operator, operands=(operand,)):
            return f"{'-' if operator == '-' else 'not '}{describe_operand(operand)}"
        case Operation(operator=operator, operands=operands):
            return f" {operator} ".join(map(describe_operand, operands))


def short_expression(expression: Expression) -> str:
    """A long predicate loses only whole conditions, and says how many: half of one could mean anything."""
    if len(text := describe_expression(expression)) <= _LONGEST:
        return text
    if isinstance(expression, Operation) and expression.operator in ("and", "or"):
        parts = [describe_operand(operand) for operand in expression.operands]
        if len(parts[0]) <= _LONGEST:
            return short_list(parts, f" {expression.operator} ", "condition")
    return "a condition that is too long to give here"


def short_list(parts: Sequence[str], joint: str, noun: str) -> str:
    """The parts that fit on a line, and a count of the others."""
    shown, room = [], _LONGEST
    for part in parts:
        if (room := room - len(part)) < 0:
            break
        shown.append(part)
        room -= len(joint)
    rest = len(parts) - len(shown)
    return joint.join(shown + [f"{rest:,} {'more ' * bool(shown)}{noun}{'s' * (rest > 1)}"] * (rest > 0))


def describe_value(value: OptionValue) -> str:
    match value:
        case bool():
            return str(value).lower()
        case str():
            return f'"{value}"'
        case tuple():
            return f"[{', '.join(map(describe_value, value))}]"
        case _:
            # The shortest digits that identify the number, so that nothing is rounded up to a stronger claim.
            return repr(value).removesuffix(".0")


def _is_function(operator: str) -> bool:
    return operator.isalpha() and operator not in _WORDS


def describe_operand(expression: Expression) -> str:
    text = describe_expression(expression)
    return (
        f"({text})" if isinstance(expression, Operation) and not _is_function(expression.operator) else text
    )
