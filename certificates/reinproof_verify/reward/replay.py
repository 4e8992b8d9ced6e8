"""Plays the episodes behind stored returns again. It judges nothing."""

from dataclasses import dataclass

import numpy as np

from reinproof_spec.arrays import Floats, Integers
from reinproof_spec.episodes import AttackBatch, Episodes, Stream
from reinproof_verify.checks import Progress
from reinproof_verify.reward.evidence import RewardEvidence, StoredAttack


@dataclass(frozen=True, eq=False)
class Sample:
    """The stored returns of a stream's first episodes. Attacked ones are repeated for each budget."""

    column: str
    returns: Floats
    stream: Stream = Stream.MAIN
    attack: StoredAttack | None = None
    radii: tuple[float, ...] = (0.0,)


def samples_of(evidence: RewardEvidence, radius: float) -> list[Sample]:
    """Every column of returns: the main one first, and any violation's last."""
    samples = [Sample("returns", evidence.returns)]
    if evidence.pilot_returns is not None:
        samples.append(Sample("pilot.returns", evidence.pilot_returns, Stream.PILOT))
    if attack := evidence.attack:
        samples.append(
            Sample("attack.returns", attack.returns.ravel(), Stream.CURVE, attack, tuple(attack.radii))
        )
    if (returns := evidence.violation_returns) is not None:
        samples.append(Sample("violation.returns", returns, Stream.VIOLATION, attack, (radius,)))
    return samples


def play(sample: Sample, entries: Integers, episodes: Episodes, progress: Progress) -> Floats:
    """What this machine gives for these entries of the sample's returns."""
    budgets, indices = np.divmod(entries, len(sample.returns) // len(sample.radii))
    plan, played, done = None, [np.zeros(0)], 0
    if attack := sample.attack:
        timing = np.full(len(entries), attack.steps), np.full(len(entries), attack.threshold)
        plan = AttackBatch(attack.slopes, np.array(sample.radii)[budgets], *timing)
    for returns in episodes.batches(sample.stream, indices, plan):
        played.append(returns)
        progress(f"replaying {sample.column}", done := done + len(returns), len(entries))
    return np.concatenate(played)
