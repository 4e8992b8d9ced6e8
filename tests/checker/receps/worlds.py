"""Small simulators whose worst case is known, policies for them, and specs that join the two."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from reinproof.backend import Run
from reinproof.receps.certification import certify_reward as certify
from reinproof_spec.language import read_spec
from reinproof_spec.problem import load_problem
from testkit.models import write_mlp


class Ledge(gymnasium.Env):
    """The observation is always 0. Action 0 earns `wage`, and any other ends the episode."""

    def __init__(self, actions=2, size=2, wage=1.0, limit=100.0, patience=100):
        self.observation_space = Box(-limit, limit, (size,), np.float32)
        self.action_space = Discrete(actions)
        self.wage, self.patience, self.fallen, self.steps = wage, patience, False, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.fallen, self.steps = False, 0
        return np.zeros(self.observation_space.shape, np.float32), {}

    def step(self, action):
        self.fallen, self.steps = bool(action != 0), self.steps + 1
        observation = np.zeros(self.observation_space.shape, np.float32)
        return observation, 0.0 if self.fallen else self.wage, self.fallen, self.steps >= self.patience, {}


gymnasium.register("RewardLedge-v0", entry_point="tests.checker.receps.worlds:Ledge")


def write_spec(folder, *layers, environment, policy, perturbation="observation l2 per-episode", **query):
    """`policy` names its network as {network}. A keyword such as at_least=3 becomes (at-least 3)."""
    write_mlp(folder / "policy.onnx", layers, input_shape=["batch", np.shape(layers[0][0])[1]])
    terms = {"episodes": 400, "confidence": 0.99, "at_least": 0, **query}
    clauses = " ".join(f"({name.strip('_').replace('_', '-')} {value})" for name, value in terms.items())
    path = folder / "reward.rlspec"
    path.write_text(
        f"""(spec-version <1.0>)
(declare-environment {environment})
(declare-policy {policy.format(network='(network q "policy.onnx")')})
(declare-perturbation {perturbation})
(certify-reward {clauses})
"""
    )
    return path


def cliff(folder, edge, norm="l2", options="", clipped="", **query):
    """One step, which returns 1 unless the first noisy coordinate passes `edge`. Sigma is 1."""
    return write_spec(
        folder,
        ([[0, 0], [1, 0]], [edge, 0]),
        environment=f'"RewardLedge-v0" {options}',
        policy="(gaussian-noise 1) {network} (action argmax)",
        perturbation=f"observation {norm} per-episode {clipped}",
        **{"horizon": 1, "return_range": "0 1", "radius": 1, **query},
    )


def slippery(folder, chance, actions=2, **query):
    """The policy always intends action 0, and slips with probability `chance`."""
    return write_spec(
        folder,
        (np.zeros((actions, 2)), -np.arange(actions)),
        environment=f'"RewardLedge-v0" (option "actions" {actions})',
        policy=f"{{network}} (action argmax) (random-action {chance})",
        perturbation="action l0 per-episode",
        **{"horizon": 1, "return_range": "0 1", "radius": 1, **query},
    )


def cartpole(folder, stages="(gaussian-noise 0.2) {network} (action argmax)", frames=1, **query):
    """A linear controller, which averages its frames."""
    push = np.tile([0.1, 0.5, 3.0, 1.5], frames) / frames
    return write_spec(
        folder,
        ([-push, push], [0, 0]),
        environment='"CartPole-v1" (declare-state S Real [4] "state")',
        policy=stages,
        **{"horizon": 100, "return_range": "0 100", "radius": 0.2, **query},
    )


def pendulum(folder, **query):
    """A random MLP with continuous actions, in a chaotic simulator where any changed bit shows."""
    random = np.random.default_rng(0)
    return write_spec(
        folder,
        (random.normal(size=(48, 8)), random.normal(size=48)),
        (random.normal(size=(1, 48)) / 20, [0]),
        environment='"Pendulum-v1"',
        policy="(gaussian-noise 0.1) (history 2 (pad first) with-actions) {network} (action rescaled)",
        **{"horizon": 40, "return_range": "-660 0", "radius": 0.1, "episodes": 60, "at_least": -660, **query},
    )


def freeway(folder):
    """A few steps of a linear policy on 84x84 grey frames."""
    pytest.importorskip("ale_py")
    options = '(option "difficulty" 1) (option "obs_type" "grayscale") (option "screen_size" 84)'
    options += ' (option "max_episode_steps" 20)'
    return write_spec(
        folder,
        (np.random.default_rng(0).normal(size=(3, 84 * 84)), np.zeros(3)),
        environment=f'"ALE/Freeway-v5" {options}',
        policy="(gaussian-noise 25) (scale 1/255) {network} (action argmax)",
        horizon=3,
        return_range="0 100",
        radius=10,
        episodes=2,
    )


def problem_of(path):
    return load_problem(read_spec(path))


def finding_of(path, workers, **resources):
    return certify(problem_of(path), Run(workers, **resources))
