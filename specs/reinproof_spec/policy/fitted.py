"""A policy's stages, fitted once to the shape of the observation and to the action space."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from reinproof_spec.arrays import Array, Floats
from reinproof_spec.errors import InputError
from reinproof_spec.language.spec import (
    Action,
    GaussianNoise,
    History,
    Median,
    Network,
    Normalize,
    RandomAction,
    Scale,
    Shape,
    Stage,
)
from reinproof_spec.policy.actions import ActionDecoder, action_decoder
from reinproof_spec.policy.layouts import Parts, squeezed
from reinproof_spec.policy.stages import FUNCTION_STAGES, FittedStage, NetworkStage, NoiseStage
from reinproof_spec.policy.window import Window

if TYPE_CHECKING:
    from gymnasium import Space

    from reinproof_spec.models import Model


@dataclass(frozen=True, eq=False)
class FittedPolicy:
    """Stages whose shapes agree. It holds no state: `Policy` runs it, and `Controller` lowers it."""

    stages: tuple[FittedStage[Any], ...]
    observation_shape: Shape
    decoder: ActionDecoder

    @classmethod
    def of(
        cls,
        stages: Sequence[Stage],
        models: Mapping[str, Model],
        observation_shape: Shape,
        decoder: ActionDecoder,
        observation_parts: Parts | None = None,
    ) -> FittedPolicy:
        """Raises InputError at the first stage that cannot take the value before it."""
        fitted: list[FittedStage[Any]] = []
        shape, parts = observation_shape, observation_parts or {}
        for stage in stages:
            fitted.append(replace(_fit(stage, shape, models, decoder), parts=parts))
            shape, parts = fitted[-1].output_shape(), fitted[-1].output_parts()
        _require_known_channels(fitted)
        return cls(tuple(fitted), observation_shape, decoder)

    @property
    def declared(self) -> tuple[Stage, ...]:
        return tuple(stage.declared for stage in self.stages)

    def without_noise(self) -> FittedPolicy:
        kept = (
            stage for stage in self.stages if not isinstance(stage.declared, GaussianNoise | RandomAction)
        )
        return replace(self, stages=tuple(kept))

    @property
    def output_shape(self) -> Shape:
        return self.stages[-1].output_shape() if self.stages else self.observation_shape

    @property
    def widest(self) -> int:
        """The size of the largest value."""
        return max(map(math.prod, [self.observation_shape, *(stage.output_shape() for stage in self.stages)]))

    @property
    def receiver(self) -> NetworkStage | None:
        """The network that is given the raw frames, if no stage computes on them first."""
        first = next((it for it in self.stages if not (isinstance(it, Window) or it.only_rearranges)), None)
        return first if isinstance(first, NetworkStage) else None

    @property
    def takes_integers(self) -> bool:
        """Whether the frames go straight to an integer input, so that an attack must be whole numbers."""
        return self.receiver is not None and self.receiver.model.input_range is not None

    def representable(self, frames: Array) -> Floats:
        """Frames or windows of any shape, rounded to what the first stage receives."""
        return np.asarray(self.receiver.model.receive(frames) if self.receiver else frames, np.float64)


def fit_policy(
    stages: Sequence[Stage], models: Mapping[str, Model], observation_shape: Shape, action_space: Space[Any]
) -> FittedPolicy:
    """Fit a whole policy, whose `action` stage must suit the action space."""
    decoder = action_decoder(next(stage for stage in stages if isinstance(stage, Action)), action_space)
    return FittedPolicy.of(stages, models, observation_shape, decoder)


def _require_known_channels(stages: Sequence[FittedStage[Any]]) -> None:
    """An image as wide and as high as it has channels fits a network whether or not it is transposed."""
    first = next(
        (it for it in stages if not isinstance(it.declared, GaussianNoise | Scale | Normalize)), None
    )
    if isinstance(first, NetworkStage) and not first.declared.takes_any_shape:
        shape = first.input_shape
        if len(shape) == 3 and len(set(shape)) == 1 and squeezed(first.model.input_shape) == shape:
            raise InputError(
                f"shape {list(shape)} does not show which axis holds the channels. Before the network, write "
                "(transpose [2, 0, 1]) if the agent moves the last axis first, or else (transpose [0, 1, 2])",
                first.declared.place,
            )


def _fit(stage: Stage, shape: Shape, models: Mapping[str, Model], decoder: ActionDecoder) -> FittedStage[Any]:
    match stage:
        case History():
            return Window(stage, shape, decoder.size)
        case Network() if unbound := [it.source for it in models[stage.name].inputs if it.source]:
            raise InputError(
                f"a policy cannot yet feed an input from a ({unbound[0].kind} ...)", unbound[0].place
            )
        case Network():
            return NetworkStage(stage, shape, models[stage.name])
        case Action() if (size := math.prod(shape)) != decoder.size:
            raise InputError(
                f"the action space needs {decoder.size} numbers, but the value at this stage has {size}",
                stage.place,
            )
        case RandomAction() if decoder.size < 2:
            raise InputError("random-action needs at least two actions", stage.place)
        case GaussianNoise():
            return NoiseStage(stage, shape)
        case Median() | Action() | RandomAction():
            return FittedStage(stage, shape)  # `Policy` itself takes the median and decodes the action
    return FUNCTION_STAGES[type(stage)](stage, shape)
