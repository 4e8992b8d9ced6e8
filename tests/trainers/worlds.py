"""Problems that are small enough to learn in a second."""

import gymnasium as gym
import numpy as np

from reinproof_train.config import read_config
from reinproof_train.session import run_session

STEPS = 8


class Pointer(gym.Env):
    """Shows -1 or 1 all episode. Each step pays up to 1 for an action that points the same way."""

    observation_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, continuous=False):
        self.action_space = gym.spaces.Box(-1, 1, (1,)) if continuous else gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side = self.np_random.choice([-1, 1], 1).astype(np.float32)
        return self.side, {}

    def step(self, action):
        pointed = 2 * action - 1 if np.ndim(action) == 0 else 2 * action[0]
        return self.side, max(0.0, 1 - abs(float(pointed - self.side[0])) / 2), False, False, {}


gym.register("Pointer-v0", Pointer, max_episode_steps=STEPS)


def pointer_spec(policy, perturbation="observation l2", options=""):
    return f"""(spec-version <1.0>)
    (declare-environment "Pointer-v0" {options})
    (declare-policy {policy})
    (declare-perturbation {perturbation} per-episode)
    (certify-reward (horizon {STEPS}) (return-range 0 {STEPS}) (episodes 100) (confidence 0.9)
      (radius 1) (at-least 1))"""


def road_spec(
    policy='(history 2 (pad first) with-actions) (network driver "driver.onnx")', norm="linf", terms=""
):
    return f"""(spec-version <1.0>)
    (declare-environment "two-way-v0"
      (option "config.observation.type" "GrayscaleObservation")
      (option "config.observation.observation_shape" [48, 12])
      (option "config.observation.stack_size" 1)
      (option "config.observation.weights" [0.2989, 0.587, 0.114])
      (option "config.observation.scaling" 1.0)
      (option "config.observation.centering_position" [0.1, 0.5])
      (declare-state crashed Bool [] "crashed"))
    (declare-policy {policy} (action argmax))
    (declare-unsafe crashed)
    (declare-perturbation observation {norm} per-step)
    (certify-safety (horizon 5) (seeds 0) (radius 16) {terms})"""


def write_config(folder, spec, config):
    folder.mkdir(exist_ok=True)
    (folder / "task.rlspec").write_text(spec)
    (folder / "config.toml").write_text(f'spec = "task.rlspec"\n{config}')
    return folder / "config.toml"


def train_on(workers, folder, spec, config, progress=lambda *_: None):
    """`train`, on workers that are already running."""
    path = write_config(folder, spec, config)
    return run_session(read_config(path), path, folder / "out", folder / "saved", "cpu", workers, progress)
