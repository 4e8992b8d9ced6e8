"""The certificate format and the independent verifier."""
