"""A counterexample to a claim about all starts, and its replay with the unedited models.

The run is on the real simulator, with its state set to the start, and past any time limit. The first observation
comes from the equations, since a simulator observes only when it resets or steps. The whole run is on the
equations if they stand alone, or if they have a disturbance, which nobody can dictate to a simulator.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import cast

import numpy as np

from reinproof_spec.arrays import Array, Floats
from reinproof_spec.controller import Controller
from reinproof_spec.dynamics.program import Box
from reinproof_spec.errors import InputError, RunError
from reinproof_spec.frame_stack import apply_all, function_stages
from reinproof_spec.language.dynamics.predicates import dynamics_of
from reinproof_spec.language.spec import AllStarts, SafetyQuery, Spec
from reinproof_spec.language.status import Status, judge
from reinproof_spec.models import Model
from reinproof_spec.perturbation import FrameLimits
from reinproof_spec.policy import FittedPolicy
from reinproof_spec.policy.actions import ContinuousDecoder
from reinproof_spec.simulators.adapters import adapter_for
from reinproof_spec.simulators.equations.agreement import describes_simulator
from reinproof_spec.simulators.equations.environment import Plant
from reinproof_spec.simulators.equations.placement import PlacedSimulator
from reinproof_spec.simulators.simulator import Simulator

Adversary = Callable[[int, Floats, Floats], tuple[Floats, Floats]]
"""From the step, the state and the clean observation, to that step's perturbation and disturbance."""


@dataclass(frozen=True, eq=False)
class Trace:
    """It may go on past its failure, so that it still fails where rounding delays that."""

    start: Floats  # [coordinates]
    perturbations: Floats  # [steps, sensors], added to the observations
    disturbances: Floats  # [steps, disturbances]


@dataclass(frozen=True, eq=False)
class Replay:
    """A run, up to its first status that is not GOING_ON, or else to the end of its trace."""

    trace: Trace
    status: Status
    radius: float
    """The least radius that allows the whole trace. With `(radius [...])` it is a multiple of that list."""
    states: Floats  # [steps + 1, coordinates]
    frames: Floats  # [steps, sensors], as the policy was shown them
    actions: Array  # [steps], or [steps, size] if they are continuous
    is_on_simulator: bool


def replay_trace(spec: Spec, policy: FittedPolicy, trace: Trace) -> Replay:
    """A work unit. The trace is a counterexample at `Replay.radius` if `Replay.status.is_failure`.

    InputError if it is malformed, or if its start or a disturbance is outside the spec's box.
    """
    return Replayer(spec, policy).replay(trace)


