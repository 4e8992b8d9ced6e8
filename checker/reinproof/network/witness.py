"""Turn a candidate input into a witness: inside the box after rounding, and confirmed by onnxruntime."""

from collections.abc import Mapping
from fractions import Fraction

import numpy as np

from reinproof.playback.values import Witness
from reinproof_spec.arrays import Floats
from reinproof_spec.errors import InputError
from reinproof_spec.language.spec import Case, NetworkQuery
from reinproof_spec.models import Model
from reinproof_verify.claim import Evidence
from reinproof_verify.columns import UNSIGNED, Columns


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


def read_witness(query: NetworkQuery, evidence: Evidence, models: Mapping[str, Model]) -> Witness:
    columns, model = Columns(evidence), models.get(query.network.name)
    index = int(columns.take("network.case", UNSIGNED, 1)[0])
    if index >= len(query.cases):
        raise InputError(f"its witness names case {index}, which the query does not have")
    inputs, case = columns.take("network.input", "f64", query.input_size), query.cases[index]
    outputs = model.run_as_exported(inputs).ravel().astype(np.float64) if model else None
    return Witness(
        case=index, inputs=inputs, lower=np.array(case.lower), upper=np.array(case.upper), outputs=outputs
    )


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
