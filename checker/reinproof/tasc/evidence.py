"""A safety certificate's evidence for each start, from the format's one reader."""

from reinproof_verify.safety.evidence import read_starts

__all__ = ["read_starts"]
