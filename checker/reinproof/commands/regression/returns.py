"""Whether the return of whole, unattacked episodes has really fallen, and from which seeds."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from reinproof.backend import Fall

if TYPE_CHECKING:
    from reinproof_verify.clean_episodes import CleanEpisodes

_FALSE_ALARMS = 0.01


def fell_significantly(old: CleanEpisodes, new: CleanEpisodes) -> bool:
    """Welch's one-sided t-test.

    It is not paired, although the seeds are shared: a paired test would flag a change that is small beside
    the spread between seeds, as any retraining makes.
    """
    from scipy.special import stdtr

    scale = max(np.abs(old.returns).max(), np.abs(new.returns).max()) or 1.0  # so that no square overflows
    samples = [episodes.returns / scale for episodes in (old, new)]
    fall = samples[0].mean() - samples[1].mean()
    variances = [float(sample.var(ddof=1)) / len(sample) for sample in samples]
    if not (total := sum(variances)):
        return bool(fall > 0)
    freedom = 1 / sum(
        (part / total) ** 2 / (len(it) - 1) for part, it in zip(variances, samples, strict=True)
    )
    return bool(stdtr(freedom, -fall / math.sqrt(total)) < _FALSE_ALARMS)


def fallen_episodes(old: CleanEpisodes, new: CleanEpisodes, tolerance: float) -> list[Fall]:
    """The greatest fall comes first."""
    falls = [
        Fall(seed, "return", was, now, step, f"the episode ends at step {step} (was {former})")
        for seed, (was, now, former, step) in enumerate(
            zip(
                old.returns.tolist(),
                new.returns.tolist(),
                old.steps.tolist(),
                new.steps.tolist(),
                strict=False,
            )
        )
        if now < was - tolerance * abs(was)
    ]
    return sorted(falls, key=lambda fall: (fall.now or 0) - (fall.was or 0))
