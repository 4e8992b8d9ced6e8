"""A cart that is paid for nearing a wall, and a policy that stops too late for a sensor that errs."""

import gymnasium as gym
import numpy as np

from testkit.models import Net

STRIDE = 0.1


class Wall(gym.Env):
    """The observation is the gap and a distraction. Action 1 takes a stride, which pays `pay`."""

    observation_space = gym.spaces.Box(-2, 2, (2,))
    action_space = gym.spaces.Discrete(2)
    keeps_state_in_attributes = True

    def __init__(self, pay=0.05):
        self.pay = pay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.gap, self.glare = self.np_random.uniform([0.2, -1], [0.4, 1]).tolist()
        return self.seen(), {}

    def step(self, action):
        self.gap -= STRIDE * action
        return self.seen(), 1 + self.pay * action, self.gap < 0, False, {}

    def seen(self):
        return np.array([self.gap, self.glare], np.float32)


gym.register("Wall-v0", Wall, max_episode_steps=6)

SPEC = """(spec-version <1.0>)
(declare-environment "Wall-v0" (declare-state gap Real [] "gap"))
(declare-policy (scale 10) (network cart "models/cart.onnx" (output "action")) (action argmax)) ; ours
(declare-unsafe (< gap 0))
(declare-perturbation observation linf per-step)
(certify-safety (horizon 4) (seeds 0 1 2 3 4 5) (radius 0.04))
"""
SMALL = {"rounds": 2, "updates": 50, "batch": 32, "steps": 500, "learning_rate": 0.03, "searched_seeds": 13}


def write_wall(folder, spec=SPEC, **options):
    """An actor and a critic, as exporters write them. The actor goes on while the gap is above 0.105."""
    net = Net([1, 2])
    hidden = net.Relu(net.dense(net.input, [[1, 0], [-1, 0]], [-1.05, 1.05]))
    scores = net.Add(net.MatMul(hidden, [[0.0, 1], [1, 0]]), [0.0, 0])
    net.ArgMax(scores, axis=1, keepdims=0)
    net.dense(net.input, [[0.5, 0.25]], [1])
    net.nodes[-2].output[0], net.nodes[-1].output[0] = "action", "value"
    net.save(folder / "models" / "cart.onnx", "action", "value", **options)
    (folder / "wall.rlspec").write_text(spec)
    return folder / "wall.rlspec"


def write_config(folder, more="", **keys):
    lines = "".join(f"{key.replace('_', '-')} = {value}\n" for key, value in (SMALL | keys).items())
    (folder / "tuned.toml").write_text(f'spec = "wall.rlspec"\n[[phase]]\nmethod = "harden"\n{lines}{more}')
    return folder / "tuned.toml"
