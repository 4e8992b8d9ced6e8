"""Affine forms, and each operator of a program on them ("Forms" in docs/format/reach.md).

Theorem. If each operand's value lies in its form at some ε, then the result's value lies in its form at that
ε, or that form is undefined. An interval's ends are rounded to nearest, which keeps their signs; `widened`
then rounds them outward, and follows every operator that is not exact.

The last axis of every array is the batch.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from reinproof_spec.arrays import Array, Booleans, Floats
from reinproof_spec.dynamics.program import UNDERFLOW
from reinproof_verify.bounds.relaxation import GREATEST_MAGNITUDE, OWN_ROUNDING
from reinproof_verify.reach.curves import CURVES, Curve

_NO_SYMBOLS = np.zeros((1, 1))


class Form(NamedTuple):
    """A value in [lo, hi] that is within `e` of `c + g·ε`. It is undefined where the interval has NaN."""

    c: Floats
    g: Floats  # [symbols, batch]
    e: Floats
    lo: Floats
    hi: Floats
    radius: Floats  # Σ|g| + e

    @property
    def magnitude(self) -> Floats:
        return np.abs(self.c) + self.radius


def interval(lo: Array, hi: Array) -> Form:
    return Form((lo + hi) / 2, _NO_SYMBOLS, half := (hi - lo) / 2, lo, hi, half)


def enclose(c: Floats, g: Floats, e: Floats, lo: Floats, hi: Floats, size: Floats) -> Form:
    """`size` bounds every term of the sums that gave `c`, `g` and `e`, and so their rounding."""
    e = e + np.where(size <= GREATEST_MAGNITUDE, OWN_ROUNDING * (size + UNDERFLOW), np.nan)
    radius = np.abs(g).sum(axis=0) + e
    least, most = c - radius, c + radius
    lo, hi = np.minimum(np.maximum(lo, least), most), np.minimum(np.maximum(hi, least), most)
    return Form(c, g, e, lo, hi, radius)


def widened(a: Form, rounding: float) -> Form:
    """Also holds any rounding of the value that keeps its sign."""
    size = np.maximum(-a.lo, a.hi)
    k = np.where(size <= GREATEST_MAGNITUDE, (rounding + OWN_ROUNDING) * size + UNDERFLOW, np.nan)
    lo = np.maximum(a.lo - k, np.where(a.lo >= 0, 0.0, -np.inf))
    hi = np.minimum(a.hi + k, np.where(a.hi <= 0, 0.0, np.inf))
    return Form(a.c, a.g, a.e + k, lo, hi, a.radius + k)


def choose(q: Form, a: Form, b: Form) -> Form:
    """`ite`. Where `q` is certain, the other branch may be undefined."""
    is_true, is_false = q.lo == 1, q.hi == 0
    if is_true.all() or is_false.all():
        return a if is_true.all() else b
    gap = _subtract(a, b)
    k = np.where(np.isnan(q.lo + q.hi), np.nan, np.maximum(-gap.lo, gap.hi) / 2)
    either = _blend(a, b, 0.5, 0.0, k, np.minimum(a.lo, b.lo), np.maximum(a.hi, b.hi))
    return Form(
        *(np.where(is_true, x, np.where(is_false, y, z)) for x, y, z in zip(a, b, either, strict=True))
    )


def _negate(a: Form) -> Form:
    return Form(-a.c, a.g if a.g is _NO_SYMBOLS else -a.g, a.e, -a.hi, -a.lo, a.radius)


def _add(a: Form, b: Form) -> Form:
    return enclose(a.c + b.c, a.g + b.g, a.e + b.e, a.lo + b.lo, a.hi + b.hi, a.magnitude + b.magnitude)


def _subtract(a: Form, b: Form) -> Form:
    return enclose(a.c - b.c, a.g - b.g, a.e + b.e, a.lo - b.hi, a.hi - b.lo, a.magnitude + b.magnitude)


def _multiply(a: Form, b: Form) -> Form:
    if a.g is _NO_SYMBOLS:
        a, b = b, a
    c, g, e = a.c * b.c, b.c * a.g, np.abs(a.c) * b.e + np.abs(b.c) * a.e + a.radius * b.radius
    if b.g is not _NO_SYMBOLS:
        squares = a.g * b.g  # the coefficients of each ε², which lies in [0, 1]
        c, g, e = c + squares.sum(axis=0) / 2, g + a.c * b.g, e - np.abs(squares).sum(axis=0) / 2
    ends = a.lo * b.lo, a.lo * b.hi, a.hi * b.lo, a.hi * b.hi
    lo, hi = reduce(np.minimum, ends), reduce(np.maximum, ends)
    if not (lo.all() and hi.all()):  # an end of 0 may be a product that underflowed
        lo = np.where((a.lo < 0) & (b.hi > 0) | (a.hi > 0) & (b.lo < 0), np.minimum(lo, -UNDERFLOW), lo)
        hi = np.where((a.hi > 0) & (b.hi > 0) | (a.lo < 0) & (b.lo < 0), np.maximum(hi, UNDERFLOW), hi)
    return enclose(c, g, e, lo, hi, a.magnitude * b.magnitude)


def _blend(a: Form, b: Form, s: Floats | float, shift: Floats | float, k: Floats, *ends: Floats) -> Form:
    t, (lo, hi) = 1 - s, ends
    e = t * a.e + s * b.e + k
    size = t * a.magnitude + s * b.magnitude + e
    return enclose(t * a.c + s * b.c + shift, t * a.g + s * b.g, e, lo, hi, size)


def _maximum(a: Form, b: Form) -> Form:
    """a + relu(b - a), with the chord's slope."""
    gap = _subtract(b, a)
    rise, run = np.maximum(gap.hi, 0), np.maximum(-gap.lo, 0)
    s = np.where(rise == 0, 0.0, rise / (rise + run))
    k = np.maximum(s * run, (1 - s) * rise) / 2
    return _blend(a, b, s, k, k, np.maximum(a.lo, b.lo), np.maximum(a.hi, b.hi))


