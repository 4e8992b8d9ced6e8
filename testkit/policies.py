"""Policies from stages that no spec has checked."""

from collections.abc import Mapping, Sequence

from reinproof_spec.controller import Controller
from reinproof_spec.language.spec import Shape, Stage
from reinproof_spec.models import Model
from reinproof_spec.policy import FittedPolicy
from reinproof_spec.policy.actions import DiscreteDecoder


def controller_of(
    stages: Sequence[Stage], models: Mapping[str, Model], shape: Shape, actions: int
) -> Controller:
    return Controller(FittedPolicy.of(stages, models, shape, DiscreteDecoder((actions,))))
