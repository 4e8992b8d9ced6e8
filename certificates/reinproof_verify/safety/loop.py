"""The closed loop of a safety spec: its simulator, its policy and its attacker's reach."""

from collections.abc import Mapping

from gymnasium.spaces import Discrete

from reinproof_spec.controller import Controller
from reinproof_spec.errors import InputError
from reinproof_spec.executors import Executor
from reinproof_spec.language.spec import SafetyQuery, Spec
from reinproof_spec.models import Model
from reinproof_spec.perturbation import FrameLimits
from reinproof_spec.policy import fit_policy
from reinproof_spec.simulators import Explorer, SimulatorFacts
from reinproof_spec.smoothing import SmoothedPolicy


class Loop:
    """`controller` is the part of `policy` that is bounded: all of it, or what follows its median."""

    def __init__(
        self, spec: Spec, query: SafetyQuery, models: Mapping[str, Model], workers: Executor
    ) -> None:
        self.explorer = Explorer(spec.environment, query.unsafe, workers)
        self.horizon, self.perturbation = query.horizon, spec.perturbation
        facts: SimulatorFacts = self.explorer.facts
        facts.require_horizon(query.horizon, query.place)
        if not isinstance(facts.action_space, Discrete):
            raise InputError("certify-safety needs discrete actions", query.place)
        space = facts.observation_space
        self.limits = FrameLimits.of(spec.perturbation, space)
        kind = SmoothedPolicy if query.smoothing else Controller
        self.policy = policy = kind(fit_policy(spec.policy, models, space.shape, facts.action_space))
        self.controller = policy.controller if isinstance(policy, SmoothedPolicy) else policy
