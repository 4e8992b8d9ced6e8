"""Holds a model to one meaning on the inputs that a claim is about.

Bounds and float64 decisions follow the ONNX standard, and a user runs onnxruntime's default session. Each
back end compares the two in `check` and in `verify`, on a sample whose size `SpotChecks` bounds.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from reinproof_spec.arrays import Array, Floats
from reinproof_spec.errors import RunError
from reinproof_spec.models.differences import TwoMeaningsError, unexplained
from reinproof_spec.models.model import Model, about

Runner = Callable[[Model, Array], Array]
"""How networks are evaluated: `Model.run`, `Model.run_precisely` or `Model.run_as_exported`."""

_GAP_SHARE = 4
_POINTS_A_BOX = 16


def require_one_meaning(function: Callable[[Floats, Runner], object], inputs: Floats) -> None:
    """Raise InputError if a network has two meanings on a value that it meets in `function(input, run)`.

    The function is given one input at a time, as a batch of one, and must evaluate its networks with `run`.
    """
    met: dict[Model, list[Array]] = {}

    def run(model: Model, rows: Array) -> Array:
        met.setdefault(model, []).append(model.receive(rows).reshape(-1, model.input_size))
        return model.run(rows)

    for row in inputs:
        with suppress(RunError):  # nothing is claimed of a value that is not finite
            function(row[None], run)
    for model, rows in met.items():
        compare(model, np.concatenate(rows))


def compare(model: Model, rows: Array) -> None:
    """Raise InputError unless the unedited file and its batched form give the float64 result, to rounding."""
    try:
        rows = model.receive(rows)
        exact, results = model.in_float64.run(rows), model.results_in_onnxruntime(rows)
    except RunError:  # some operators have no float64 form, and whatever needs one says so
        return
    for found in results:
        if fault := unexplained(rows, found, exact, model.in_float64.rounding_scale):
            with about(model.network, model.path):
                raise TwoMeaningsError(
                    f"it has two meanings: {fault}, which the ONNX standard gives. Upgrade onnx and "
                    "onnxruntime, or export it with another opset"
                )


def points_of(lower: Floats, upper: Floats, count: int, seed: int = 0) -> Floats:
    """A box's centre and its two extreme corners, then random corners and inner points in turn."""
    shares = np.random.default_rng(seed).random((count, len(lower)))
    shares[4::2] = shares[4::2].round()
    shares[:3] = [[0.5], [0.0], [1.0]]
    with np.errstate(invalid="ignore"):
        return lower * (1 - shares) + upper * shares


def require_one_meaning_in_boxes(
    model: Model, boxes: Iterable[tuple[Sequence[float], Sequence[float]]]
) -> None:
    """For a claim about one network: compare it in a bounded sample of these (lower, upper) boxes."""
    checks = SpotChecks()
    for lower, upper in dict.fromkeys(boxes):
        if checks.due(1):
            points = points_of(np.array(lower), np.array(upper), _POINTS_A_BOX, checks.seen)
            require_one_meaning(partial(_alone, model), points)


def _alone(model: Model, rows: Floats, run: Runner) -> Array:
    return run(model, rows)


class SpotChecks:
    """Picks, from a stream of any length, the first few items and then ever fewer: about 50 of 100,000."""

    def __init__(self) -> None:
        self.seen = self._next = 0

    def due(self, count: int) -> list[int]:
        """Which of the next `count` items to check."""
        chosen, first = [], self.seen
        self.seen += count
        while self._next < self.seen:
            chosen.append(self._next - first)
            self._next += 1 + self._next // _GAP_SHARE
        return chosen
