"""Turns a back end's account of a counterexample into a `Playback`. All of this runs in a worker."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np

from reinproof.output.wording import FAILURES
from reinproof.playback.unattacked import Unattacked
from reinproof.playback.values import Playback
from reinproof_spec.arrays import Array, Floats
from reinproof_spec.dynamics.floats import run
from reinproof_spec.errors import RunError
from reinproof_spec.language.dynamics.predicates import dynamics_of
from reinproof_spec.language.spec import SafetyQuery, Spec, State
from reinproof_spec.language.status import Status, judge
from reinproof_spec.models import Model
from reinproof_spec.perturbation import FrameLimits
from reinproof_spec.policy import fit_policy
from reinproof_spec.policy.pipeline import Noise
from reinproof_spec.sensors import sensors_of
from reinproof_spec.simulators.adapters import adapter_for
from reinproof_spec.simulators.equations.agreement import describes_simulator
from reinproof_spec.simulators.equations.environment import Plant
from reinproof_spec.simulators.equations.placement import PlacedSimulator
from reinproof_spec.simulators.simulator import Simulator, Step, Transition
from reinproof_spec.simulators.spaces import JointActions
from reinproof_spec.traces import DeclaredStates
from reinproof_verify.requirements import FINDINGS

MOST_SENSORS = 64
"""A larger observation is treated as a picture."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Script:
    """What a certificate says of an episode. It begins at `seed`, or else at the state `start`."""

    seed: int | None = None
    start: Floats = field(default_factory=lambda: np.zeros(0))
    actions: Sequence[Any] | Array  # as `Simulator.step` takes them
    show: Callable[[int, Floats], Floats]  # from the step and the flat observation to the perturbed one
    disturbances: Floats | None = None
    radius: float
    failure: Status | str  # a status is held against the episode's last state
    remark: str = ""
    other_seeds: tuple[int, ...] = ()
    noise: Noise | None = None  # that the policy drew, for a batch of this one episode, unused so far


class Scene:
    """A spec's simulator and its policy. With no models there is no policy, and no action is displaced."""

    def __init__(self, spec: Spec, models: Mapping[str, Model]) -> None:
        self.spec, self.simulator = spec, Simulator(adapter_for(spec.environment))
        spaces = self.simulator.observation_space, self.simulator.action_space
        self.policy = fit_policy(spec.policy, models, *spaces) if models else None
        self.limits = FrameLimits.of(spec.perturbation, self.simulator.observation_space)

    def play(self, script: Script) -> Playback:
        """RunError if the episode does not fail here as the certificate says."""
        count, shape = len(script.actions), self.simulator.observation_space.shape
        disturbances = np.zeros((count, 0)) if script.disturbances is None else script.disturbances
        steps = list(transitions(self.simulator, script.seed, script.start, script.actions, disturbances))
        observations = np.stack([step.observation for step in steps])
        clean = observations.reshape(count + 1, -1).astype(np.float64)
        perturbed = np.reshape([script.show(t, clean[t]) for t in range(count)], clean[:-1].shape)
        names = [it.name for it in sorted(self.spec.environment.states, key=_as_written)]
        states = {name: np.stack([step.state[name] for step in steps]) for name in names}
        displaced, noise, remarks = None, None, [script.remark]
        if self.policy:
            unattacked = Unattacked(self.policy, script.noise)
            displaced = self._in_own_space(unattacked.actions(clean, perturbed, states, script.actions))
            noise, remarks = unattacked.noise, [*remarks, unattacked.remark * bool(count)]
        sources = () if script.seed is not None else dynamics_of(self.spec.environment).sources
        size = clean.shape[1]
        return Playback(
            seed=script.seed,
            start=dict(zip(sources, script.start.tolist(), strict=True)),
            radius=script.radius,
            failure=self._failure(script, steps[-1]),
            remark=" ".join(filter(None, remarks)),
            other_seeds=script.other_seeds,
            sensors=sensors_of(self.spec.environment, size) if size <= MOST_SENSORS else (),
            states=states,
            observations=observations,
            perturbed=perturbed.reshape(count, *shape),
            noise=noise,
            actions=self._in_own_space(script.actions),
            displaced=displaced,
            disturbances=disturbances,
            rewards=np.array([step.reward for step in steps[1:]]),
            terminated=steps[-1].terminated,
        )

    def _failure(self, script: Script, last: Step) -> str:
        if isinstance(script.failure, str):
            return script.failure
        state, step = {name: value[None] for name, value in last.state.items()}, len(script.actions)
        found = judge(cast(SafetyQuery, self.spec.query), state, step, np.array([last.terminated]))[0]
        if found != script.failure:
            raise RunError(
                f"the counterexample does not replay here: it says that {FINDINGS[script.failure]} "
                f"at step {step}, but {FINDINGS[found]}. `reinproof verify` says why"
            )
        return FAILURES[script.failure]

    def _in_own_space(self, actions: Sequence[Any] | Array) -> Array:
        space = self.simulator.action_space
        if isinstance(space, JointActions):
            actions, space = [space.action(int(index)) for index in np.ravel(actions)], space.own
        return np.asarray(actions).astype(space.dtype).reshape(len(actions), *space.shape or ())


def _as_written(state: State) -> tuple[int, int]:
    return (state.place.line, state.place.column) if state.place else (0, 0)


def transitions(
    simulator: Simulator,
    seed: int | None,
    start: Floats,
    actions: Sequence[Any] | Array,
    disturbances: Floats,
) -> Iterator[Step]:
    """The start and each step. Whenever one is yielded, the simulator is in that state, and can be drawn."""
    if seed is not None:
        yield simulator.reset(seed)
        yield from map(simulator.step, actions)
        return
    environment = simulator.adapter.environment
    plant, placed = Plant(environment), PlacedSimulator(simulator, dynamics_of(environment))
    is_real = describes_simulator(environment)
    is_stepped = is_real and not plant.dynamics.disturbances
    declared = DeclaredStates(environment)

    def at_state(state: Floats, reward: float = 0.0, ends: bool = False) -> Step:
        observation = (
            run(plant.dynamics.observe, state[None])[0] if is_stepped else plant.observe(state[None])[0]
        )
        observation = observation.astype(simulator.observation_space.dtype)
        shaped = observation.reshape(simulator.observation_space.shape)
        return Transition(shaped, reward, ends, False, declared(state, observation))

    state = placed.start_at(start) if is_real else start
    yield at_state(state)
    for action, disturbance in zip(actions, disturbances, strict=True):
        if is_stepped:
            yield placed.step(action)
            continue
        (state,), (reward,), (ends,) = plant.step(state[None], np.reshape(action, (1, -1)), disturbance[None])
        if is_real:  # nobody can dictate a disturbance to a simulator
            placed.start_at(state)
        yield at_state(state, float(reward), bool(ends))
