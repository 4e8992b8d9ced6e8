"""Names for the array types that signatures use."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Booleans = NDArray[np.bool_]
States = Mapping[str, Array] | None
"""A simulator's declared states, by name. A policy that reads none takes None."""
