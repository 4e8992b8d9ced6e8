"""The random numbers of an episode, as a function of the seed, the stream and the episode's index alone.

Philox is a counter-based generator, so any block of any episode is reached by setting a counter, which costs
a tenth of what seeding a generator does. docs/format/reward.md defines the layout, and it must never change.
"""

from collections.abc import Callable
from enum import IntEnum
from functools import cache
from typing import Any

import numpy as np

from reinproof_spec.arrays import Booleans, Floats, Integers
from reinproof_spec.errors import RunError

_START, _GAUSSIAN, _UNIFORM = range(3)
_BLOCK_NUMBERS = 256


class Stream(IntEnum):
    """Independent supplies of episodes."""

    MAIN = 0
    PILOT = 1
    CURVE = 2
    VIOLATION = 3


@cache
def require_known_streams() -> None:
    """NumPy may change its samplers. That must read as "cannot replay here", never as a forgery."""
    normal = np.random.Generator(np.random.Philox(key=0)).standard_normal(2**16)[-1]
    uniform = np.random.Generator(np.random.Philox(key=0)).random(2**16)[-1]
    if (normal, uniform) != (-0.0022006423588292767, 0.1093222993848263):
        raise RunError(
            f"NumPy {np.__version__} draws other random numbers than reward certificates are defined with, "
            "so episodes cannot be played here; NumPy 2.4 draws the right ones"
        )


class EpisodeNoise:
    """The noise of a batch of episodes that advance together. It holds one block of steps at a time."""

    def __init__(self, seed: int, stream: Stream, indices: Integers) -> None:
        self._bits = np.random.Philox(key=seed)
        self._generator = np.random.Generator(self._bits)
        self._key = self._bits.state["state"]["key"].tolist()
        self._stream, self._indices = stream, indices
        self._steps = {_GAUSSIAN: 0, _UNIFORM: 0}
        self._blocks: dict[int, Floats] = {}
        self._rows: dict[int, Integers] = {}

    def starts(self) -> list[int]:
        """The seed of each episode's `reset`."""
        indices = self._indices.tolist()
        if indices == list(range(indices[0], indices[0] + len(indices))):
            return self._starts(indices[0], len(indices))
        return [self._starts(index, 1)[0] for index in indices]

    def normal(self, rows: int, size: int) -> Floats:
        return self._draw(_GAUSSIAN, self._generator.standard_normal, size)

    def uniform(self, rows: int) -> Floats:
        return self._draw(_UNIFORM, self._generator.random, 1)[:, 0]

    def keep(self, mask: Booleans) -> None:
        self._indices = self._indices[mask]
        self._rows = {use: rows[mask] for use, rows in self._rows.items()}

    def _state(self, counter: list[int]) -> Any:
        return {
            "bit_generator": "Philox",
            "state": {"counter": counter, "key": self._key},
            "buffer": [0, 0, 0, 0],
            "buffer_pos": 4,
            "has_uint32": 0,
            "uinteger": 0,
        }

    def _starts(self, first: int, count: int) -> list[int]:
        # Each step of the counter yields four words.
        self._bits.state = self._state([first, 0, 0, 4 * self._stream + _START])
        return (self._bits.random_raw(4 * count)[::4] >> 32).tolist()

    def _draw(self, use: int, sample: Callable[..., Any], size: int) -> Floats:
        length = max(1, _BLOCK_NUMBERS // size)
        block, step = divmod(self._steps[use], length)
        self._steps[use] += 1
        if step == 0:
            self._blocks[use] = np.empty((len(self._indices), length, size))
            self._rows[use] = np.arange(len(self._indices)) * length
            counter = [0, block, 0, 4 * self._stream + use]
            state = self._state(counter)
            for counter[2], numbers in zip(self._indices.tolist(), self._blocks[use], strict=True):
                self._bits.state = state
                sample(out=numbers)
        return self._blocks[use].reshape(-1, size).take(self._rows[use] + step, axis=0)
