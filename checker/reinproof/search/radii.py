"""Radii have four significant digits, so that a proof holds at exactly the figure that people read."""

import numpy as np

from reinproof_spec.arrays import Floats

NO_RADIUS = -1.0
"""Stands where not even radius 0 is proved, or where there is no counterexample."""

LEAST_RADIUS = 1e-12
"""No positive radius below this is tried."""

# Keeps a radius that already has four digits from moving.
_TOLERANCE = 1e-7


def round_down(radii: Floats | float) -> Floats:
    unit = _per_last_digit(radii)
    return np.floor(radii * unit + _TOLERANCE) / unit


def round_up(radii: Floats | float) -> Floats:
    unit = _per_last_digit(radii)
    return np.ceil(radii * unit - _TOLERANCE) / unit + 0.0  # not -0.0


def _per_last_digit(radii: Floats | float) -> Floats:
    return 10.0 ** (3 - np.floor(np.log10(np.clip(radii, 1e-300, 1e300))))
