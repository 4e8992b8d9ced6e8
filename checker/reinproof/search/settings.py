"""The sizes and efforts of a search. None affects soundness."""

from dataclasses import dataclass

from reinproof_spec.limits import MAX_EVIDENCE_BYTES, MAX_TREE_NODES


@dataclass(frozen=True)
class SearchSettings:
    first_edges: int = 512
    """The edges that a start may open at effort level 0. Each level allows four times as many."""
    first_work: int = 2**14
    """Subdomains times neurons for one edge's branch and bound at level 0. Each level quadruples it."""
    default_top_level: int = 2
    """The highest effort level of a run with no deadline."""
    highest_level: int = 8
    """The highest effort level of a run with a deadline."""
    small_network: int = 2048
    """Up to this many neurons, CROWN costs less than the simulator steps that it saves."""
    least_estimated: int = 256
    """From this many neurons on, CROWN in float32 saves more than the confirmation in float64 costs."""
    most_unconfirmed: int = 2**21
    """Nodes times neurons, above which nothing more is estimated: confirming may overrun a deadline."""
    starts_at_once: int = 64
    """The sampled starts that share one forest, which bounds the memory."""
    max_nodes: int = MAX_TREE_NODES
    """What all the trees of a certificate may hold. One forest stops at half as many steps."""
    max_observed_bytes: int = 2**30
    """A forest stops growing once its observations take this much."""
    refutation_bytes: int = MAX_EVIDENCE_BYTES // 4
    """The certificate's room for branch-and-bound proofs."""
    max_float_offsets: int = 256
    """A counterexample stores the offsets of a frame with more numbers than this as bytes."""


DEFAULT_SETTINGS = SearchSettings()
BRIEF_SETTINGS = SearchSettings(default_top_level=0)
