"""Why a spec's policy is not its recorded agent."""

from collections.abc import Mapping, Sequence

from reinproof_spec.models import Model
from reinproof_spec.policy import FittedPolicy
from reinproof_spec.reference.replay import Replay
from reinproof_spec.simulators import SimulatorFacts


def likely_cause(
    policy: FittedPolicy, models: Mapping[str, Model], facts: SimulatorFacts, replays: Sequence[Replay]
) -> str:
    return "Check that the model is the agent's own, and that the spec has all of its preprocessing"
