"""A recurrent policy, as one function of all the frames of a path (docs/format/safety.md).

The graph runs the policy for as many steps as the horizon, from a memory of zeros, and gives each step's
scores. Those of step d depend only on frames 0 to d, each of which is one input wherever it is used. So a
bound on them covers every sequence of perturbations so far, and the rounding that the memory has gathered.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from reinproof_spec.arrays import Array, Floats, Integers, States
from reinproof_spec.controller import Controller, LoweredMemories
from reinproof_spec.errors import InputError
from reinproof_spec.frame_stack import Memories, Slots
from reinproof_spec.graph.builder import Builder, combine
from reinproof_spec.graph.functions import concatenate
from reinproof_spec.graph.matrices import weights_of
from reinproof_spec.graph.nodes import Activation, Affine, Graph
from reinproof_spec.language.spec import History, SafetyQuery
from reinproof_spec.language.stages import find_stage
from reinproof_spec.limits import MAX_UNROLLED_NEURONS, MAX_UNROLLED_STEPS, MAX_UNROLLED_WEIGHTS
from reinproof_spec.models.agreement import Runner
from reinproof_spec.policy import FittedPolicy


def controller_for(policy: FittedPolicy, query: SafetyQuery) -> Controller:
    """The function that a tree bounds at each of its nodes."""
    if not policy.recurrent_stages:
        return Controller(policy)
    if query.horizon > (longest := longest_unrolling(policy)):
        raise InputError(
            f"a recurrent policy is unrolled over the whole horizon, and {query.horizon:,} steps of this one "
            f"are too many. The longest that works is (horizon {longest}). For whole episodes, use "
            "certify-reward with (return (never PREDICATE))",
            query.place,
        )
    return UnrolledController(policy, query.horizon)


def longest_unrolling(policy: FittedPolicy) -> int:
    """The greatest horizon within the limits. Raises InputError if the policy cannot be bounded at all."""
    nodes = UnrolledController(policy, 1).graph.nodes
    neurons = sum(node.size for node in nodes if isinstance(node, Activation))
    weights = sum(weights_of(term).size for it in nodes if isinstance(it, Affine) for _, term in it.terms)
    fitting = min(MAX_UNROLLED_NEURONS // max(neurons, 1), MAX_UNROLLED_WEIGHTS // max(weights, 1))
    return max(1, min(MAX_UNROLLED_STEPS, fitting))


class UnrolledController(Controller):
    """Slot t holds step t. The slots of steps to come are flagged as padding, and repeat the newest."""

    def __init__(self, policy: FittedPolicy, horizon: int) -> None:
        self._window = find_stage(policy.declared, History) or History(1)
        super().__init__(policy, History(horizon, self._window.with_actions, "zeros"))
        self.scored_steps = horizon

    @cached_property
    def graph(self) -> Graph:
        """From the input to the scores of each step, end to end."""
        builder, history = Builder(self.input_size), self._scores.history
        frames, actions, _, states = map(builder.input.view, self.split(builder.input.index))
        frames = self._lower(self._scores.each_frame, frames)
        memories: LoweredMemories = {}
        scores = []
        for step in range(self.frames):
            held, is_padding = self._window_at(step)
            values = frames.view(frames.index[held])
            if is_padding.any():
                values = combine([(values, ~is_padding)], roundings=0)
            if history:
                values = history.lower(values, actions.view(actions.index[held]))
            known = states.view(states.index[step])
            outputs = self._lower(self._scores.all_frames, values, known, memories=memories)
            scores.append(self.decoder.lower(outputs))
        return builder.finish(concatenate(scores))

    def steps_in_slots(self, step: int) -> Integers:
        return np.where(np.arange(self.frames) <= step, np.arange(self.frames), -1)

    def scored_step(self, inputs: Floats) -> Integers:
        return np.asarray((self.split(inputs).padding == 0).sum(axis=(-2, -1)) - 1)

    def _fill(
        self, slots: Slots, observations: Sequence[Array], actions: Sequence[int], states: Sequence[States]
    ) -> None:
        held = np.arange(self.frames).clip(max=len(actions))
        slots.frames[:] = np.array([np.ravel(observation) for observation in observations])[held]
        slots.padding[len(observations) :] = 1
        if self._window.with_actions and len(actions):
            slots.actions[1 : len(observations)] = self.decoder.encode(np.array(actions))
        if self.fitted.states:
            slots.states[:] = np.vstack([self.fitted.read_states(each, 1) for each in states])[held]

    def _run_on(self, inputs: Floats, run: Runner) -> Array:
        frames, actions, _, states = self.split(inputs)
        memories: Memories = {}
        for step in range(int(self.scored_step(inputs)) + 1):
            held, is_padding = self._window_at(step)
            outputs = self._scores(
                Slots(frames[held], actions[held], is_padding, states[held]), run, memories
            )
        return outputs

    def _window_at(self, step: int) -> tuple[Integers, Array]:
        """The steps in the policy's own history, and a column that says which of them are zeros."""
        steps = np.arange(step + 1 - self._window.frames, step + 1)
        return steps.clip(min=0), (steps[:, None] < 0) & (self._window.pad == "zeros")
