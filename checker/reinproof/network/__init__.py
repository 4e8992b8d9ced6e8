"""The back end for plain VNN-LIB queries: unsat is `certified`, and sat is `violated`."""

from reinproof.network.solver import certify

__all__ = ["certify"]
