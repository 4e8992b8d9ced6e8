"""Worker processes with pinned numerics, on this machine or on a Ray cluster."""

from reinproof.workers.pool import Workers

__all__ = ["Workers"]
