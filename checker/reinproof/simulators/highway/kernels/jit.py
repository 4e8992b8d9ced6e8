"""How the highway's kernels are compiled, and the types of their arrays."""

from functools import partial
from pathlib import Path

import numba

from reinproof import jit
from reinproof.simulators.highway.kernels import layout

LANES, RULES, CAMERA = (numba.from_dtype(it)[::1] for it in (layout.LANE, layout.RULES, layout.CAMERA))
ROADS = numba.from_dtype(layout.CAR)[:, :]

kernel = jit.kernel
entry_point = partial(jit.entry_point, list(Path(__file__).parent.glob("*.py")))
