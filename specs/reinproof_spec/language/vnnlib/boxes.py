"""Boxes of inputs, from bounds that all cases share and bounds of one case's own."""

from collections.abc import Iterable
from functools import cached_property

from reinproof_spec.language.syntax import Node
from reinproof_spec.language.vnnlib.atoms import Bound
from reinproof_spec.language.vnnlib.variables import Variables

Box = tuple[tuple[float, ...], tuple[float, ...]]
_Side = tuple[int, int]  # a coordinate, and 1 for its upper bound or -1 for its lower


class _Corner(tuple[float, ...]):
    """Hashed once: cases are grouped by their boxes, and a thousand may share one of 150,000 inputs."""

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return super().__hash__()


class Boxes:
    """Reads the shared bounds once, so that each case costs only what it adds."""

    def __init__(self, shared: Iterable[Bound], variables: Variables, query: Node) -> None:
        self._variables = variables
        self._query = query
        self._shared = _tightest(shared)
        self._intervals: dict[int, tuple[float, float]] = {}
        self._known: dict[tuple[Bound, ...], Box | None] = {}
        for (coordinate, sign), high in self._shared.items():
            if sign > 0 and (low := self._shared.get((coordinate, -1))):
                interval = _interval(low, high)
                if interval is None:
                    raise high.node.error(
                        f"no value of {variables.input_name(coordinate)} meets this bound and the one on "
                        f"line {low.node.place.line}, and an empty set of inputs proves nothing"
                    )
                self._intervals[coordinate] = interval

    def box(self, bounds: tuple[Bound, ...]) -> Box | None:
        """The box of a case with these bounds of its own, or None if it is empty."""
        if bounds not in self._known:
            self._known[bounds] = self._build(bounds)
        return self._known[bounds]

    def _build(self, bounds: tuple[Bound, ...]) -> Box | None:
        inherited = [self._shared.get((bound.coordinate, sign)) for bound in bounds for sign in (-1, 1)]
        own = _tightest([*bounds, *filter(None, inherited)])
        intervals = dict(self._intervals)
        for (coordinate, sign), high in own.items():
            if sign > 0 and (low := own.get((coordinate, -1))):
                interval = _interval(low, high)
                if interval is None:
                    return None
                intervals[coordinate] = interval
        coordinates = range(self._variables.input_size)
        if len(intervals) < len(coordinates):
            loose = next(coordinate for coordinate in coordinates if coordinate not in intervals)
            side = "upper" if (loose, -1) in own or (loose, -1) in self._shared else "lower"
            raise self._query.error(
                f"{self._variables.input_name(loose)} has no {side} bound: "
                "every input needs both, in each case of an (or ...)"
            )
        lower, upper = zip(*map(intervals.__getitem__, coordinates), strict=True)
        return _Corner(lower), _Corner(upper)


def _tightest(bounds: Iterable[Bound]) -> dict[_Side, Bound]:
    tightest: dict[_Side, Bound] = {}
    for bound in bounds:
        side = bound.coordinate, bound.sign
        if side not in tightest or bound.is_tighter_than(tightest[side]):
            tightest[side] = bound
    return tightest


def _interval(low: Bound, high: Bound) -> tuple[float, float] | None:
    """Exactly the float64 values between two bounds, or None if no real number is between them."""
    if -low.inside <= high.inside:
        return 0.0 - low.inside, high.inside
    width = high.limit + low.limit
    if width < 0 or (width == 0 and (low.strict or high.strict)):
        return None
    # An input fixed at a decimal such as 0.1 must not empty the box: it stands for its nearest float64.
    nearest = float((high.limit - low.limit) / 2)
    return nearest, nearest
