"""One step of the closed loop, on sets.

Theorem. Take a state in a set, any frame within the sensors' errors of its observation, any action that a
runtime within the graph's allowances chooses on that frame, and any disturbance. If the set's cases hold of
that step, the next state lies in one of the set's successors. A successor with NaN stands for any state.
"""

from typing import NamedTuple

import numpy as np
import torch

from reinproof.bounds import Network
from reinproof.bounds.affine_form import Zonotope, affine_form
from reinproof.reach.forms import MARGIN, OWN_ROUNDING, Form, between, enclosure
from reinproof.reach.interpreter import Interpreter
from reinproof.reach.sets import Sets
from reinproof_spec.arrays import Array, Booleans, Floats, Integers
from reinproof_spec.closed_loop import ClosedLoop
from reinproof_spec.dynamics.program import UNDERFLOW

LAST_STEP = 2.0**61
_NUMBERS_AT_ONCE = 2**14  # of a layer's neurons in the whole batch, so that its bounds stay in cache


class Successors(NamedTuple):
    sets: Sets
    parent: Integers
    action: Integers
    """0 for continuous actions."""
    jumps: Booleans
    """Which `ite` conditions are undecided, with branches far enough apart to follow separately."""


class _Outputs(NamedTuple):
    """Combinations of the policy's outputs. The first axis is the combination, and the last is the batch."""

    center: Floats
    generators: Floats  # for the sets' symbols
    sensors: Floats  # generators for the sensors' errors
    error: Floats
    lower: Floats
    upper: Floats


