"""Lower bounds on the mean return of a noisy policy under attack. docs/reward.md explains the method."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from reinproof.receps.certification import certify

__all__ = ["certify"]


def __getattr__(name: str) -> Any:
    """Late, so that workers and readers of evidence import only the module that they use."""
    if name != "certify":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from reinproof.receps.certification import certify

    return certify
