"""Median smoothing: boxes that hold the policy's median under attack, and counterexamples by trials.

Theorem (docs/format/median.md). If each box holds the order statistics of a sound rank, then, with the
spec's confidence, the chance that an attacked run leaves the tree's boxes is at most the spec's risk.
"""

import math
import secrets
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import betaincc, betaincinv, ndtr, ndtri

from reinproof_spec.arrays import Array, Floats, Integers
from reinproof_spec.language.spec import History, Normalize, Scale, Smoothing, Stage
from reinproof_spec.smoothing import TRIALS, SmoothedPolicy, count_followers, draw_samples
from reinproof_verify.answers import ReplayError, require_each
from reinproof_verify.audit import Audit
from reinproof_verify.binomial import lower_limit
from reinproof_verify.bounds.regions import Regions
from reinproof_verify.columns import UNSIGNED, Columns
from reinproof_verify.safety.attacks import Attack
from reinproof_verify.safety.trees import Node

_RANK_TOLERANCE = 2.0**-19
_BOXES_AT_ONCE = 1024


class _Box(NamedTuple):
    """The part of a reason's box that belongs to one center."""

    node: str
    reason: int
    position: int
    center: bytes


class Medians:
    """Gives each reason's box as a region, and holds every box that it gave to the samples."""

    def __init__(
        self,
        columns: Columns,
        radii: Floats,
        policy: SmoothedPolicy,
        terms: Smoothing,
        horizon: int,
        seeds: Sequence[int],
        audit: Audit,
    ) -> None:
        self._policy, self._terms, self._seeds, self._audit = policy, terms, seeds, audit
        self._alpha, self._fresh_seed = 1 - terms.confidence, secrets.randbits(128)
        self._waiting: list[_Box] = []
        self._fresh: list[tuple[str, int, int]] = []

        shape = len(radii), policy.medians, policy.size
        self._lower = columns.take("reason.lower", "f32", math.prod(shape)).reshape(shape)
        self._upper = columns.take("reason.upper", "f32", math.prod(shape)).reshape(shape)
        require_each(self._lower <= self._upper, lambda i: f"reason {i}: the box is empty")
        self._ranks = ranks = columns.take("reason.rank", UNSIGNED, len(radii))

        ends, half, count = 2 * policy.size * horizon, (policy.draws + 1) / 2, terms.samples
        with np.errstate(all="ignore"):
            shifts = math.prod(map(_stretch, policy.before)) * radii / policy.sigma
        quantiles = ndtri(betaincinv(half, half, terms.risk / ends)) - shifts
        self._tails, level = ndtr(quantiles), self._alpha / (ends * len(seeds))
        # betaincc(j, n - j + 1, p) is the chance of fewer than j successes in n trials.
        require_each(
            (ranks >= 1) & (betaincc(ranks, count - ranks + 1, self._tails) <= level),
            lambda i: f"reason {i}: rank {ranks[i]} of {count} samples is not sound at radius {radii[i]}",
        )
        require_each(
            betaincc(ranks + 1, count - ranks, ndtr(quantiles - _RANK_TOLERANCE)) > level,
            lambda i: f"reason {i}: rank {ranks[i]} of {count} is not the greatest for radius {radii[i]}",
        )

    def region(self, node: Node, reason: int) -> Regions:
        inputs = node.inputs(self._policy)
        for position, center in enumerate(self._policy.centers(inputs)):
            self._waiting.append(_Box(str(node), reason, position, center.astype(np.float64).tobytes()))
        if len(self._waiting) >= _BOXES_AT_ONCE:
            self.require_boxes_hold()
        lower = self._policy.controller_inputs(inputs, self._lower[reason])
        return Regions(lower[None], self._policy.controller_inputs(inputs, self._upper[reason])[None])

    def require_boxes_hold(self) -> None:
        """Count the samples for the boxes that were given out since the last call."""
        boxes, self._waiting = self._waiting, []
        if not boxes:
            return
        beyond, ranks = self._count_beyond(boxes, self._terms.seed), self._ranks[[b.reason for b in boxes]]
        require_each(
            beyond < ranks,
            lambda i: (
                f"{boxes[i].node}: the box is too narrow: {beyond[i]} of {self._terms.samples} samples "
                f"lie beyond one end, and rank {ranks[i]} allows {ranks[i] - 1}"
            ),
            ReplayError,
        )
        if self._audit.fresh:
            beyond = self._count_beyond(boxes, self._fresh_seed)
            self._fresh += [(box.node, box.reason, count) for box, count in zip(boxes, beyond, strict=True)]

    def require_risky(self, seen: Mapping[Attack, list[Array]]) -> None:
        """The policy must follow each counterexample more often than the risk allows."""
        attacks, risk, level = list(seen), self._terms.risk, self._alpha / len(self._seeds)
        followed = self._count_followers(seen, self._terms.seed)
        require_each(
            (lower_limit(followed, TRIALS, level) > risk)
            | np.array([not each.actions for each in attacks], bool),
            lambda i: (
                f"seed {attacks[i].seed}: only {followed[i]} of {TRIALS} trials follow the counterexample"
            ),
            ReplayError,
        )

    def require_fresh_agreement(self, seen: Mapping[Attack, list[Array]]) -> None:
        """Two honest samples often disagree about an end, so only a significant excess counts."""
        reasons, beyond = np.array([box[1:] for box in self._fresh], np.int64).reshape(-1, 2).T
        level = self._alpha / (2 * self._policy.size * max(len(beyond), 1))
        require_each(
            lower_limit(beyond, self._terms.samples, level) <= self._tails[reasons],
            lambda i: (
                f"{self._fresh[i][0]}: the box is too narrow for a fresh sample: {beyond[i]} lie beyond it"
            ),
            ReplayError,
        )
        attacks, followed = list(seen), self._count_followers(seen, self._fresh_seed)
        require_each(
            1 - lower_limit(TRIALS - followed, TRIALS, self._alpha / len(self._seeds)) >= self._terms.risk,
            lambda i: f"seed {attacks[i].seed}: only {followed[i]} fresh trials follow the counterexample",
            ReplayError,
        )

    def _count_beyond(self, boxes: Sequence[_Box], seed: int) -> Integers:
        """For each box, the most samples that lie strictly beyond any one of its ends."""
        numbers = {center: i for i, center in enumerate(dict.fromkeys(box.center for box in boxes))}
        centers, total = np.stack([np.frombuffer(center) for center in numbers]), self._terms.samples
        beyond, done = np.zeros((len(boxes), 2, self._policy.size), np.int64), 0
        for part in draw_samples(self._policy.smoothed, centers, total, seed, self._audit.workers):
            for counts, (_, reason, position, center) in zip(beyond, boxes, strict=True):
                counts[0] += (part[numbers[center]] < self._lower[reason, position]).sum(axis=0)
                counts[1] += (part[numbers[center]] > self._upper[reason, position]).sum(axis=0)
            self._audit.progress("drawing samples", done := done + part.shape[1], total)
        return beyond.max(axis=(1, 2))

    def _count_followers(self, seen: Mapping[Attack, list[Array]], seed: int) -> Integers:
        count = partial(self._audit.workers.submit, count_followers, self._policy)
        futures = [count(seen[each], each.actions, seed, self._seeds.index(each.seed)) for each in seen]
        return np.array([future.result() for future in futures], np.int64)


def _stretch(stage: Stage) -> float:
    """The most by which a stage before the noise lengthens a perturbation."""
    match stage:
        case Scale():
            return abs(stage.factor)
        case Normalize():
            return 1 / min(stage.std)
        case History():
            return math.sqrt(stage.frames)
    return math.inf
