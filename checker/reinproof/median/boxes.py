"""The box around a center's median, at any radius, from one sampling of that center.

Only the order statistics at a geometric series of ranks are kept from each tail, and a rank is rounded
outwards to one that is kept. The box is then widened, by a few ranks and by a small value, so that it also
holds the order statistics that another processor's rounding would give. A wider box is always sound.
"""

import hashlib
import math
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from reinproof.backend import Run
from reinproof.median.ranks import Ranks
from reinproof.median.samplers import Sampler
from reinproof_spec.arrays import Array, Floats
from reinproof_spec.errors import RunError
from reinproof_spec.language.spec import Smoothing
from reinproof_spec.models import Model
from reinproof_spec.smoothing import Smoothed
from reinproof_spec.smoothing.sampling import noise_block

_MOST_RANKS, _FEWEST_RANKS, _NUMBERS_A_TAIL = 1024, 64, 2**17
_MOST_KEPT_BYTES = 2**28
# Where a network rounds or branches, a tiny error can move a sample far, which shifts the others' ranks.
_SPARE_SHARE = 1 / 256
# The widening: shares of a coordinate's own size and of the largest's, and a multiple of the measured error.
_SHARE_OF_OWN, _SHARE_OF_LARGEST, _TIMES_ERROR = 2.0**-16, 2.0**-21, 16
_PROBES = 8


class Boxes:
    """Centers are [count, size of a center]. Those that a stopped run left unsampled give NaN."""

    def __init__(
        self,
        smoothed: Smoothed,
        smoothing: Smoothing,
        ranks: Ranks,
        sampler: Sampler,
        run: Run,
        numbers_at_once: int = 2**26,
    ) -> None:
        """`numbers_at_once` limits the sampled values that are held before they are sorted and thinned."""
        self._smoothed, self._smoothing, self._ranks = smoothed, smoothing, ranks
        self._sampler, self._run, self._numbers_at_once = sampler, run, numbers_at_once
        count = smoothing.samples
        kept = min(max(_NUMBERS_A_TAIL // smoothed.output_size, _FEWEST_RANKS), _MOST_RANKS)
        self._kept_ranks = np.unique(np.geomspace(1, ranks.at(0.0), kept).astype(np.int64))
        self._places = np.concatenate([self._kept_ranks - 1, [count // 2], count - self._kept_ranks[::-1]])
        self._statistics: dict[bytes, Array] = {}  # by center, as [places, coordinates]
        self._unsampled = np.full((len(self._places), smoothed.output_size), np.nan, np.float32)
        self._error: Floats | None = None

    def __len__(self) -> int:
        return len(self._statistics)

    @property
    def is_full(self) -> bool:
        return len(self) * self._unsampled.nbytes >= _MOST_KEPT_BYTES

    def medians(self, centers: Floats) -> Array:
        return np.stack([kept[len(self._kept_ranks)] for kept in self._statistics_of(centers)])

    def ends(self, centers: Floats, radii: Floats) -> tuple[Array, Array]:
        """The float32 ends. Past `Ranks.reach` they stop growing, and prove only that much."""
        ranks = np.array([self._ranks.at(radius) for radius in radii.tolist()])
        spared = np.maximum(ranks - np.ceil(ranks * _SPARE_SHARE), 1)
        places = np.searchsorted(self._kept_ranks, spared, side="right") - 1
        pairs = zip(self._statistics_of(centers), places.tolist(), strict=True)
        lower, upper = np.stack([kept[[place, -1 - place]] for kept, place in pairs], axis=1)
        sizes = np.maximum(np.abs(lower), np.abs(upper))
        widening = _SHARE_OF_OWN * sizes + _SHARE_OF_LARGEST * sizes.max(1, keepdims=True)
        widening += np.finfo(np.float32).tiny + (0 if self._error is None else _TIMES_ERROR * self._error)
        with np.errstate(over="ignore", invalid="ignore"):
            return lower - widening, upper + widening

    def _statistics_of(self, centers: Floats) -> list[Array]:
        keys = [hashlib.sha256(center.tobytes()).digest() for center in centers]
        new = {key: center for key, center in zip(keys, centers, strict=True) if key not in self._statistics}
        names, numbers = list(new), self._smoothing.samples * self._smoothed.output_size
        at_once = max(1, self._numbers_at_once // numbers)
        for first in range(0, len(names), at_once):
            group = names[first : first + at_once]
            statistics = self._sample(np.stack([new[key] for key in group]))
            if statistics is None:
                break
            self._statistics.update(zip(group, statistics, strict=True))
            self._run.progress("states sampled", len(self), None)
        return [self._statistics.get(key, self._unsampled) for key in keys]

    def _sample(self, centers: Floats) -> Array | None:
        """The centers' kept order statistics, or None if the run is stopped first."""
        statistics = np.empty((len(centers), *self._unsampled.shape), np.float32)
        for coordinates in self._passes():
            width = coordinates.stop - coordinates.start
            samples, done = np.empty((len(centers), width, self._smoothing.samples), np.float32), 0
            for part in () if self._run.should_stop() else self._sampler.draw(centers):
                if self._error is None:
                    self._error = self._measure_error(centers[0], part[0, :_PROBES])
                with np.errstate(over="ignore"):
                    samples[:, :, done : done + part.shape[1]] = part[:, :, coordinates].swapaxes(1, 2)
                done += part.shape[1]
                if self._run.should_stop():
                    break
            if done < self._smoothing.samples:
                return None
            samples.sort()
            statistics[:, :, coordinates] = samples[:, :, self._places].swapaxes(1, 2)
        return statistics

    def _passes(self) -> Iterator[slice]:
        """Samples that are too many to hold are drawn again for each group of coordinates."""
        size = self._smoothed.output_size
        width = math.ceil(size / math.ceil(size * self._smoothing.samples / self._numbers_at_once))
        return (slice(first, min(first + width, size)) for first in range(0, size, width))

    def _measure_error(self, center: Floats, drawn: Array) -> Floats:
        """How far the first samples are from float64's, as drawn and in onnxruntime, by coordinate."""
        noisy = center + noise_block(self._smoothed, self._smoothing.seed, 0)[: len(drawn)]
        in_float32 = precise = self._smoothed(noisy)
        with suppress(RunError):  # some operators have no float64 form
            precise = self._smoothed(noisy, Model.run_precisely)
        return np.maximum(np.abs(drawn[: len(noisy)] - precise), np.abs(in_float32 - precise)).max(0)
