"""Writing the reasons of docs/format/median.md."""

import numpy as np

from reinproof.bounds.refutation import narrowest
from reinproof.median.bounder import BoxBounder
from reinproof.median.ranks import Ranks
from reinproof.search import SearchResult, write_reasons
from reinproof_verify.claim import Evidence


def write_boxed_reasons(result: SearchResult, bounder: BoxBounder, ranks: Ranks) -> Evidence:
    """The columns for the trees' excluded edges. A box belongs to a node, so nodes share only refutations."""
    forest = result.forest
    pairs = list(zip((result.excluded // forest.actions).tolist(), result.reasons, strict=True))
    numbers = {pair: number for number, pair in enumerate(dict.fromkeys(pairs))}
    nodes = np.array([node for node, _ in numbers], np.int64)
    unboxed = write_reasons([reason for _, reason in numbers])
    radii, proofs = (unboxed[name][unboxed["exclusion.reason"]] for name in ("reason.radius", "reason.proof"))
    parts = forest.chunks(len(nodes))
    ends = [np.stack(bounder.ends(forest.inputs(nodes[part]), radii[part])).reshape(2, -1) for part in parts]
    lower, upper = np.hstack([np.empty((2, 0), np.float32), *ends])
    return {
        **unboxed,
        "exclusion.reason": narrowest([numbers[pair] for pair in pairs]),
        "reason.radius": radii,
        "reason.proof": proofs,
        "reason.rank": narrowest([ranks.at(radius) for radius in radii.tolist()]),
        "reason.lower": lower,
        "reason.upper": upper,
    }
