"""Safety of a policy that acts on the median of noisy draws, with the smoothed stages as a black box.

After "Certifying Safety in Reinforcement Learning under Adversarial Perturbation Attacks" (Wu, Sibai and
Vorobeychik), but for a median of finitely many draws; docs/format/median.md has the theorem. The search is
that of `reinproof.tasc`. `ranks` says which order statistics bound the median, `boxes` finds them, and
`questions` bounds the stages after the median over them.
"""

from reinproof.backend import Finding, Run
from reinproof_spec.problem import Problem


def certify(problem: Problem, run: Run) -> Finding:
    """Answer a `certify-safety` query about a policy with a median."""
    # Imported late, because `lint` and `regress` use the ranks and have no use for torch.
    from reinproof.median.certification import certify_smoothed

    return certify_smoothed(problem, run)
