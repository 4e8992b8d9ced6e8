"""A noise-free run of stages that ends in argmax, as one function of the last K frames."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

import numpy as np

from reinproof_spec.arrays import Array, Floats
from reinproof_spec.errors import InputError, RunError
from reinproof_spec.frame_stack import FrameStack, split_at_history
from reinproof_spec.graph import functions
from reinproof_spec.graph.builder import Builder, Tensor, combine
from reinproof_spec.graph.nodes import Graph
from reinproof_spec.language.spec import Action, Network, Normalize, Scale, Shape, Stage
from reinproof_spec.models import Model
from reinproof_spec.policy.stages import normalize, scale, size_after, statistics, takes_integers


def run_stages(
    stages: Sequence[Stage], models: Mapping[str, Model], values: Array, run: Callable[[Model, Array], Array]
) -> Array:
    """Stages with neither noise nor memory. `run` is the method of `Model` that runs the networks."""
    for stage in stages:
        match stage:
            case Scale():
                values = scale(stage, np.asarray(values, np.float64))
            case Normalize():
                values = normalize(stage, np.asarray(values, np.float64))
            case Network():
                values = run(models[stage.name], values)
    return values


class Controller(FrameStack):
    """A whole TASC policy, or the part of a policy after its median."""

    def __init__(
        self,
        stages: Sequence[Stage],
        models: Mapping[str, Model],
        observation_shape: Shape,
        action_count: int,
    ) -> None:
        super().__init__(stages, observation_shape, action_count)
        self._models = models
        self.takes_integers = takes_integers(stages, models)
        body = [stage for stage in stages if stage != Action("argmax")]
        self._each_frame, self._all_frames = split_at_history(body)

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
        window = super().inputs(observations, actions)
        if self.takes_integers and self._first and not np.array_equal(self.representable(window), window):
            raise InputError(
                "this network takes integers, and the observation has values that its type cannot hold. "
                "Export it with a float32 input, or put (scale 1) before it to certify it with that rounding",
                self._first.place,
            )
        return window

    def representable(self, inputs: Array) -> Floats:
        if isinstance(self._first, Network):
            inputs = self._models[self._first.name].receive(inputs)
        return super().representable(inputs)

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
        return np.asarray(run_stages(stages, self._models, values, Model.run_as_exported), np.float64)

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
