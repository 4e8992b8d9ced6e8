"""Stable-Baselines3 agents, run as a user would."""

import numpy as np
import torch
from sb3_contrib import MaskablePPO
from sb3_contrib.common.maskable.utils import get_action_masks
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

import reinproof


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
