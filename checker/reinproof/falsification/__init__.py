"""The `falsification` back end: attacks on continuous actions, from seeds. See docs/falsification.md."""

from reinproof.falsification.entry import Falsification

__all__ = ["Falsification"]
