"""Where samples are drawn: by onnxruntime on the workers, or by torch on a device."""

import math
import time
from collections.abc import Callable, Iterator
from typing import Protocol

import numpy as np
import torch

from reinproof.backend import Run
from reinproof.devices import without_tf32
from reinproof.median.replica import Replica, replicate
from reinproof.workers import Workers
from reinproof_spec.arrays import Array, Floats
from reinproof_spec.errors import RunError
from reinproof_spec.language.spec import Smoothing
from reinproof_spec.smoothing import Smoothed, draw_samples
from reinproof_spec.smoothing.sampling import block_rows, noise_block

_SECONDS_A_TASK = 1.0  # a stopped run waits this long for its workers
_SECONDS_TIMED = 0.01
_DEVICE_NUMBERS_AT_ONCE, _MOST_DEVICE_NOISE = 2**26, 2**31


class Sampler(Protocol):
    seconds_a_state: float
    """An estimate. No sample depends on it."""

    def draw(self, centers: Floats) -> Iterator[Array]:
        """Every sample of each center, in order, as parts [centers, some rows, coordinates]."""


class WorkerSampler:
    def __init__(self, smoothed: Smoothed, smoothing: Smoothing, workers: Workers) -> None:
        self._smoothed, self._smoothing, self._workers = smoothed, smoothing, workers
        noise = noise_block(smoothed, smoothing.seed, 0)
        self._seconds_a_sample = _seconds_a_row(lambda rows: smoothed(noise[:rows]), len(noise))
        self.seconds_a_state = self._seconds_a_sample * smoothing.samples / workers.count

    def draw(self, centers: Floats) -> Iterator[Array]:
        count, seed = self._smoothing.samples, self._smoothing.seed
        a_task = _SECONDS_A_TASK / self._seconds_a_sample
        return draw_samples(self._smoothed, centers, count, seed, self._workers, a_task)


class DeviceSampler:
    """Keeps the whole noise tensor on the device."""

    def __init__(self, replica: Replica, smoothed: Smoothed, smoothing: Smoothing, device: str) -> None:
        self._replica, rows = replica, block_rows(smoothed)
        noise = torch.empty((smoothing.samples, smoothed.input_size), dtype=torch.float32, device=device)
        for block, part in enumerate(noise.split(rows)):
            part.copy_(torch.from_numpy(noise_block(smoothed, smoothing.seed, block)[: len(part)]))
        self._parts = noise.split(max(1, _DEVICE_NUMBERS_AT_ONCE // max(replica.widest, smoothed.input_size)))
        first = self._parts[0]
        self.seconds_a_state = _seconds_a_row(lambda rows: self._run(first[:rows]), len(first)) * len(noise)

    def draw(self, centers: Floats) -> Iterator[Array]:
        on_device = torch.as_tensor(centers, device=self._parts[0].device)
        return (np.stack([self._run(noise + center) for center in on_device]) for noise in self._parts)

    def _run(self, noisy: torch.Tensor) -> Array:
        # TF32 would put the samples far from those of the verifier.
        with torch.no_grad(), without_tf32():
            samples = self._replica(noisy).cpu().numpy()
        if not np.isfinite(samples).all():
            raise RunError("a value before the median is NaN or infinite")
        return samples


def choose_sampler(smoothed: Smoothed, smoothing: Smoothing, run: Run) -> Sampler:
    if run.device != "cpu":
        fits = smoothing.samples * smoothed.input_size <= _MOST_DEVICE_NOISE
        if fits and (replica := replicate(smoothed, run.device)):
            return DeviceSampler(replica, smoothed, smoothing, run.device)
        cause = "only onnxruntime runs the smoothed networks" if fits else "the noise takes over 8 GiB"
        run.announce(f"Sampling on the CPU, because {cause}.")
    return WorkerSampler(smoothed, smoothing, run.workers)


def _seconds_a_row(run_rows: Callable[[int], object], most: int) -> float:
    """Time ever larger batches, until overhead no longer matters."""
    run_rows(1)
    best, rows = math.inf, 1
    while True:
        rows, start = min(4 * rows, most), time.perf_counter()
        run_rows(rows)
        seconds = max(time.perf_counter() - start, 1e-9)
        best = min(best, seconds / rows)
        if rows == most or (seconds > _SECONDS_TIMED and rows > 4):
            return best
