"""What the back ends that prove safety by a tree of states share in `lint`, `report` and `regress`."""

from reinproof.safety.entry import TreeBackend, safety_query

__all__ = ["TreeBackend", "safety_query"]
