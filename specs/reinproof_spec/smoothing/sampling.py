"""Samples of the smoothed stages, in bounded memory.

One noise tensor serves every center. It is made in blocks that any worker can reach by their number, each
block is used for all the centers of a call while it is in the CPU's cache, and a worker keeps the first ones.
"""

import math
from collections.abc import Iterator
from functools import cache, lru_cache, partial
from itertools import pairwise

import numpy as np

from reinproof_spec.arrays import Array, Floats
from reinproof_spec.errors import RunError
from reinproof_spec.executors import Executor
from reinproof_spec.smoothing.policy import Smoothed

SAMPLE_STREAM, TRIAL_STREAM = range(2)
_BLOCK_NUMBERS = 2**17
_KEPT_NOISE_BYTES = 768 * 2**20  # by all the workers together
_TASK_INPUTS, _TASK_OUTPUTS = 2**28, 2**21  # numbers


def generator(seed: int, *path: int) -> np.random.Generator:
    _require_known_stream()
    return _generator(seed, *path)


def block_rows(smoothed: Smoothed) -> int:
    return max(1, _BLOCK_NUMBERS // smoothed.input_size)


def noise_block(smoothed: Smoothed, seed: int, block: int) -> Array:
    numbers = generator(seed, SAMPLE_STREAM, block).standard_normal(
        (block_rows(smoothed), smoothed.input_size)
    )
    return np.multiply(numbers, smoothed.sigma, out=np.empty(numbers.shape, np.float32))


def draw_samples(
    smoothed: Smoothed,
    centers: Floats,
    count: int,
    seed: int,
    workers: Executor,
    samples_a_task: float = math.inf,
) -> Iterator[Array]:
    """The first `count` samples of each center, in order, as parts [centers, some rows, coordinates].

    `samples_a_task` limits the size of a part. The samples do not depend on it.
    """
    rows = block_rows(smoothed)
    most = min(samples_a_task, _TASK_INPUTS / smoothed.input_size, _TASK_OUTPUTS / smoothed.output_size)
    rounds = math.ceil(len(centers) * count / most / workers.count)
    length = math.ceil(count / (rounds * workers.count))
    if length > rows:
        length += -length % rows  # whole blocks, so that none is made twice
    spans = pairwise([*range(0, count, length), count])
    kept = _KEPT_NOISE_BYTES // workers.count // (4 * rows * smoothed.input_size)
    return workers.map(partial(_sample_rows, smoothed, centers, seed, kept), spans)


def _sample_rows(smoothed: Smoothed, centers: Floats, seed: int, kept: int, span: tuple[int, int]) -> Array:
    first, end = span
    rows, stored = block_rows(smoothed), _stored_blocks(seed, smoothed.sigma, smoothed.input_size)
    # A sum of two float32 values rounds to the same float32 whether or not it passes through float64.
    with np.errstate(over="ignore"):
        if smoothed.takes_float32 and np.array_equal(centers.astype(np.float32), centers):
            centers = centers.astype(np.float32)
    parts = []
    for block in range(first // rows, math.ceil(end / rows)):
        noise = stored[block] if block in stored else noise_block(smoothed, seed, block)
        if len(stored) < kept:
            stored[block] = noise
        noise = noise[max(first - block * rows, 0) : end - block * rows]
        parts.append(np.stack([smoothed(noise + center) for center in centers]))
    return np.concatenate(parts, axis=1)


@lru_cache(maxsize=1)
def _stored_blocks(seed: int, sigma: float | tuple[float, ...], size: int) -> dict[int, Array]:
    return {}


def _generator(*entropy: int) -> np.random.Generator:
    return np.random.Generator(np.random.SFC64(np.random.SeedSequence(entropy)))


@cache
def _require_known_stream() -> None:
    """A NumPy with other samplers must give an error, or an honest certificate would look forged."""
    if _generator(0, SAMPLE_STREAM, 0).standard_normal(2**16)[-1] != -0.17341736917192732:
        raise RunError(
            f"NumPy {np.__version__} draws other random numbers than median smoothing is defined with, so "
            "its samples cannot be drawn here; NumPy 2.4 draws the right ones"
        )
