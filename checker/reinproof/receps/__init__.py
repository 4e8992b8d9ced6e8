"""Lower bounds on the mean return of a noisy policy under attack. docs/reward.md explains the method."""

from reinproof.receps.entry import Receps

__all__ = ["Receps"]
