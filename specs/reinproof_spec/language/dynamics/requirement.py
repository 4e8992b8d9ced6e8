"""What `certify-safety` asks of one state of a run, as one program."""

from collections.abc import Sequence

from reinproof_spec.dynamics.program import Instruction, Program
from reinproof_spec.language.dynamics.builder import Builder
from reinproof_spec.language.dynamics.predicates import dynamics_of, lower_predicate
from reinproof_spec.language.spec import Environment, Expression, SafetyQuery


def lower_requirement(query: SafetyQuery, environment: Environment) -> Program:
    """From the state and the number of steps taken to two truth values: `violated` and `ended`.

    A run meets the requirement if `violated` is false at each state, up to the first that has `ended`.
    """
    dynamics = dynamics_of(environment)
    size = len(dynamics.names)
    builder = Builder(size + 1, "float64", query.place)
    state, step, zero = range(size), size, builder.constant(0.0)
    never = builder.apply("lt", zero, zero)
    terminated = builder.apply(
        "and", builder.apply("lt", zero, step), *builder.inline(dynamics.terminates, state)
    )

    def lower(predicate: Expression | None) -> int:
        if predicate is None:
            return never
        return builder.inline(lower_predicate(predicate, environment), [*state, step, terminated])[0]

    violated, goal = lower(query.unsafe), lower(query.goal)
    at_horizon = builder.apply("le", builder.constant(float(query.horizon)), step)
    ended = builder.apply("or", goal, at_horizon)
    if query.allows_termination:
        ended = builder.apply("or", ended, terminated)
    # If terminating implies the goal, no end is early. Bounds cannot show that at the goal's edge.
    elif not _implies(builder.finish([terminated, goal])):
        violated = builder.apply(
            "or", violated, builder.apply("and", terminated, builder.apply("not", ended))
        )
    if query.goal is not None:
        violated = builder.apply("or", violated, builder.apply("and", at_horizon, builder.apply("not", goal)))
    return builder.finish([violated, ended])


def _implies(program: Program) -> bool:
    """Whether the form of the program shows that its first output implies its second, in real arithmetic."""
    numbers = {Instruction("input", (), index): index for index in range(program.inputs)}

    def without_rounding(instruction: Instruction, *operands: int) -> int:
        if instruction.operator == "round":
            return operands[0]
        return numbers.setdefault(instruction._replace(operands=operands, rounding=0.0), len(numbers))

    outputs = program.interpret(range(program.inputs), without_rounding)
    terms = list(numbers)

    def follows(premise: int, conclusion: int) -> bool:
        given, wanted = terms[premise], terms[conclusion]
        if premise == conclusion:
            return True
        if wanted.operator == "and":
            return all(follows(premise, part) for part in wanted.operands)
        if given.operator == "or":
            return all(follows(part, conclusion) for part in given.operands)
        if {given.operator, wanted.operator} <= {"lt", "le"}:
            return _is_weaker(given, wanted, terms)
        parts = _leaves(premise, "and", terms), _leaves(conclusion, "or", terms)
        is_simplest = parts == ({premise}, {conclusion})
        return not is_simplest and any(follows(part, option) for part in parts[0] for option in parts[1])

    try:
        return follows(*outputs)
    except RecursionError:
        return False


def _leaves(number: int, operator: str, terms: Sequence[Instruction]) -> set[int]:
    term = terms[number]
    if term.operator != operator:
        return {number}
    return {leaf for operand in term.operands for leaf in _leaves(operand, operator, terms)}


def _is_weaker(given: Instruction, wanted: Instruction, terms: Sequence[Instruction]) -> bool:
    """Whether one comparison follows from another, by moving a constant or by allowing equality."""

    def rises(first: int, second: int) -> bool:
        are_constant = terms[first].operator == terms[second].operator == "constant"
        return are_constant and terms[first].constant < terms[second].constant

    (left, right), (new_left, new_right) = given.operands, wanted.operands
    if given.operands == wanted.operands:
        return wanted.operator == "le"
    return (left == new_left and rises(right, new_right)) or (right == new_right and rises(new_left, left))
