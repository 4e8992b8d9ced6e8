"""Affine arithmetic, with an interval beside each form, on a batch.

Theorem. Let the operands' forms enclose their values at some setting of the symbols, each between -1 and 1.
Then the result's form encloses the result at the same setting, in real arithmetic and under the instruction's
rounding. A result that might be undefined, or might overflow, has NaN for its interval.

docs/format/reach.md gives these formulas, which the verifier follows.
"""

from typing import NamedTuple

import numpy as np

from reinproof.reach.curves import CURVES
from reinproof_spec.arrays import Array, Floats
from reinproof_spec.dynamics.program import UNDERFLOW
from reinproof_spec.graph.rounding import LARGEST

OWN_ROUNDING = 2.0**-32
MARGIN = 2.0**-16
"""No decision rests on less than this share of a set's width, so last bits cannot change it."""


class Form(NamedTuple):
    """The values within `error` of `center + symbols @ generators`, and between `lower` and `upper`."""

    center: Floats  # [batch]
    generators: Floats | None  # [symbols, batch]; None stands for zeros
    span: Floats  # the sum of the generators' sizes
    error: Floats
    lower: Floats
    upper: Floats

    @property
    def magnitude(self) -> Floats:
        return np.abs(self.center) + self.span + self.error


_ZERO = np.zeros(())


def between(lower: Array | float, upper: Array | float) -> Form:
    low, high = np.asarray(lower, np.float64), np.asarray(upper, np.float64)
    return Form((low + high) / 2, None, _ZERO, (high - low) / 2, low, high)


def enclosure(
    center: Floats,
    generators: Floats | None,
    error: Floats,
    lower: Floats,
    upper: Floats,
    size: Floats,
    span: Floats | None = None,
) -> Form:
    """The form, widened for the rounding of terms of this size, with the interval clipped to its range."""
    if span is None:
        span = _ZERO if generators is None else np.abs(generators).sum(axis=0)
    error = np.where(size <= LARGEST, error + OWN_ROUNDING * (size + UNDERFLOW), np.nan)
    radius = span + error
    least, greatest = center - radius, center + radius
    lower, upper = np.maximum(lower, least), np.maximum(upper, least)
    return Form(center, generators, span, error, np.minimum(lower, greatest), np.minimum(upper, greatest))


def rounded(a: Form, rounding: float) -> Form:
    """Rounding never changes a sign."""
    size = np.maximum(-a.lower, a.upper)
    slack = np.where(size <= LARGEST, (rounding + OWN_ROUNDING) * size + UNDERFLOW, np.nan)
    lower, upper = a.lower - slack, a.upper + slack
    return Form(
        a.center,
        a.generators,
        a.span,
        a.error + slack,
        np.where(a.lower >= 0, np.maximum(lower, 0), lower),
        np.where(a.upper <= 0, np.minimum(upper, 0), upper),
    )


def negate(a: Form) -> Form:
    return Form(
        -a.center, None if a.generators is None else -a.generators, a.span, a.error, -a.upper, -a.lower
    )


def add(a: Form, b: Form) -> Form:
    if a.generators is None or b.generators is None:
        generators, span = b.generators if a.generators is None else a.generators, a.span + b.span
    else:
        generators, span = a.generators + b.generators, None
    lower, upper, size = a.lower + b.lower, a.upper + b.upper, a.magnitude + b.magnitude
    return enclosure(a.center + b.center, generators, a.error + b.error, lower, upper, size, span)


def subtract(a: Form, b: Form) -> Form:
    return add(a, negate(b))


def multiply(a: Form, b: Form) -> Form:
    center = a.center * b.center
    error = np.abs(a.center) * b.error + np.abs(b.center) * a.error + (a.span + a.error) * (b.span + b.error)
    if a.generators is not None and b.generators is not None:
        squares = a.generators * b.generators  # the square of a symbol lies between 0 and 1
        center, error = center + squares.sum(axis=0) / 2, error - np.abs(squares).sum(axis=0) / 2
    generators, span = _mix(a, b.center, b, a.center)
    return enclosure(center, generators, error, *_product_range(a, b), a.magnitude * b.magnitude, span)


def _product_range(a: Form, b: Form) -> tuple[Floats, Floats]:
    """The range of a * b. An end that underflows to 0 is moved outward, so that it keeps its sign."""
    pairs = [(left, right) for left in (a.lower, a.upper) for right in (b.lower, b.upper)]
    ends = np.array([left * right for left, right in pairs])
    lower, upper = ends.min(axis=0), ends.max(axis=0)
    if not ends.all():
        signs = np.array([np.sign(left) * np.sign(right) for left, right in pairs])
        lower = np.where((lower == 0) & (signs < 0).any(axis=0), -UNDERFLOW, lower)
        upper = np.where((upper == 0) & (signs > 0).any(axis=0), UNDERFLOW, upper)
    return lower, upper


