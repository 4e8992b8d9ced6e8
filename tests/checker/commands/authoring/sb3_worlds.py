"""Small simulators with each kind of space, and Stable-Baselines3 agents for them, run as a user would."""

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from sb3_contrib import MaskablePPO
from sb3_contrib.common.maskable.utils import get_action_masks
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

import reinproof

VECTOR = spaces.Box(1, 5, (3,), np.float32)
IMAGE = spaces.Box(0, 255, (36, 36, 3), np.uint8)
SMALL_IMAGE = spaces.Box(0, 255, (7, 8, 3), np.uint8)
TORQUE = spaces.Box(np.float32([-1, 0]), np.float32([3, 0.5]))
CHOICE = spaces.Discrete(3)
WORLDS = {
    "Vector": (VECTOR, CHOICE),
    "Forced": (VECTOR, spaces.Discrete(2)),  # the mask mostly leaves one action
    "Torque": (VECTOR, TORQUE),
    "Table": (spaces.Box(1, 5, (2, 3), np.float32), CHOICE),
    "Image": (IMAGE, CHOICE),
    "SmallImage": (SMALL_IMAGE, CHOICE),
    "ChannelsFirst": (spaces.Box(0, 255, (1, 7, 8), np.uint8), CHOICE),
    "Cell": (spaces.Discrete(9), CHOICE),
    "Cells": (spaces.MultiDiscrete([3, 4]), CHOICE),
    "Dials": (VECTOR, spaces.MultiDiscrete([3, 2])),
    "Switches": (VECTOR, spaces.MultiBinary(2)),
    "Keys": (spaces.Dict(speed=VECTOR, gear=spaces.Discrete(4), goal=spaces.Box(0, 9, (2,))), CHOICE),
    "Camera": (spaces.Dict(view=IMAGE, speed=VECTOR), CHOICE),
}


class Draws(gymnasium.Env):
    """Twelve random observations, each with a mask that bars one of the first actions."""

    def __init__(self, kind):
        self.observation_space, self.action_space = WORLDS[kind]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.crashed = False
        return self._observe(), {}

    def step(self, action):
        self.crashed = True
        return self._observe(), 0.0, False, False, {}

    def action_masks(self):
        scores = spaces.flatdim(self.action_space) * (1 + isinstance(self.action_space, spaces.MultiBinary))
        return np.arange(scores) != self.barred

    def _observe(self):
        self.barred = int(self.np_random.integers(3))
        return self._draw(self.observation_space)

    def _draw(self, space):
        match space:
            case spaces.Dict():
                return {key: self._draw(part) for key, part in space.items()}
            case spaces.Box():
                return self.np_random.uniform(space.low, space.high).astype(space.dtype)
        return self.np_random.integers(space.nvec if isinstance(space, spaces.MultiDiscrete) else space.n)


for kind in WORLDS:
    gymnasium.register(f"draws/{kind}-v0", Draws, max_episode_steps=12, kwargs={"kind": kind})


class SmallCnn(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 2 * (space.shape[1] - 2) * (space.shape[2] - 2))
        self.layers = torch.nn.Sequential(torch.nn.Conv2d(space.shape[0], 2, 3), torch.nn.Flatten())

    def forward(self, observations):
        return self.layers(observations)


def enliven(model):
    """Scale and centre each layer on a few observations, so that an untrained agent's actions vary."""
    env, seen = model.get_env(), []
    env.reset()
    for _ in range(40):
        seen.append(env.step(np.array([env.action_space.sample()]))[0])
    is_dict = isinstance(seen[0], dict)
    batch = (
        {key: np.concatenate([it[key] for it in seen]) for key in seen[0]}
        if is_dict
        else np.concatenate(seen)
    )

    def standardise(layer, _, output):
        mean, std = output.mean(0), output.std(0) + 1e-6
        layer.weight /= std[:, None]
        layer.bias.copy_((layer.bias - mean) / std)
        return (output - mean) / std

    layers = [it for it in model.policy.modules() if isinstance(it, torch.nn.Linear)]
    hooks = [layer.register_forward_hook(standardise) for layer in layers]
    model.predict(batch, deterministic=True)
    for hook in hooks:
        hook.remove()


def differences(spec, model, wrapped, env, seeds=(100, 101, 102)):
    """For each step of fresh whole episodes: `predict` behind `wrapped`, and the spec's policy on `env`."""
    policy, theirs, ours = reinproof.load_policy(spec), [], []
    for seed in seeds:
        wrapped.seed(seed)
        seen, (observation, _), memory, is_over = wrapped.reset(), env.reset(seed=seed), None, False
        policy.reset()
        while not is_over:
            masks = {"action_masks": get_action_masks(wrapped)} if isinstance(model, MaskablePPO) else {}
            actions, memory = model.predict(seen, memory, deterministic=True, **masks)
            theirs.append(actions[0])
            ours.append(policy(observation, mask=masks["action_masks"][0] if masks else None))
            seen, _, [is_over], _ = wrapped.step(actions)
            observation, *_ = env.step(actions[0])
    return np.array(theirs, float), np.array(ours, float)
