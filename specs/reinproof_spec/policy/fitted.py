"""A policy's stages, fitted once to the shape of the observation and to the action space."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from reinproof_spec.arrays import Array, Booleans, Floats, States
from reinproof_spec.errors import InputError, RunError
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
from reinproof_spec.language.stages import find_stage
from reinproof_spec.models.inputs import converted
from reinproof_spec.policy.actions import ActionDecoder, DiscreteDecoder, action_decoder
from reinproof_spec.policy.layouts import Parts, packed, squeezed
from reinproof_spec.policy.network import NetworkStage, RecurrentStage
from reinproof_spec.policy.stages import FUNCTION_STAGES, FittedStage, NoiseStage
from reinproof_spec.policy.window import Window

if TYPE_CHECKING:
    from gymnasium import Space
    from gymnasium.spaces import Box

    from reinproof_spec.models import Model

_MOST_RANDOM_ACTIONS = 2**20  # one float64 draw chooses among them, and must do so evenly


@dataclass(frozen=True, eq=False)
class FittedPolicy:
    """Stages whose shapes agree. It holds no state: `Policy` runs it, and `Controller` lowers it."""

    stages: tuple[FittedStage[Any], ...]
    observation_shape: Shape
    decoder: ActionDecoder
    states: Parts = field(default_factory=dict)  # where each state that it reads lies in a row of them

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
        states = packed({name: (size,) for name, size in _state_sizes(stages, models, decoder).items()})
        for stage in stages:
            fitted.append(replace(_fit(stage, shape, models, decoder, states), parts=parts))
            shape, parts = fitted[-1].output_shape(), fitted[-1].output_parts()
        _require_known_channels(fitted)
        _require_memory_last(fitted)
        return cls(tuple(fitted), observation_shape, decoder, states)

    @property
    def declared(self) -> tuple[Stage, ...]:
        return tuple(stage.declared for stage in self.stages)

    @property
    def recurrent_stages(self) -> list[RecurrentStage]:
        return [stage for stage in self.stages if isinstance(stage, RecurrentStage)]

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
    def raw_input_network(self) -> NetworkStage | None:
        """The network that is given the raw frames in one type, if no stage computes on them first."""
        first = next((it for it in self.stages if not (isinstance(it, Window) or it.only_rearranges)), None)
        if isinstance(first, NetworkStage) and len({part.dtype for part in first.model.inputs}) == 1:
            return first
        return None

    @property
    def takes_integers(self) -> bool:
        """Whether the frames go straight to an integer input, so that an attack must be whole numbers."""
        return self.raw_input_network is not None and self.raw_input_network.model.input_range is not None

    @cached_property
    def _mask(self) -> str | None:
        action = find_stage(self.declared, Action)
        return action.mask if action else None

    def read_states(self, states: States, rows: int) -> Floats:
        """The states that the policy reads, as a row for each episode."""
        if not self.states:
            return np.zeros((rows, 0))
        values = np.zeros((rows, sum(part.size for part in self.states.values())))
        for name, places in self.states.items():
            if (size := np.size((states or {}).get(name, ())) // rows) != places.size:
                raise InputError(
                    f"the policy reads {places.size} numbers from the state {name}, which has {size}"
                )
            values[:, places] = np.reshape((states or {})[name], (rows, -1))
        for part in (
            it for stage in self.stages if isinstance(stage, NetworkStage) for it in stage.model.inputs
        ):
            if part.source and part.kind == "state" and part.dtype.kind != "f":
                given = values[:, self.states[part.source.name]]
                if not np.array_equal(converted(given, part.dtype), given):
                    raise InputError(f"the state has values that {part.dtype} cannot hold", part.source.place)
        return values

    def legal(self, states: Floats) -> Booleans | None:
        """Which scores the mask allows, for rows of `read_states`. None if there is no mask."""
        if not (self._mask and isinstance(self.decoder, DiscreteDecoder)):
            return None
        legal = states[..., self.states[self._mask]] != 0
        if not all(head.any(axis=-1).all() for head in self.decoder.by_head(legal)):
            raise RunError(f"the mask {self._mask} allows no action in a state where the policy must act")
        return legal

    def representable(self, frames: Array) -> Floats:
        """Frames or windows of any shape, rounded to what the first stage receives."""
        return np.asarray(
            self.raw_input_network.model.receive(frames) if self.raw_input_network else frames, np.float64
        )


def fit_policy(
    stages: Sequence[Stage], models: Mapping[str, Model], observations: Box | Shape, action_space: Space[Any]
) -> FittedPolicy:
    """Fit a whole policy to a simulator's spaces. A shape serves for observations that have no keys."""
    at, action = next((at, stage) for at, stage in enumerate(stages) if isinstance(stage, Action))
    decoder = action_decoder(action, action_space)
    if isinstance(last := stages[at - 1], Network) and isinstance(decoder, DiscreteDecoder):
        model, heads = models[last.name], decoder.heads
        if model.head_sizes not in ((), heads):
            raise InputError(
                f"network {last.name} chooses among {list(model.head_sizes)} scores, "
                f"but the action space needs {list(heads)}",
                last.place,
            )
        is_binary = set(heads) == {2} and math.prod(model.output_shape) == len(heads)
        if is_binary and action == Action("argmax") and model.ends_in_sigmoid:
            decoder = DiscreteDecoder(heads, 0.5)
    shape = observations if isinstance(observations, tuple) else observations.shape
    return FittedPolicy.of(stages, models, shape, decoder, packed(getattr(observations, "shapes", {})))


