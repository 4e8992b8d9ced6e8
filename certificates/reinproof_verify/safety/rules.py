"""Whether a safety claim follows from its trees and counterexamples, and whether those replay."""

import hashlib
import secrets
from collections.abc import Iterator, Sequence
from typing import cast

from reinproof_spec.language.spec import SafetyQuery, SampledStarts, Spec
from reinproof_spec.problem import Problem
from reinproof_spec.smoothing import SmoothedPolicy
from reinproof_verify.answers import Answer, ReplayError, SubjectError, require
from reinproof_verify.audit import Audit, blame, require_figures
from reinproof_verify.binomial import lower_limit
from reinproof_verify.bounds.margins import Property
from reinproof_verify.bounds.refute import require_refuted
from reinproof_verify.claim import Claim
from reinproof_verify.columns import UNSIGNED, Columns
from reinproof_verify.median.boxes import Medians
from reinproof_verify.safety.attacks import Attack, count_unsafe_unattacked, read_attacks, replay_attacks
from reinproof_verify.safety.exclusions import Exclusions
from reinproof_verify.safety.loop import Loop
from reinproof_verify.safety.trees import Tree, read_trees, replay_trees

_STARTS_AT_ONCE = 256


def check_safety(problem: Problem, claim: Claim, columns: Columns, audit: Audit) -> None:
    spec = cast(Spec, problem.spec)
    query, models = cast(SafetyQuery, spec.query), problem.models
    with blame(SubjectError):
        loop = Loop(spec, query, models, audit.workers)
        graph = loop.controller.graph
    starts = query.starts
    seeds = _sampled_seeds(starts.seed, starts.count) if isinstance(starts, SampledStarts) else starts
    trees = read_trees(columns, seeds, loop.controller.action_count, query.horizon)
    exclusions = Exclusions(columns, list(filter(None, trees)), loop)
    medians = None
    if query.smoothing and isinstance(loop.policy, SmoothedPolicy):
        medians = Medians(
            columns, exclusions.radii, loop.policy, query.smoothing, query.horizon, seeds, audit
        )
    attacks = read_attacks(columns, seeds, loop)
    # No claim rests on the limiting path, which is there for reports.
    steps = int(columns.take("limit.length", UNSIGNED, len(seeds)).sum())
    columns.take("limit.action", UNSIGNED, steps)
    columns.take("limit.radius", "f64", steps)
    columns.require_all_taken()
    _require_claim(claim, query, trees, attacks)

    sampled = isinstance(starts, SampledStarts) and audit.sample is not None
    chosen = audit.choose(len(seeds)).tolist() if sampled else range(len(seeds))
    grown = [tree for i in chosen if (tree := trees[i])]
    nodes = sum(len(tree.edges) for tree in grown)

    def questions() -> Iterator[Property]:
        done = 0
        for first in range(0, len(grown), _STARTS_AT_ONCE):
            for node in replay_trees(grown[first : first + _STARTS_AT_ONCE], loop):
                yield from exclusions.questions(node, medians.region if medians else exclusions.ball)
                audit.progress("replaying the tree", done := done + 1, nodes)

    bounds = max(require_refuted(graph, questions(), audit.workers), default=0)
    holds = None if sampled else True
    audit.answers["evidence"] = Answer(holds, f"{bounds:,} excluded actions are refuted, at {nodes:,} nodes")
    seen = replay_attacks([attack for i in chosen if (attack := attacks[i])], loop)
    share = f"{len(chosen):,} of {len(seeds):,} starts"
    detail = f"only a sample was replayed: {share}" if sampled else "every start replays"
    if medians:
        medians.require_boxes_hold()
        medians.require_risky(seen)
        if audit.fresh:
            medians.require_fresh_agreement(seen)
            detail += "; a fresh sample does not contradict the claim"
    elif audit.fresh and isinstance(starts, SampledStarts):
        _require_fresh_agreement(claim.bound or 0, starts, loop)
        detail += "; unattacked runs from fresh starts do not contradict the bound"
    audit.answers["replay"] = Answer(holds, detail)


def _sampled_seeds(seed: int, count: int) -> list[int]:
    digests = (hashlib.sha256(f"reinproof start {seed} {i}".encode()).digest() for i in range(count))
    return [int.from_bytes(digest[:4], "big") for digest in digests]


def _require_claim(
    claim: Claim, query: SafetyQuery, trees: Sequence[Tree | None], attacks: Sequence[Attack | None]
) -> None:
    for tree, attack in zip(trees, attacks, strict=True):
        if tree and attack:
            require(
                attack.radius > tree.radius,
                f"seed {tree.seed} is claimed safe at radius {tree.radius}, and broken at {attack.radius}",
            )
    proved = sum(tree.radius >= query.radius for tree in trees if tree)
    broken = sum(attack.radius <= query.radius for attack in attacks if attack)
    require_figures(claim, attack_radius=min((attack.radius for attack in attacks if attack), default=None))
    if isinstance(starts := query.starts, SampledStarts):
        require_figures(claim, radius=query.radius, confidence=starts.confidence)
        lower = float(lower_limit(proved, starts.count, 1 - starts.confidence))
        require(
            claim.bound is not None and lower - 1e-8 <= claim.bound <= lower,
            f"the claim's bound is {claim.bound}, but {proved} proved starts of {starts.count} give {lower}",
        )
        certified = (claim.bound or 0) >= starts.at_least
        violated = _upper_limit(broken, starts) + 1e-9 < starts.at_least
    else:
        confidence = query.smoothing and query.smoothing.confidence
        radius = min(tree.radius for tree in trees if tree) if all(trees) else None
        require_figures(claim, radius=radius, bound=None, confidence=confidence)
        certified, violated = proved == len(trees), broken > 0
    require_figures(claim, verdict="certified" if certified else "violated" if violated else "unknown")


def _upper_limit(unsafe: int, starts: SampledStarts) -> float:
    return 1 - float(lower_limit(unsafe, starts.count, 1 - starts.confidence))


def _require_fresh_agreement(bound: float, starts: SampledStarts, loop: Loop) -> None:
    """A start that is unsafe with no attack is unsafe at any radius. Anything sharper would need a search."""
    seeds = _sampled_seeds(secrets.randbits(128), starts.count)
    groups = (seeds[first : first + _STARTS_AT_ONCE] for first in range(0, len(seeds), _STARTS_AT_ONCE))
    upper = _upper_limit(sum(count_unsafe_unattacked(group, loop) for group in groups), starts)
    require(upper >= bound, f"on fresh starts at most {upper} are safe, not {bound}", ReplayError)