class Stepper:
    def __init__(self, loop: ClosedLoop) -> None:
        self.loop, self._network = loop, Network.from_graph(loop.graph)
        dynamics = loop.dynamics
        self._observe, self._step = Interpreter(dynamics.observe), Interpreter(dynamics.step)
        self._requirement = Interpreter(loop.requirement)
        self._decode = loop.decode and Interpreter(loop.decode)
        self.conditions = len(self._step.conditions)
        identity = np.eye(loop.graph.output_size)
        self._pairs = first, second = np.triu_indices(len(identity), 1)
        self._rows = torch.tensor(identity if self._decode else identity[first] - identity[second])

    def judge(self, sets: Sets, step: int, *, or_later: bool = False) -> tuple[Booleans, Booleans]:
        """Whether no state of a set violates the requirement, and whether every one ends its run."""
        violated, ended = self._requirement([*sets.forms(), between(step, LAST_STEP if or_later else step)])
        is_finite = sets.is_finite
        return is_finite & (violated.upper == 0) & (ended.lower >= 0), is_finite & (ended.lower == 1)

    def successors(self, sets: Sets, radius: float, cases: Array) -> Successors:
        """In the order of their parents, and then of their actions."""
        outputs, disturbances = self._bound_policy(sets, radius), self.loop.dynamics.disturbances
        if self._decode:
            parent, action = np.arange(sets.count), np.zeros(sets.count, int)
            actions = self._continuous_actions(self._decode, outputs, len(disturbances))
            new_symbols = outputs.sensors.shape[1] + len(actions) + len(disturbances)
        else:
            sets, parent, action = self._branch(sets, outputs)
            actions, new_symbols = [between(action, action)], len(disturbances)
        symbols = sets.symbols + new_symbols
        inputs = [*sets.forms(new_symbols), *actions]
        for symbol, (low, high) in enumerate(
            zip(disturbances.low, disturbances.high, strict=True), -len(disturbances)
        ):
            form, generators = between(low, high), np.zeros((symbols, sets.count))
            generators[symbol] = form.error
            inputs.append(
                enclosure(form.center, generators, 0 * form.error, form.lower, form.upper, form.magnitude)
            )
        states, jumps = self._step.under_cases(inputs, cases[:, parent])
        return Successors(Sets.of_forms(states, symbols, sets.count), parent, action, jumps)

    def _bound_policy(self, sets: Sets, radius: float) -> _Outputs:
        clean, limits = Sets.of_forms(self._observe(sets.forms()), sets.symbols, sets.count), self.loop.limits
        reach = radius * self.loop.sensor_scale[:, None]
        below = np.minimum(reach, np.maximum(clean.upper - limits.low[:, None], 0))
        above = np.minimum(reach, np.maximum(limits.high[:, None] - clean.lower, 0))
        noise = (above + below) / 2
        error = clean.error + OWN_ROUNDING * (np.maximum(-clean.lower, clean.upper) + reach)
        frames = clean.center + (above - below) / 2, clean.generators, noise + error
        tensors = [torch.from_numpy(np.ascontiguousarray(it.T)) for it in frames]
        at_once = max(32, _NUMBERS_AT_ONCE // self._network.widest)
        with torch.inference_mode():
            parts = [
                affine_form(self._network, Zonotope(*part), self._rows)
                for part in zip(*(tensor.split(at_once) for tensor in tensors), strict=True)
            ]
        center, jacobian, own, lower, upper = (torch.cat(it).numpy().T for it in zip(*parts, strict=True))
        generators = np.einsum("rib,isb->rsb", jacobian, clean.generators)
        own = own + (np.abs(jacobian) * error).sum(axis=1)
        return _Outputs(center, generators, jacobian * noise, own, lower, upper)

    def _continuous_actions(self, decode: Interpreter, outputs: _Outputs, disturbances: int) -> list[Form]:
        """Each action's error becomes a symbol, since every stage of an integrator reads the same action."""
        count, batch = outputs.center.shape
        spare = np.zeros((count, count + disturbances, batch))
        generators = np.concatenate([outputs.generators, outputs.sensors, spare], axis=1)
        size = np.abs(outputs.center) + np.abs(generators).sum(axis=1) + outputs.error
        ends = outputs.lower - OWN_ROUNDING * size, outputs.upper + OWN_ROUNDING * size
        parts = zip(outputs.center, generators, outputs.error, *ends, size, strict=True)
        actions = []
        for index, form in enumerate(decode([enclosure(*part) for part in parts])):
            own = generators[index] * 0 if form.generators is None else form.generators.copy()
            own[index - count - disturbances] = form.error
            actions.append(
                Form(form.center, own, form.span + form.error, 0 * form.error, form.lower, form.upper)
            )
        return actions

    def _branch(self, sets: Sets, outputs: _Outputs) -> tuple[Sets, Integers, Integers]:
        """For each action that is not excluded, the set shrunk to the symbols at which it may be chosen."""
        count = self.loop.graph.output_size
        slack = outputs.error + np.abs(outputs.sensors).sum(axis=1)
        span = np.abs(outputs.generators).sum(axis=1)
        # Entry [a, b] is about the score of a less that of b.
        slopes = np.zeros((count, count, sets.symbols, sets.count))
        room, best = np.ones((2, count, count, sets.count))
        for sign, pair, end in (1, self._pairs, outputs.upper), (-1, self._pairs[::-1], -outputs.lower):
            greatest = sign * outputs.center + span + slack
            slopes[pair], room[pair] = (
                sign * outputs.generators,
                np.maximum(greatest, outputs.error + UNDERFLOW),
            )
            best[pair] = np.minimum(greatest, end) + MARGIN * (span + slack)
        is_possible = ~np.logical_or.reduce(best < 0, axis=1)
        is_possible |= ~is_possible.any(axis=0)  # only an empty set has no action, and it proves nothing
        parent, action = is_possible.T.nonzero()
        slopes, room = slopes[action, :, :, parent], room[action, :, None, parent]
        cut = np.maximum(2 - room / np.abs(slopes), 0)  # how much of a symbol's range is lost
        lower, upper = (cut * (slopes > 0)).max(axis=1) - 1, 1 - (cut * (slopes < 0)).max(axis=1)
        return sets.take(parent).restricted(lower.T, upper.T), parent, action
