"""A simulator with any of the spaces that people train on, and a spec about it."""

import gymnasium
import numpy as np
from gymnasium import spaces

OBSERVATIONS = {
    "vector": spaces.Box(-9, 9, (2,), np.float32),
    "grid": spaces.Box(-9, 9, (2, 2), np.float32),
    "image": spaces.Box(0, 255, (36, 36, 3), np.uint8),
    "cell": spaces.Discrete(8),
    "dict": spaces.Dict(far=spaces.Box(-9, 9, (2,), np.float32), near=spaces.Box(-9, 9, (1,), np.float32)),
    "nested": spaces.Tuple([spaces.Discrete(3, start=1), spaces.Dict(x=spaces.Box(-9, 9, (2,), np.float32))]),
    "camera": spaces.Dict(
        image=spaces.Box(0, 255, (36, 36, 3), np.uint8),
        speed=spaces.Box(-9, 9, (2,), np.float32),
        gear=spaces.Discrete(3),
    ),
}
ACTIONS = {
    "two": spaces.Discrete(2),
    "three": spaces.Discrete(3),
    "signed": spaces.Discrete(3, start=-1),
    "multi": spaces.MultiDiscrete([3, 2]),
    "binary": spaces.MultiBinary(2),
    "box": spaces.Box(-1, 1, (1,), np.float32),
}


class Junction(gymnasium.Env):
    """`did` is the last action, and the reward. `shown` is the flat observation, or else it is random.

    `legal` is the mask, or else that is random too.
    """

    keeps_state_in_attributes = True

    def __init__(self, sees="vector", does="two", shown=None, legal=None):
        self.observation_space, self.action_space = OBSERVATIONS[sees], ACTIONS[does]
        self.shown, self.fixed = shown, legal

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.did, self.steps = np.zeros(self.action_space.shape), 0
        return self.look(), {"legal": self.legal}

    def step(self, action):
        assert self.action_space.contains(action)
        self.did, self.steps = np.array(action, float), self.steps + 1
        return self.look(), float(self.did.sum()), False, False, {"legal": self.legal}

    def look(self):
        space = self.observation_space
        self.legal = np.array(self.fixed or np.arange(5) != self.np_random.integers(5), bool)
        if self.shown is not None:
            flat = spaces.flatten_space(space)
            return spaces.unflatten(space, np.resize(self.shown, flat.shape).astype(flat.dtype))
        return _draw(space, self.np_random)

    def action_masks(self):
        return self.legal


def _draw(space, generator):
    if isinstance(space, spaces.Dict):
        return {key: _draw(part, generator) for key, part in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_draw(part, generator) for part in space.spaces)
    if isinstance(space, spaces.Discrete):
        return int(space.start + generator.integers(space.n))
    return (generator.uniform(space.low, space.high) * generator.random()).astype(space.dtype)


gymnasium.register("toy/Junction-v0", Junction, max_episode_steps=12)


def junction_spec(policy, question, *, declared="", **options):
    settings = " ".join(f'(option "{key}" {value!r})' for key, value in options.items()).replace("'", '"')
    return f"""(spec-version <1.0>) (declare-environment "toy/Junction-v0" {settings} {declared})
        (declare-policy {policy}) {question}"""
