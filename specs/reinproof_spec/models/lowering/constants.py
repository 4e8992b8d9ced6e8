"""onnxruntime finds a written-out GELU or HardSwish by constants that need only be nearly right.

Its fused kernel then uses the right ones, so a bound must cover both. The difference counts as roundings.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from reinproof_spec.graph.rounding import UNIT

_SOUGHT = np.array([0.044715, 1 / 6, 0.5, math.sqrt(2 / math.pi), 1], np.float32).astype(np.float64)
_NEAR = 2e-5  # twice what onnxruntime accepts


def roundings_if_corrected(constant: ArrayLike) -> int:
    """How many roundings it would take to turn a single number into the one that it may be taken for."""
    if np.size(constant) != 1:
        return 0
    gap = np.abs(np.ravel(constant) / _SOUGHT - 1).min()
    return math.ceil(gap / UNIT) if gap <= _NEAR else 0
