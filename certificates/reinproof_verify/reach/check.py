"""Checks `reach` evidence: reads it, recomputes its sets, replays its attack, and holds all to the rules."""

from collections.abc import Iterator
from typing import cast

import numpy as np

from reinproof_spec.arrays import Floats
from reinproof_spec.closed_loop import ClosedLoop
from reinproof_spec.controller import Controller
from reinproof_spec.language.spec import SafetyQuery, Spec
from reinproof_spec.long_runs import require_agreement_in_long_runs
from reinproof_spec.models.agreement import SpotChecks
from reinproof_spec.policy import FittedPolicy, fit_policy
from reinproof_spec.problem import Problem
from reinproof_spec.simulators import inspect_simulator
from reinproof_spec.simulators.equations.agreement import describes_simulator, require_agreement
from reinproof_spec.traces import replay_trace
from reinproof_verify.answers import Answer, ReplayError, SubjectError
from reinproof_verify.checks import ReplayOptions, blame
from reinproof_verify.claim import Claim
from reinproof_verify.columns import Columns
from reinproof_verify.reach.evidence import Proof, take_counterexample, take_proof
from reinproof_verify.reach.replay import replay_proof
from reinproof_verify.reach.rules import require_claim, require_counterexample, require_sets
from reinproof_verify.reach.sets import Sets
from reinproof_verify.reach.step import Stepper
from reinproof_verify.reach.trees import STEP

_SAMPLED_SETS = 4096


def check_reach(problem: Problem, claim: Claim, columns: Columns, options: ReplayOptions) -> Iterator[Answer]:
    spec, workers = cast(Spec, problem.spec), options.workers
    with blame(SubjectError):
        facts = inspect_simulator(spec.environment, workers)
        policy = fit_policy(spec.policy, problem.models, facts.observation_space, facts.action_space)
        loop = ClosedLoop.of(spec, policy, facts.observation_space)
    proof, attack = take_proof(columns, loop), take_counterexample(columns, loop)
    columns.require_all_taken()
    require_claim(claim, cast(SafetyQuery, spec.query), proof, attack)

    low, high = _checked_boxes(loop, proof, options)
    with blame(SubjectError):
        _compare_meanings(loop, policy, proof.radius, low, high)
    held = f"{proof.trees.steps:,} steps of sets hold, from {len(proof.roots.steps):,} roots"
    yield Answer(True, held if len(proof.roots.steps) else "no start is claimed to be safe")

    replayed = []
    with blame(ReplayError):
        if len(low) and describes_simulator(spec.environment):
            require_agreement(spec.environment, workers, low, high)
            require_agreement_in_long_runs(spec, policy, proof.radius, workers)
            replayed.append("the equations agree with the simulator at points of the sets")
        if attack:
            require_counterexample(attack, workers.submit(replay_trace, spec, policy, attack.trace).result())
            replayed.append("the counterexample replays")
    yield Answer(True, ", and ".join(replayed) or "there is nothing to replay")


def _checked_boxes(loop: ClosedLoop, proof: Proof, options: ReplayOptions) -> Floats:
    """Checks every node, and returns the corners of the boxes of some `step` nodes."""
    corners, done = [np.empty((2, 0, len(loop.starts)))], 0
    for forest, (findings, sample) in replay_proof(loop, proof, options.workers, _SAMPLED_SETS):
        require_sets(forest, findings)
        corners += [np.stack([boxes.low, boxes.high])[:, boxes.kinds == STEP] for boxes in sample]
        options.progress("recomputing the sets", done := done + len(forest.kinds), proof.trees.nodes)
    return np.concatenate(corners, axis=1)


def _compare_meanings(
    loop: ClosedLoop, policy: FittedPolicy, radius: float, low: Floats, high: Floats
) -> None:
    """Compare the graph with onnxruntime, on frames that an attacker may show at some of these boxes."""
    stepper, controller = Stepper(loop, radius), Controller(policy)
    for box in np.random.default_rng(0).permutation(len(low))[SpotChecks().due(len(low))]:
        with np.errstate(all="ignore"):
            frames = stepper.frames(Sets.of_boxes(low[box, :, None], high[box, :, None]))
        x, spread = frames.x[:, 0], np.abs(frames.generators).sum(axis=(1, 2))
        controller.require_one_meaning(x, x - spread, x + spread)