def _state_sizes(
    stages: Sequence[Stage], models: Mapping[str, Model], decoder: ActionDecoder
) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for stage in stages:
        wanted = [(stage.mask, decoder.score_count)] if isinstance(stage, Action) and stage.mask else []
        for part in models[stage.name].inputs if isinstance(stage, Network) else ():
            wanted += [(part.source.name, part.size)] if part.source and part.kind == "state" else []
        for name, size in wanted:
            if sizes.setdefault(name, size) != size:
                raise InputError(
                    f"the state {name} cannot be both {sizes[name]} and {size} numbers", stage.place
                )
    return sizes


def _way_to_decode(size: int, decoder: ActionDecoder) -> str:
    if size == 2 * decoder.size and decoder.choices is None:
        return f". If these are a mean and a log std, put (slice 0 {decoder.size}) before the action"
    if isinstance(decoder, DiscreteDecoder) and decoder.heads == (2,) * size:
        return (
            ". Write (action threshold 0.5) for action 1's probability, or (action threshold 0) for a logit"
        )
    return ". (slice START STOP) keeps a part of them" if size > decoder.size else ""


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


def _require_memory_last(stages: Sequence[FittedStage[Any]]) -> None:
    """Only the stages after all noise and history are run in both precisions, each with its own memory."""
    for at, stage in enumerate(stages):
        if isinstance(stage, RecurrentStage):
            if any(isinstance(it.declared, Median) for it in stages):
                raise stage.refusal("median smoothing")
            if any(isinstance(it, Window | NoiseStage) for it in stages[at:]):
                raise InputError(
                    f"network {stage.declared.name} is recurrent, so it must come after history and noise",
                    stage.declared.place,
                )


def _fit(
    stage: Stage, shape: Shape, models: Mapping[str, Model], decoder: ActionDecoder, states: Parts
) -> FittedStage[Any]:
    match stage:
        case History():
            return Window(stage, shape, decoder.encoding_size)
        case Network():
            model = models[stage.name]
            is_recurrent = any(part.kind == "memory" for part in model.inputs)
            return (RecurrentStage if is_recurrent else NetworkStage)(stage, shape, model, states)
        case Action() if (size := math.prod(shape)) != decoder.size:
            raise InputError(
                f"the value at this stage has {size} numbers, but the action space needs {decoder.size}"
                + _way_to_decode(size, decoder),
                stage.place,
            )
        case RandomAction() if not 2 <= (decoder.choices or 0) <= _MOST_RANDOM_ACTIONS:
            message = f"random-action needs at least two actions, and at most {_MOST_RANDOM_ACTIONS:,}"
            raise InputError(message, stage.place)
        case GaussianNoise():
            return NoiseStage(stage, shape)
        case Median() | Action() | RandomAction():
            return FittedStage(stage, shape)  # `Policy` itself takes the median and decodes the action
    return FUNCTION_STAGES[type(stage)](stage, shape)
