"""A spec's top-level forms, assembled into one question."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from reinproof_spec.errors import InputError
from reinproof_spec.language import values
from reinproof_spec.language.clauses import Clauses
from reinproof_spec.language.dispatch import choose_backend
from reinproof_spec.language.dynamics.starts import read_plant
from reinproof_spec.language.predicates import read_predicate
from reinproof_spec.language.queries import read_perturbation, read_reward, read_safety
from reinproof_spec.language.spec import (
    Environment,
    Expression,
    Perturbation,
    Reference,
    RewardQuery,
    SafetyQuery,
    Spec,
    Stage,
)
from reinproof_spec.language.stages import read_policy, states_read_by
from reinproof_spec.language.syntax import Document, Form, Node

SPEC_FORMS = (
    "spec-version",
    "declare-environment",
    "declare-dynamics",
    "declare-policy",
    "declare-reference",
    "declare-unsafe",
    "declare-goal",
    "declare-perturbation",
    "certify-safety",
    "certify-reward",
)
_MISPLACED = {
    **dict.fromkeys(("declare-state", "option", "sensors"), "it goes inside (declare-environment ...)"),
    "allow-termination": "it goes inside (certify-safety ...)",
    # The nearest name is declare-unsafe, and with that alone the spec would say the opposite.
    **dict.fromkeys(
        ("declare-safe", "declare-safety", "declare-invariant"),
        "say what must never hold, as in (declare-unsafe (not PREDICATE))",
    ),
    "assert": "write (declare-unsafe PREDICATE); only a plain VNN-LIB query has assertions",
}


def read_rlspec(document: Document, forms: Sequence[Form], path: Path) -> Spec:
    start = Node(document, 0)
    clauses = Clauses(
        start, "a spec", forms, once=SPEC_FORMS, many=("declare-network",), misplaced=_MISPLACED
    )
    values.version(clauses.form("spec-version", "<1.0>"), "1.0")
    environment = read_plant(clauses)
    policy = read_policy(clauses.form("declare-policy", "STAGE ..."), clauses.every("declare-network"))
    environment = _with_policy_states(environment, policy)
    query: SafetyQuery | RewardQuery
    if "certify-safety" in clauses:
        clauses.forbid(
            "certify-reward", "one spec asks one question: move certify-reward to a file of its own"
        )
        attacker = clauses.form("declare-perturbation", "TARGET NORM SCOPE")
        perturbation = read_perturbation(attacker, question := clauses.form("certify-safety"))
        query = read_safety(question, *_unsafe_and_goal(clauses, environment), environment)
    elif "certify-reward" in clauses:
        question, declared = clauses.form("certify-reward"), None
        if "declare-perturbation" in clauses:
            declared = read_perturbation(clauses.form("declare-perturbation"), question)
        query = read_reward(question, environment, declared)
        perturbation = declared or Perturbation("observation", "l2", "per-episode")  # at radius 0, any serves
    else:
        raise start.error("a spec needs a question: (certify-safety ...) or (certify-reward ...)")
    backend = choose_backend(query, perturbation, policy)
    if isinstance(query, RewardQuery):
        for head, event in (("declare-unsafe", "never"), ("declare-goal", "eventually")):
            clauses.forbid(
                head,
                f"certify-reward proves nothing about {head}: drop it, or ask about it "
                f"with (return ({event} PREDICATE)) inside certify-reward",
            )
    return Spec(
        backend,
        environment,
        policy,
        perturbation,
        query,
        reference=_reference(clauses.form("declare-reference")) if "declare-reference" in clauses else None,
        path=path,
        text=document.text,
        format_version=document.format_version,
    )


def _unsafe_and_goal(
    clauses: Clauses, environment: Environment
) -> tuple[Expression | None, Expression | None]:
    if clauses.owner.document.format_version == 1:
        clauses.forbid("declare-goal", "a certificate of format 1 cannot have a goal")
    if "declare-unsafe" not in clauses and "declare-goal" not in clauses:
        raise clauses.owner.error("a spec needs (declare-unsafe PREDICATE), (declare-goal PREDICATE) or both")
    unsafe, goal = (
        read_predicate(clauses.form(head), environment) if head in clauses else None
        for head in ("declare-unsafe", "declare-goal")
    )
    return unsafe, goal


def _reference(form: Form) -> Reference:
    file = values.string(form.take('"FILE"')[0], "the recording's path")
    return Reference(file.replace("\\", "/"), place=form.place)


def _with_policy_states(environment: Environment, policy: Sequence[Stage]) -> Environment:
    read = {name: stage for stage in policy for name in states_read_by(stage)}
    for name in read.keys() - {state.name for state in environment.states}:
        example = f'(declare-state {name} Bool [N] "action_masks")'
        raise InputError(f"the environment declares no state named {name}: add {example}", read[name].place)
    for state in environment.states:
        if state.name in read and state.source.split(".")[0] == "observation":
            raise InputError(
                f"no attack changes a state that the policy reads, but {state.name} is the observation, "
                'which is attacked. Give the network that part as (input "NAME" (key "KEY")), with an error '
                'of 0 in (radius [...]) if it is exact, or read a mask from "action_masks" or "info.KEY"',
                read[state.name].place,
            )
    return replace(environment, policy_states=tuple(sorted(read)))
