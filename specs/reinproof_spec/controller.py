"""A noise-free run of stages that ends in argmax, as one function of the last K frames."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from reinproof_spec.arrays import Array, Booleans, Floats
from reinproof_spec.errors import InputError, RunError
from reinproof_spec.graph import functions
from reinproof_spec.graph.builder import Builder, Tensor, combine
from reinproof_spec.graph.nodes import Graph
from reinproof_spec.language.spec import Action, History, Network, Normalize, Scale, Shape, Stage
from reinproof_spec.models import Model
from reinproof_spec.policy.stages import encode_actions, normalize, push_frame, scale, size_after, statistics


class Controller:
    """A whole TASC policy, or the part of a policy after its median.

    Its *input* is flat: the K raw frames, oldest first, each followed by the one-hot of the action before it
    if the history is `with-actions`. Stages before the history apply to each frame on its own.
    """

    def __init__(
        self,
        stages: Sequence[Stage],
        models: Mapping[str, Model],
        observation_shape: Shape,
        action_count: int,
    ) -> None:
        self._models, self.action_count = models, action_count
        body = [stage for stage in stages if stage != Action("argmax")]
        split = next((at for at, stage in enumerate(body) if isinstance(stage, History)), None)
        self._history = next((stage for stage in body if isinstance(stage, History)), History(1))
        self._each_frame, self._all_frames = (
            ([], body) if split is None else (body[:split], body[split + 1 :])
        )
        self.frames = self._history.frames
        self.frame_size = math.prod(observation_shape)
        slot_size = self.frame_size + self._history.with_actions * action_count
        self.input_size = self.frames * slot_size
        self.movable: Booleans = np.tile(np.arange(slot_size) < self.frame_size, self.frames)

        computing = [*self._each_frame, *self._all_frames]
        for stage in computing:
            if not isinstance(stage, Scale | Normalize | Network):
                raise InputError(
                    "this stage cannot be part of a policy whose actions are bounded", stage.place
                )
        self._first = computing[0] if computing else None
        self._last = self._all_frames[-1] if self._all_frames else None
        size = self.frame_size
        for stage in [*body, next((stage for stage in stages if stage not in body), Action("argmax"))]:
            size = size_after(stage, size, models, action_count)

    @cached_property
    def graph(self) -> Graph:
        """From the input to scores that have the same best action, however the runtime rounds."""
        builder = Builder(self.input_size)
        slots = builder.input.index.reshape(self.frames, -1)
        frames = self._lower(self._each_frame, builder.input.view(slots[:, : self.frame_size]))
        actions = builder.input.view(slots[:, self.frame_size :])
        pieces = [part.view(part.index[at]) for at in range(self.frames) for part in (frames, actions)]
        window = functions.concatenate([piece for piece in pieces if piece.index.size])
        return builder.finish(self._lower(self._all_frames, window.reshape(1, -1)))

    def inputs(self, observations: Sequence[Array], actions: Sequence[int]) -> Floats:
        """The input at the end of a path, where `actions[-1]` led to `observations[-1]`.

        Give the whole path, or at least its last K observations and actions.
        """
        recent = observations[-self.frames :]
        taken = [*[-1] * len(recent), *actions[-self.frames :]][-len(recent) :]  # -1 encodes as zeros
        window = np.empty((1, 0))
        for observation, action in zip(
            recent, encode_actions(np.array(taken), self.action_count), strict=True
        ):
            frame = np.asarray(observation, np.float64).reshape(1, self.frame_size)
            window = push_frame(self._history, window if window.size else None, frame, action[None])
        if not np.isfinite(window).all():
            raise RunError("the simulator gave an observation that is NaN or infinite")
        if self.takes_integers and self._first and not np.array_equal(self.representable(window), window):
            raise InputError(
                "this network takes integers, and the observation has values that its type cannot hold. "
                "Export it with a float32 input, or put (scale 1) before it to certify it with that rounding",
                self._first.place,
            )
        return window[0]

    @property
    def takes_integers(self) -> bool:
        """Whether the ball is over an integer input's values, so that an attack must be whole numbers."""
        return isinstance(self._first, Network) and self._models[self._first.name].input_range is not None

    def representable(self, inputs: Array) -> Floats:
        """Inputs or frames of any shape, rounded to what the first stage receives."""
        if isinstance(self._first, Network):
            inputs = self._models[self._first.name].receive(inputs)
        return np.asarray(inputs, np.float64)

    def act(self, inputs: Array) -> int:
        """The action that the unedited models choose on one input, at batch 1."""
        slots = np.asarray(inputs, np.float64).reshape(self.frames, -1)
        frames = [self._run(self._each_frame, slot[: self.frame_size]) for slot in slots]
        scores = self._run(self._all_frames, np.hstack([frames, slots[:, self.frame_size :]]).ravel())
        if not np.isfinite(scores).all():
            raise RunError("a score of the policy is NaN or infinite")
        chosen = isinstance(self._last, Network) and self._models[self._last.name].ends_in_argmax
        return int(scores[0] if chosen else scores.argmax())

    def _run(self, stages: Sequence[Stage], values: Floats) -> Floats:
        for stage in stages:
            match stage:
                case Scale():
                    values = scale(stage, values)
                case Normalize():
                    values = normalize(stage, values)
                case Network():
                    values = self._models[stage.name].run_as_exported(values).astype(np.float64)
        return values

    def _lower(self, stages: Sequence[Stage], value: Tensor) -> Tensor:
        """The stages, on each row of `value`.

        The roundings cover preprocessing in float32 as well as in float64, and the cast that follows.
        """
        for stage in stages:
            match stage:
                case Scale():
                    value = combine([(value, stage.factor)], roundings=3)
                case Normalize():
                    mean, std = statistics(stage, value.shape[1])
                    value = combine([(value, 1 / std)], -mean / std, roundings=6)
                    value = combine([(functions.clip(value, -stage.clip, stage.clip), 1.0)], roundings=2)
                case Network():
                    model = self._models[stage.name]
                    if model.input_range and stage is not self._first:
                        rounded = combine([(value, 1.0)], roundings=0, absolute=0.5)
                        value = functions.clip(rounded, *model.input_range)
                    rows = [
                        model.lower(value.view(row), order_only=stage is self._last) for row in value.index
                    ]
                    value = functions.concatenate(rows).reshape(len(rows), -1)
        return value
