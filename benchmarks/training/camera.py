"""highway-fast as a camera might show it. Importing this module registers `CameraHighway-v0`.

It is not what `distil` trains on: the light also changes along the road, and every frame has noise.
"""

import gymnasium
import numpy as np
from highway_env.envs import HighwayEnvFast

_EXPOSURE, _SHADING, _SIGMA = 0.1, 0.05, 3


def through_camera(frame: np.ndarray, seed: int, step: int) -> np.ndarray:
    """An episode is up to 10% lighter or darker, one end of its frames by 5% more, with noise of sigma 3."""
    exposure, shading = np.random.default_rng([1, seed]).uniform(-1, 1, 2)
    light = 1 + _EXPOSURE * exposure + _SHADING * shading * np.linspace(-1, 1, frame.shape[1])[:, None]
    noise = np.random.default_rng([2, seed, step]).normal(0, _SIGMA, frame.shape)
    return np.rint(frame * light + noise).clip(0, 255).astype(np.uint8)


class CameraHighway(HighwayEnvFast):
    def reset(self, *, seed=None, options=None):
        frame, info = super().reset(seed=seed, options=options)
        self.camera_seed = seed or 0
        return through_camera(frame, self.camera_seed, 0), info

    def step(self, action):
        frame, *rest = super().step(action)
        return through_camera(frame, self.camera_seed, round(self.time)), *rest


gymnasium.register("CameraHighway-v0", CameraHighway)