def _absolute(a: Form) -> Form:
    result = _maximum(a, _negate(a))
    return result._replace(lo=np.maximum(result.lo, 0))


def _curve(curve: Curve, a: Form) -> Form:
    s = np.where(curve.is_defined(a.lo, a.hi), curve.slope(a.lo, a.hi), np.nan)
    (bottom, top), (lo, hi) = curve.offsets(s, a.lo, a.hi), curve.image(a.lo, a.hi)
    e, size = np.abs(s) * a.e + (top - bottom) / 2, np.abs(s) * a.magnitude + np.maximum(-lo, hi)
    return enclose(s * a.c + (bottom + top) / 2, s * a.g, e, lo, hi, size)


def _compare(test: Callable[[Floats, Floats], Sequence[Booleans]], a: Form, b: Form) -> Form:
    """`test` takes the ends of a - b, and says where the comparison must hold and where it may."""
    gap = _subtract(a, b)
    return interval(*(np.where(np.isnan(gap.lo + gap.hi), np.nan, end) for end in test(gap.lo, gap.hi)))


OPERATORS: dict[str, Callable[..., Form]] = {
    "round": lambda a: a,
    "neg": _negate,
    "add": _add,
    "sub": _subtract,
    "mul": _multiply,
    "div": lambda a, b: _multiply(a, _curve(CURVES["reciprocal"], b)),
    "max": _maximum,
    "min": lambda a, b: _negate(_maximum(_negate(a), _negate(b))),
    "abs": _absolute,
    "ite": choose,
    "and": lambda a, b: interval(np.minimum(a.lo, b.lo), np.minimum(a.hi, b.hi)),
    "or": lambda a, b: interval(np.maximum(a.lo, b.lo), np.maximum(a.hi, b.hi)),
    "not": lambda a: interval(1 - a.hi, 1 - a.lo),
    "lt": partial(_compare, lambda lo, hi: (hi < 0, lo < 0)),
    "le": partial(_compare, lambda lo, hi: (hi <= 0, lo <= 0)),
    "eq": partial(_compare, lambda lo, hi: ((lo == 0) & (hi == 0), (lo <= 0) & (hi >= 0))),
    **{name: partial(_curve, curve) for name, curve in CURVES.items()},
}
