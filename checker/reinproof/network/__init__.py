"""The back end for plain VNN-LIB queries: unsat is `certified`, and sat is `violated`."""

from reinproof.network.entry import NetworkQueries

__all__ = ["NetworkQueries"]
