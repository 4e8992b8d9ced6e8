"""`(all-starts)`: a box of start states, and the equations that a claim about all of them needs."""

from dataclasses import replace

from reinproof_spec.errors import InputError
from reinproof_spec.language.clauses import Clauses
from reinproof_spec.language.dynamics.boxes import read_box
from reinproof_spec.language.dynamics.predicates import dynamics_of, source_of
from reinproof_spec.language.dynamics.reader import read_dynamics
from reinproof_spec.language.dynamics.shipped import SHIPPED, shipped_equations
from reinproof_spec.language.environment import read_environment
from reinproof_spec.language.predicates import read_predicate
from reinproof_spec.language.spec import EQUATIONS_ID, AllStarts, Environment, Variable
from reinproof_spec.language.syntax import Form, quoted


def read_plant(clauses: Clauses) -> Environment:
    """A spec's simulator, with the user's equations, or with ours if the question is about all starts."""
    asked = (node for query in clauses.every("certify-safety") for node in query.items)
    all_starts = next((node for node in asked if isinstance(node, Form) and node.head == "all-starts"), None)
    if clauses.owner.document.format_version == 1 and (all_starts or "declare-dynamics" in clauses):
        raise clauses.owner.error("a certificate of format 1 has neither equations nor (all-starts)")
    if "declare-dynamics" in clauses and "declare-environment" not in clauses:
        for flag in (item for form in clauses.every("declare-perturbation") for item in form.items[3:]):
            raise flag.error(
                "equations alone have no observation space to clip to: end the form at its scope"
            )
        return read_dynamics(clauses.form("declare-dynamics"), None)
    simulator = read_environment(clauses.form("declare-environment", '"ID" ...'))
    if simulator.id == EQUATIONS_ID:
        raise InputError("to simulate the equations alone, leave declare-environment out", simulator.place)
    if "declare-dynamics" in clauses:
        return read_dynamics(clauses.form("declare-dynamics"), simulator)
    if all_starts is None:
        return simulator
    if simulator.id not in SHIPPED:
        raise all_starts.error(
            f"a claim about all starts needs the equations of {quoted(simulator.id)}: write them in "
            f"(declare-dynamics ...), or use (seeds ...). We ship those of {', '.join(SHIPPED)}"
        )
    form, parameters = shipped_equations(simulator)
    ours = dynamics_of(read_dynamics(form, simulator, parameters))
    return replace(simulator, dynamics=replace(ours, is_shipped=True))


def read_all_starts(clauses: Clauses, environment: Environment) -> AllStarts:
    """From the clauses of a `certify-safety`."""
    for head in ("seeds", "sample-starts"):
        clauses.forbid(head, f"give either (all-starts) or ({head} ...)")
    for head in ("at-least", "confidence", "seed", "samples", "risk"):
        clauses.forbid(head, f"(all-starts) proves every start safe, and samples nothing: drop {head}")
    form, dynamics = clauses.form("all-starts"), dynamics_of(environment)
    if not form.items:
        return AllStarts(dynamics.starts, is_reset=dynamics.is_shipped)

    def coordinate(variable: Variable) -> int:
        source = source_of(variable, environment)
        if source not in dynamics.sources:
            message = f"the starts bound the states of the equations, and {quoted(variable.name)} is not one"
            raise InputError(message, variable.place)
        return dynamics.sources.index(source)

    names = [_declared_name(source, environment) for source in dynamics.sources]
    return AllStarts(read_box(read_predicate(form, environment), names, coordinate), is_reset=False)


def _declared_name(source: str, environment: Environment) -> str:
    for state in environment.states:
        if f"{source}.".startswith(f"{state.source}."):
            index = source.removeprefix(state.source).split(".")[1:]
            return state.name + (f"[{', '.join(index)}]" if index else "")
    return f"{quoted(source)}, which needs a (declare-state ...)"
