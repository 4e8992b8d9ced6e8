"""The words for a safety requirement, and for the ways in which a run meets or fails it."""

from reinproof_spec.language.spec import UNBOUNDED, SafetyQuery
from reinproof_verify.expressions import short_expression
from reinproof_verify.wording import counted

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


def definitions(query: SafetyQuery) -> list[str]:
    """What "unsafe" and "the goal" are."""
    predicates = ("Unsafe means", query.unsafe), ("The goal is", query.goal)
    return [f"{words} {short_expression(predicate)}." for words, predicate in predicates if predicate]
