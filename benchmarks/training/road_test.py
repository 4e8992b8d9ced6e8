"""How a spec's policy drives when nobody attacks it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from reinproof.workers import Workers
from reinproof_spec.language import read_spec
from reinproof_spec.language.spec import History, Spec
from reinproof_spec.models import load_model
from reinproof_spec.policy import FittedPolicy, fit_policy
from reinproof_spec.policy.pipeline import FreshNoise, Policy
from reinproof_spec.problem import load_problem
from reinproof_train.driving.roads import Roads
from reinproof_train.driving.scene import STATE_SIZE, semantic_state

_SEEDS_PER_UNIT = 100

Camera = Callable[[np.ndarray, int, int], np.ndarray]
"""From a frame, its episode's seed and its step, to what the policy is shown."""


def road_test(
    spec_path: Path,
    seeds: Sequence[int],
    workers: Workers,
    constant: int | None = None,
    camera: Camera | None = None,
) -> dict[str, float]:
    """Means over the seeds' episodes. With `constant`, that action is taken in place of the policy's."""
    units = [seeds[start : start + _SEEDS_PER_UNIT] for start in range(0, len(seeds), _SEEDS_PER_UNIT)]
    parts = list(workers.map(partial(_drive, spec_path, constant, camera), units))
    episodes = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    means = {name: float(values.mean()) for name, values in episodes.items()}
    return means | {"return's standard error": float(episodes["return"].std() / np.sqrt(len(seeds)))}


def _drive(
    spec_path: Path, constant: int | None, camera: Camera | None, seeds: Sequence[int]
) -> dict[str, np.ndarray]:
    spec = read_spec(spec_path)
    roads = Roads(spec.environment)
    batch, shape = roads.batch, roads.batch.observation_space.shape
    fitted = fit_policy(spec.policy, load_problem(spec).models, batch.observation_space, batch.action_space)
    policy = Policy(fitted, FreshNoise(seeds[0]), in_float64=False)
    perception = None
    if constant is None and isinstance(spec.policy[0], History):
        perception = Policy(_perception_of(spec, shape, fitted.decoder), FreshNoise(0), in_float64=False)

    steps, returns, speeds, crashes, exits, errors = np.zeros((6, len(seeds)))
    live, observations = np.arange(len(seeds)), batch.reset(seeds).observation
    scenes, step = roads.scenes(roads.cars(0)), 0
    while len(live):
        if camera:
            observations = np.array(
                [camera(it, seeds[row], step) for row, it in zip(live, observations, strict=True)]
            )
        actions = (
            policy.execute(policy.intend(observations)) if constant is None else np.full(len(live), constant)
        )
        if perception:
            estimates = perception.outputs(observations)[:, :STATE_SIZE]
            errors[live] += np.square(estimates - [semantic_state(scene) for scene in scenes]).mean(1)
            perception.remember(actions)
        after, step = batch.step(actions), step + 1
        scenes = np.array(roads.scenes(roads.cars(step)))
        steps[live], crashes[live] = step, after.state["crashed"]
        returns[live] += after.reward
        speeds[live] += [scene.speed for scene in scenes]
        exits[live] += [scene.has_exit and scene.lane == len(scene.rewards) - 1 for scene in scenes]
        running = ~(after.terminated | after.truncated)
        for part in filter(None, (batch, policy, perception)):
            part.keep(running)
        live, observations, scenes = live[running], after.observation[running], scenes[running]
    figures = {
        "return": returns,
        "speed": speeds / steps,
        "crashes": crashes,
        "exits": (exits > 0) & (crashes == 0),
    }
    return figures | ({"perception error": errors / steps} if perception else {})


def _perception_of(spec: Spec, shape: tuple[int, ...], decoder) -> FittedPolicy:
    """The trainers export g's estimate as a second output."""
    history, network = spec.policy[:2]
    model = load_model(replace(network, output="state"), spec.path.parent / network.file)
    return FittedPolicy.of([history, network], {network.name: model}, shape, decoder)
