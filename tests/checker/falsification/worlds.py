"""Plants with continuous actions whose smallest attack is known."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box

from testkit.models import write_mlp


class Slider(gymnasium.Env):
    """Two sensors read x, which the action moves. It starts within `spread` of 0, and breaks beyond 1."""

    observation_space = Box(-1.5, 1.5, (2,), np.float64)
    action_space = Box(-4, 4, (1,), np.float32)

    def __init__(self, spread=0.0, memory=1.0):
        self.spread, self.memory, self.x = spread, memory, 0.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.spread * self.np_random.uniform(-1, 1)
        return np.full(2, self.x), {}

    def step(self, action):
        self.x = self.memory * self.x + float(action[0])
        return np.full(2, self.x), 1.0, abs(self.x) > 1, False, {}


gymnasium.register("Slider-v0", entry_point="tests.checker.falsification.worlds:Slider", max_episode_steps=20)

UNSAFE = "(declare-unsafe (> x 0.5))"


def slider(
    folder, query, *, requirement=UNSAFE, norm="linf", gains=(-0.3, -0.2), options="", stages="", bias=0
):
    """With these gains x' = x / 2 + gains . d, so t steps can move x by (2 - 2^(1 - t)) gains . d."""
    write_mlp(folder / "slider.onnx", [([gains], [bias])])
    (path := folder / "slider.rlspec").write_text(
        f"""(spec-version <1.0>)
        (declare-environment "Slider-v0" {options} (declare-state x Real [] "x"))
        (declare-policy {stages} (network pi "slider.onnx") (action continuous)) {requirement}
        (declare-perturbation observation {norm} per-step{" clipped" * ("history" in stages)})
        (certify-safety (horizon 6) {query})"""
    )
    return path
