"""The one reader of `reach` evidence (docs/format/reach.md), for the verifier's rules and for reports."""

from dataclasses import dataclass

import numpy as np

from reinproof_spec.arrays import Floats, Integers
from reinproof_spec.closed_loop import ClosedLoop
from reinproof_spec.dynamics.program import Box
from reinproof_spec.language.status import Status
from reinproof_spec.limits import MAX_PIECE_DEPTH, MAX_PIECE_NUMBERS
from reinproof_spec.traces import Trace
from reinproof_verify.answers import require, require_each
from reinproof_verify.columns import UNSIGNED, Columns
from reinproof_verify.reach.cells import Grid
from reinproof_verify.reach.trees import Roots, Trees

OPEN, PROVED, SPLIT = range(3)
INDEX_OFFSET = 32768


@dataclass(frozen=True, eq=False)
class Proof:
    radius: float
    share: float  # of the start set that is proved
    roots: Roots
    grid: Grid | None
    trees: Trees


@dataclass(frozen=True, eq=False)
class Counterexample:
    radius: float
    failure: Status
    trace: Trace
    actions: Floats


def take_proof(columns: Columns, loop: ClosedLoop) -> Proof:
    n, radius = len(loop.starts), float(columns.take("reach.radius", "f64"))
    require(radius >= 0, "the proof's radius is negative")
    low, high, share = _proved_pieces(columns.take("start.piece", UNSIGNED, None), loop.starts)
    origin, basis = columns.take("grid.origin", "f64", n), columns.take("grid.basis", "f64", n, n)
    lasting, overlap = bool(columns.take("grid.lasting", "bool")), int(columns.take("grid.overlap", UNSIGNED))
    cells = columns.take("cell.index", "u16", None, n) - INDEX_OFFSET
    steps = columns.take("cell.step", UNSIGNED, len(cells))
    grid = Grid(origin, basis, lasting, cells, steps) if len(cells) else None
    roots = Roots(low, high, cells, np.concatenate([np.zeros(len(low), np.int64), steps]), overlap)
    return Proof(radius, share, roots, grid, Trees(columns, loop, roots))


def take_counterexample(columns: Columns, loop: ClosedLoop) -> Counterexample | None:
    radii, dynamics = columns.take("attack.radius", "f64", None), loop.dynamics
    require(len(radii) <= 1, "there is more than one counterexample")
    failures = columns.take("attack.failure", "u8", len(radii))
    starts = columns.take("attack.start", "f64", len(radii), len(loop.starts))
    frames = columns.take("attack.frame", "f64", None if len(radii) else 0, len(loop.sensor_scale))
    disturbances = columns.take("attack.disturbance", "f64", len(frames), len(dynamics.disturbances))
    actions = columns.take("attack.action", "f64", len(frames), len(dynamics.actions))
    if not len(radii):
        return None
    require(radii[0] >= 0, "the counterexample's radius is negative")
    require(failures[0] < Status.DONE, f"the counterexample's code {failures[0]} is not a failure")
    require(len(frames) <= loop.horizon, "the counterexample is longer than the horizon")
    return Counterexample(
        float(radii[0]), Status(failures[0]), Trace(starts[0], frames, disturbances), actions
    )


def _proved_pieces(codes: Integers, starts: Box) -> tuple[Floats, Floats, float]:
    """Their corners, and their share of the start set. That sum is exact, since no piece lies too deep."""
    require(len(codes) * len(starts) <= MAX_PIECE_NUMBERS, "the start set has too many pieces")
    require_each(codes < SPLIT + len(starts), lambda i: f"piece {i} is split on no coordinate of the state")
    boxes, proved, share = np.array([[starts.low, starts.high]]), [], 0.0
    for depth in range(MAX_PIECE_DEPTH + 1):
        level, codes = np.split(codes, [len(boxes)])
        require(len(level) == len(boxes), "a piece of the start set is not listed")
        proved.append(boxes[level == PROVED])
        share += len(proved[-1]) * 2.0**-depth
        boxes = _halves(boxes[level >= SPLIT], level[level >= SPLIT] - SPLIT)
    require(not len(boxes), f"a piece of the start set lies deeper than {MAX_PIECE_DEPTH}")
    require(not len(codes), "a piece of the start set is the child of no earlier one")
    low, high = np.concatenate(proved).swapaxes(0, 1)
    return low, high, share


def _halves(boxes: Floats, axes: Integers) -> Floats:
    rows = np.arange(len(boxes))
    low, high = boxes[rows, :, axes].T
    middle = (low + high) / 2
    require(((low < middle) & (middle < high)).all(), "a piece of the start set is too thin to be split")
    halves = boxes.repeat(2, axis=0)
    halves[2 * rows, 1, axes] = halves[2 * rows + 1, 0, axes] = middle
    return halves
