"""Decides whether two results of a model differ by more than rounding explains."""

from collections.abc import Callable

import numpy as np

from reinproof_spec.arrays import Array, Booleans, Floats
from reinproof_spec.errors import InputError

_CLOSE = 1e-5  # of a row's largest output
_TIMES_ROUNDING = 16


class TwoMeaningsError(InputError):
    """onnxruntime computes another function than the ONNX standard gives the file."""


def apart(found: Array, expected: Array, share: float = _CLOSE) -> Booleans:
    """Where the results are not close. Rows whose expected results are not all finite are skipped."""
    finite = np.isfinite(expected).all(axis=1, keepdims=True)
    with np.errstate(all="ignore"):
        return finite & ~(np.abs(found - expected) <= share * np.abs(expected).max(axis=1, keepdims=True))


def unexplained(rows: Array, found: Array, exact: Floats, rounding_scale: Callable[[Array], Floats]) -> str:
    """Describes the first result that is further from the exact one than rounding explains, if any is."""
    differs = apart(found, exact)
    suspects = np.flatnonzero(differs.any(axis=1))
    if not len(suspects):
        return ""
    with np.errstate(all="ignore"):
        allowed = _TIMES_ROUNDING * rounding_scale(rows[suspects])
        differs[suspects] &= np.isfinite(allowed) & ~(np.abs(found - exact)[suspects] <= allowed)
    for row, column in np.argwhere(differs):
        shown = ", ".join(f"{value:.6g}" for value in rows[row][:8].tolist()) + ", ..." * (rows.shape[1] > 8)
        return f"at [{shown}] onnxruntime gives {found[row, column]:.6g} in place of {exact[row, column]:.6g}"
    return ""
