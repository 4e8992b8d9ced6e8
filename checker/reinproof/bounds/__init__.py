"""The bound engine: sound for float32 execution, batched, and differentiable."""

from reinproof.bounds.branching import Effort, Outcome, decide
from reinproof.bounds.descent import descend
from reinproof.bounds.network import Network
from reinproof.bounds.propagation import Method, interval_bounds, lower_bounds
from reinproof.bounds.question import Question
from reinproof.bounds.refutation import Refutation, encode_refutations
from reinproof.bounds.region import Region

__all__ = [
    "Effort",
    "Method",
    "Network",
    "Outcome",
    "Question",
    "Refutation",
    "Region",
    "decide",
    "descend",
    "encode_refutations",
    "interval_bounds",
    "lower_bounds",
]
