"""The returns that a reward certificate stores, and their replay."""

import math
from dataclasses import dataclass

import numpy as np

from reinproof_spec.arrays import Floats, Integers
from reinproof_spec.episodes import Attack, AttackBatch, Episodes, Stream
from reinproof_verify.answers import Answer, ReplayError, require, require_each
from reinproof_verify.audit import Audit
from reinproof_verify.columns import Columns

_PILOT_EPISODES = 32
_MOST_THRESHOLDS = 64
_MOST_VIOLATION_EPISODES = 10_000


@dataclass(frozen=True, eq=False)
class Sample:
    """The stored returns of a stream's first episodes. Attacked ones are repeated for each budget."""

    column: str
    returns: Floats
    stream: Stream = Stream.MAIN
    attack: Attack | None = None
    radii: tuple[float, ...] = (0.0,)

    def play(self, episodes: Episodes, entries: Integers, audit: Audit) -> Floats:
        """What this machine gives for these entries of `returns`."""
        budgets, indices = np.divmod(entries, len(self.returns) // len(self.radii))
        plan, played, done = None, [np.zeros(0)], 0
        if attack := self.attack:
            timing = np.full(len(entries), attack.attack_steps), np.full(len(entries), attack.threshold)
            plan = AttackBatch(attack.slopes, np.array(self.radii)[budgets], *timing)
        for returns in episodes.batches(self.stream, indices, plan):
            played.append(returns)
            audit.progress(f"replaying {self.column}", done := done + len(returns), len(entries))
        return np.concatenate(played)


def read_samples(columns: Columns, episodes: Episodes, violated: bool) -> dict[str, Sample]:
    query = episodes.query
    low, high = query.return_range
    samples = [Sample("returns", columns.take("returns", "f64", query.episodes))]
    narrow = 1 <= math.floor(high) - math.floor(low) <= _MOST_THRESHOLDS
    if query.divergence == "exact" and narrow and not query.event:
        pilot = columns.take("pilot.returns", "f64", _PILOT_EPISODES)
        samples.append(Sample("pilot.returns", pilot, Stream.PILOT))
    if "attack.slopes" in columns:
        attack, radii = _read_attack(columns, episodes), read_radii(columns, "attack.radii", 16)
        returns = columns.take("attack.returns", "f64", len(radii), None)
        count, most = returns.shape[1], query.episodes
        require(1 <= count <= most, f"expected 1 to {most} attacked episodes, found {count}")
        samples.append(Sample("attack.returns", returns.ravel(), Stream.CURVE, attack, tuple(radii)))
        if violated and "violation.returns" in columns:
            returns = columns.take("violation.returns", "f64", min(most, _MOST_VIOLATION_EPISODES))
            samples.append(Sample("violation.returns", returns, Stream.VIOLATION, attack, (query.radius,)))
    for sample in samples:
        least, greatest = sample.returns.min(), sample.returns.max()
        message = f"{sample.column!r} runs from {least} to {greatest}, outside the return range {[low, high]}"
        require(low <= least and greatest <= high, message)
    return {sample.column: sample for sample in samples}


def read_radii(columns: Columns, name: str, most: int, largest: float = math.inf) -> Floats:
    radii = columns.take(name, "f64", None)
    require(1 <= len(radii) <= most, f"{name!r}: expected 1 to {most} budgets, found {len(radii)}")
    message = f"{name!r}: the budgets must rise, from at least 0 to at most {largest}"
    require(radii[0] >= 0 and (np.diff(radii) > 0).all() and radii[-1] <= largest, message)
    return radii


def replay_samples(samples: dict[str, Sample], episodes: Episodes, audit: Audit) -> Answer:
    total = sum(len(sample.returns) for sample in samples.values())
    chosen = audit.choose(total)
    for sample in samples.values():
        _require_replay(sample, chosen[(chosen >= 0) & (chosen < len(sample.returns))], episodes, audit)
        chosen -= len(sample.returns)
    if audit.sample is None:
        return Answer(True, f"all {total:,} episodes replay")
    return Answer(None, f"only a sample was replayed: {len(chosen):,} of {total:,} episodes")


def _require_replay(sample: Sample, entries: Integers, episodes: Episodes, audit: Audit) -> None:
    stored, played = sample.returns[entries], sample.play(episodes, entries, audit)
    require_each(
        np.abs(played - stored) <= 1e-9 * np.minimum(np.ptp(episodes.query.return_range), 1 + np.abs(played)),
        lambda i: f"{sample.column}[{entries[i]}] is stored as {stored[i]}, but replays to {played[i]}",
        ReplayError,
    )


def _read_attack(columns: Columns, episodes: Episodes) -> Attack:
    strikes, horizon = int(columns.take("attack.strikes", "i64", 1)[0]), episodes.query.horizon
    require(1 <= strikes <= horizon, f"expected an attack of 1 to {horizon} strikes, found {strikes}")
    slopes = columns.take("attack.slopes", "f64", *episodes.slopes_shape)
    return Attack(slopes, strikes, float(columns.take("attack.threshold", "f64", 1)[0]))
