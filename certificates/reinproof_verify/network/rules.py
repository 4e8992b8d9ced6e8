"""The rules for a witness: it meets one case of the query, in exact arithmetic."""

from decimal import Decimal
from fractions import Fraction

import numpy as np

from reinproof_spec.arrays import Array, Booleans, Floats
from reinproof_spec.language.spec import Case
from reinproof_verify.answers import ReplayError, require, require_each


def require_inputs_met(case: Case, witness: Floats, dtype: np.dtype[np.generic]) -> None:
    lower, upper = np.array(case.lower), np.array(case.upper)
    require_each(
        (lower <= witness) & (witness <= upper),
        lambda i: f"the witness's input {i} is {witness[i]}, outside [{lower[i]}, {upper[i]}]",
    )
    require_each(
        _receivable(witness, lower, upper, dtype),
        lambda i: f"the witness's input {i} is {witness[i]}, which the model's input type does not hold",
    )


def require_outputs_met(case: Case, index: int, computed: Array) -> None:
    outputs = [Fraction(float(output)) for output in computed.ravel()]
    for row, weights in enumerate(case.rows):
        value = sum(Fraction(weight) * output for weight, output in zip(weights, outputs, strict=True))
        excess = value - case.exact_limits[row]
        shown = Decimal(excess.numerator) / excess.denominator  # a float could overflow
        message = f"the witness misses output constraint {row} of case {index}, by {shown:.6g}"
        require(excess < 0 if case.strict[row] else excess <= 0, message, ReplayError)


def _receivable(witness: Floats, lower: Floats, upper: Floats, dtype: np.dtype[np.generic]) -> Booleans:
    """An input must be a value of the type. If its interval holds no such value, it must be the lower end."""
    with np.errstate(all="ignore"):
        nearest = witness.astype(dtype)
    if dtype.kind != "f":
        return nearest == witness
    above = np.where(nearest >= witness, nearest, np.nextafter(nearest, np.full_like(nearest, np.inf)))
    return (nearest == witness) | ((witness == lower) & (above > upper) & np.isfinite(nearest))
