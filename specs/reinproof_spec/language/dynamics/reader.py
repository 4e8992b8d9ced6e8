"""`declare-dynamics`: a plant's equations, which are the simulator or else describe one."""

import math
from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from typing import get_args

from reinproof_spec.dynamics.program import Box, Dynamics, Precision
from reinproof_spec.errors import InputError
from reinproof_spec.language import terms, values
from reinproof_spec.language.clauses import Clauses
from reinproof_spec.language.dynamics.boxes import read_box
from reinproof_spec.language.dynamics.builder import nearest_float32
from reinproof_spec.language.dynamics.lowering import TERMINATED, Equations
from reinproof_spec.language.environment import dotted_path, state_name
from reinproof_spec.language.predicates import NUMBER, TRUTH, Type, expect_term, infer_term, variables
from reinproof_spec.language.spec import (
    EQUATIONS_ID,
    Constant,
    Environment,
    Expression,
    Sensor,
    State,
    Variable,
)
from reinproof_spec.language.syntax import Brackets, Form, Node, Word, quoted, suggestion
from reinproof_spec.limits import MAX_DISCRETE_ACTIONS, MAX_PLANT_SIZE, MAX_SUBSTEPS

_ONCE = ("starts", "observe", "integrate", "terminates", "reward", "precision")
_MANY = ("declare-state", "declare-action", "declare-disturbance", "define", "next", "rate", "after-step")


def read_dynamics(
    form: Form, simulator: Environment | None, parameters: Mapping[str, float] = {}
) -> Environment:
    """The simulator with its equations, or the equations alone. `parameters` replace definitions."""
    clauses = Clauses(form, "declare-dynamics", form.items, once=_ONCE, many=_MANY)
    if simulator:
        clauses.forbid("reward", "the simulator gives the rewards: drop this, or drop declare-environment")
    reader = _Reader(clauses, simulator)
    dynamics = reader.read(parameters)
    if simulator:
        return replace(simulator, dynamics=dynamics)
    states = sorted(reader.states, key=lambda state: state.name)
    sensors = tuple(
        Sensor(_written(term) if isinstance(term, Variable) else f"sensor {index}")
        for index, term in enumerate(reader.observed())
    )
    return Environment(EQUATIONS_ID, (), tuple(states), dynamics, sensors=sensors, place=form.place)


def _coordinates(*declared: State) -> list[Variable]:
    return [Variable(each.name, index) for each in declared for index in product(*map(range, each.shape))]


def _written(variable: Variable) -> str:
    return variable.name + (str(list(variable.index)) if variable.index else "")


