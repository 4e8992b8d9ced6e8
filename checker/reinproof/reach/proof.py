"""A proof, whole or in part, and its columns as docs/format/reach.md defines them."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from reinproof.reach.cells import INDEX_OFFSET, Grid
from reinproof.reach.trees import Trees
from reinproof_spec.arrays import Array, Booleans, Floats, Integers
from reinproof_spec.dynamics.program import Box
from reinproof_spec.limits import MAX_PIECE_DEPTH

_OPEN, _PROVED, _SPLIT = 0, 1, 2

Path = tuple[int, ...]
"""From the start box to a piece: 0 for a lower half, and 1 for an upper one."""


class Piece(NamedTuple):
    path: Path
    lower: Floats
    upper: Floats

    @staticmethod
    def of(box: Box) -> "Piece":
        return Piece((), np.array(box.low, np.float64), np.array(box.high, np.float64))


def corners(pieces: list[Piece]) -> tuple[Floats, Floats]:
    """The pieces' lower corners and their upper corners, each [pieces, states]."""
    return np.array([it.lower for it in pieces]), np.array([it.upper for it in pieces])


def splittable(pieces: list[Piece]) -> Booleans:
    """[pieces, states]: whether each piece can be halved on each coordinate."""
    lower, upper = corners(pieces)
    middle, depths = (lower + upper) / 2, np.array([len(it.path) for it in pieces])
    return (lower < middle) & (middle < upper) & (depths < MAX_PIECE_DEPTH)[:, None]


def _halves(pieces: list[Piece], axes: list[int]) -> list[Piece]:
    """Each piece's lower half and then its upper half, cut on its own axis."""
    lower, upper = corners(pieces)
    top, bottom, cut = upper.copy(), lower.copy(), (np.arange(len(pieces)), axes)
    top[cut] = bottom[cut] = (lower[cut] + upper[cut]) / 2
    return [
        half
        for (path, low, high), below, above in zip(pieces, top, bottom, strict=True)
        for half in (Piece((*path, 0), low, below), Piece((*path, 1), above, high))
    ]


@dataclass
class Proof:
    radius: float
    splits: dict[Path, int] = field(default_factory=dict)
    """The coordinate on which each piece is halved."""
    proved: dict[Path, Trees] = field(default_factory=dict)
    grid: Grid | None = None
    is_lasting: bool = False
    overlap: int = 0
    cells: list[tuple[int, Integers, Trees]] = field(default_factory=list)
    """Groups of cells: their step, their keys and their trees."""
    boxes: list[Floats] = field(default_factory=list)
    """[2, some, states]: the ends of a sample of the proof's sets."""

    @property
    def share(self) -> float:
        return math.fsum(2.0 ** -len(path) for path in self.proved)

    def open_pieces(self, starts: Box) -> tuple[Floats, Floats]:
        """The low and the high corners [pieces, states] of the pieces that are not proved."""
        level, unproved = [Piece.of(starts)], []
        while level:
            unproved += [it for it in level if it.path not in self.splits and it.path not in self.proved]
            halved = [it for it in level if it.path in self.splits]
            level = _halves(halved, [self.splits[it.path] for it in halved]) if halved else []
        lower, upper = np.reshape(corners(unproved), (2, -1, len(starts)))
        return lower, upper

    def split(self, pieces: list[Piece], axes: list[int]) -> list[Piece]:
        self.splits.update(zip((it.path for it in pieces), axes, strict=True))
        return _halves(pieces, axes)

    def columns(self, states: int, no_trees: Trees) -> dict[str, Array]:
        paths: list[Path] = [()]
        for path in paths:
            if path in self.splits:
                paths += [(*path, 0), (*path, 1)]
        codes = [
            _SPLIT + self.splits[it] if it in self.splits else _PROVED if it in self.proved else _OPEN
            for it in paths
        ]
        own = [self.proved[path] for path in paths if path in self.proved]
        trees = Trees.join([no_trees, *own, *(trees for _, _, trees in self.cells)])
        grid = self.grid or Grid(np.zeros(states), np.eye(states))
        keys = np.concatenate([np.zeros(0, np.int64), *(keys for _, keys, _ in self.cells)])
        steps = np.repeat([step for step, _, _ in self.cells], [len(keys) for _, keys, _ in self.cells])
        return {
            "reach.radius": np.array(self.radius, np.float64),
            "start.piece": _unsigned(np.array(codes)),
            "grid.origin": grid.origin,
            "grid.basis": grid.basis,
            "grid.lasting": np.array(self.is_lasting),
            "grid.overlap": _unsigned(np.array(self.overlap)),
            "cell.index": (grid.indices(keys).T + INDEX_OFFSET).astype(np.uint16),
            "cell.step": _unsigned(steps),
            "tree.nodes": _unsigned(trees.nodes),
            "node.kind": trees.kind,
            "node.actions": trees.actions,
            "node.merges": _unsigned(trees.merges),
            "node.condition": _unsigned(trees.condition),
        }


def _unsigned(numbers: Array) -> Array:
    return numbers.astype(np.min_scalar_type(int(numbers.max(initial=0))))
