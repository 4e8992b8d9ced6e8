"""Rollouts in a worker, with each frame labelled by the true state and the planner's regrets."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch

from reinproof_spec.arrays import Array
from reinproof_spec.errors import InputError
from reinproof_spec.executors import worker_state
from reinproof_spec.language.spec import GaussianNoise, History, PerSensor, Spec
from reinproof_spec.language.stages import find_stage
from reinproof_train.driving.driver import Driver
from reinproof_train.driving.planner import regrets
from reinproof_train.driving.roads import Roads
from reinproof_train.driving.scene import ACTIONS, Scene, semantic_state
from reinproof_train.loop import derive_seed
from reinproof_train.method import Figures, Round, Task
from reinproof_train.networks import frozen_copy
from reinproof_train.replay_buffer import Columns, join

_EPISODES_PER_CHUNK = 32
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
    environment = task.spec.environment
    roads = worker_state().cache.get("roads", repr(environment), lambda: Roads(environment))
    random = np.random.default_rng([1, *seeds])
    torch.manual_seed(seeds[0])
    frames = roads.batch.reset(seeds).observation
    recent = np.zeros((len(seeds), action_history_length(task.spec) * ACTIONS), np.float32)
    cars, steps = roads.cars(0), []
    for step in range(task.steps):
        views = [(cars, frames), *(roads.jittered(cars, random) for _ in range(behaviour.jitters))]
        labelled = [_labelled(task, roads.scenes(shown), images, step) for shown, images in views]
        actions = _choose(task, driver, behaviour, labelled[0], recent, random)
        after = roads.batch.step(actions)
        cars, frames = roads.cars(step + 1), after.observation
        next_recent = np.hstack([recent, np.eye(ACTIONS, dtype=np.float32)[actions]])[:, ACTIONS:]
        outcome = {
            "recent": recent,
            "action": actions,
            "reward": after.reward.astype(np.float32),
            "terminated": after.terminated,
        }
        if task.learns_by_td:
            outcome["next_frame"], outcome["next_recent"] = frames.reshape(len(frames), -1), next_recent
            outcome["next_state"] = np.array([semantic_state(scene) for scene in roads.scenes(cars)])
        steps += [view | outcome for view in labelled]
        running = ~(after.terminated | after.truncated)
        if not running.any():
            break
        roads.batch.keep(running)
        cars, frames, recent = cars[running], frames[running], next_recent[running]
    return join(steps)


def _labelled(task: Task, scenes: list[Scene], frames: Array, step: int) -> Columns:
    labelled = {
        "frame": frames.reshape(len(frames), -1),
        "state": np.array([semantic_state(scene) for scene in scenes]),
    }
    if planner := task.planner:
        # A frame does not show the time, so the planner uses the steps left only when it must reach an exit.
        lookahead = min(task.steps - step, planner.steps) if scenes[0].has_exit else planner.steps
        labelled["regret"] = np.array([regrets(scene, planner, lookahead) for scene in scenes])
    return labelled


def _choose(
    task: Task,
    driver: Driver,
    behaviour: BehaviourPolicy,
    labelled: Columns,
    recent: Array,
    random: np.random.Generator,
) -> Array:
    draws = random.random((len(recent), ACTIONS))
    if behaviour.cautious and task.planner:
        draws[labelled["regret"] > task.planner.crash_penalty / 3] = -1
    is_random = random.random(len(recent)) < behaviour.explore
    return np.where(is_random, draws.argmax(1), _scores(task, driver, behaviour, labelled, recent).argmax(1))


def _scores(
    task: Task, driver: Driver, behaviour: BehaviourPolicy, labelled: Columns, recent: Array
) -> Array:
    if behaviour.driver == "planner":
        return -labelled["regret"]
    frames, actions = torch.from_numpy(labelled["frame"]), torch.from_numpy(recent)
    if behaviour.driver == "true state":
        state = torch.from_numpy(labelled["state"])
    elif sigma := noise_level(task.spec):
        state = driver.noisy_estimates(frames, actions, sigma, _MEDIAN_DRAWS).median(0).values
    else:
        state = driver.perceive(frames, actions)
    return driver.q(state).numpy()
