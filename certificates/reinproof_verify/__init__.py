"""The certificate format and the independent verifier.

`verify` is loaded on first use, so that reading a certificate imports no model runtime or simulator.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from reinproof_verify.verification import verify

__all__ = ["verify"]


def __getattr__(name: str) -> Any:
    if name != "verify":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from reinproof_verify.verification import verify

    return verify
