"""The public name of the conformance check. It starts workers, so its code is the checker's.

Nothing that the verifier runs imports this module.
"""

from reinproof.conformance import Conformance, check_conformance

__all__ = ["Conformance", "check_conformance"]
