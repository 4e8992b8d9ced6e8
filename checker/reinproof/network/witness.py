"""Turn a candidate input into a witness: inside the box after rounding, and confirmed by onnxruntime."""

from fractions import Fraction

import numpy as np

from reinproof_spec.arrays import Floats
from reinproof_spec.language.spec import Case
from reinproof_spec.models import Model


def confirm(candidate: Floats, case: Case, model: Model) -> Floats | None:
    witness = _round_into_box(candidate, np.array(case.lower), np.array(case.upper), model)
    if witness is None:
        return None
    outputs = [Fraction(value) for value in model.run_as_exported(witness).ravel().tolist()]
    for row, limit, strict in zip(case.rows, case.exact_limits, case.strict, strict=True):
        total = sum(Fraction(weight) * output for weight, output in zip(row, outputs, strict=True) if weight)
        if total > limit or (strict and total == limit):
            return None
    return witness


def _round_into_box(point: Floats, lower: Floats, upper: Floats, model: Model) -> Floats | None:
    if limits := model.input_range:
        low, high = np.maximum(np.ceil(lower), limits[0]), np.minimum(np.floor(upper), limits[1])
        return point.round().clip(low, high) if (low <= high).all() else None
    dtype = model.input_dtype
    with np.errstate(over="ignore"):
        low, high, rounded = lower.astype(dtype), upper.astype(dtype), point.astype(dtype)
    low = np.where(low < lower, np.nextafter(low, dtype.type(np.inf)), low)
    high = np.where(high > upper, np.nextafter(high, dtype.type(-np.inf)), high)
    # An input that is fixed at 0.1, say, has no float32 value. It stays as written, and is rounded on entry.
    return np.where(low <= high, rounded.clip(low, high), lower)
