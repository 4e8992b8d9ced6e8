"""Rollouts in a worker, with each frame labelled by the true state and the planner's regrets."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch

from reinproof.simulators import fast_adapter_for
from reinproof_spec.arrays import Array
from reinproof_spec.errors import InputError
from reinproof_spec.language.spec import GaussianNoise, History, PerSensor, Spec
from reinproof_spec.language.stages import find_stage
from reinproof_spec.simulators import open_simulator
from reinproof_train.driving.driver import Driver
from reinproof_train.driving.planner import regrets
from reinproof_train.driving.scene import ACTIONS, read_scene, semantic_state
from reinproof_train.loop import derive_seed
from reinproof_train.method import Figures, Round, Task
from reinproof_train.networks import frozen_copy
from reinproof_train.replay_buffer import Columns, join

_EPISODES_PER_CHUNK = 4
_JITTER_METRES = 3.0
_MEDIAN_DRAWS = 15


@dataclass(frozen=True)
class BehaviourPolicy:
    """What collects the episodes. With probability `explore` an action is random.

    If `cautious`, the random action is one that the planner does not expect to crash.
    """

    driver: Literal["planner", "true state", "perception"]
    explore: float
    cautious: bool = False
    jitters: int = 0  # extra frames of each scene, with the traffic displaced


def action_history_length(spec: Spec) -> int:
    return sum(stage.frames for stage in spec.policy if isinstance(stage, History) and stage.with_actions)


def noise_level(spec: Spec) -> float:
    noise = find_stage(spec.policy, GaussianNoise)
    sigma = noise.sigma if noise else 0.0
    if isinstance(sigma, PerSensor):
        raise InputError("the driving trainers take one sigma for all pixels", sigma.place)
    return sigma


def play_round(
    task: Task, driver: Driver, episodes: int, behaviour: BehaviourPolicy, current: Round
) -> tuple[Columns, Figures]:
    player = frozen_copy(driver).cpu()
    seeds = [derive_seed(current.seed, episode) for episode in range(episodes)]
    chunks = [seeds[start : start + _EPISODES_PER_CHUNK] for start in range(0, episodes, _EPISODES_PER_CHUNK)]
    columns = join(current.workers.map(lambda chunk: _play(task, player, behaviour, chunk), chunks))
    if not columns:
        return {}, {}
    copies = episodes * (1 + behaviour.jitters)
    return columns, {
        "return": float(columns["reward"].sum()) / copies,
        "crashes": float(columns["terminated"].sum()) / copies,
    }


def _play(task: Task, driver: Driver, behaviour: BehaviourPolicy, seeds: list[int]) -> Columns:
    simulator = open_simulator(task.spec.environment, fast_adapter_for)
    env = simulator.env.unwrapped
    rows = []
    for seed in seeds:
        random = np.random.default_rng([1, seed])
        torch.manual_seed(seed)
        recent = np.zeros(action_history_length(task.spec) * ACTIONS, np.float32)
        labelled = _labelled(task, env, simulator.reset(seed).observation, 0)
        for step in range(task.steps):
            views = [
                labelled,
                *(_labelled(task, env, frame, step) for frame in _jittered(env, behaviour.jitters, random)),
            ]
            action = _choose(task, driver, behaviour, labelled, recent, random)
            after = simulator.step(action)
            labelled = _labelled(task, env, after.observation, step + 1)
            outcome = {
                "recent": recent,
                "action": action,
                "reward": np.float32(after.reward),
                "next_state": labelled["state"],
                "terminated": after.terminated,
            }
            rows += [view | outcome for view in views]
            if after.terminated or after.truncated:
                break
            recent = np.append(recent, np.eye(ACTIONS, dtype=np.float32)[action])[ACTIONS:]
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def _labelled(task: Task, env: Any, frame: Array, step: int) -> dict[str, Any]:
    scene = read_scene(env)
    # A frame does not show the time, so the planner uses the steps left only when it must reach an exit.
    steps_left = max(task.steps - step, 1) if scene.has_exit else task.planner.steps
    return {
        "frame": frame.flatten(),
        "state": semantic_state(scene),
        "regret": regrets(scene, task.planner, min(steps_left, task.planner.steps)),
    }


def _jittered(env: Any, count: int, random: np.random.Generator) -> Iterator[Array]:
    """Yield frames with the other cars moved along the road. Each move lasts until the next."""
    cars = [car for car in env.road.vehicles if car is not env.vehicle]
    positions = [car.position for car in cars]
    for _ in range(count):
        shifts = random.normal(random.normal(0, _JITTER_METRES), _JITTER_METRES, len(cars))
        for car, position, shift in zip(cars, positions, shifts, strict=True):
            car.position = position + np.array([shift, 0])
        yield env.observation_type.observe()
    for car, position in zip(cars, positions, strict=True):
        car.position = position


def _choose(
    task: Task,
    driver: Driver,
    behaviour: BehaviourPolicy,
    labelled: dict[str, Any],
    recent: Array,
    random: np.random.Generator,
) -> int:
    if random.random() < behaviour.explore:
        tolerated = task.planner.crash_penalty / 3 if behaviour.cautious else np.inf
        return int(random.choice(np.flatnonzero(labelled["regret"] <= tolerated)))
    if behaviour.driver == "planner":
        return int(labelled["regret"].argmin())
    frames, actions = torch.from_numpy(labelled["frame"])[None], torch.from_numpy(recent)[None]
    if behaviour.driver == "true state":
        state = torch.from_numpy(labelled["state"])[None]
    elif sigma := noise_level(task.spec):
        state = driver.noisy_estimates(frames, actions, sigma, _MEDIAN_DRAWS).median(0).values
    else:
        state = driver.perceive(frames, actions)
    return int(driver.q(state).argmax())
