"""Checks safety evidence: reads it, replays it, and holds both to the rules."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import cast

from gymnasium.spaces import Discrete

from reinproof_spec.arrays import Array, States
from reinproof_spec.controller import Controller
from reinproof_spec.errors import InputError
from reinproof_spec.language.spec import SafetyQuery, SampledStarts, Spec
from reinproof_spec.models.agreement import SpotChecks
from reinproof_spec.perturbation import FrameLimits
from reinproof_spec.policy import fit_policy
from reinproof_spec.problem import Problem
from reinproof_spec.simulators import Explorer
from reinproof_spec.smoothing import SmoothedPolicy
from reinproof_spec.unrolling import controller_for
from reinproof_verify.answers import Answer, ReplayedBoundError, ReplayError, SubjectError, require
from reinproof_verify.bounds.proofs import Property
from reinproof_verify.bounds.refute import require_refuted
from reinproof_verify.bounds.regions import Regions
from reinproof_verify.checks import ReplayOptions, blame, choose
from reinproof_verify.claim import Claim
from reinproof_verify.columns import Columns
from reinproof_verify.safety.evidence import INNER, Counterexample, StartEvidence, take_starts
from reinproof_verify.safety.exclusions import Exclusions
from reinproof_verify.safety.fresh import check_fresh_starts
from reinproof_verify.safety.loop import Loop
from reinproof_verify.safety.replay import Node, replay_paths, replay_trees
from reinproof_verify.safety.rules import (
    attacked_frames,
    require_arrival,
    require_claim,
    require_followed,
)

# A start's seed, its counterexample, the frames that this shows the policy, and the states that it reads.
Attacked = tuple[int, Counterexample, list[Array], list[States]]


def check_tasc(problem: Problem, claim: Claim, columns: Columns, options: ReplayOptions) -> Iterator[Answer]:
    proof = SafetyProof(problem, columns, options, Controller)
    is_sampled = isinstance(proof.loop.query.starts, SampledStarts)
    if options.fresh and is_sampled and options.prover is None:
        raise InputError(
            "--fresh cannot test sampled starts here: new starts need new proofs, and the verifier alone "
            "finds none. Use `reinproof verify --fresh`, which has the checker, or drop --fresh"
        )
    answers = _check(proof, claim, columns, options.sample if is_sampled else None)
    yield next(answers)
    (replay,) = answers
    if options.fresh and is_sampled and options.prover:
        fresh = check_fresh_starts(problem, claim, options.prover, partial(_verified_starts, options))
        replay = Answer(replay.holds and fresh.holds, f"{replay.detail}; {fresh.detail}")
    yield replay


def _verified_starts(
    options: ReplayOptions, problem: Problem, claim: Claim, columns: Columns
) -> Sequence[StartEvidence]:
    proof = SafetyProof(problem, columns, options, Controller)
    list(_check(proof, claim, columns, None))
    return proof.starts


def _check(proof: "SafetyProof", claim: Claim, columns: Columns, sample: int | None) -> Iterator[Answer]:
    columns.require_all_taken()
    require_claim(claim, proof.loop.query, proof.starts)

    chosen = [proof.starts[i] for i in choose(len(proof.starts), sample)]
    holds = None if sample else True
    yield Answer(holds, proof.check_trees(chosen, proof.exclusions.ball))

    for seed, path, frames, states in proof.check_counterexamples(chosen):
        require_followed(seed, path, frames, states, proof.loop.controller)
    proof.require_draws_declared(claim)
    share = f"{len(chosen):,} of {len(proof.starts):,} starts"
    yield Answer(holds, f"only a sample was replayed: {share}" if sample else "every start replays")


class SafetyProof:
    """The trees and counterexamples of a certificate, read for a policy of the given kind."""

    def __init__(
        self,
        problem: Problem,
        columns: Columns,
        options: ReplayOptions,
        kind: type[Controller | SmoothedPolicy],
    ) -> None:
        spec, self._options = cast(Spec, problem.spec), options
        query, self._format_version = cast(SafetyQuery, spec.query), spec.format_version
        with blame(SubjectError):
            self.explorer = Explorer(spec.environment, query, options.workers)
            facts = self.explorer.facts
            facts.require_horizon(query.horizon, query.place)
            if not isinstance(facts.action_space, Discrete):
                raise InputError("certify-safety needs discrete actions", query.place)
            space = facts.observation_space
            fitted = fit_policy(spec.policy, problem.models, space, facts.action_space)
            policy = controller_for(fitted, query) if kind is Controller else kind(fitted)
            controller = policy.controller if isinstance(policy, SmoothedPolicy) else policy
            self._graph, limits = controller.graph, FrameLimits.of(spec.perturbation, space)
        self.loop = Loop(query, spec.perturbation, limits, policy, controller)
        self.starts = take_starts(columns, spec, controller.action_count, policy.frame_size)
        self.exclusions = Exclusions(columns, self.starts, self.loop, self._format_version)

    def check_trees(self, starts: Sequence[StartEvidence], region_of: Callable[[Node, int], Regions]) -> str:
        """Replay these starts' trees, refute their excluded actions, and say how many there were."""
        trees = [(start.seed, start.tree) for start in starts if start.tree]
        nodes = sum(len(tree.edges) for _, tree in trees)

        spot_checks = SpotChecks()

        def compared(node: Node, reason: int) -> Regions:
            region, policy = region_of(node, reason), self.loop.policy
            if spot_checks.due():
                with blame(SubjectError):
                    policy.require_one_meaning(node.inputs(policy), region.lower[0], region.upper[0])
            return region

        def properties() -> Iterator[Property]:
            done = 0
            for arrival in replay_trees(trees, self.explorer, self.loop.policy.frames):
                require_arrival(arrival, self.loop)
                if arrival.code == INNER:
                    yield from self.exclusions.properties(arrival.node, compared)
                    self._options.progress("replaying the tree", done := done + 1, nodes)

        refuted = max(
            require_refuted(self._graph, properties(), self._options.workers, ReplayedBoundError), default=0
        )
        return f"{refuted:,} excluded actions are refuted, at {nodes:,} nodes"

    def require_draws_declared(self, claim: Claim) -> None:
        """The claim must declare any random draws that the replay saw. Format 1 had no field for them."""
        is_declared = claim.random_steps or self._format_version == 1
        message = "the simulator's steps draw random numbers, and the claim does not say so"
        require(is_declared or not self.explorer.drew, message, ReplayError)

    def check_counterexamples(self, starts: Sequence[StartEvidence]) -> list[Attacked]:
        """Replay these starts' counterexamples. The caller must check that the policy follows each."""
        paths = [(start.seed, start.counterexample) for start in starts if start.counterexample]
        replays = replay_paths([(seed, path.actions) for seed, path in paths], self.explorer)
        return [
            (seed, path, attacked_frames(seed, path, visits, self.loop), [visit.states for visit in visits])
            for (seed, path), visits in zip(paths, replays, strict=True)
        ]
