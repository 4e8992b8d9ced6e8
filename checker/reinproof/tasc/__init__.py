"""Safety under attack: a tree of every path that an attacker can force, and bounds that exclude the rest.

After "Certifying Safety in Reinforcement Learning under Adversarial Perturbation Attacks" (Wu, Sibai and
Vorobeychik). `forest` steps the simulator, `search` decides which steps are needed, `exclusion` bounds the
policy, `attack` looks for counterexamples and `schedule` shares the effort among them.
"""

from reinproof.tasc.entry import Tasc

__all__ = ["Tasc"]
