"""Points to a division when a safety spec stays undecided, since no effort bounds one whose divisor is 0."""

from reinproof.backend import Run
from reinproof_spec.graph.nodes import Activation
from reinproof_spec.problem import Problem
from reinproof_verify.claim import Claim

_BOUND_THE_POLICY = ("tasc", "median-smoothing", "reach")


def note_divisors(problem: Problem, claim: Claim, run: Run) -> None:
    if claim.backend not in _BOUND_THE_POLICY:
        return
    for model in problem.models.values():
        nodes = model.graph().nodes if model.has_graph else ()
        if any(isinstance(node, Activation) and node.function == "reciprocal" for node in nodes):
            run.announce(
                f"{model.path}: this network divides by a value that depends on the observation, and nothing "
                "is proved where the bounds of that value hold 0. A constant added to it may help"
            )
