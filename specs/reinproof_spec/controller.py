"""A noise-free policy, as one function of the last K frames."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, cast

import numpy as np

from reinproof_spec.arrays import Array, Floats, Integers, States
from reinproof_spec.errors import InputError, NotFiniteError
from reinproof_spec.frame_stack import FrameStack, WindowFunction
from reinproof_spec.graph.builder import Builder, Tensor, combine
from reinproof_spec.graph.evaluation import evaluate
from reinproof_spec.graph.functions import concatenate
from reinproof_spec.graph.nodes import Graph
from reinproof_spec.language.spec import Action, History
from reinproof_spec.language.stages import find_stage
from reinproof_spec.models import Model
from reinproof_spec.models.agreement import Runner, points_of, require_one_meaning
from reinproof_spec.policy import FittedPolicy
from reinproof_spec.policy.actions import DiscreteDecoder, without_illegal
from reinproof_spec.policy.network import NetworkStage, RecurrentStage
from reinproof_spec.policy.stages import FunctionStage

_MOST_JOINT_ACTIONS = 4096

LoweredMemories = dict[RecurrentStage, Tensor]


class Controller(FrameStack):
    """A whole policy with no noise, or the part of a policy after its median."""

    scored_steps = 1
    """For how many steps of a path the graph gives scores."""

    def __init__(self, policy: FittedPolicy, slots: History | None = None) -> None:
        super().__init__(policy, slots)
        if policy.recurrent_stages and slots is None:
            raise policy.recurrent_stages[0].refusal("this query")
        self.decoder = cast(DiscreteDecoder, policy.decoder)  # `graph` also serves continuous actions
        if self.action_count > _MOST_JOINT_ACTIONS and len(self.decoder.heads) > 1:
            raise InputError(
                f"there are {self.action_count:,} joint actions, and a tree branches on at most "
                f"{_MOST_JOINT_ACTIONS:,}: use certify-reward with (return (never PREDICATE))"
            )
        self.takes_integers = policy.takes_integers
        body = [stage for stage in policy.stages if not isinstance(stage.declared, Action)]
        self._scores = WindowFunction(body)
        ranks_scores = self._scores.all_frames and policy.decoder.choices is not None
        self._last = self._scores.all_frames[-1] if ranks_scores else None

    @cached_property
    def graph(self) -> Graph:
        """From the input to scores that have the same best action, however the runtime rounds.

        With continuous actions, the results are the outputs themselves.
        """
        builder = Builder(self.input_size)
        return builder.finish(self.lower(builder))

    def lower(self, builder: Builder) -> Tensor:
        """Write the `graph` from the builder's input, with each layer still a node of its own."""
        scores = self._scores
        frames, actions, padding, states = map(builder.input.view, self.split(builder.input.index))
        values = self._lower(scores.each_frame, frames)
        if padding.index.size and (blank := self._blank_frame()).any():
            # A padding slot holds a raw frame of zeros, so this cancels what the stages made of it.
            values = combine([(values, 1.0), (padding, -blank)], roundings=1)
        if scores.history:
            values = scores.history.lower(values, actions)
        outputs = self._lower(scores.all_frames, values, states.view(states.index[-1]))
        return self.decoder.lower(outputs) if self.action_count else outputs

    def scored_step(self, inputs: Floats) -> Integers:
        """Which of the `scored_steps` chooses the action, at one input or at each in a batch."""
        return np.zeros(inputs.shape[:-1], np.int64)

    def inputs(
        self, observations: Sequence[Array], actions: Sequence[int], states: Sequence[States] = (None,)
    ) -> Floats:
        window, network = super().inputs(observations, actions, states), self.fitted.raw_input_network
        if self.takes_integers and network and not np.array_equal(self.representable(window), window):
            raise InputError(
                "this network takes integers, and the observation has values that its type cannot hold. "
                "Export it with a float32 input, or put (scale 1) before it to certify it with that rounding",
                network.declared.place,
            )
        return window

    def act(self, inputs: Array) -> int:
        """The action that the unedited models choose on one input, at batch 1."""
        scores = self._run_on(np.asarray(inputs, np.float64), Model.run_as_exported).ravel()
        if not np.isfinite(scores).all():
            raise NotFiniteError("a score of the policy is NaN or infinite")
        if isinstance(self._last, NetworkStage) and self._last.model.ends_in_argmax:
            return int(self.decoder.joint(list(scores.astype(np.int64))))
        scores = without_illegal(self.decoder.scores(scores[None].astype(np.float64)), self.legal(inputs))[0]
        return int(self.decoder.joint([np.asarray(head.argmax()) for head in self.decoder.by_head(scores)]))

    def require_one_meaning(self, inputs: Floats, lower: Floats, upper: Floats) -> None:
        """Raise InputError if a network has two meanings at an input, or at points of the box around it."""
        require_one_meaning(self._run_on, [inputs, *points_of(lower, upper)])

    def _run_on(self, inputs: Floats, run: Runner) -> Array:
        return self._scores(self.split(inputs), run)

    def _blank_frame(self) -> Floats:
        """The graph's value at the history, for a raw frame of zeros."""
        builder = Builder(self.frame_size)
        graph = builder.finish(self._lower(self._scores.each_frame, builder.input.reshape(1, -1)))
        return evaluate(graph, np.zeros((1, self.frame_size)))

    def _lower(
        self,
        stages: Sequence[FunctionStage[Any]],
        values: Tensor,
        *states: Tensor,
        memories: LoweredMemories | None = None,
    ) -> Tensor:
        # Only the best of all the outputs survives a softmax: the others may underflow to a tie.
        action = find_stage(self.fitted.declared, Action)
        takes_best = (
            self.action_count == self.decoder.size
            and len(self.decoder.heads) == 1
            and not (action and action.mask)
        )
        for stage in stages:
            if stage.reads_states:
                values = concatenate([values, *states]).reshape(1, -1)
            order_only = stage is self._last and takes_best
            if isinstance(stage, RecurrentStage) and memories is not None:
                values, memories[stage] = stage.lower_step(values, memories.get(stage), order_only=order_only)
            elif isinstance(stage, NetworkStage):
                values = stage.lower(
                    values, rounded=stage is self.fitted.raw_input_network, order_only=order_only
                )
            else:
                values = stage.lower(values)
        return values
