"""The closed loop of a safety spec: its query, its policy and its attacker's limits."""

from dataclasses import dataclass

from reinproof_spec.controller import Controller
from reinproof_spec.language.spec import Perturbation, SafetyQuery
from reinproof_spec.perturbation import FrameLimits
from reinproof_spec.smoothing import SmoothedPolicy


@dataclass(frozen=True)
class Loop:
    """`controller` is the part of `policy` that is bounded: all of it, or what follows its median."""

    query: SafetyQuery
    perturbation: Perturbation
    limits: FrameLimits
    policy: Controller | SmoothedPolicy
    controller: Controller
