"""Writing the reasons of docs/format/median.md."""

from collections.abc import Sequence

import numpy as np

from reinproof.bounds.refutation import narrowest
from reinproof.median.questions import BoxQuestions
from reinproof.median.ranks import Ranks
from reinproof.search.columns import write_reasons
from reinproof.search.exclusion import Reason
from reinproof.search.forest import Forest
from reinproof_spec.arrays import Integers
from reinproof_verify.claim import Evidence


def write_boxed_reasons(
    excluded: Integers, reasons: Sequence[Reason], forest: Forest, questions: BoxQuestions, ranks: Ranks
) -> Evidence:
    """The columns for the trees' excluded edges. A box belongs to a node, so nodes share only refutations."""
    pairs = list(zip((excluded // forest.actions).tolist(), reasons, strict=True))
    numbers = {pair: number for number, pair in enumerate(dict.fromkeys(pairs))}
    nodes = np.array([node for node, _ in numbers], np.int64)
    unboxed = write_reasons([reason for _, reason in numbers])
    radii, proofs = (unboxed[name][unboxed["exclusion.reason"]] for name in ("reason.radius", "reason.proof"))
    parts = forest.batches(len(nodes)) if len(nodes) else []
    ends = [
        np.stack(questions.ends(forest.inputs(nodes[part]), radii[part])).reshape(2, -1) for part in parts
    ]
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
