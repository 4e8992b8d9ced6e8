"""Checks that onnxruntime and the ONNX standard agree on a model, on the inputs that a claim is about.

Bounds and float64 decisions follow the ONNX standard, and a user runs onnxruntime's default session. Each
back end compares the two in `check` and in `verify`, on a sample whose size `SpotChecks` bounds.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable
from contextlib import suppress

import numpy as np

from reinproof_spec.arrays import Array, Floats
from reinproof_spec.errors import InputError, RunError
from reinproof_spec.language.spec import Case
from reinproof_spec.models.differences import TwoMeaningsError, unexplained
from reinproof_spec.models.model import Model, about

Runner = Callable[[Model, Array], Array]
"""How networks are evaluated: `Model.run`, `Model.run_precisely` or `Model.run_as_exported`."""

Function = Callable[[Floats, Runner], object]
"""Takes one flat input through some networks, and evaluates each with the runner."""

_POINTS_A_REGION, _POINTS_A_QUERY_BOX = 5, 32
_BYTES_A_QUERY_BOX = 2**30  # each point reads all the weights, so a model of over 32 MiB gets fewer
_FAR, _MOST_FAR_ROWS = 0.01, 0.25  # shares of the largest output, and of the sample


def require_one_meaning(function: Function, inputs: Iterable[Floats]) -> None:
    """Raise InputError if a network has two meanings on a value that it meets from one of these inputs."""
    met = MetValues()

    def run(model: Model, rows: Array) -> Array:
        met.add(model, rows)
        return model.run(rows)

    for row in inputs:
        with suppress(RunError):  # nothing is claimed of a value that is not finite
            function(row, run)
    met.require_one_meaning()


def require_one_meaning_in_cases(model: Model, cases: Iterable[Case]) -> None:
    """The same for a VNN-LIB query, in its boxes. Its verdict does not rest on the batched form."""
    boxes = list(dict.fromkeys((case.lower, case.upper) for case in cases))
    count = int(
        np.clip(_BYTES_A_QUERY_BOX // len(model.single.content), _POINTS_A_REGION, _POINTS_A_QUERY_BOX)
    )
    for at in SpotChecks().due(len(boxes)):
        lower, upper = np.array(boxes[at])
        with suppress(RunError):
            _compare(model, model.receive(points_of(lower, upper, count, seed=at)), is_batched=False)


def points_of(lower: Floats, upper: Floats, count: int = _POINTS_A_REGION, seed: int = 0) -> Floats:
    """A box's centre and its two extreme corners, then random inner points and corners in turn."""
    shares = np.random.default_rng(seed).random((count, len(lower)))
    shares[4::2] = shares[4::2].round()
    shares[:3] = [[0.5], [0.0], [1.0]]
    with np.errstate(invalid="ignore"):
        return np.clip(lower * (1 - shares) + upper * shares, lower, upper)


class SpotChecks:
    """Picks, from a stream of any length, the first few items and then ever fewer: about 50 of 100,000."""

    def __init__(self) -> None:
        self.seen = self._next = 0

    def due(self, count: int = 1) -> list[int]:
        """Which of the next `count` items to check."""
        chosen, first = [], self.seen
        self.seen += count
        while self._next < self.seen:
            chosen.append(self._next - first)
            self._next += 1 + self._next // 4
        return chosen


class MetValues:
    """Some of the rows that each network has been given."""

    def __init__(self) -> None:
        self._rows: defaultdict[Model, list[Array]] = defaultdict(list)
        self._calls: defaultdict[Model, SpotChecks] = defaultdict(SpotChecks)

    def add(self, model: Model, rows: Array) -> None:
        self._rows[model].append(model.receive(rows).reshape(-1, model.input_size))

    def sample(self, model: Model, rows: Array) -> None:
        """From a bounded sample of the calls, keep one ordinary row and the most extreme one."""
        # A trainer's stand-in for a model has no file to compare.
        if isinstance(model, Model) and len(rows) and (calls := self._calls[model]).due():
            extreme = np.abs(rows).argmax() // model.input_size
            self.add(model, rows[sorted({calls.seen % len(rows), int(extreme)})])

    def require_one_meaning(self, well_conditioned: Container[Model] = ()) -> None:
        """The unedited file and its batched form must give the float64 results, but for rounding.

        In the `well_conditioned` models, rounding itself must seldom move the results far.
        """
        for model, parts in self._rows.items():
            # Some operators have no float64 form, and whatever needs one says so.
            with suppress(RunError):
                _compare(model, np.concatenate(parts), model in well_conditioned)


def _compare(model: Model, rows: Array, well_conditioned: bool = False, is_batched: bool = True) -> None:
    exact = model.in_float64.run(rows)
    with about(model.network, model.path):
        for found in model.results_in_onnxruntime(rows, is_batched):
            if fault := unexplained(rows, found, exact, model.in_float64.rounding_scale):
                raise TwoMeaningsError(
                    f"it has two meanings: {fault}, which the ONNX standard gives. Upgrade onnx and "
                    "onnxruntime, or export it with another opset"
                )
            far = well_conditioned and (np.abs(found - exact) > _FAR * np.abs(exact).max()).any(axis=1)
            if np.mean(far) > _MOST_FAR_ROWS:
                raise InputError(
                    f"float32 rounding moves its outputs by up to {np.abs(found - exact).max():.3g}, so a "
                    "bound would not describe it as it is deployed. Call double() on the module before "
                    "exporting it"
                )
