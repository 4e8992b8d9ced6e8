"""A policy, a plant's equations and a requirement, in the forms over which `reach` computes its sets."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, cast

import numpy as np

from reinproof_spec.arrays import Floats
from reinproof_spec.controller import Controller
from reinproof_spec.dynamics.program import Box, Dynamics, Program
from reinproof_spec.errors import InputError
from reinproof_spec.graph.nodes import Graph
from reinproof_spec.language.dynamics.builder import Builder
from reinproof_spec.language.dynamics.predicates import dynamics_of
from reinproof_spec.language.dynamics.requirement import lower_requirement
from reinproof_spec.language.spec import AllStarts, SafetyQuery, Spec
from reinproof_spec.limits import MAX_REACH_ACTIONS
from reinproof_spec.perturbation import FrameLimits
from reinproof_spec.policy import FittedPolicy
from reinproof_spec.policy.actions import ContinuousDecoder

if TYPE_CHECKING:
    from gymnasium import spaces


@dataclass(frozen=True, eq=False)
class ClosedLoop:
    dynamics: Dynamics
    starts: Box
    horizon: int
    requirement: Program
    """From the state and the number of steps taken, to `violated` and `ended`."""
    sensor_scale: Floats
    """Each sensor's greatest error, at radius 1."""
    limits: FrameLimits
    graph: Graph
    """From the frame that the policy is shown to its scores, or to its outputs if actions are continuous."""
    decode: Program | None
    """From the outputs to the continuous action, on no grid. None if actions are discrete."""

    @classmethod
    def of(cls, spec: Spec, policy: FittedPolicy, observation_space: spaces.Box) -> ClosedLoop:
        """For a spec that has `(all-starts)`."""
        query, decoder = cast(SafetyQuery, spec.query), policy.decoder
        if policy.takes_integers and policy.raw_input_network:
            raise InputError(
                "this network takes integers, and the equations give real observations. "
                "Export it with a float32 input, or put (scale 1) before it to certify it with that rounding",
                policy.raw_input_network.declared.place,
            )
        if policy.recurrent_stages:
            raise policy.recurrent_stages[0].refusal("(all-starts)")
        if policy.states or len(getattr(decoder, "heads", ())) > 1:
            raise InputError("(all-starts) covers no masks, states or joint actions: use seeds", query.place)
        if (dynamics_of(spec.environment).action_count or 0) > MAX_REACH_ACTIONS:
            raise InputError(f"(all-starts) covers at most {MAX_REACH_ACTIONS} discrete actions", query.place)
        controller, errors = Controller(policy), spec.perturbation.errors
        return cls(
            dynamics_of(spec.environment),
            cast(AllStarts, query.starts).box,
            query.horizon,
            lower_requirement(query, spec.environment),
            np.array(errors.values) if errors else np.ones(controller.input_size),
            FrameLimits.of(spec.perturbation, observation_space),
            controller.graph,
            _lower_decoder(decoder) if isinstance(decoder, ContinuousDecoder) else None,
        )


def _lower_decoder(decoder: ContinuousDecoder) -> Program:
    builder = Builder(decoder.size, "float32", None)

    def clip(value: int, low: float, high: float) -> int:
        for operator, limit in (("max", low), ("min", high)):
            if np.isfinite(limit):
                value = builder.apply(operator, value, builder.constant(limit))
        return value

    actions = []
    for value, (low, high) in enumerate(zip(decoder.low.tolist(), decoder.high.tolist(), strict=True)):
        if decoder.rescaled:
            share = builder.apply("add", clip(value, -1.0, 1.0), builder.constant(1.0))
            offset = builder.apply("mul", share, builder.constant((high - low) / 2, is_exact=False))
            value = builder.apply("add", builder.constant(low), offset)
        actions.append(builder.stored(clip(value, low, high)))
    return builder.finish(actions)
