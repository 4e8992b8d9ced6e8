"""Plays a recording's seeds and actions on the spec's simulator, which must give its observations.

Otherwise a wrapper on the recorded environment could stand in for a stage that the spec lacks.
"""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from gymnasium.spaces import unflatten

from reinproof_spec.arrays import Array
from reinproof_spec.errors import RunError
from reinproof_spec.executors import Executor
from reinproof_spec.language.spec import Environment
from reinproof_spec.reference.recording import Episode, Recording
from reinproof_spec.simulators import Simulator
from reinproof_spec.simulators.adapters import adapter_for
from reinproof_spec.simulators.spaces import FlatObservations, JointActions

_TOLERANCE = 1e-6  # of a coordinate's size, or of 1 if that is more
_STEPS_BEFORE_DRIFT = 10


@dataclass
class Replay:
    """`states` has the declared states at each step that the simulator confirmed."""

    episode: Episode
    states: list[dict[str, Array]] = field(default_factory=list)
    fault: str = ""  # why the next step is not the simulator's


def replay_recording(recording: Recording, environment: Environment, workers: Executor) -> list[Replay]:
    return list(workers.map(partial(_replay, environment), recording.episodes))


def _in_plain_spaces(episode: Episode, simulator: Simulator) -> Episode:
    """A recording has the environment's own actions, and Gymnasium's flattening of its observations."""
    if isinstance(actions := simulator.action_space, JointActions):
        episode = replace(episode, actions=np.array([actions.index(action) for action in episode.actions]))
    if isinstance(space := simulator.observation_space, FlatObservations) and space.encoded is not space.own:
        frames = [space.flatten(unflatten(space.own, frame)) for frame in episode.observations]
        episode = replace(episode, observations=np.array(frames))
    return episode


def _replay(environment: Environment, episode: Episode) -> Replay:
    """A recording is made with the CPU's own numerics, and unstable dynamics magnify their last bits.

    So a difference that has grown slowly from within the tolerance only cuts the episode short.
    """
    simulator = Simulator(adapter_for(environment))
    try:
        episode = _in_plain_spaces(episode, simulator)
    except ValueError:
        return Replay(
            episode, fault="the recording's observations or actions are not of the simulator's spaces"
        )
    replay, latest, is_drifting = Replay(episode), simulator.reset(episode.seed), False
    for step, recorded in enumerate(episode.observations):
        if latest.observation.shape != recorded.shape:
            shapes = f"{list(recorded.shape)}, and the simulator's has {list(latest.observation.shape)}"
            replay.fault = f"the recorded observation has the shape {shapes}"
            break
        observed = latest.observation.astype(np.float64)
        gap = (np.abs(observed - recorded) / np.maximum(np.abs(observed), 1)).max(initial=0)
        if not gap <= _TOLERANCE:
            if not (is_drifting and step >= _STEPS_BEFORE_DRIFT):
                replay.fault = f"the recorded observation differs from the simulator's by {gap:.3g}"
            break
        is_drifting = is_drifting or gap > 0
        replay.states.append(latest.state)
        if step + 1 < len(episode.observations):
            try:
                latest = simulator.step(episode.actions[step])
            except (RunError, ValueError) as error:
                replay.fault = f"the simulator does not get this far: {error}"
                break
    return replay
