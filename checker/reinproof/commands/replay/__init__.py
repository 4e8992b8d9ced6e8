"""`replay`: a counterexample step by step, as text, as arrays and as pictures."""

from reinproof.commands.replay.command import Replay, replay

__all__ = ["Replay", "replay"]
