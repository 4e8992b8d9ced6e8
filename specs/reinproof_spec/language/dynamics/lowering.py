"""Turns the type-checked forms of `declare-dynamics` into its programs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from reinproof_spec.dynamics.program import Precision, Program
from reinproof_spec.errors import Place
from reinproof_spec.language.dynamics.builder import Builder
from reinproof_spec.language.predicates import variables
from reinproof_spec.language.spec import Expression, Variable

Values = dict[Variable, int]

TERMINATED = Variable("terminated")


@dataclass(frozen=True)
class Equations:
    """A definition reads only earlier ones. Each coordinate of the state is in `nexts` or in `rates`."""

    states: Sequence[Variable]
    actions: Sequence[Variable]
    first_action: int
    """What the index 0 of a discrete action stands for."""
    disturbances: Sequence[Variable]
    definitions: Mapping[Variable, Expression]
    nexts: Mapping[Variable, Expression]
    rates: Mapping[Variable, Expression]
    corrections: Mapping[Variable, Expression]
    period: float
    substeps: int
    precision: Precision
    place: Place | None

    def step(self) -> Program:
        builder, before = self._with_inputs()
        after = before | self._evaluate(builder, self.nexts, before)
        if self.rates:
            held = before
            for _ in range(self.substeps):
                held = held | self._runge_kutta(builder, held)
            after |= {state: held[state] for state in self.rates}
        after |= self._evaluate(builder, self.corrections, after)
        return builder.finish([builder.stored(after[state]) for state in self.states])

    def reward(self, term: Expression) -> Program:
        builder, values = self._with_inputs(TERMINATED)
        return builder.finish(self._lower(builder, [term], values))

    def of_state(self, terms: Sequence[Expression], precision: Precision) -> Program:
        builder = Builder(len(self.states), precision, self.place)
        values = {state: builder.stored(number) for number, state in enumerate(self.states)}
        return builder.finish(self._lower(builder, terms, values))

    def _with_inputs(self, *more: Variable) -> tuple[Builder, Values]:
        inputs = [*self.states, *self.actions, *self.disturbances, *more]
        builder = Builder(len(inputs), self.precision, self.place)
        values: Values = {}
        for number, variable in enumerate(inputs):  # a state of the same name hides `terminated`
            values.setdefault(variable, number)
        for variable in (*self.states, *self.disturbances):
            values[variable] = builder.stored(values[variable])
        if self.first_action:
            (action,) = self.actions
            values[action] = builder.shifted(values[action], self.first_action)
        return builder, values

    def _runge_kutta(self, builder: Builder, values: Values) -> Values:
        """One classical step: x + h/6 * (k1 + 2 k2 + 2 k3 + k4), summed from the left."""
        whole, half, sixth = (
            builder.constant(self.period / (self.substeps * parts), is_exact=False) for parts in (1, 2, 6)
        )

        def moved(time: int, slopes: Values) -> Values:
            return {x: builder.apply("add", values[x], builder.apply("mul", time, slopes[x])) for x in slopes}

        total = slopes = self._evaluate(builder, self.rates, values)
        for time, is_doubled in ((half, True), (half, True), (whole, False)):
            slopes = self._evaluate(builder, self.rates, values | moved(time, slopes))
            terms = slopes
            if is_doubled:
                terms = {x: builder.apply("mul", builder.constant(2.0), slopes[x]) for x in slopes}
            total = {x: builder.apply("add", total[x], terms[x]) for x in terms}
        return moved(sixth, total)

    def _evaluate(self, builder: Builder, terms: Mapping[Variable, Expression], values: Values) -> Values:
        return dict(zip(terms, self._lower(builder, list(terms.values()), values), strict=True))

    def _lower(self, builder: Builder, terms: Sequence[Expression], values: Values) -> list[int]:
        """Each definition that is needed is lowered once, in order, so a long chain takes no recursion."""
        builder.count(len(self.definitions) + len(values))
        needed = {variable for term in terms for variable in variables(term)}
        for name, term in reversed(list(self.definitions.items())):
            if name in needed:
                needed.update(variables(term))
        values = dict(values)
        for name, term in self.definitions.items():
            if name in needed:
                values[name] = builder.lower(term, values.__getitem__)
        return [builder.lower(term, values.__getitem__) for term in terms]
