"""A counterexample to a claim about all starts, and its replay, as docs/format/reach.md defines them.

The run is on the real simulator, with its state set to the start, and past any time limit. The first
observation comes from the equations, since a simulator observes only when it resets or steps. The whole run
is on the equations if they stand alone, or if they have a disturbance, which nobody can dictate to a
simulator.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import cast

import numpy as np

from reinproof_spec.arrays import Array, Floats
from reinproof_spec.controller import Controller
from reinproof_spec.distances import least_radius
from reinproof_spec.dynamics.floats import run
from reinproof_spec.dynamics.program import Box
from reinproof_spec.errors import InputError, NotFiniteError
from reinproof_spec.frame_stack import apply_all, function_stages
from reinproof_spec.language.dynamics.predicates import dynamics_of
from reinproof_spec.language.spec import AllStarts, Environment, SafetyQuery, Spec
from reinproof_spec.language.status import Status, judge
from reinproof_spec.models import Model
from reinproof_spec.perturbation import FrameLimits, for_each_sensor
from reinproof_spec.policy import FittedPolicy
from reinproof_spec.policy.actions import ContinuousDecoder
from reinproof_spec.policy.pipeline import FreshNoise, Policy
from reinproof_spec.simulators.adapters import adapter_for
from reinproof_spec.simulators.equations.agreement import describes_simulator
from reinproof_spec.simulators.equations.environment import Plant
from reinproof_spec.simulators.equations.placement import PlacedSimulator
from reinproof_spec.simulators.simulator import Simulator

Adversary = Callable[[int, Floats, Floats], tuple[Floats, Floats]]
"""From the step, the state and the observation, to that step's frame and disturbance."""


@dataclass(frozen=True, eq=False)
class Trace:
    start: Floats  # [coordinates]
    frames: Floats  # [steps, sensors]: what the policy is shown in place of each observation
    disturbances: Floats  # [steps, disturbances]


@dataclass(frozen=True, eq=False)
class Replay:
    """A run, up to its first status that is not GOING_ON, or else to the end of its steps."""

    trace: Trace
    status: Status
    radius: float
    """The attack's exact size, rounded up. It is infinite if the spec forbids a frame at any radius."""
    states: Floats  # [steps + 1, coordinates]
    observations: Floats  # [steps, sensors]
    actions: Floats  # [steps, size], or [steps, 1] for the index of a discrete action


def replay_trace(spec: Spec, policy: FittedPolicy, trace: Trace) -> Replay:
    """A work unit. The trace is a counterexample at `Replay.radius` if `Replay.status.is_failure`.

    InputError if it is malformed, or if its start or a disturbance is outside the spec's box.
    """
    return Replayer(spec, policy).replay(trace)


class DeclaredStates:
    """A spec's states, from the equations' coordinates and the observation. What they do not give is NaN."""

    def __init__(self, environment: Environment) -> None:
        dynamics = dynamics_of(environment)
        sources = [*dynamics.sources, *(f"observation.{i}" for i in range(len(dynamics.observe.outputs)))]
        positions = {source: position for position, source in enumerate(sources)}
        self._positions = {}  # the language has checked that no predicate reads a -1
        for state in environment.states:
            paths = (".".join([state.source, *map(str, at)]) for at in product(*map(range, state.shape)))
            self._positions[state.name] = np.reshape([positions.get(path, -1) for path in paths], state.shape)

    def __call__(self, state: Floats, observation: Array) -> dict[str, Array]:
        """For one state, or for rows of them."""
        values = np.concatenate([state, observation, np.full((*state.shape[:-1], 1), np.nan)], axis=-1)
        return {name: values[..., positions] for name, positions in self._positions.items()}


