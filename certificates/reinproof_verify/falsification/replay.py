"""Plays a counterexample on the simulator's own library. It judges nothing."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from reinproof_spec.arrays import Floats
from reinproof_spec.distances import least_radius
from reinproof_spec.language.spec import SafetyQuery, Spec
from reinproof_spec.language.status import Status, judge
from reinproof_spec.perturbation import FrameLimits
from reinproof_spec.policy import FittedPolicy
from reinproof_spec.policy.pipeline import FreshNoise, Policy
from reinproof_spec.simulators.batch import open_batch
from reinproof_verify.falsification.evidence import Counterexample


@dataclass(frozen=True, eq=False)
class Replayed:
    """The run, up to its first status that is not GOING_ON, or else to the end of the listed steps."""

    status: Status
    radius: float  # the least that holds its frames; infinite if the spec forbids one at any radius
    intended: Floats  # [steps, size]: this machine's float32 action on each frame


def replay(spec: Spec, fitted: FittedPolicy, path: Counterexample) -> Replayed:
    """A work unit. The simulator takes the listed actions, so one CPU's last bits cannot change the run."""
    query, simulator = cast(SafetyQuery, spec.query), open_batch(spec.environment, array_dynamics=False)
    policy, latest = Policy(fitted, FreshNoise(), in_float64=False), simulator.reset([path.seed])
    clean, intended = np.zeros_like(path.frames), np.zeros_like(path.actions)
    for step in range(len(path.frames) + 1):
        status = Status(judge(query, latest.state, step, latest.terminated)[0])
        if status != Status.GOING_ON or step == len(path.frames):
            break
        clean[step] = latest.observation.ravel()
        intended[step] = policy.intend(path.frames[step, None], latest.state)[0]
        latest = simulator.step(policy.decoder.for_simulator(policy.execute(path.actions[step, None])))
    limits = FrameLimits.of(spec.perturbation, simulator.observation_space)
    radius = least_radius(spec.perturbation.norm, limits, fitted, clean[:step], path.frames[:step])
    return Replayed(status, radius, intended[:step])
