"""Safety of a policy that acts on the median of noisy draws, with the smoothed stages as a black box.

After "Certifying Safety in Reinforcement Learning under Adversarial Perturbation Attacks" (Wu, Sibai and
Vorobeychik), but for a median of finitely many draws; docs/format/median.md has the theorem. The search is
`reinproof.search`. `ranks` says which order statistics bound the median, `boxes` finds them, and
`bounder` gives them to the search, which bounds the stages after the median over them.
"""

from reinproof.median.entry import MedianSmoothing

__all__ = ["MedianSmoothing"]
