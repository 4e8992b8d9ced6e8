"""From a spec to a finding, which is never `certified`."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from reinproof.backend import Finding, Run
from reinproof.falsification.runs import Runs
from reinproof.falsification.search import Search
from reinproof_spec.executors import StoppedError
from reinproof_spec.language.spec import SafetyQuery, SampledStarts, Spec
from reinproof_spec.perturbation import FrameLimits
from reinproof_spec.policy import fit_policy
from reinproof_spec.problem import Problem
from reinproof_spec.simulators import inspect_simulator
from reinproof_verify.backends import assumptions_for
from reinproof_verify.claim import Cause, Claim, Evidence
from reinproof_verify.falsification.evidence import Counterexample
from reinproof_verify.safety.starts import start_seeds


def falsify(problem: Problem, run: Run) -> Finding:
    spec = cast(Spec, problem.spec)
    query, facts = (
        cast(SafetyQuery, spec.query),
        inspect_simulator(spec.environment, run.workers, run.should_stop),
    )
    facts.require_horizon(query.horizon, query.place)
    policy = fit_policy(spec.policy, problem.models, facts.observation_space, facts.action_space)
    limits = FrameLimits.of(spec.perturbation, facts.observation_space)
    search = Search(Runs(spec, query, policy, limits, start_seeds(query)), run, facts.has_array_dynamics)
    cause: Cause = "unprovable"
    try:
        search.explore()
    except StoppedError:
        cause = "timeout"
    paths = [hit.path for _, hit in sorted(search.hits.items())]
    claim = Claim(
        "violated" if search.is_violated else "unknown",
        "falsification",
        attack_radius=min((path.radius for path in paths), default=None),
        confidence=query.starts.confidence if isinstance(query.starts, SampledStarts) else None,
        cause=None if search.is_violated else cause,
    )
    return Finding(claim, _columns(paths), assumptions_for(spec, facts), facts.record)


def _columns(paths: Sequence[Counterexample]) -> Evidence:
    if not paths:
        return {}
    return {
        "attack.start": np.array([path.start for path in paths], np.uint32),
        "attack.radius": np.array([path.radius for path in paths]),
        "attack.failure": np.array([path.failure for path in paths], np.uint8),
        "attack.steps": np.array([len(path.actions) for path in paths], np.uint32),
        "attack.frames": np.concatenate([path.frames for path in paths]),
        "attack.actions": np.concatenate([path.actions for path in paths]),
    }