def divide(a: Form, b: Form) -> Form:
    return multiply(a, curve("reciprocal", b))


def curve(name: str, a: Form) -> Form:
    function = CURVES[name]
    slope = function.slope(a.lower, a.upper)
    below, above = function.offsets(slope, a.lower, a.upper)
    lower, upper = function.offsets(np.zeros_like(slope), a.lower, a.upper)
    if name in ("exp", "square"):
        upper = np.maximum(upper, UNDERFLOW * ((a.lower != 0) | (a.upper != 0)))
    steepness = np.abs(slope)
    return enclosure(
        slope * a.center + (below + above) / 2,
        None if a.generators is None else a.generators * slope,
        steepness * a.error + (above - below) / 2,
        lower,
        upper,
        steepness * a.magnitude + np.maximum(-lower, upper),
        steepness * a.span,
    )


def maximum(a: Form, b: Form) -> Form:
    """a + relu(b - a)."""
    gap = subtract(b, a)
    rise, run = np.maximum(gap.upper, 0), np.maximum(-gap.lower, 0)
    slope = np.where(rise == 0, 0, rise / (rise + run))
    lower, upper = np.maximum(a.lower, b.lower), np.maximum(a.upper, b.upper)
    offset = np.maximum(slope * run, (1 - slope) * rise) / 2
    return _blend(a, b, slope, offset, offset, lower, upper)


def minimum(a: Form, b: Form) -> Form:
    return negate(maximum(negate(a), negate(b)))


def absolute(a: Form) -> Form:
    result = maximum(a, negate(a))
    return result._replace(lower=np.maximum(result.lower, 0))


def compare(operator: str, a: Form, b: Form) -> Form:
    """A truth value is an interval within [0, 1]. It is left open where the verifier might not settle it."""
    gap = subtract(a, b)
    margin = MARGIN * (gap.upper - gap.lower)
    # An end that is a whole number comes from counting steps or from a clip, and has no last bits to lose.
    lower, upper = (
        end + sign * margin * (end != np.rint(end)) for end, sign in ((gap.lower, -1), (gap.upper, 1))
    )
    if operator == "lt":
        certain, possible = upper < 0, lower < 0
    elif operator == "le":
        certain, possible = upper <= 0, lower <= 0
    else:
        certain, possible = (lower == 0) & (upper == 0), (lower <= 0) & (upper >= 0)
    return between(certain + 0 * margin, possible + 0 * margin)


def choose(condition: Form, a: Form, b: Form) -> Form:
    """`a` where the condition holds, and `b` where it does not."""
    gap = subtract(a, b)
    jump = np.maximum(-gap.lower, gap.upper) / 2 + 0 * condition.lower
    either = _blend(
        a, b, np.array(0.5), _ZERO, jump, np.minimum(a.lower, b.lower), np.maximum(a.upper, b.upper)
    )
    return _where(condition.lower == 1, a, _where(condition.upper == 0, b, either))


def _where(mask: Floats, a: Form, b: Form) -> Form:
    generators = None
    if a.generators is not None or b.generators is not None:
        generators = np.where(mask, *(0.0 if it.generators is None else it.generators for it in (a, b)))
    center, span, error, lower, upper = (
        np.where(mask, getattr(a, name), getattr(b, name)) for name in Form._fields if name != "generators"
    )
    return Form(center, generators, span, error, lower, upper)


def _blend(
    a: Form, b: Form, share: Floats, shift: Floats, error: Floats, lower: Floats, upper: Floats
) -> Form:
    generators, span = _mix(a, 1 - share, b, share)
    center = (1 - share) * a.center + share * b.center + shift
    error = (1 - share) * a.error + share * b.error + error
    return enclosure(
        center, generators, error, lower, upper, (1 - share) * a.magnitude + share * b.magnitude + error, span
    )


def _mix(a: Form, a_factor: Floats, b: Form, b_factor: Floats) -> tuple[Floats | None, Floats | None]:
    """The generators of a weighted sum, and their span where that is known without adding them up."""
    if b.generators is None:
        return None if a.generators is None else a.generators * a_factor, a.span * np.abs(a_factor)
    if a.generators is None:
        return b.generators * b_factor, b.span * np.abs(b_factor)
    return a.generators * a_factor + b.generators * b_factor, None
