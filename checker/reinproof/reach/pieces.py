"""Proves the start box piece by piece: a piece that fails is halved, and each half starts again."""

from collections.abc import Generator
from dataclasses import replace
from itertools import compress

import numpy as np

from reinproof.reach.exploration import Plan
from reinproof.reach.proof import Piece, Proof, corners, splittable
from reinproof.reach.sets import Sets
from reinproof.reach.work import Dispatcher
from reinproof_spec.arrays import Floats, Integers
from reinproof_spec.limits import MAX_REACH_NODES

MOST_BYTES = MAX_REACH_NODES * 3 // 4
"""The most that one proof's trees may take. It leaves room for one more round under the limits."""

_FEWEST_IN_A_ROUND, _MOST_IN_A_ROUND = 64, 2**14
_ROUND_SECONDS, _ROUND_SHARE = 2.0, 0.25  # a round takes about that long, or that share of the effort so far
_MOST_PIECES = 2**18
_PROBED = 4  # pieces of a round on which every coordinate is tried
_PROBE_STEPS = 128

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
    size, spent, at_once = 0, 0.0, _FEWEST_IN_A_ROUND
    # A piece with continuous actions is one set a step, so it takes many to fill a batch.
    unit_sizes, batch = ((32, 128), 32) if dispatcher.loop.decode else ((4, 128), 4)
    while waiting and most_rounds > 0 and size < MOST_BYTES and len(proof.splits) < _MOST_PIECES:
        pieces, waiting = waiting[:at_once], waiting[at_once:]
        explorations, seconds = dispatcher.explore(plan, _sets(pieces), 0, unit_sizes, are_cells=False)
        is_proved = np.concatenate([it.is_proved for it in explorations])
        trees = [tree for it in explorations for tree in it.trees.apart()]
        proof.proved.update(zip((pieces[i].path for i in is_proved.nonzero()[0]), trees, strict=True))
        proof.boxes += [it.boxes for it in explorations]
        wanted += [it.wanted for it in explorations]
        size, spent = size + sum(tree.size for tree in trees), spent + seconds
        at_once = int(len(pieces) * max(_ROUND_SECONDS, _ROUND_SHARE * spent) / (seconds + 1e-3))
        at_once = min(max(at_once, _FEWEST_IN_A_ROUND), _MOST_IN_A_ROUND)
        failed = list(compress(pieces, ~is_proved & splittable(pieces).any(axis=1)))
        most_rounds -= bool(failed)
        if failed and most_rounds > 0:
            gains, more = _gains(dispatcher, plan, failed)
            seconds += more
            waiting += _split(failed, gains, proof, batch // 2 if waiting else batch)
        yield seconds
    return proof.share == 1


def _split(pieces: list[Piece], gains: Floats, proof: Proof, batch: int) -> list[Piece]:
    """Halve each piece, and again while the halves are too few to cost more than the batch's overhead."""
    while True:
        axes = np.where(splittable(pieces), gains, -np.inf).argmax(axis=1).tolist()
        pieces = proof.split(pieces, axes)
        gains[axes[0]] /= 2
        if 2 * len(pieces) > batch or not splittable(pieces).any(axis=1).all():
            return pieces


def _gains(dispatcher: Dispatcher, plan: Plan, failed: list[Piece]) -> tuple[Floats, float]:
    """How much halving each coordinate tightens the sets of a few pieces, and the seconds spent."""
    axes = splittable(failed[:1])[0].nonzero()[0]
    gains = np.zeros(len(failed[0].lower))
    if len(axes) == 1:
        return gains, 0.0
    probes = []
    for index in np.unique(np.linspace(0, len(failed) - 1, _PROBED).astype(int)):
        piece = failed[index]
        insets = np.diag((piece.upper - piece.lower) / 4)[axes]
        probes += [piece, *(Piece((), piece.lower + inset, piece.upper - inset) for inset in insets)]
    brief = replace(plan, most_steps=_PROBE_STEPS * (1 if dispatcher.loop.decode else 4), landing=None)
    (exploration,), seconds = dispatcher.explore(brief, _sets(probes), 0, (len(probes),) * 2, are_cells=False)
    looseness = exploration.looseness.reshape(-1, len(axes) + 1)
    shared = looseness[np.isfinite(looseness).all(axis=1)]  # the steps that all of a piece's probes reached
    gains[axes] = np.maximum((shared[:, :1] - shared[:, 1:]).sum(axis=0), 1e-9)
    return gains, seconds


def _sets(pieces: list[Piece]) -> Sets:
    lower, upper = corners(pieces)
    return Sets.of_boxes(lower.T, upper.T)
