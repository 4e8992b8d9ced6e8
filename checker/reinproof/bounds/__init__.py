"""The bound engine: sound for float32 execution, batched, and differentiable."""

from reinproof.bounds.branching import Decision, Effort, decide
from reinproof.bounds.network import Network
from reinproof.bounds.pgd import pgd
from reinproof.bounds.propagation import Method, estimate_bounds, interval_bounds, lower_bounds
from reinproof.bounds.property import Property
from reinproof.bounds.refutation import Refutation, encode_refutations
from reinproof.bounds.region import Region

__all__ = [
    "Decision",
    "Effort",
    "Method",
    "Network",
    "Property",
    "Refutation",
    "Region",
    "decide",
    "encode_refutations",
    "estimate_bounds",
    "interval_bounds",
    "lower_bounds",
    "pgd",
]
