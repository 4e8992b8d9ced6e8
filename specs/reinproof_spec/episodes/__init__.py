"""What episode i of a seed is: its start, its noise, its attacker and its return.

The checker and the verifier both play episodes through this package. docs/format/reward.md defines them.
"""

from reinproof_spec.episodes.attacker import Attack, AttackBatch
from reinproof_spec.episodes.schedule import Episodes
from reinproof_spec.episodes.streams import Stream

__all__ = ["Attack", "AttackBatch", "Episodes", "Stream"]
