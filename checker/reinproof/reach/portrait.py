"""What a report draws of a `reach` certificate: boxes around its sets, real runs, and its counterexample."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from reinproof.workers import Workers
from reinproof_spec.arrays import Floats, Integers
from reinproof_spec.closed_loop import ClosedLoop
from reinproof_spec.language.spec import Spec
from reinproof_spec.models import Model
from reinproof_spec.policy import FittedPolicy, fit_policy
from reinproof_spec.simulators import inspect_simulator
from reinproof_spec.traces import Replayer, replay_trace
from reinproof_verify.claim import Evidence
from reinproof_verify.columns import Columns
from reinproof_verify.reach.evidence import Counterexample, Proof, take_counterexample, take_proof
from reinproof_verify.reach.replay import reachable_boxes
from reinproof_verify.reach.trees import END, STEP

MOST_BOXES = 400_000
_RUNS, _MOST_STEPS, _LASTING_STEPS = 12, 500, 60


@dataclass(frozen=True, eq=False)
class Portrait:
    loop: ClosedLoop
    proof: Proof
    low: Floats  # [boxes, coordinates]
    high: Floats
    steps: Integers  # of each box; the earliest, if the proof's cells last
    runs: list[Floats]  # each [steps + 1, coordinates], under attack at the proof's radius
    attack: Counterexample | None
    failing_run: Floats | None

    @property
    def lasts_from(self) -> float:
        """The step from which the proof's cells hold at every step; infinite if they do not."""
        return float(self.proof.roots.steps[-1]) if self.proof.grid and self.proof.grid.lasting else np.inf


def portrait_of(spec: Spec, evidence: Evidence, models: Mapping[str, Model], workers: Workers) -> Portrait:
    """The certificate stores no set, so this recomputes them all, and takes about as long as verifying."""
    facts = inspect_simulator(spec.environment, workers)
    policy = fit_policy(spec.policy, models, facts.observation_space, facts.action_space)
    loop, columns = ClosedLoop.of(spec, policy, facts.observation_space), Columns(evidence)
    proof, attack = take_proof(columns, loop), take_counterexample(columns, loop)
    corners, steps = [np.empty((2, 0, len(loop.starts)))], [np.empty(0, np.int64)]
    for boxes in reachable_boxes(loop, proof, workers, MOST_BOXES):
        is_drawn = (
            boxes.is_judged
            & np.isin(boxes.kinds, (STEP, END))
            & np.isfinite(boxes.high - boxes.low).all(axis=1)
        )
        corners.append(np.stack([boxes.low, boxes.high])[:, is_drawn])
        steps.append(boxes.steps[is_drawn])
    (low, high), times = np.concatenate(corners, axis=1), np.concatenate(steps)

    length = min(loop.horizon, _MOST_STEPS)
    if loop.horizon > length and proof.grid and proof.grid.lasting:
        length = min(length, int(proof.roots.steps[-1]) + _LASTING_STEPS)
    roots, box = proof.roots, loop.starts
    pieces = (roots.low, roots.high) if len(roots.low) else (np.array([box.low]), np.array([box.high]))
    runs = workers.submit(_attacked_runs, spec, policy, *pieces, proof.radius, length).result()
    failing = workers.submit(replay_trace, spec, policy, attack.trace).result().states if attack else None
    return Portrait(loop, proof, low, high, times, runs, attack, failing)


def _attacked_runs(
    spec: Spec, policy: FittedPolicy, low: Floats, high: Floats, radius: float, steps: int
) -> list[Floats]:
    """From proved starts, half of them corners, each with a constant bias of the greatest size allowed."""
    replayer, generator = Replayer(spec, policy), np.random.default_rng(0)
    box, errors = replayer.dynamics.disturbances, replayer.errors
    size = radius / (np.sqrt(np.count_nonzero(errors)) if spec.perturbation.norm == "l2" else 1)

    def run(index: int) -> Floats:
        piece, share = generator.integers(len(low)), generator.random(low.shape[1])
        start = low[piece] + (high[piece] - low[piece]) * (np.round(share) if index % 2 else share)
        bias = size * errors * generator.choice([-1, 1], len(errors))
        disturbance = np.where(generator.random(len(box)) < 0.5, box.low, box.high)

        def adversary(_: int, __: Floats, observation: Floats) -> tuple[Floats, Floats]:
            return replayer.limits.clip(observation, observation + bias), disturbance

        return replayer.play(replayer.held(start), steps, adversary, as_exported=True).states

    return list(map(run, range(_RUNS)))