class Replayer:
    """Runs episodes of a spec that has `(all-starts)`, one at a time."""

    def __init__(self, spec: Spec, policy: FittedPolicy) -> None:
        self.spec, self.query, self.policy = spec, cast(SafetyQuery, spec.query), policy
        self.dynamics, self.starts = dynamics_of(spec.environment), cast(AllStarts, self.query.starts).box
        simulator = Simulator(adapter_for(spec.environment))
        self.limits = FrameLimits.of(spec.perturbation, simulator.observation_space)
        errors = spec.perturbation.errors
        self.errors = np.array(errors.values) if errors else np.ones(len(self.dynamics.observe.outputs))
        self._plant, self._controller = Plant(spec.environment), Controller(policy)
        is_real = describes_simulator(spec.environment) and not self.dynamics.disturbances
        self._real = PlacedSimulator(simulator, self.dynamics) if is_real else None
        sources = [*self.dynamics.sources, *(f"observation.{i}" for i in range(len(self.errors)))]
        positions = {source: position for position, source in enumerate(sources)}
        self._positions = {  # the language has checked that no predicate reads a -1
            state.name: np.reshape(
                [
                    positions.get(".".join([state.source, *map(str, index)]), -1)
                    for index in product(*map(range, state.shape))
                ],
                state.shape,
            )
            for state in spec.environment.states
        }

    def replay(self, trace: Trace) -> Replay:
        steps, dynamics = len(trace.perturbations), self.dynamics
        shapes = (len(dynamics.names),), (steps, len(self.errors)), (steps, len(dynamics.disturbances))
        for (name, values), shape in zip(vars(trace).items(), shapes, strict=True):
            if values.shape != shape or not np.isfinite(values).all():
                raise InputError(f"the trace's {name} must be finite, and of shape {list(shape)}")
        if not _contains(dynamics.disturbances, trace.disturbances):
            raise InputError("the trace has a disturbance outside its declared range")
        run = self.play(trace.start, steps, lambda t, *_: (trace.perturbations[t], trace.disturbances[t]))
        return Replay(
            trace, run.status, self.radius_of(trace), run.states, run.frames, run.actions, run.is_on_simulator
        )

    def play(self, start: Floats, steps: int, adversary: Adversary) -> Replay:
        """At most `steps` steps against an adversary that sees the run. The trace records its moves."""
        state = self._real.start_at(start) if self._real else start
        if not (_contains(self.starts, start) and _contains(self.starts, state)):
            raise InputError("the trace's start is outside the spec's box of starts")
        observation, terminated = self._plant.observe(state[None])[0], False
        states, frames, actions, perturbations, disturbances = [state], [], [], [], []
        while (status := self._judge(state, observation, len(actions), terminated)) == Status.GOING_ON:
            if len(actions) == steps:
                break
            perturbation, disturbance = adversary(len(actions), state, observation.astype(np.float64))
            frames.append(self._frame(observation, perturbation))
            actions.append(self._act(frames[-1]))
            state, observation, terminated = self._step(state, actions[-1], disturbance)
            states.append(state)
            perturbations.append(perturbation)
            disturbances.append(disturbance)
        sensors = (len(actions), len(self.errors))
        disturbed = np.reshape(disturbances, (len(actions), len(self.dynamics.disturbances)))
        trace = Trace(start, np.reshape(perturbations, sensors), disturbed)
        run = np.array(states), np.reshape(frames, sensors), np.array(actions)
        return Replay(trace, status, self.radius_of(trace), *run, self._real is not None)

    def held(self, start: Floats) -> Floats:
        """A start in the box close to this one, which a simulator that resets to float32 does not round out of it."""
        start = np.clip(start, self.starts.low, self.starts.high)
        if self._real is None or np.array_equal(held := self._real.start_at(start), start):
            return start
        inward = np.where(held < self.starts.low, np.inf, np.where(held > self.starts.high, -np.inf, held))
        return np.nextafter(held.astype(np.float32), inward.astype(np.float32)).astype(np.float64)

    def radius_of(self, trace: Trace) -> float:
        sizes = np.abs(trace.perturbations)
        with np.errstate(divide="ignore", over="ignore"):
            multiples = np.divide(sizes, self.errors, out=np.zeros(sizes.shape), where=sizes > 0)
        if self.spec.perturbation.norm == "l2":
            return max((math.hypot(*row) for row in multiples), default=0.0)
        return float(multiples.max(initial=0))

    def _frame(self, observation: Array, perturbation: Floats) -> Floats:
        """Rounded to the observation's type, and never away from the observation."""
        clean = observation.astype(np.float64)
        moved = self.limits.clip(clean, clean + perturbation)
        if observation.dtype.kind != "f":
            return moved
        with np.errstate(over="ignore"):
            frame = moved.astype(observation.dtype)
        is_too_far = np.abs(frame - clean) > np.minimum(np.abs(perturbation), np.abs(moved - clean))
        return np.where(is_too_far, np.nextafter(frame, observation), frame).astype(np.float64)

    def _act(self, frame: Floats) -> Array:
        decoder = self.policy.decoder
        if not isinstance(decoder, ContinuousDecoder):
            return np.asarray(self._controller.act(frame))
        outputs = apply_all(function_stages(self.policy.stages[:-1]), frame[None], Model.run_as_exported)
        if not np.isfinite(outputs).all():
            raise RunError("an output of the policy is NaN or infinite")
        return decoder.to_space(np.asarray(outputs, np.float64).ravel())

    def _step(self, state: Floats, action: Array, disturbance: Floats) -> tuple[Floats, Array, bool]:
        if self._real:
            step = self._real.step(action)
            return self._real.state, step.observation.ravel(), step.terminated
        states, _, ends = self._plant.step(state[None], action.reshape(1, -1), disturbance[None])
        return states[0], self._plant.observe(states)[0], bool(ends[0])

    def _judge(self, state: Floats, observation: Array, step: int, terminated: bool) -> Status:
        values = np.concatenate([state, observation, [np.nan]])
        declared = {name: values[positions][None] for name, positions in self._positions.items()}
        return Status(judge(self.query, declared, step, np.array([terminated]))[0])


def _contains(box: Box, points: Floats) -> bool:
    return bool(((np.array(box.low) <= points) & (points <= np.array(box.high))).all())
