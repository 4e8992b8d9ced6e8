"""Proves the start box piece by piece: a piece that fails is halved, and each half starts again."""

from collections.abc import Generator

import numpy as np

from reinproof.reach.exploration import Exploration, Plan
from reinproof.reach.proof import Piece, Proof
from reinproof.reach.sets import Sets
from reinproof.reach.work import Dispatcher
from reinproof_spec.arrays import Floats, Integers

MOST_BYTES = 2**27
"""Of trees in one proof, which leaves room under the limit on evidence."""

_UNIT_SIZES = 32, 128
_PIECES_IN_A_ROUND = 4096
_MOST_PIECES = 2**18
_PROBED = 6  # pieces of a round on which every coordinate is tried

Attempt = Generator[float, None, bool]
"""Fills in a proof. It yields the nominal seconds of each round, and returns whether the proof is whole."""


def prove_pieces(
    dispatcher: Dispatcher,
    plan: Plan,
    proof: Proof,
    waiting: list[Piece],
    wanted: list[Integers],
    most_rounds: float = np.inf,
) -> Attempt:
    """Widest first, so that the proved share grows as fast as it can. `wanted` receives the keys of cells."""
    size = 0
    while waiting and most_rounds > 0 and size < MOST_BYTES and len(proof.splits) < _MOST_PIECES:
        pieces, waiting = waiting[:_PIECES_IN_A_ROUND], waiting[_PIECES_IN_A_ROUND:]
        explorations, seconds = dispatcher.explore(plan, _sets(pieces), 0, _UNIT_SIZES, are_cells=False)
        is_proved = np.concatenate([it.is_proved for it in explorations])
        trees = [tree for it in explorations for tree in it.trees.apart()]
        proof.proved.update(zip((pieces[i].path for i in is_proved.nonzero()[0]), trees, strict=True))
        proof.boxes += [it.boxes for it in explorations]
        wanted += [it.wanted for it in explorations]
        size, most_rounds = size + sum(tree.size for tree in trees), most_rounds - 1
        failed = [pieces[i] for i in (~is_proved).nonzero()[0]]
        if (failed := [piece for piece in failed if piece.splittable.any()]) and most_rounds > 0:
            gains, more = _gains(dispatcher, plan, failed)
            seconds += more
            waiting += [
                half
                for it in failed
                for half in proof.split(it, int(np.where(it.splittable, gains, -np.inf).argmax()))
            ]
        yield seconds
    return proof.share == 1


def _gains(dispatcher: Dispatcher, plan: Plan, failed: list[Piece]) -> tuple[Floats, float]:
    """How much halving each coordinate tightens the sets of a few pieces, and the seconds spent."""
    axes = failed[0].splittable.nonzero()[0]
    gains = np.zeros(len(failed[0].lower))
    if len(axes) == 1:
        return gains, 0.0
    probes = []
    for index in np.unique(np.linspace(0, len(failed) - 1, _PROBED).astype(int)):
        piece = failed[index]
        for inset in np.diag((piece.upper - piece.lower) / 4)[axes]:
            probes.append(Piece((), piece.lower + inset, piece.upper - inset))
    (exploration,), seconds = dispatcher.explore(plan, _sets(probes), 0, (len(probes),) * 2, are_cells=False)
    gains[axes] = _tightness(exploration, len(axes))
    return gains, seconds


def _tightness(exploration: Exploration, axes: int) -> Floats:
    """Each coordinate's lead over the others, at the steps that all its piece's probes reached."""
    looseness = exploration.looseness.reshape(-1, axes)
    shared = looseness[np.isfinite(looseness).all(axis=1)]
    return (shared.mean(axis=1, keepdims=True) - shared).sum(axis=0)


def _sets(pieces: list[Piece]) -> Sets:
    return Sets.of_boxes(np.array([it.lower for it in pieces]).T, np.array([it.upper for it in pieces]).T)
