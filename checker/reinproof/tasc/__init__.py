"""Safety under attack: a tree of every path that an attacker can force, and bounds that exclude the rest.

After "Certifying Safety in Reinforcement Learning under Adversarial Perturbation Attacks" (Wu, Sibai and
Vorobeychik). `forest` steps the simulator, `search` decides which steps are needed, `exclusion` bounds the
policy, `attack` looks for counterexamples and `schedule` shares the effort among them.
"""

from reinproof.backend import Finding, Run
from reinproof_spec.problem import Problem


def certify(problem: Problem, run: Run) -> Finding:
    """Answer a `certify-safety` query about a policy with no noise."""
    # Imported late, because reports read this package's evidence and have no use for torch.
    from reinproof.tasc.certification import certify_safety

    return certify_safety(problem, run)
