"""Float64 decisions at nearly the price of float32.

A float32 result depends on the CPU and on the batch, so it is used only where it is far from changing a
decision. "Far" is measured: some rows are always computed both ways, and the largest difference seen, times a
safety factor, is the error allowed for. A larger error could make an honest certificate fail to replay. It
could not change a bound by more than that one episode's return does.
"""

from collections.abc import Callable

import numpy as np

from reinproof_spec.arrays import Booleans, Floats

Function = Callable[[Floats], Floats]
NearTieTest = Callable[[Floats, float], Booleans]
"""Given float32 outputs and their possible error, the rows whose decision the error could change."""

_SAFETY_FACTOR = 16
_FIRST_PROBES = 16
_CALLS_PER_PROBE = 16


class PrecisionFallback:
    """Runs a function in float32, and again in float64 on near-ties. It counts the decisions that change."""

    def __init__(self, differ: Callable[[Floats, Floats], Booleans]) -> None:
        self.decisions = self.overruled = 0
        self._differ = differ
        self._error = 0.0
        self._probes_owed = _FIRST_PROBES
        self._calls = 0

    def run_both(self, fast: Function, precise: Function, inputs: Floats) -> Floats:
        """For functions that carry a state, and so must each see every row of every step."""
        exact = precise(inputs)
        self.decisions += len(inputs)
        self.overruled += int(self._differ(fast(inputs), exact).sum())
        return exact

    def run(self, fast: Function, precise: Function, inputs: Floats, near_tie: NearTieTest) -> Floats:
        # Column-major, because NumPy reduces along short rows many times slower.
        outputs = np.array(fast(inputs), np.float64, order="F")
        self._calls += 1
        self.decisions += len(inputs)
        self._probes_owed += self._calls % _CALLS_PER_PROBE == 0
        pending = near_tie(outputs, self._error)
        pending[: self._probes_owed] = True
        self._probes_owed = max(0, self._probes_owed - len(inputs))
        settled = np.zeros(len(inputs), bool)
        while len(rows := np.flatnonzero(pending)):
            exact = precise(inputs[rows])
            error = _SAFETY_FACTOR * float(np.abs(exact - outputs[rows]).max())
            self.overruled += int(self._differ(outputs[rows], exact).sum())
            outputs[rows] = exact
            if error <= self._error:
                break
            self._error, settled = error, settled | pending
            pending = near_tie(outputs, error) & ~settled
        return outputs
