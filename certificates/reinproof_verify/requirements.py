"""The words for a safety requirement, and for the ways in which a run meets or fails it."""

import math
from typing import cast

from reinproof_spec.language.spec import (
    UNBOUNDED,
    Constant,
    Expression,
    Operation,
    SafetyQuery,
    Spec,
    Variable,
)
from reinproof_verify.expressions import short_expression
from reinproof_verify.wording import counted

_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "=="}

# By `Status`: what a replay finds.
FINDINGS = (
    "the state is unsafe",
    "the episode ends early",
    "the goal is missed",
    "the run meets the requirement",
    "the run goes on",
)
# By the `Status` of a counterexample: the failure, and what an attack does that causes it.
FAILURES = (
    ("Unsafe", "reaches an unsafe state"),
    ("The episode ends early", "ends the episode early"),
    ("The goal is missed", "makes it miss the goal"),
)


def promise(query: SafetyQuery, ends_early: bool) -> str:
    """What a policy that meets the requirement is."""
    steps = counted(query.horizon, "step")
    if query.goal:
        return f"sure to reach the goal{' safely' * bool(query.unsafe)} within {steps}"
    if query.horizon == UNBOUNDED:
        return "safe for as long as the episode lasts" if ends_early else "safe for ever"
    return f"safe until the episode ends, for at most {steps}," if ends_early else f"safe for {steps}"


def definitions(spec: Spec) -> list[str]:
    """What "unsafe" and "the goal" are."""
    query, sentences = cast(SafetyQuery, spec.query), []
    if query.unsafe:
        window = only_some_steps(spec, query.unsafe)
        sentences.append(f"Unsafe means {short_expression(query.unsafe)}{window and f', so {window}'}.")
    if query.goal:
        sentences.append(f"The goal is {short_expression(query.goal)}.")
    return sentences


def is_built_in(spec: Spec, term: Expression, name: str) -> bool:
    """Whether the term is `step` or `terminated`, and not a declared state that took its name."""
    is_named = isinstance(term, Variable) and term.name == name
    return is_named and all(state.name != name for state in spec.environment.states)


def only_some_steps(spec: Spec, predicate: Expression) -> str:
    """Empty unless the predicate's bounds on `step` leave out part of the horizon."""
    first, last = _step_range(spec, predicate)
    horizon = spec.query.horizon
    first, last = max(first, 0), min(last, horizon)
    if first > last or (first <= 1 and last == horizon):
        return ""
    if first == last:
        return f"only step {first:,} is tested for it"
    if last == UNBOUNDED:
        return f"only steps from {first:,} on are tested for it"
    return f"only steps {first:,} to {last:,} are tested for it"


def _step_range(spec: Spec, predicate: Expression) -> tuple[float, float]:
    """The predicate is false at every step outside this range."""
    match predicate:
        case Operation("and" | "or" as operator, operands):
            firsts, lasts = zip(*(_step_range(spec, operand) for operand in operands), strict=True)
            return (max(firsts), min(lasts)) if operator == "and" else (min(firsts), max(lasts))
        case Operation(operator, (Constant() as number, Variable() as term)) if operator in _MIRRORED:
            return _step_range(spec, Operation(_MIRRORED[operator], (term, number)))
        case Operation(operator, (term, Constant(value))) if is_built_in(spec, term, "step"):
            low, high = math.floor(value), math.ceil(value)
            first = {">": low + 1, ">=": high, "==": high}.get(operator, 0)
            return first, {"<": high - 1, "<=": low, "==": low}.get(operator, math.inf)
    return 0, math.inf
