"""A spec's predicates, as programs on the state of its equations."""

from reinproof_spec.dynamics.program import Dynamics, Program
from reinproof_spec.errors import InputError
from reinproof_spec.language.dynamics.builder import Builder
from reinproof_spec.language.spec import Environment, Expression, Variable

_COUNTERS = ("step", "terminated")


def dynamics_of(environment: Environment) -> Dynamics:
    """The equations of a spec that has `(all-starts)` or `declare-dynamics`."""
    if environment.dynamics is None:
        raise InputError(f"{environment.id} has no equations: add (declare-dynamics ...)", environment.place)
    return environment.dynamics


def source_of(variable: Variable, environment: Environment) -> str | None:
    """The dotted path of the one value that the variable reads, or None if it is not a declared state."""
    sources = (state.source for state in environment.states if state.name == variable.name)
    return next((".".join([source, *map(str, variable.index)]) for source in sources), None)


def lower_predicate(predicate: Expression, environment: Environment) -> Program:
    """A program from the state, then the number of steps taken, then `terminated`, to one truth value.

    InputError if the predicate reads a part of the simulator that the equations do not describe.
    """
    dynamics = dynamics_of(environment)
    size = len(dynamics.names)
    builder = Builder(size + len(_COUNTERS), "float64", predicate.place)
    known = {f"observation.{i}": n for i, n in enumerate(builder.inline(dynamics.observe, range(size)))}
    known |= {source: number for number, source in enumerate(dynamics.sources)}

    def lookup(variable: Variable) -> int:
        source = source_of(variable, environment)
        if source is None:
            return size + _COUNTERS.index(variable.name)
        if source not in known:
            raise InputError(
                f"the equations say nothing about {variable.name!r}, which is read from {source!r}: "
                "use the states that they describe, or the observation",
                variable.place,
            )
        return known[source]

    return builder.finish([builder.lower(predicate, lookup)])
