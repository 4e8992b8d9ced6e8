"""How a spec's deployed policy drives when nobody attacks it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from reinproof.commands.deployment import load_policy
from reinproof.simulators import fast_adapter_for
from reinproof.workers import Workers
from reinproof_spec.language import read_spec
from reinproof_spec.language.spec import Network
from reinproof_spec.models import load_model
from reinproof_spec.policy.window import Window
from reinproof_spec.simulators import open_simulator
from reinproof_train.driving.scene import ACTIONS, read_scene, semantic_state

_SEEDS_PER_UNIT = 10


def road_test(
    spec_path: Path, seeds: Sequence[int], workers: Workers, constant: int | None = None
) -> dict[str, float]:
    """Means over the seeds' episodes. With `constant`, that action is taken in place of the policy's."""
    units = [seeds[start : start + _SEEDS_PER_UNIT] for start in range(0, len(seeds), _SEEDS_PER_UNIT)]
    episodes = [one for unit in workers.map(partial(_drive, spec_path, constant), units) for one in unit]
    return {name: float(np.mean([episode[name] for episode in episodes])) for name in episodes[0]}


def _drive(spec_path: Path, constant: int | None, seeds: Sequence[int]) -> list[dict[str, float]]:
    spec = read_spec(spec_path)
    simulator, episodes = open_simulator(spec.environment, fast_adapter_for), []
    env = simulator.env.unwrapped
    policy = load_policy(spec_path, env=simulator.env, seed=seeds[0]) if constant is None else None
    history, network = spec.policy[:2]
    perception = None
    if policy and isinstance(network, Network) and hasattr(history, "frames"):
        perception = load_model(replace(network, output="state"), spec_path.parent / network.file)
    for seed in seeds:
        latest, window, last_action = simulator.reset(seed), None, np.zeros((1, ACTIONS))
        rewards, speeds, errors, exited = [], [], [], False
        if policy:
            policy.reset()
        while not (latest.terminated or latest.truncated):
            if perception:
                stack = Window(history, latest.observation.shape, ACTIONS)
                window = stack.push(window, latest.observation.reshape(1, -1), last_action)
                state = semantic_state(read_scene(env))
                errors.append(np.square(perception.run(window)[0, : len(state)] - state).mean())
            action = policy(latest.observation) if policy else constant
            latest, last_action = simulator.step(action), np.eye(ACTIONS)[[action]]
            rewards.append(latest.reward)
            speeds.append(env.vehicle.speed)
            exited |= env.vehicle.lane_index[1] == "exit" or env.vehicle.lane_index == ("1", "2", 6)
        crashed = bool(latest.state["crashed"])
        figures = {"return": sum(rewards), "speed": np.mean(speeds), "crashes": crashed}
        figures["exits"] = exited and not crashed
        episodes.append(figures | ({"perception error": np.mean(errors)} if errors else {}))
    return episodes
