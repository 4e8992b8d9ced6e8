"""Proofs that rest on cells: every cell in which a branch lands becomes a root, until none is new."""

from dataclasses import replace

import numpy as np

from reinproof.reach.exploration import Landing
from reinproof.reach.pieces import MOST_BYTES, Attempt, prove_pieces
from reinproof.reach.proof import Piece, Proof, splittable
from reinproof.reach.trees import Trees
from reinproof.reach.work import Dispatcher
from reinproof_spec.arrays import Integers

_UNIT_SIZES = 256, 1024
_LEAST_ROUND, _ROUND_SHARE = 2048, 8
_MOST_STEPS = 2**14  # of sets, for one root
_WIDEST_PIECE = 4  # in cells
_MOST_FIRST_PIECES = 2**12
_MOST_CELLS = 2**22


def prove_with_cells(dispatcher: Dispatcher, landing: Landing, proof: Proof, *, lead_in: int = 0) -> Attempt:
    """The start box's pieces take `lead_in` steps before they land. With none, they are cut like cells."""
    proof.grid, proof.is_lasting = landing.grid, landing.lasting_from is not None
    proof.overlap = landing.overlap
    step = lead_in or landing.patience
    plan = dispatcher.plan(proof.radius, _MOST_STEPS, replace(landing, patience=step))
    box = Piece.of(dispatcher.loop.starts)
    pieces = [box] if lead_in else _cut_like_cells(box, landing, proof)
    wanted: list[Integers] = []
    if not (yield from prove_pieces(dispatcher, plan, proof, pieces, wanted, np.inf if lead_in else 3)):
        return False
    waiting = known = np.unique(np.concatenate(wanted))
    size = sum(trees.size for trees in proof.proved.values())
    while len(waiting):
        keys = waiting
        if landing.lasting_from is not None:
            keys, waiting = _outermost(waiting, landing)
            step, landing = landing.lasting_from, replace(landing, known=known)
        plan = replace(plan, landing=landing)
        explorations, seconds = dispatcher.explore(
            plan, landing.grid.sets(keys), step, _UNIT_SIZES, are_cells=True
        )
        yield seconds
        size += sum(it.trees.size for it in explorations) + 2 * len(keys) * (len(landing.grid.origin) + 2)
        is_too_large = size > MOST_BYTES or len(known) > _MOST_CELLS
        if is_too_large or not all(it.is_proved.all() for it in explorations):
            return False
        proof.cells.append((step, keys, Trees.join([it.trees for it in explorations])))
        proof.boxes += [it.boxes for it in explorations]
        reached = np.unique(np.concatenate([it.wanted for it in explorations]))
        if landing.lasting_from is None:
            known = waiting = reached
            step += landing.patience
        else:
            new = reached[~np.isin(reached, known, assume_unique=True)]
            waiting = np.concatenate([waiting, new])
            known = np.insert(known, np.searchsorted(known, new), new)
    return True


def _outermost(waiting: Integers, landing: Landing) -> tuple[Integers, Integers]:
    """The next round's cells, and the rest. A grid that is too coarse fails soonest at its outer cells."""
    indices = landing.grid.indices(waiting).astype(np.float64)
    distance = np.square(indices / (indices.std(axis=1, keepdims=True) + 1)).sum(axis=0)
    ordered = waiting[np.argsort(-distance, kind="stable")]
    count = max(_LEAST_ROUND, len(waiting) // _ROUND_SHARE)
    return np.sort(ordered[:count]), ordered[count:]


def _cut_like_cells(box: Piece, landing: Landing, proof: Proof) -> list[Piece]:
    pieces, cells_a_unit = [box], np.abs(landing.grid.inverse).max(axis=0)
    while len(pieces) < _MOST_FIRST_PIECES:
        widths = (pieces[0].upper - pieces[0].lower) * cells_a_unit * splittable(pieces).all(axis=0)
        if widths.max() <= _WIDEST_PIECE:
            break
        pieces = proof.split(pieces, [int(widths.argmax())] * len(pieces))
    return pieces
