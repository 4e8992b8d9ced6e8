"""The counterexample of a `reach` certificate, as an episode."""

from collections.abc import Mapping

import numpy as np

from reinproof.playback.scene import Scene, Script
from reinproof.playback.values import Playback
from reinproof_spec.closed_loop import ClosedLoop
from reinproof_spec.language.spec import Spec
from reinproof_spec.models import Model
from reinproof_verify.claim import Evidence
from reinproof_verify.columns import Columns
from reinproof_verify.reach.evidence import take_counterexample


def play_attack(spec: Spec, models: Mapping[str, Model], evidence: Evidence) -> Playback | None:
    """A work unit."""
    scene = Scene(spec, models)
    assert scene.policy
    loop = ClosedLoop.of(spec, scene.policy, scene.simulator.observation_space)
    if (attack := take_counterexample(Columns(evidence), loop)) is None:
        return None
    trace, is_discrete = attack.trace, bool(loop.dynamics.action_count)
    return scene.play(
        Script(
            start=trace.start,
            actions=attack.actions[:, 0].astype(np.int64) if is_discrete else attack.actions,
            show=lambda step, _: trace.frames[step],
            disturbances=trace.disturbances,
            radius=attack.radius,
            failure=attack.failure,
        )
    )
