"""Which order statistics of the unattacked samples bound the attacked median.

Theorem. Let an attack move the center of the noise by at most s standard deviations. A value that an
unattacked draw exceeds with probability at most Phi(Phi^-1(t) - s) is exceeded by an attacked one with
probability at most t (Neyman-Pearson), and so by the median of m with probability at most
I_t((m + 1)/2, (m + 1)/2). The j-th greatest of n samples is such a value unless fewer than j samples fall in
that tail. Neither step needs the draws to be continuous.

A run has two bounds for each coordinate at each step. They share the risk, and the confidence is shared
among the bounds of all the starts.
"""

import math
from bisect import bisect_left
from dataclasses import replace
from functools import cache
from typing import Any, cast

import numpy as np
from scipy.special import betaincc, betainccinv, betaincinv, ndtr, ndtri

from reinproof.search import round_down
from reinproof_spec.errors import InputError
from reinproof_spec.language.spec import (
    GaussianNoise,
    History,
    Normalize,
    SafetyQuery,
    Smoothing,
    Spec,
    Stage,
)
from reinproof_spec.limits import MAX_SAMPLES
from reinproof_spec.perturbation import for_each_sensor, unit_radius
from reinproof_spec.policy.stages import FUNCTION_STAGES, FittedStage
from reinproof_spec.policy.window import Window
from reinproof_spec.smoothing import SmoothedPolicy
from reinproof_verify.safety.starts import start_seeds
from reinproof_verify.wording import rounded_down, rounded_up

# Standard deviations added to the attack, so that the verifier accepts each rank however it rounds.
_ROUNDING = 2.0**-20


def radius_of_one_standard_deviation(spec: Spec) -> float:
    """Sigma, over the most that the sensors' errors and the stages before the noise can stretch an attack."""
    stages, errors = spec.policy, spec.perturbation.errors
    noise = next(stage for stage in stages if isinstance(stage, GaussianNoise))
    if errors and isinstance(first := stages[0], Normalize):
        # Sensor by sensor, since the largest error seldom has the least standard deviation.
        errors, stages = replace(errors, values=tuple(np.divide(errors.values, first.std))), stages[1:]
    classes: dict[type[Stage], type[FittedStage[Any]]] = {History: Window, **FUNCTION_STAGES}
    stretch = math.prod(classes[type(stage)].lipschitz(stage) for stage in stages[: stages.index(noise)])
    if not 1e-200 < stretch < 1e200:
        raise InputError(f"the stages before the noise stretch an attack {stretch:g} times", noise.place)
    return unit_radius(errors, noise.sigma) / stretch


class Ranks:
    def __init__(self, policy: SmoothedPolicy, spec: Spec, smoothing: Smoothing) -> None:
        query = cast(SafetyQuery, spec.query)
        for_each_sensor(spec.perturbation.errors or 1.0, policy.fitted.observation_shape)  # checks the length
        self._query, self._samples = query, smoothing.samples
        bounds, majority = 2 * policy.size * query.horizon, (policy.draws + 1) // 2
        self._level = (1 - smoothing.confidence) / (bounds * len(start_seeds(query)))
        self._unattacked = float(ndtri(betaincinv(majority, majority, smoothing.risk / bounds))) - _ROUNDING
        self._standard_deviation = radius_of_one_standard_deviation(spec)
        self._unit = " times the listed errors" if spec.perturbation.errors else ""
        self.at = cache(self._greatest_rank)

    @property
    def reach(self) -> float:
        """The largest radius that has a rank. It is negative if there is none."""
        least_tail = betainccinv(1, self._samples, self._level)
        radius = self._standard_deviation * (self._unattacked - float(ndtri(least_tail)))
        return float(round_down(radius * (1 - 1e-6))) if radius > 0 else radius

    def samples_needed(self, radius: float) -> float:
        """The fewest samples whose least and greatest bound the median at a radius."""
        log_of_miss = math.log1p(-self._tail(radius))
        needed = math.log(self._level) / log_of_miss if log_of_miss < 0 else math.inf
        return math.ceil(needed) if needed < 1e15 else math.inf

    def require_enough_samples(self) -> str:
        """Say how the samples compare with what the requirement needs, or refuse too few."""
        radius, needed = self._query.radius, self.samples_needed(self._query.radius)
        asked = f"radius {rounded_up(radius)}{self._unit} at this risk and confidence needs"
        reach = f"{self._samples:,} reach " + (rounded_down(self.reach) if self.reach >= 0 else "no radius")
        if self.at(radius):
            return f"{asked.capitalize()} at least {needed:,} samples a state; {reach} at most."
        amount, way_out = f"at least {needed:,} samples", f"write (samples {needed}) or more, or raise"
        if needed > MAX_SAMPLES:
            amount, way_out = f"more samples than the limit of {MAX_SAMPLES:,}", "raise"
        levers = "sigma, " * (radius > 0) + "the median's draws or the risk"
        raise InputError(f"{asked} {amount}, and {reach}: {way_out} {levers}", self._query.place)

    def _tail(self, radius: float) -> float:
        return float(ndtr(self._unattacked - radius / self._standard_deviation))

    def _greatest_rank(self, radius: float) -> int:
        """Counted from either end of the samples, from 1. It is 0 if even the extremes are no bound."""
        count, tail = self._samples, self._tail(radius)
        return bisect_left(
            range(1, count + 1),
            True,
            key=lambda rank: not betaincc(rank, count - rank + 1, tail) <= self._level,
        )
