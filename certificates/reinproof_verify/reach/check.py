"""The check of a `reach` certificate."""

from collections.abc import Iterator

from reinproof_spec.errors import RunError
from reinproof_spec.problem import Problem
from reinproof_verify.answers import Answer
from reinproof_verify.checks import ReplayOptions
from reinproof_verify.claim import Claim
from reinproof_verify.columns import Columns


def check_reach(problem: Problem, claim: Claim, columns: Columns, options: ReplayOptions) -> Iterator[Answer]:
    raise RunError("this verifier cannot check the evidence of the reach back end")
