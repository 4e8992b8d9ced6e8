"""The bound engine: sound for float32 execution, batched, and differentiable."""

from reinproof.bounds.descent import descend
from reinproof.bounds.network import Network
from reinproof.bounds.propagation import Method, interval_bounds, lower_bounds
from reinproof.bounds.question import Question
from reinproof.bounds.region import Region

__all__ = ["Method", "Network", "Question", "Region", "descend", "interval_bounds", "lower_bounds"]
