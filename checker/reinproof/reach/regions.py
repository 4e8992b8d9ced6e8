"""Where in the state space a requirement fails or is met, and the views of it that tell most."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from reinproof_spec.arrays import Booleans, Floats
from reinproof_spec.dynamics.floats import run
from reinproof_spec.errors import RunError
from reinproof_spec.language.dynamics.predicates import dynamics_of
from reinproof_spec.language.evaluate import holds
from reinproof_spec.language.spec import Expression, SafetyQuery, Spec
from reinproof_spec.language.status import with_progress
from reinproof_spec.traces import DeclaredStates

UNSAFE, GOAL, EARLY_END, ALLOWED_END = "unsafe", "goal", "ends early", "may end"
# A view grows by so many times the runs' range to take in a region's edge, or less if it shows one already.
_FAR, _NEAR = 6.0, 0.7
_SWEEP = 601


class Regions:
    """Every view is a slice through `anchor`: the coordinates that it does not show keep those values."""

    def __init__(self, spec: Spec, anchors: Sequence[Floats], step: int) -> None:
        """The anchor is the first of these states that meets the requirement, or else the last."""
        self._query, self._dynamics = cast(SafetyQuery, spec.query), dynamics_of(spec.environment)
        self._declared, self.step = DeclaredStates(spec.environment), step
        for anchor in anchors:
            self.anchor = anchor
            masks = self.masks({})
            if not any(masks.get(name, False) for name in (UNSAFE, EARLY_END)):
                break

    def masks(self, values: dict[int, Floats], steps: Floats | None = None) -> dict[str, Booleans]:
        """Each region at points that have these coordinates. They do not overlap, and the first rule wins."""
        times = np.asarray(self.step if steps is None else steps, np.int64)
        shape = np.broadcast_shapes(*(it.shape for it in values.values()), times.shape)
        states = np.tile(self.anchor, (*shape, 1))
        for coordinate, value in values.items():
            states[..., coordinate] = value
        states = states.reshape(-1, len(self.anchor))
        times = np.broadcast_to(times, shape).ravel()
        ends = run(self._dynamics.terminates, states)[:, 0] == 1
        known = with_progress(self._declared(states, run(self._dynamics.observe, states)), times, ends)

        def where(predicate: Expression | None) -> Booleans:
            try:
                return holds(predicate, known, len(states)) if predicate else np.zeros(len(states), bool)
            except RunError:  # it has no value somewhere in the view
                return np.zeros(len(states), bool)

        unsafe, goal = where(self._query.unsafe), where(self._query.goal)
        ending = ALLOWED_END if self._query.allows_termination else EARLY_END
        masks = {UNSAFE: unsafe, GOAL: goal & ~unsafe, ending: ends & ~goal & ~unsafe}
        return {name: mask.reshape(shape) for name, mask in masks.items()}

    def view(self, coordinate: int, low: float, high: float) -> tuple[float, float, float]:
        """Limits around this range and the nearest edges, and the nearest one's distance in its widths."""
        width = high - low or abs(high) or 1.0
        line = np.linspace(low - _FAR * width, high + _FAR * width, _SWEEP)
        masks = np.array(list(self.masks({coordinate: line}).values()))
        edges = line[1:][np.diff(masks).any(axis=0)]
        gap = np.maximum(np.maximum(low - edges, edges - high), 0).min(initial=np.inf) / width
        if not gap:
            edges = edges[(low - _NEAR * width < edges) & (edges < high + _NEAR * width)]
        low, high = max(edges[edges < low], default=low), min(edges[edges > high], default=high)
        margin = 0.12 * (high - low or width)
        return low - margin, high + margin, float(gap)


def telling_pairs(ranked: Sequence[int], runs: Sequence[Floats], most: int) -> list[tuple[int, int]]:
    """Each coordinate in turn, with the one that best explains its changes: a position with its velocity."""
    states = np.concatenate([it[:-1] for it in runs])
    changes = np.concatenate([np.diff(it, axis=0) for it in runs])
    pairs, left = list[tuple[int, int]](), list(ranked)
    while len(left) > 1 and len(pairs) < most:
        first = left.pop(0)
        scores = [abs(_correlation(changes[:, first], states[:, other])) for other in left]
        pairs.append((first, left.pop(int(np.argmax(scores)))))
    return pairs


def _correlation(left: Floats, right: Floats) -> float:
    if not (left.size and np.ptp(left) and np.ptp(right)):
        return 0.0
    return float(np.corrcoef(left, right)[0, 1])
