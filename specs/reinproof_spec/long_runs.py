"""Tests equations against their simulator along the policy's own long runs.

Random actions soon end an episode, and a state that is set starts a new one. So only these runs show what the
equations leave out and that builds up over time: a clock, a schedule, or a battery.
"""

from typing import cast

import numpy as np

from reinproof_spec.arrays import Array
from reinproof_spec.executors import Executor
from reinproof_spec.language.spec import AllStarts, SafetyQuery, Spec
from reinproof_spec.perturbation import FrameLimits
from reinproof_spec.policy import FittedPolicy
from reinproof_spec.policy.pipeline import FreshNoise, Policy
from reinproof_spec.simulators.adapters import adapter_for
from reinproof_spec.simulators.equations.agreement import Comparison, describes_simulator, points_in
from reinproof_spec.simulators.simulator import Simulator

_MOST_RUNS, _STEPS = 16, 4096


def require_agreement_in_long_runs(
    spec: Spec, policy: FittedPolicy, radius: float, workers: Executor
) -> None:
    """For a spec that has `(all-starts)`. InputError at the first difference."""
    if describes_simulator(spec.environment):
        workers.submit(_compare, spec, policy, radius).result()


def _compare(spec: Spec, fitted: FittedPolicy, radius: float) -> None:
    if (adapter := adapter_for(spec.environment)).is_stock:  # classic control has no hidden state
        return
    simulator, query = Simulator(adapter), cast(SafetyQuery, spec.query)
    comparison, generator = Comparison(simulator), np.random.default_rng(0)
    policy = Policy(fitted, FreshNoise(), in_float64=True)
    limits, box = (
        FrameLimits.of(spec.perturbation, simulator.observation_space),
        cast(AllStarts, query.starts).box,
    )

    def act(observation: Array) -> Array:
        """Every second run is under errors of the full size, with random signs."""
        clean = np.ravel(observation).astype(np.float64)
        errors = seed % 2 * radius * limits.errors * generator.choice([-1, 1], len(clean))
        return np.asarray(policy.intend(limits.clip(clean, clean + errors)[None])[0])

    steps = 0
    for seed, start in enumerate(points_in(np.array([box.low]), np.array([box.high]), _MOST_RUNS, generator)):
        if steps < _STEPS:
            steps += comparison.along_run(start, seed, act, min(query.horizon, _STEPS))
