"""The rules of median smoothing: boxes hold the policy's median under attack, and trials follow an attack.

Theorem (docs/format/median.md). If each box holds the order statistics of a sound rank, then, with the
spec's confidence, the chance that an attacked run leaves the tree's boxes is at most the spec's risk.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np
from scipy.special import betaincc, betaincinv, ndtr, ndtri

from reinproof_spec.arrays import Floats, Integers
from reinproof_spec.language.spec import (
    ForKey,
    History,
    Normalize,
    PerSensor,
    Reshape,
    Scale,
    Slice,
    Smoothing,
    Stage,
    Transpose,
)
from reinproof_spec.perturbation import unit_radius
from reinproof_spec.smoothing import TRIALS, SmoothedPolicy
from reinproof_verify.answers import FreshSampleError, ReplayError, require_each
from reinproof_verify.binomial import lower_limit
from reinproof_verify.median.replay import BoxUse
from reinproof_verify.safety.evidence import Counterexample
from reinproof_verify.safety.loop import Loop

_RANK_TOLERANCE = 2.0**-19


def sound_tails(ranks: Integers, radii: Floats, loop: Loop, terms: Smoothing, starts: int) -> Floats:
    """For each reason, the chance of a sample beyond an end. Its rank must be the greatest sound one."""
    policy = cast(SmoothedPolicy, loop.policy)
    ends, half, count = 2 * policy.size * loop.query.horizon, (policy.draws + 1) / 2, terms.samples
    with np.errstate(all="ignore"):
        shifts = _shifts(radii, policy, loop.perturbation.errors)
    quantiles = ndtri(betaincinv(half, half, terms.risk / ends)) - shifts
    tails, level = ndtr(quantiles), (1 - terms.confidence) / (ends * starts)
    # betaincc(j, n - j + 1, p) is the chance of fewer than j successes in n trials.
    require_each(
        (ranks >= 1) & (betaincc(ranks, count - ranks + 1, tails) <= level),
        lambda i: f"reason {i}: rank {ranks[i]} of {count} samples is not sound at radius {radii[i]}",
    )
    require_each(
        betaincc(ranks + 1, count - ranks, ndtr(quantiles - _RANK_TOLERANCE)) > level,
        lambda i: f"reason {i}: rank {ranks[i]} of {count} is not the greatest for radius {radii[i]}",
    )
    return tails


def require_boxes_hold(uses: Sequence[BoxUse], beyond: Integers, ranks: Integers, terms: Smoothing) -> None:
    allowed = ranks[[use.reason for use in uses]]
    require_each(
        beyond < allowed,
        lambda i: (
            f"{uses[i].node}: the box is too narrow: {beyond[i]} of {terms.samples} samples "
            f"lie beyond one end, and rank {allowed[i]} allows {allowed[i] - 1}"
        ),
        ReplayError,
    )


def require_risky(
    paths: Sequence[tuple[int, Counterexample]], followed: Integers, terms: Smoothing, starts: int
) -> None:
    """The policy must follow each seed's counterexample more often than the risk allows."""
    require_each(
        (lower_limit(followed, TRIALS, (1 - terms.confidence) / starts) > terms.risk)
        | np.array([not path.actions for _, path in paths], bool),
        lambda i: f"seed {paths[i][0]}: only {followed[i]} of {TRIALS} trials follow the counterexample",
        ReplayError,
    )


def require_fresh_boxes(
    counts: Sequence[tuple[str, int, int]], tails: Floats, size: int, terms: Smoothing
) -> None:
    """`counts` has a node, a reason, and the fresh samples beyond its box, for each use of a box.

    Two honest samples often disagree about an end, so only a significant excess fails.
    """
    reasons, beyond = np.array([each[1:] for each in counts], np.int64).reshape(-1, 2).T
    level = (1 - terms.confidence) / (2 * size * max(len(beyond), 1))
    require_each(
        lower_limit(beyond, terms.samples, level) <= tails[reasons],
        lambda i: f"{counts[i][0]}: the box is too narrow for a fresh sample: {beyond[i]} lie beyond it",
        FreshSampleError,
    )


def require_fresh_trials(
    paths: Sequence[tuple[int, Counterexample]], followed: Integers, terms: Smoothing, starts: int
) -> None:
    require_each(
        1 - lower_limit(TRIALS - followed, TRIALS, (1 - terms.confidence) / starts) >= terms.risk,
        lambda i: f"seed {paths[i][0]}: only {followed[i]} fresh trials follow the counterexample",
        FreshSampleError,
    )


def _shifts(radii: Floats, policy: SmoothedPolicy, errors: PerSensor | None) -> Floats:
    """How many standard deviations an attack of each radius can move the center of the noise."""
    before = policy.before
    if errors and before and isinstance(before[0], Normalize):
        errors, before = replace(errors, values=tuple(np.divide(errors.values, before[0].std))), before[1:]
    return math.prod(map(_stretch, before)) * radii / unit_radius(errors, policy.sigma)


def _stretch(stage: Stage) -> float:
    """The most by which a stage before the noise lengthens a perturbation."""
    match stage:
        case Scale():
            return abs(stage.factor)
        case Normalize():
            return 1 / min(stage.std)
        case History():
            return math.sqrt(stage.frames)
        case Transpose() | Reshape() | Slice():
            return 1
        case ForKey():
            return max(1, _stretch(stage.stage))
    return math.inf
