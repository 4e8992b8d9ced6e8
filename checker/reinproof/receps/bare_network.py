"""Holds a claim about a policy with no noise to the bare float32 network, which is what its owner runs.

The claim is about the networks' float64 meaning and the action grid. Noise makes a tie or a rounding boundary
rare. Without it, a policy can meet the same one in every episode.
"""

from dataclasses import replace

import numpy as np

from reinproof_spec.arrays import Floats
from reinproof_spec.episodes import Episodes, Stream
from reinproof_spec.errors import InputError

_LEAST_EPISODES = 100
_STANDARD_ERRORS = 3


def require_same_as_bare_network(episodes: Episodes, returns: Floats, figure: float) -> None:
    """Play some of the same episodes bare, and refuse a change that takes the mean across `figure`."""
    count = min(len(returns), max(_LEAST_EPISODES, len(returns) // 10))
    bare = episodes.played_by(replace(episodes.rollouts, in_float64=False)).returns(Stream.MAIN, range(count))
    changes, room = bare - returns[:count], figure - returns.mean()
    toward = changes.mean() * np.sign(room) - _STANDARD_ERRORS * changes.std() / np.sqrt(count)
    if toward > abs(room):
        cause = "near-ties between its scores" if episodes.decoder.choices else "the rounding of its actions"
        raise InputError(
            f"on the same {count:,} episodes, the bare float32 network averages {bare.mean():.6g} and the "
            f"policy that a certificate would cover averages {returns[:count].mean():.6g}, so a claim would "
            f"not describe the network as you run it. The result depends on {cause}",
            episodes.query.place,
        )