class Replayer:
    """Runs episodes of a spec that has `(all-starts)`, one at a time."""

    def __init__(self, spec: Spec, policy: FittedPolicy) -> None:
        self.spec, self.query, self.policy = spec, cast(SafetyQuery, spec.query), policy
        self.dynamics, self.starts = dynamics_of(spec.environment), cast(AllStarts, self.query.starts).box
        simulator = Simulator(adapter_for(spec.environment))
        self.limits = FrameLimits.of(spec.perturbation, simulator.observation_space)
        self.errors = for_each_sensor(spec.perturbation.errors or 1.0, simulator.observation_space.shape)
        self._plant, self._controller = Plant(spec.environment), Controller(policy)
        self._in_float64 = Policy(policy, FreshNoise(), in_float64=True)
        is_real = describes_simulator(spec.environment) and not self.dynamics.disturbances
        self._real = PlacedSimulator(simulator, self.dynamics) if is_real else None
        self._declared = DeclaredStates(spec.environment)

    def replay(self, trace: Trace) -> Replay:
        steps, dynamics = len(trace.frames), self.dynamics
        shapes = (len(dynamics.names),), (steps, len(self.errors)), (steps, len(dynamics.disturbances))
        for (name, values), shape in zip(vars(trace).items(), shapes, strict=True):
            if values.shape != shape or not np.isfinite(values).all():
                raise InputError(f"the trace's {name} must be finite, and of shape {list(shape)}")
        return self.play(trace.start, steps, lambda step, *_: (trace.frames[step], trace.disturbances[step]))

    def play(self, start: Floats, steps: int, adversary: Adversary, *, as_exported: bool = False) -> Replay:
        """At most `steps` steps against an adversary that sees the run.

        Continuous actions have their float64 meaning and their grid, which every machine reproduces. With
        `as_exported` they are onnxruntime's own instead, unrounded, as the user's agent takes them.
        """
        state, observation = self._begin(start)
        states, terminated = [state], False
        observations, frames, disturbances = [], [], []
        actions: list[Array] = []
        while (status := self._judge(state, observation, len(actions), terminated)) == Status.GOING_ON:
            if len(actions) == steps:
                break
            frame, disturbance = adversary(len(actions), state, observation)
            if not _contains(self.dynamics.disturbances, disturbance):
                raise InputError(f"the trace's disturbance at step {len(actions)} is outside its range")
            observations.append(observation)
            frames.append(frame)
            disturbances.append(disturbance)
            actions.append(self._act(frame, as_exported))
            state, observation, terminated = self._step(state, actions[-1], disturbance)
            states.append(state)

        def rows(values: list[Array], size: int) -> Floats:
            return np.reshape(values, (len(actions), size)).astype(np.float64)

        clean, shown = rows(observations, len(self.errors)), rows(frames, len(self.errors))
        trace = Trace(start, shown, rows(disturbances, len(self.dynamics.disturbances)))
        taken = rows(actions, len(self.dynamics.actions))
        radius = least_radius(self.spec.perturbation.norm, self.limits, self.policy, clean, shown)
        return Replay(trace, status, radius, np.array(states), clean, taken)

    def held(self, start: Floats) -> Floats:
        """A nearby start, which a simulator that resets to float32 does not round out of the box."""
        start = np.clip(start, self.starts.low, self.starts.high)
        if self._real is None or np.array_equal(held := self._real.start_at(start), start):
            return start
        inward = np.where(held < self.starts.low, np.inf, np.where(held > self.starts.high, -np.inf, held))
        return np.nextafter(held.astype(np.float32), inward.astype(np.float32)).astype(np.float64)

    def _begin(self, start: Floats) -> tuple[Floats, Floats]:
        state = self._real.start_at(start) if self._real and _contains(self.starts, start) else start
        if not _contains(self.starts, state):
            raise InputError("the trace's start is outside the spec's box of starts")
        if self._real is None:
            return state, self._plant.observe(state[None])[0].astype(np.float64)
        observation = run(self.dynamics.observe, state[None])[0]
        return state, observation.astype(self._real.simulator.observation_space.dtype).astype(np.float64)

    def _act(self, frame: Floats, as_exported: bool) -> Array:
        decoder = self.policy.decoder
        if not isinstance(decoder, ContinuousDecoder):
            return np.asarray(self._controller.act(frame))
        if not as_exported:
            return self._in_float64.intend(frame[None])[0]
        outputs = apply_all(function_stages(self.policy.stages[:-1]), frame[None], Model.run_as_exported)
        if not np.isfinite(outputs).all():
            raise NotFiniteError("an output of the policy is NaN or infinite")
        return decoder.to_space(np.asarray(outputs, np.float64).ravel())

    def _step(self, state: Floats, action: Array, disturbance: Floats) -> tuple[Floats, Floats, bool]:
        if self._real:
            step = self._real.step(action)
            return self._real.state, step.observation.ravel().astype(np.float64), step.terminated
        states, _, ends = self._plant.step(state[None], action.reshape(1, -1), disturbance[None])
        return states[0], self._plant.observe(states)[0].astype(np.float64), bool(ends[0])

    def _judge(self, state: Floats, observation: Floats, step: int, terminated: bool) -> Status:
        declared = {name: value[None] for name, value in self._declared(state, observation).items()}
        return Status(judge(self.query, declared, step, np.array([terminated]))[0])


def _contains(box: Box, point: Floats) -> bool:
    return bool(((np.array(box.low) <= point) & (point <= np.array(box.high))).all())
