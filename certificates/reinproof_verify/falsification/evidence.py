"""The one reader of `falsification` evidence, for the verifier's rules and for reports."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from reinproof_spec.arrays import Floats
from reinproof_spec.language.spec import SafetyQuery, Spec
from reinproof_spec.language.status import Status
from reinproof_verify.answers import require
from reinproof_verify.claim import Evidence
from reinproof_verify.columns import Columns
from reinproof_verify.safety.starts import start_seeds


@dataclass(frozen=True, eq=False)
class Counterexample:
    start: int  # its place among the query's starts
    seed: int
    radius: float
    failure: Status
    frames: Floats  # [steps, sensors]: what the policy is shown in place of each observation
    actions: Floats  # [steps, size]: what it then does


def read_counterexamples(spec: Spec, evidence: Evidence) -> list[Counterexample]:
    """Not verified. The smallest attack comes first."""
    found = take_counterexamples(Columns(evidence), cast(SafetyQuery, spec.query), None, None)
    return sorted(found, key=lambda it: it.radius)


def take_counterexamples(
    columns: Columns, query: SafetyQuery, sensors: int | None, action_size: int | None
) -> list[Counterexample]:
    if "attack.start" not in columns:
        return []
    seeds, starts = start_seeds(query), columns.take("attack.start", "u32", None)
    require(
        (np.diff(starts) > 0).all() and (starts < len(seeds)).all(),
        f"'attack.start': the starts must rise, and be below {len(seeds):,}",
    )
    radii = columns.take("attack.radius", "f64", len(starts))
    failures = columns.take("attack.failure", "u8", len(starts))
    require((failures < Status.DONE).all(), "'attack.failure': expected 0, 1 or 2")
    steps = columns.take("attack.steps", "u32", len(starts))
    total, ends = int(steps.sum()), steps.cumsum()
    frames = columns.take("attack.frames", "f64", total, sensors)
    actions = columns.take("attack.actions", "f64", total, action_size)
    return [
        Counterexample(int(start), seeds[start], float(radius), Status(failure), frames[a:b], actions[a:b])
        for start, radius, failure, a, b in zip(starts, radii, failures, ends - steps, ends, strict=True)
    ]
