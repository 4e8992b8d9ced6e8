"""Writing the columns of docs/format/safety.md."""

from collections.abc import Iterable, Sequence

import numpy as np

from reinproof.bounds import encode_refutations
from reinproof.bounds.refutation import narrowest
from reinproof.search.bound_oracle import Reason
from reinproof.search.radii import NO_RADIUS
from reinproof_spec.arrays import Floats
from reinproof_verify.claim import Evidence
from reinproof_verify.safety.evidence import StartEvidence


def write_starts(starts: Sequence[StartEvidence]) -> Evidence:
    """Every column but those of the reasons, which depend on the back end."""
    trees = [start.tree for start in starts if start.tree]
    limits = [start.limit for start in starts if start.limit]
    attacks = [start.counterexample for start in starts if start.counterexample]
    offsets = [attack.offsets[attack.scales > 0].ravel() for attack in attacks]
    return {
        "tree.radius": _radii(start.radius for start in starts),
        "tree.nodes": narrowest([len(start.tree.edges) if start.tree else 0 for start in starts]),
        "tree.edge": np.concatenate([np.empty(0, np.uint8), *(tree.edges.ravel() for tree in trees)]),
        "tree.merge": narrowest([node for tree in trees for node in tree.merges]),
        "attack.radius": _radii(start.attack_radius for start in starts),
        "attack.length": narrowest(
            [len(s.counterexample.actions) if s.counterexample else 0 for s in starts]
        ),
        "attack.failure": np.array([attack.failure for attack in attacks], np.uint8),
        "attack.action": narrowest([action for attack in attacks for action in attack.actions]),
        "attack.scale": np.concatenate([np.empty(0), *(attack.scales for attack in attacks)]),
        "attack.offset": np.concatenate([np.empty(0, np.int8), *offsets]),
        "limit.length": narrowest([len(start.limit.actions) if start.limit else 0 for start in starts]),
        "limit.action": narrowest([action for limit in limits for action in limit.actions]),
        "limit.radius": _radii(radius for limit in limits for radius in limit.radii),
    }


def write_reasons(reasons: Sequence[Reason]) -> Evidence:
    """The columns for the reasons of all the trees' excluded edges, in order."""
    distinct = {reason: number for number, reason in enumerate(dict.fromkeys(reasons))}
    proofs = {proof: number for number, proof in enumerate(dict.fromkeys(proof for _, proof in distinct))}
    return {
        "exclusion.reason": narrowest([distinct[reason] for reason in reasons]),
        "reason.radius": np.array([radius for radius, _ in distinct], np.float64),
        "reason.proof": narrowest([proofs[proof] for _, proof in distinct]),
        **encode_refutations(list(proofs)),
    }


def _radii(radii: Iterable[float | None]) -> Floats:
    return np.array([NO_RADIUS if radius is None else radius for radius in radii], np.float64)
