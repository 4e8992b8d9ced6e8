"""Checks `falsification` evidence: reads it, replays it, and holds both to the rules."""

import math
from collections.abc import Iterator
from functools import partial
from typing import cast

from reinproof_spec.language.spec import SafetyQuery, Spec
from reinproof_spec.policy import fit_policy
from reinproof_spec.policy.actions import ContinuousDecoder
from reinproof_spec.problem import Problem
from reinproof_spec.simulators import inspect_simulator
from reinproof_verify.answers import Answer, ReplayError, SubjectError
from reinproof_verify.checks import ReplayOptions, blame
from reinproof_verify.claim import Claim
from reinproof_verify.columns import Columns
from reinproof_verify.falsification.evidence import take_counterexamples
from reinproof_verify.falsification.replay import replay
from reinproof_verify.falsification.rules import require_claim, require_counterexample
from reinproof_verify.wording import counted


def check_falsification(
    problem: Problem, claim: Claim, columns: Columns, options: ReplayOptions
) -> Iterator[Answer]:
    spec = cast(Spec, problem.spec)
    query = cast(SafetyQuery, spec.query)
    with blame(SubjectError):
        facts = inspect_simulator(spec.environment, options.workers)
        policy = fit_policy(spec.policy, problem.models, facts.observation_space, facts.action_space)
    decoder = cast(ContinuousDecoder, policy.decoder)
    paths = take_counterexamples(columns, query, math.prod(policy.observation_shape), decoder.size)
    columns.require_all_taken()
    require_claim(claim, query, paths)
    yield Answer(True, f"the verdict follows from {counted(len(paths), 'counterexample')}")

    with blame(ReplayError):
        for path, run in zip(paths, options.workers.map(partial(replay, spec, policy), paths), strict=True):
            require_counterexample(path, run, decoder)
    yield Answer(True, "every counterexample replays" if paths else "there is nothing to replay")
