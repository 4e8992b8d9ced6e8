"""A query's text, in the plainest forms of VNN-LIB 1.0 and 2.0."""

from collections.abc import Iterator, Sequence

import numpy as np

from reinproof.backend import BoxQuery
from reinproof_spec.language.spec import Shape


class Dialect:
    """The declarations and the variables' names, which all the queries on one network share."""

    def __init__(self, declarations: str, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        self._declarations, self._inputs, self._outputs = declarations, inputs, outputs

    def text(self, query: BoxQuery) -> str:
        heading = f"; Can action {query.action} be chosen? Expected: unsat.\n; {query.remark}\n"
        return "\n".join([heading, self._declarations, "", *self._assertions(query), ""])

    def _assertions(self, query: BoxQuery) -> Iterator[str]:
        for name, lower, upper in zip(self._inputs, query.lower, query.upper, strict=True):
            yield f"(assert (>= {name} {_decimal(lower)}))\n(assert (<= {name} {_decimal(upper)}))"
        yield ""
        yield from (
            f"(assert (<= {self._outputs[rival]} {self._outputs[own]}))" for rival, own in query.rivals
        )


def version_1(input_shape: Shape, actions: int) -> Dialect:
    inputs = [f"X_{at}" for at in range(np.prod(input_shape))]
    outputs = [f"Y_{at}" for at in range(actions)]
    return Dialect("\n".join(f"(declare-const {name} Real)" for name in inputs + outputs), inputs, outputs)


def version_2(input_shape: Shape, actions: int) -> Dialect:
    declarations = (
        "(vnnlib-version <2.0>)\n"
        "(declare-network policy\n"
        f"  (declare-input X Real {list(input_shape)})\n"
        f"  (declare-output Y Real [1, {actions}]))"
    )
    inputs = [f"X{list(index)}" for index in np.ndindex(input_shape)]
    return Dialect(declarations, inputs, [f"Y[0, {at}]" for at in range(actions)])


def _decimal(number: float) -> str:
    """Many readers take no exponent. These digits read back as the same float64."""
    return np.format_float_positional(number, trim="0")
