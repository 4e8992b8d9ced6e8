"""Safety under attack: a tree of every path that an attacker can force, and bounds that exclude the rest.

After "Certifying Safety in Reinforcement Learning under Adversarial Perturbation Attacks" (Wu, Sibai and
Vorobeychik). The search is `reinproof.search`. `bounder` gives it the ball around each observation, and
`forcing` finds the perturbations that make the policy take an unsafe path.
"""

from reinproof.tasc.entry import Tasc

__all__ = ["Tasc"]
