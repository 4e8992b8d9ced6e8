"""Checks median-smoothing evidence: safety's trees, with boxes from order statistics as their regions."""

import secrets
from collections.abc import Iterator
from typing import cast

import numpy as np

from reinproof_spec.arrays import Integers
from reinproof_spec.language.spec import Smoothing
from reinproof_spec.problem import Problem
from reinproof_spec.smoothing import SmoothedPolicy, count_followers
from reinproof_verify.answers import Answer
from reinproof_verify.bounds.regions import Regions
from reinproof_verify.checks import ReplayOptions
from reinproof_verify.claim import Claim
from reinproof_verify.columns import Columns
from reinproof_verify.median import rules
from reinproof_verify.median.evidence import Boxes, take_boxes
from reinproof_verify.median.replay import BoxUse, count_beyond
from reinproof_verify.safety.check import SafetyProof
from reinproof_verify.safety.replay import Node
from reinproof_verify.safety.rules import require_claim

_BOXES_AT_ONCE = 1024


def check_median(
    problem: Problem, claim: Claim, columns: Columns, options: ReplayOptions
) -> Iterator[Answer]:
    proof = SafetyProof(problem, columns, options, SmoothedPolicy)
    query, radii, seeds = proof.loop.query, proof.exclusions.radii, [start.seed for start in proof.starts]
    policy, terms = cast(SmoothedPolicy, proof.loop.policy), cast(Smoothing, query.smoothing)
    boxes = take_boxes(columns, (len(radii), policy.median_count, policy.size))
    tails = rules.sound_tails(boxes.ranks, radii, proof.loop, terms, len(seeds))
    columns.require_all_taken()
    require_claim(claim, query, proof.starts)

    regions = _BoxRegions(boxes, policy, terms, options)
    yield Answer(True, proof.check_trees(proof.starts, regions.region))

    attacked = proof.check_counterexamples(proof.starts)
    proof.require_draws_declared(claim)
    paths = [(seed, path) for seed, path, *_ in attacked]

    def followers(noise_seed: int) -> Integers:
        futures = [
            options.workers.submit(
                count_followers, policy, frames, path.actions, noise_seed, seeds.index(seed)
            )
            for seed, path, frames, _ in attacked
        ]
        return np.array([future.result() for future in futures], np.int64)

    regions.require_waiting_boxes_hold()
    rules.require_risky(paths, followers(terms.seed), terms, len(seeds))
    detail = "every start replays"
    if options.fresh:
        rules.require_fresh_boxes(regions.fresh_counts, tails, policy.size, terms)
        rules.require_fresh_trials(paths, followers(regions.fresh_seed), terms, len(seeds))
        detail += "; a fresh sample does not contradict the claim"
    yield Answer(True, detail)


class _BoxRegions:
    """Gives each reason's boxes as a region. The boxes that it gave are held to the samples in batches."""

    def __init__(
        self, boxes: Boxes, policy: SmoothedPolicy, terms: Smoothing, options: ReplayOptions
    ) -> None:
        self._boxes, self._policy, self._terms, self._options = boxes, policy, terms, options
        self._waiting: list[BoxUse] = []
        self.fresh_seed = secrets.randbits(128)
        self.fresh_counts: list[tuple[str, int, int]] = []

    def region(self, node: Node, reason: int) -> Regions:
        inputs = node.inputs(self._policy)
        for position, center in enumerate(self._policy.centers(inputs)):
            self._waiting.append(BoxUse(str(node), reason, position, center.astype(np.float64).tobytes()))
        if len(self._waiting) >= _BOXES_AT_ONCE:
            self.require_waiting_boxes_hold()
        lower = self._policy.controller_inputs(inputs, self._boxes.lower[reason])
        return Regions(lower[None], self._policy.controller_inputs(inputs, self._boxes.upper[reason])[None])

    def require_waiting_boxes_hold(self) -> None:
        uses, self._waiting = self._waiting, []
        if not uses:
            return

        def beyond(seed: int) -> Integers:
            return count_beyond(uses, self._boxes, self._policy, self._terms.samples, seed, self._options)

        rules.require_boxes_hold(uses, beyond(self._terms.seed), self._boxes.ranks, self._terms)
        if self._options.fresh:
            counts = zip(uses, beyond(self.fresh_seed), strict=True)
            self.fresh_counts += [(use.node, use.reason, count) for use, count in counts]