class _Reader:
    def __init__(self, clauses: Clauses, simulator: Environment | None) -> None:
        self._clauses = clauses
        self._simulator = simulator
        self._scope: dict[str, State] = {}
        self._size = 0
        self._beyond_state: dict[str, str] = {}  # for each name, an action or a disturbance that it reads
        clauses.form("declare-state", "NAME Real [SHAPE]")
        self.states = [self._state(form) for form in clauses.every("declare-state")]
        self._coordinates = {variable: i for i, variable in enumerate(_coordinates(*self.states))}

    def read(self, parameters: Mapping[str, float]) -> Dynamics:
        clauses = self._clauses
        actions, action_range, count = self._actions()
        disturbances, disturbance_range = self._ranges("declare-disturbance", ("Real",))
        definitions = dict(self._definition(form, parameters) for form in clauses.every("define"))
        nexts, rates, corrections = map(self._assignments, ("next", "rate", "after-step"))
        self._require_one_equation_each(nexts, rates)
        precision: Precision = "float64"
        if "precision" in clauses:
            precision = values.keyword(clauses.value("precision", "TYPE"), "a precision", get_args(Precision))
        equations = Equations(
            list(self._coordinates),
            _coordinates(*actions),
            int(action_range.low[0]) if count else 0,
            _coordinates(*disturbances),
            definitions,
            nexts,
            rates,
            corrections,
            *self._integration(),
            precision,
            clauses.owner.place,
        )
        names = tuple(map(_written, self._coordinates))
        ends = self._of_state(self._only("terminates"), TRUTH) if "terminates" in clauses else Constant(False)
        return Dynamics(
            names,
            self._sources(),
            read_box(self._of_state(self._only("starts"), TRUTH), names, self._coordinate),
            Box((0.0,), (count - 1.0,)) if count else action_range,
            count,
            disturbance_range,
            equations.step(),
            equations.of_state(self.observed(), "float32"),
            equations.of_state([ends], precision),
            equations.reward(self._reward()) if "reward" in clauses else None,
            precision,
        )

    def _declare(self, node: Node, declared: State) -> State:
        if declared.name in self._scope:
            raise node.error(f"{node} is declared twice")
        self._scope[declared.name] = declared
        return declared

    def _tensor(self, form: Form, types: tuple[str, ...]) -> State:
        name, type_node, shape = form.items[:3]
        is_whole = values.keyword(type_node, " or ".join(types), types) == "Int"
        tensor = State(
            state_name(name), "Int" if is_whole else "Real", values.shape(shape), "", place=form.place
        )
        self._size += math.prod(tensor.shape)
        if self._size > MAX_PLANT_SIZE:
            raise shape.error(
                f"states, actions and disturbances hold more than the limit of {MAX_PLANT_SIZE:,} values"
            )
        return self._declare(name, tensor)

    def _state(self, form: Form) -> State:
        _, _, _, *source = form.take("NAME", "Real", "[SHAPE]", optional='"SOURCE"')
        state = self._tensor(form, ("Real",))
        if self._simulator is None:
            if source:
                raise source[0].error(
                    "a source names part of a simulator, and there is no declare-environment"
                )
            return replace(state, source=f"variables.{state.name}")
        if source:
            return replace(state, source=dotted_path(source[0], "the state's source"))
        declared = {each.name: each for each in self._simulator.states}
        if state.name not in declared:
            hint = suggestion(state.name, declared) or '; give its "SOURCE" here or there'
            raise form.items[0].error(f"declare-environment has no state {form.items[0]}{hint}")
        theirs = declared[state.name]
        if (theirs.type, theirs.shape) != (state.type, state.shape):
            raise form.error(
                f"declare-environment says that {form.items[0]} is {theirs.type} {list(theirs.shape)}"
            )
        return replace(state, source=theirs.source)

    def _sources(self) -> tuple[str, ...]:
        sources: dict[str, None] = {}
        for state in self.states:
            if state.source.split(".")[0] in ("observation", "info"):
                raise InputError(
                    f"the equations are tested by setting {quoted(state.name)}, so its source must be an "
                    f'attribute of the simulator, such as "state", and not {quoted(state.source)}',
                    state.place,
                )
            for variable in _coordinates(state):
                source = ".".join([state.source, *map(str, variable.index)])
                if source in sources:
                    raise InputError(f"two states are both read from {quoted(source)}", state.place)
                sources[source] = None
        return tuple(sources)

    def _ranges(self, head: str, types: tuple[str, ...]) -> tuple[list[State], Box]:
        tensors: list[State] = []
        low: list[float] = []
        high: list[float] = []
        for form in self._clauses.every(head):
            is_unbounded = head == "declare-action" and len(form.items) == 3
            ends = [] if is_unbounded else form.take("NAME", "TYPE", "[SHAPE]", "LOW", "HIGH")[3:]
            tensors.append(tensor := self._tensor(form, types))
            self._beyond_state[tensor.name] = tensor.name
            size = math.prod(tensor.shape)
            least, most = [_numbers(end, size) for end in ends] or ([-math.inf] * size, [math.inf] * size)
            if ends and not all(0 <= b - a < math.inf for a, b in zip(least, most, strict=True)):
                raise ends[0].error("LOW must be at most HIGH, and their distance must fit in float64")
            low, high = low + least, high + most
        return tensors, Box(tuple(low), tuple(high))

    def _actions(self) -> tuple[list[State], Box, int | None]:
        form = self._clauses.form("declare-action", "NAME TYPE [SHAPE] LOW HIGH")
        actions, box = self._ranges("declare-action", ("Real", "Int"))
        if all(action.type == "Real" for action in actions):
            return actions, Box(*(tuple(map(nearest_float32, ends)) for ends in (box.low, box.high))), None
        if len(actions) > 1 or actions[0].shape:
            raise form.error("a discrete action is the only action, and has the shape []")
        form.take("NAME", "Int", "[]", "FIRST", "LAST")
        first = values.integer(form.items[3], "the first action", -MAX_DISCRETE_ACTIONS, MAX_DISCRETE_ACTIONS)
        last = values.integer(form.items[4], "the last action", first, first + MAX_DISCRETE_ACTIONS - 1)
        return actions, box, last - first + 1

    def _definition(self, form: Form, parameters: Mapping[str, float]) -> tuple[Variable, Expression]:
        node, term_node = terms.take(form, "NAME", "TERM")
        name = state_name(node)
        if isinstance(node, terms.Element):
            raise node.error("a definition is one value, so its name has no index")
        term, found = infer_term(term_node, self._scope)
        self._declare(node, State(name, "Bool" if found == TRUTH else "Real", (), ""))
        if culprit := self._reading_beyond_state(term):
            self._beyond_state[name] = self._beyond_state[culprit.name]
        return Variable(name), Constant(parameters[name]) if name in parameters else term

    def _assignments(self, head: str) -> dict[Variable, Expression]:
        assigned: dict[Variable, Expression] = {}
        for form in self._clauses.every(head):
            target, term = terms.take(form, "STATE", "TERM")
            state = expect_term(target, NUMBER, self._scope)
            if not isinstance(state, Variable) or state not in self._coordinates:
                raise target.mismatch("a declared state")
            if state in assigned:
                raise form.error(f"({head} {_written(state)} ...) is given twice")
            assigned[state] = expect_term(term, NUMBER, self._scope)
        return {state: assigned[state] for state in self._coordinates if state in assigned}

    def _require_one_equation_each(
        self, nexts: Mapping[Variable, Expression], rates: Mapping[Variable, Expression]
    ) -> None:
        for state in self._coordinates:
            name = _written(state)
            if state not in nexts and state not in rates:
                raise InputError(
                    f"{name} needs (next {name} TERM) or (rate {name} TERM)", self._scope[state.name].place
                )
            if state in nexts and state in rates:
                raise InputError(
                    f"{name} has both next and rate: to clip or wrap it, write (after-step {name} TERM)",
                    nexts[state].place,
                )

    def _integration(self) -> tuple[float, int]:
        if "rate" not in self._clauses:
            self._clauses.forbid("integrate", "there is nothing to integrate: write (rate STATE TERM)")
            return 0.0, 0
        form = self._clauses.form("integrate", "rk4 PERIOD SUBSTEPS")
        method, period, substeps = form.take("rk4", "PERIOD", "SUBSTEPS")
        values.keyword(method, "a method", ("rk4",))
        return values.positive(period, "the period"), values.integer(
            substeps, "the substeps", 1, MAX_SUBSTEPS
        )

    def observed(self) -> list[Expression]:
        form = self._clauses.form("observe", "TERM ...")
        observed: list[Expression] = []
        for node in terms.terms(form):
            whole = self._scope.get(node.text) if type(node) is Word else None
            if whole and whole.shape and whole.name not in self._beyond_state:
                observed += _coordinates(whole)
            else:
                observed.append(self._of_state(node, NUMBER))
            if len(observed) > MAX_PLANT_SIZE:
                raise node.error(f"the observation holds more than the limit of {MAX_PLANT_SIZE:,} values")
        if not observed:
            raise form.error("list what the policy sees, as in (observe x v)")
        return observed

    def _reward(self) -> Expression:
        (node,) = terms.take(self._clauses.form("reward"), "TERM")
        flag = State(TERMINATED.name, "Bool", (), "")
        return expect_term(node, NUMBER, {flag.name: flag} | self._scope)

    def _only(self, head: str) -> Node:
        return terms.only_term(self._clauses.form(head, "PREDICATE"))

    def _of_state(self, node: Node, wanted: Type) -> Expression:
        term = expect_term(node, wanted, self._scope)
        if culprit := self._reading_beyond_state(term):
            name = self._beyond_state[culprit.name]
            through = "" if name == culprit.name else f", through {quoted(culprit.name)}"
            raise InputError(
                f"only the state can be read here, but this reads {quoted(name)}{through}", culprit.place
            )
        return term

    def _reading_beyond_state(self, term: Expression) -> Variable | None:
        return next((variable for variable in variables(term) if variable.name in self._beyond_state), None)

    def _coordinate(self, variable: Variable) -> int:
        if variable not in self._coordinates:
            raise InputError(
                f"the starts bound states, and {quoted(variable.name)} is not one", variable.place
            )
        return self._coordinates[variable]


def _numbers(node: Node, size: int) -> list[float]:
    if not isinstance(node, Brackets):
        return [values.real(node)] * size
    if len(node.items) != size:
        raise node.error(f"give one number, or a list of {size}")
    return [values.real(item) for item in node.items]
