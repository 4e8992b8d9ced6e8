"""Lower bounds on the mean return of a noisy policy under attack. docs/reward.md explains the method."""

from reinproof.backend import Finding, Run
from reinproof_spec.problem import Problem


def certify(problem: Problem, run: Run) -> Finding:
    """Answer a `certify-reward` query."""
    # Imported late, because workers and readers of evidence use only one module of this package.
    from reinproof.receps.certification import certify_reward

    return certify_reward(problem, run)
